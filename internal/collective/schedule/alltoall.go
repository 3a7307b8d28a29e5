package schedule

// dissemination signals over distances 1, 2, 4 and so on round the ring.
func dissemination(b builder) {
	for d := 1; d < b.Size; d *= 2 {
		b.send(b.around(d), Span{})
		b.recv(b.around(-d), Span{})
		b.wait()
	}
}

// toAll starts a send to every other rank, and a receive from each.
func (b *builder) toAll(give, take func(rank int) Span) {
	for d := 1; d < b.Size; d++ {
		b.send(b.around(d), give(b.around(d)))
	}
	for d := 1; d < b.Size; d++ {
		b.recv(b.around(-d), take(b.around(-d)))
	}
}

func directBarrier(b builder) {
	nothing := func(int) Span { return Span{} }
	b.toAll(nothing, nothing)
}

func directAllgather(b builder) {
	b.toAll(func(int) Span { return b.in }, b.outBlock)
	b.copy(b.outBlock(b.Rank), b.in)
}

func ringAllgather(b builder) {
	b.copy(b.outBlock(b.Rank), b.in)
	b.circulate(b.outBlock)
}

// circulate passes every rank's own block round the ring.
func (b *builder) circulate(block func(rank int) Span) {
	for d := range b.Size - 1 {
		b.send(b.around(1), block(b.around(-d)))
		b.recv(b.around(-1), block(b.around(-d-1)))
		b.wait()
	}
}

// bruckAllgather doubles what each rank holds every round. Blocks gather in
// ring order starting with this rank's, so each message is one run.
func bruckAllgather(b builder) {
	edge := make([]int64, b.Size+1)
	for d := range b.Size {
		edge[d+1] = edge[d] + b.outBlock(b.around(d)).Len
	}
	all := b.scratch(edge[b.Size])
	b.copy(all.slice(0, edge[1]), b.in)
	for d := 1; d < b.Size; d *= 2 {
		n := min(d, b.Size-d)
		b.send(b.around(-d), all.slice(0, edge[n]))
		b.recv(b.around(d), all.slice(edge[d], edge[d+n]))
		b.wait()
	}
	if b.lengths == nil {
		wrap := edge[b.Size-b.Rank]
		b.copy(b.out.slice(all.Len-wrap, all.Len), all.slice(0, wrap))
		b.copy(b.out.slice(0, all.Len-wrap), all.slice(wrap, all.Len))
		return
	}
	for d := range b.Size {
		b.copy(b.outBlock(b.around(d)), all.slice(edge[d], edge[d+1]))
	}
}

func directAlltoall(b builder) {
	b.toAll(b.inBlock, b.outBlock)
	b.copy(b.outBlock(b.Rank), b.inBlock(b.Rank))
}

// pairwiseAlltoall has one partner a round in each direction, so that no rank
// is sent to by many at once.
func pairwiseAlltoall(b builder) {
	b.copy(b.outBlock(b.Rank), b.inBlock(b.Rank))
	for d := 1; d < b.Size; d++ {
		b.send(b.around(d), b.inBlock(b.around(d)))
		b.recv(b.around(-d), b.outBlock(b.around(-d)))
		b.wait()
	}
}

// bruckAlltoall moves a block that must travel distance i by each power of two
// in i. Between moves it rests where the block that travelled i will end.
func bruckAlltoall(b builder) {
	b.copy(b.outBlock(b.Rank), b.inBlock(b.Rank))
	give, take := b.scratch(int64(b.Size/2)*b.Bytes), b.scratch(int64(b.Size/2)*b.Bytes)
	for d := 1; d < b.Size; d *= 2 {
		var n int64
		for i := d; i < b.Size; i = (i + 1) | d {
			src := b.outBlock(b.around(-i))
			if i&(d-1) == 0 { // its first move
				src = b.inBlock(b.around(i))
			}
			b.copy(give.slice(n, n+b.Bytes), src)
			n += b.Bytes
		}
		b.send(b.around(d), give.slice(0, n))
		b.recv(b.around(-d), take.slice(0, n))
		b.wait()
		n = 0
		for i := d; i < b.Size; i = (i + 1) | d {
			b.copy(b.outBlock(b.around(-i)), take.slice(n, n+b.Bytes))
			n += b.Bytes
		}
	}
}
