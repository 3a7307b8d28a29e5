package schedule

// Some reductions do more than combine pairs. An average is divided at the end. Floats
// of 16 bits are combined as float32 and rounded once, so either their partial results
// travel at twice the size, or one rank is sent all the operands of an element.

const (
	// widenedPiece bounds the scratch space for a vector that travels as float32.
	widenedPiece = 512 << 10
	// minFoldedShare is the share of a vector from which halving the bytes is worth a message to each rank.
	minFoldedShare = 4 << 10
	// foldRoom bounds the scratch space for one piece from each rank.
	foldRoom = 2 << 20
)

// runToResult is run for a whole call.
func (b builder) runToResult() {
	switch name := b.table.choose(b.Layout, b.Shape).algorithm.name; {
	case name == shared.name || name == caches.name && !b.groupsByCache():
		b.local(HostTeam, b.Kind, b.Root, true)
	case !b.Wide:
		b.run()
		if b.Averages {
			b.finish(b.out, b.out)
		}
	case b.Kind == ReduceScatter || b.Kind == ReduceScatterv:
		b.foldBlocks(b.out, b.inBlock)
	case b.Kind == Allreduce && b.Bytes >= minFoldedShare*int64(b.Size) && !spansHosts(b.Layout, b.Shape):
		b.foldBlocks(b.share(b.out, b.Rank), func(i int) Span { return b.share(b.in, i) })
		b.circulate(func(i int) Span { return b.share(b.out, i) })
	default:
		b.widened()
	}
}

// finish makes a result of the last partial result, on the ranks that get one.
func (b *builder) finish(dst, partial Span) {
	count := b.Size
	switch {
	case b.Kind == Scan:
		count = b.Rank + 1
	case b.Kind == Exscan:
		count = b.Rank
	case b.Kind == Reduce && b.Rank != b.Root:
		count = 0
	}
	if count > 0 && dst.Len > 0 {
		b.plan.Steps = append(b.plan.Steps, Step{Action: Finish, Dst: dst, A: partial, Count: count})
	}
}

// widened runs the collective on a float32 copy of each piece of the vector.
func (b builder) widened() {
	b.segment = widenedPiece
	for k := range b.pieces(b.in) {
		in, wide := b.piece(b.in, k), b
		wide.Bytes, wide.Elem, wide.Wide, wide.Averages = 2*in.Len, 2*b.Elem, false, false
		wide.in = wide.scratch(wide.Bytes)
		wide.out = wide.in
		if in.Len > 0 {
			b.plan.Steps = append(b.plan.Steps, Step{Action: Widen, Dst: wide.in, A: in})
		}
		wide.run()
		b.finish(b.piece(b.out, k), wide.out)
	}
}

// foldBlocks sends each rank its block, and sets dst to the result for this rank's.
func (b builder) foldBlocks(dst Span, block func(rank int) Span) {
	b.segment = min(max(foldRoom/int64(b.Size)&^(cacheLine-1), minSegment), 256<<10)
	mine, rounds := block(b.Rank), 0
	for i := range b.Size {
		rounds = max(rounds, b.pieces(block(i)))
	}
	size := int64(b.Size) * b.piece(mine, 0).Len
	rooms := slots{b.scratch(size), b.scratch(size)}
	for k := 0; k <= rounds; k++ {
		earlier := b.mark()
		for d := 1; d < b.Size; d++ {
			if give := block(b.around(d)); k < b.pieces(give) {
				b.send(b.around(d), b.piece(give, k))
			}
			if from := int64(b.around(-d)); k < b.pieces(mine) {
				n := b.piece(mine, k).Len
				b.recv(int(from), rooms[k%2].slice(from*n, (from+1)*n))
			}
		}
		if k == 0 {
			continue
		}
		b.waitFor(earlier)
		if k <= b.pieces(mine) && mine.Len > 0 {
			b.plan.Steps = append(b.plan.Steps, Step{Action: Fold, Dst: b.piece(dst, k-1), A: b.piece(mine, k-1), B: rooms[(k-1)%2]})
		}
	}
}
