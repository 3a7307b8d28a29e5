package schedule

// builder writes one algorithm's steps. It is passed by value, so an algorithm
// calls another on a changed copy, and scratch space is freed on return.
type builder struct {
	Layout
	Shape
	in, out Span
	segment int64 // the longest piece of a pipeline; 0 for no limit
	members []int // the group's rank for each rank here; nil if they are the same
	used    int64 // scratch taken so far
	lengths []int64
	plan    *Plan
	table   *Table
}

// run adds the algorithm that the table chooses.
func (b builder) run() {
	r := b.table.choose(b.Layout, b.Shape)
	b.segment = 0
	if r.segment > 0 {
		b.segment = max(r.segment/b.Elem, 1) * b.Elem
	}
	r.algorithm.build(b)
	b.wait()
}

func (b *builder) transfer(s Step) {
	if b.members != nil {
		s.Peer = b.members[s.Peer]
	}
	b.plan.Steps = append(b.plan.Steps, s)
	b.plan.Transfers++
}

// Even an empty span is sent, since it tells the peer what this rank was asked.
func (b *builder) send(to int, s Span)   { b.transfer(Step{Action: Send, Peer: to, A: s}) }
func (b *builder) recv(from int, s Span) { b.transfer(Step{Action: Recv, Peer: from, Dst: s}) }

// mark names the transfers started so far, for waitFor.
func (b *builder) mark() int { return b.plan.Transfers }

func (b *builder) wait() { b.waitFor(b.mark()) }

func (b *builder) waitFor(mark int) {
	steps := b.plan.Steps
	for i := len(steps) - 1; i >= 0 && steps[i].Action >= Wait; i-- {
		if steps[i].Action == Wait && steps[i].Count >= mark {
			return
		}
	}
	if mark > 0 {
		b.plan.Steps = append(steps, Step{Action: Wait, Count: mark})
	}
}

func (b *builder) copy(dst, src Span) {
	if dst != src && dst.Len > 0 {
		b.plan.Steps = append(b.plan.Steps, Step{Action: Copy, Dst: dst, A: src})
	}
}

// combine sets dst to mine op theirs, or the reverse if theirs comes first.
func (b *builder) combine(dst, mine, theirs Span, theirsFirst bool) {
	if theirsFirst {
		mine, theirs = theirs, mine
	}
	if dst.Len > 0 {
		b.plan.Steps = append(b.plan.Steps, Step{Action: Combine, Dst: dst, A: mine, B: theirs})
	}
}

const cacheLine = 64

func (b *builder) scratch(n int64) Span {
	s := Span{Scratch, b.used, n}
	b.used += (n + cacheLine - 1) &^ (cacheLine - 1)
	b.plan.Scratch = max(b.plan.Scratch, b.used)
	return s
}

// inBlock returns the block of the input that is meant for rank i.
func (b *builder) inBlock(i int) Span { return b.block(b.in, Parts, i) }

// outBlock returns the block of the output that comes from rank i.
func (b *builder) outBlock(i int) Span { return b.block(b.out, Parts+b.Size, i) }

func (b *builder) block(first Span, parts, i int) Span {
	if b.lengths != nil {
		return Span{parts + i, 0, b.lengths[parts+i]}
	}
	return first.slice(int64(i)*b.Bytes, int64(i+1)*b.Bytes)
}

// allBlocks returns a buffer that has a block for each rank, given its first.
func (b *builder) allBlocks(first Span) Span { return first.slice(0, int64(b.Size)*b.Bytes) }

// share returns the i'th of Size nearly equal runs of s's elements.
func (b *builder) share(s Span, i int) Span {
	count, n := s.Len/b.Elem, int64(b.Size)
	edge := func(i int64) int64 { return (count/n*i + min(i, count%n)) * b.Elem }
	return s.slice(edge(int64(i)), edge(int64(i)+1))
}

// around returns the rank that is d places after this one, on a ring.
func (b *builder) around(d int) int { return ((b.Rank+d)%b.Size + b.Size) % b.Size }

// pieces returns how many pieces a pipeline cuts s into: at least one.
func (b *builder) pieces(s Span) int {
	if b.segment == 0 || s.Len == 0 {
		return 1
	}
	return int((s.Len + b.segment - 1) / b.segment)
}

func (b *builder) piece(s Span, k int) Span {
	if b.segment == 0 {
		return s
	}
	from := int64(k) * b.segment
	return s.slice(from, min(from+b.segment, s.Len))
}

// slots is room for the pieces of a vector, two at a time: one is in transit
// while the other is worked on.
type slots [2]Span

func (b *builder) slots(s Span) slots {
	n := b.piece(s, 0).Len
	if b.pieces(s) == 1 {
		return slots{b.scratch(n)}
	}
	return slots{b.scratch(n), b.scratch(n)}
}

// at returns the room for piece k, which is as long as like.
func (s slots) at(k int, like Span) Span { return s[k%2].slice(0, like.Len) }

// nobody stands for the peer of a half that an exchange lacks.
const nobody = -1

// exchange sends give to one rank while it receives a vector from another, and
// sets dst to that vector combined with mine. dst may be give or mine. If mine
// is nobody's, the vector is only received.
func (b builder) exchange(to int, give Span, from int, dst, mine Span, theirsFirst bool) {
	sends, recvs := 0, 0
	if to != nobody {
		sends = b.pieces(give)
	}
	var room slots
	if from != nobody {
		recvs, room = b.pieces(dst), b.slots(dst)
	}
	for k := 0; k <= max(sends, recvs); k++ {
		earlier := b.mark()
		if k < sends {
			b.send(to, b.piece(give, k))
		}
		if k < recvs && mine.Buf == nobody {
			b.recv(from, b.piece(dst, k))
		} else if k < recvs {
			b.recv(from, room.at(k, b.piece(dst, k)))
		}
		if k == 0 {
			continue
		}
		b.waitFor(earlier)
		if k <= recvs && mine.Buf != nobody {
			d := b.piece(dst, k-1)
			b.combine(d, b.piece(mine, k-1), room.at(k-1, d), theirsFirst)
		}
	}
}

// sendPieces is the sending half of an exchange.
func (b *builder) sendPieces(to int, give Span) {
	b.exchange(to, give, nobody, Span{}, Span{}, false)
}
