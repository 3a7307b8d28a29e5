package schedule

import "math/bits"

// cube is the largest power of two of the ranks. Each of the extra ranks pairs
// with the one after it, which stands for both, so rank order is kept.
type cube struct{ size, extra, index int }

func (c cube) rank(index int) int {
	if index < c.extra {
		return 2*index + 1
	}
	return index + c.extra
}

// onCube runs an allreduce that needs a power of two of ranks. It is given the
// operand that its rank stands for, and leaves the result in b.out.
func onCube(allreduce func(b builder, c cube, mine Span)) func(builder) {
	return func(b builder) {
		c := cube{size: 1 << (bits.Len(uint(b.Size)) - 1)}
		c.extra = b.Size - c.size
		switch {
		case b.Size == 1:
			b.copy(b.out, b.in)
		case b.Rank >= 2*c.extra:
			c.index = b.Rank - c.extra
			allreduce(b, c, b.in)
		case b.Rank%2 == 0:
			b.sendPieces(b.Rank+1, b.in)
			b.recv(b.Rank+1, b.out)
		default:
			c.index = b.Rank / 2
			b.exchange(nobody, Span{}, b.Rank-1, b.out, b.in, true)
			allreduce(b, c, b.out)
			b.send(b.Rank-1, b.out)
		}
	}
}

// doubling swaps whole vectors over distances 1, 2, 4 and so on. Both partners
// combine in the same order, so both get the same bits.
func doubling(b builder, c cube, mine Span) {
	for d := 1; d < c.size; d *= 2 {
		peer := c.rank(c.index ^ d)
		b.exchange(peer, mine, peer, b.out, mine, peer < b.Rank)
		mine = b.out
	}
}

// rabenseifner halves the vector at each doubling of distance, then gathers the
// reduced pieces by the same path backwards.
func rabenseifner(b builder, c cube, mine Span) {
	halve(b, c, 1, b.out, mine)
}

func halve(b builder, c cube, d int, out, mine Span) {
	if d == c.size {
		return
	}
	peer := c.rank(c.index ^ d)
	mid := out.Len / b.Elem / 2 * b.Elem
	kept, given := out.slice(0, mid), out.slice(mid, out.Len)
	keep, give := mine.slice(0, mid), mine.slice(mid, out.Len)
	if peer < b.Rank {
		kept, given, keep, give = given, kept, give, keep
	}
	b.exchange(peer, give, peer, kept, keep, peer < b.Rank)
	halve(b, c, 2*d, kept, kept)
	b.send(peer, kept)
	b.recv(peer, given)
	b.wait()
}

// ringAllreduce passes each share of the vector once round the ring to reduce
// it, and once more to spread it.
func ringAllreduce(b builder) {
	if b.Size == 1 {
		b.copy(b.out, b.in)
	}
	give := b.share(b.in, b.around(-1))
	for d := 2; d <= b.Size; d++ {
		sum := b.share(b.out, b.around(-d))
		b.exchange(b.around(1), give, b.around(-1), sum, b.share(b.in, b.around(-d)), true)
		give = sum
	}
	b.circulate(func(i int) Span { return b.share(b.out, i) })
}

// directAllreduce sends the whole vector to everyone, in one round.
func directAllreduce(b builder) {
	operands := make([]Span, b.Size)
	operands[b.Rank] = b.in
	for d := 1; d < b.Size; d++ {
		b.send(b.around(d), b.in)
	}
	for d := 1; d < b.Size; d++ {
		operands[b.around(-d)] = b.scratch(b.in.Len)
		b.recv(b.around(-d), operands[b.around(-d)])
	}
	b.wait()
	b.fold(b.out, operands)
}

// fold combines operands from first to last. Only the last step writes dst, so
// dst may be one of them.
func (b builder) fold(dst Span, operands []Span) {
	sum, last := operands[0], len(operands)-1
	if last == 0 {
		b.copy(dst, sum)
		return
	}
	if last > 1 {
		partial := b.scratch(dst.Len)
		for _, next := range operands[1:last] {
			b.combine(partial, sum, next, false)
			sum = partial
		}
	}
	b.combine(dst, sum, operands[last], false)
}

func ringReduceScatter(b builder) {
	if b.Size == 1 {
		b.copy(b.out, b.inBlock(0))
		return
	}
	var longest int64
	for i := range b.Size {
		longest = max(longest, b.inBlock(i).Len)
	}
	var sums slots
	for i := range min(b.Size-2, len(sums)) {
		sums[i] = b.scratch(longest)
	}
	give := b.inBlock(b.around(-1))
	for d := 2; d <= b.Size; d++ {
		mine, sum := b.inBlock(b.around(-d)), b.out
		if d < b.Size {
			sum = sums.at(d, mine)
		}
		b.exchange(b.around(1), give, b.around(-1), sum, mine, true)
		give = sum
	}
}

// pairwiseReduceScatter hears from one rank a round, going down and wrapping.
// The ranks below and those above are summed apart, which keeps their order.
func pairwiseReduceScatter(b builder) {
	below := b.inBlock(b.Rank)
	var above Span
	if b.Rank < b.Size-1 {
		above = b.scratch(b.out.Len)
	}
	for d := 1; d < b.Size; d++ {
		to, from := b.around(d), b.around(-d)
		give := b.inBlock(to)
		switch {
		case from < b.Rank:
			b.exchange(to, give, from, b.out, below, true)
			below = b.out
		case from == b.Size-1:
			b.exchange(to, give, from, above, Span{Buf: nobody}, true)
		default:
			b.exchange(to, give, from, above, above, true)
		}
	}
	if b.Rank < b.Size-1 {
		b.combine(b.out, below, above, false)
	} else {
		b.copy(b.out, below)
	}
}

// doublingReduceScatter reduces everything everywhere and keeps one block,
// which takes the fewest rounds.
func doublingReduceScatter(b builder) {
	out, total := b.out, int64(b.Size)*b.Bytes
	b.in, b.out = b.allBlocks(b.in), b.scratch(total)
	onCube(doubling)(b)
	b.wait()
	b.copy(out, b.share(b.out, b.Rank))
}
