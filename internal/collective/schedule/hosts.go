package schedule

import "slices"

// spansHosts reports whether it helps to work within each host first: there are
// several, and one of them has several ranks.
func spansHosts(l Layout, s Shape) bool {
	hosts := 0
	for rank, host := range l.Hosts {
		if host == rank {
			hosts++
		} else if s.Ordered && host != l.Hosts[rank-1] {
			return false // a host's ranks are not consecutive
		}
	}
	return hosts > 1 && hosts < l.Size
}

// among returns a builder for some of the group's ranks, where this one has the
// given index.
func (b builder) among(ranks []int, index int) builder {
	b.members, b.Layout = ranks, Layout{Rank: index, Size: len(ranks)}
	return b
}

// spansEqualHosts is spansHosts for hosts that each have an equally long run of ranks, so that their
// blocks are one run too.
func spansEqualHosts(l Layout, s Shape) bool {
	if !spansHosts(l, s) {
		return false
	}
	each := len(l.Neighbours())
	for rank, host := range l.Hosts {
		if host != rank/each*each {
			return false
		}
	}
	return l.Size%each == 0
}

// levels is a collective's ranks as those of this host, and as one leader of each host. The
// root leads its own host.
type levels struct {
	within, across builder
	leads          bool
}

// levels comes after the caller has taken its scratch space.
func (b builder) levels() levels {
	neighbours := b.Neighbours()
	var leaders []int
	leaderOf := func(host int) int {
		if host == b.Hosts[b.Root] {
			return b.Root
		}
		return host
	}
	for rank, host := range b.Hosts {
		if host == rank {
			leaders = append(leaders, leaderOf(host))
		}
	}
	leader := leaderOf(b.Hosts[b.Rank])
	l := levels{b.among(neighbours, slices.Index(neighbours, b.Rank)), b.among(leaders, slices.Index(leaders, leader)), b.Rank == leader}
	l.within.Root, l.across.Root = slices.Index(neighbours, leader), slices.Index(leaders, b.Root)
	l.within.Shared, l.within.Caches = b.Shared, b.Caches
	return l
}

// part runs a collective that is part of another. Its block is as long as in.
func (b builder) part(kind Kind, in, out Span) {
	b.Kind, b.Bytes, b.in, b.out = kind, in.Len, in, out
	b.run()
}

// overlap adds the steps of a leader's transfers, and those of its work within the host, which
// touch other bytes. If that work is in shared memory, it is done while the transfers are under way.
func (b *builder) overlap(transfers, within func()) {
	start, mark := len(b.plan.Steps), b.mark()
	within()
	work := slices.Clone(b.plan.Steps[start:])
	if b.mark() != mark || slices.ContainsFunc(work, func(s Step) bool { return s.Action != Local }) {
		transfers()
		return
	}
	b.plan.Steps = b.plan.Steps[:start]
	transfers()
	for start < len(b.plan.Steps) && b.plan.Steps[start].Action != Wait {
		start++
	}
	b.plan.Steps = slices.Insert(b.plan.Steps, start, work...)
}

// pipeline takes n pieces through three stages: within the host, among the leaders, and within the
// host again. While a piece crosses the network, the next is prepared and the last is handed out.
func (l *levels) pipeline(n int, before, across, after func(k int)) {
	before(0)
	for k := range n {
		l.within.overlap(func() {
			if l.leads {
				across(k)
			}
		}, func() {
			if k > 0 {
				after(k - 1)
			}
			if k+1 < n {
				before(k + 1)
			}
		})
	}
	after(n - 1)
}

// byHost runs a collective in up to three parts: a reduction to one leader on
// each host, the collective among the leaders, and a broadcast on each host.
func byHost(b builder) {
	sum := func(k int) Span { return b.piece(b.out, k) }
	if b.Kind == Reduce && b.Rank != b.Root && b.levels().leads {
		room := b.slots(b.in)
		sum = func(k int) Span { return room.at(k, b.piece(b.in, k)) }
	}
	l := b.levels()
	l.pipeline(b.pieces(b.in), func(k int) {
		if b.Kind != Broadcast {
			l.within.part(Reduce, b.piece(b.in, k), sum(k))
		}
	}, func(k int) {
		l.across.part(b.Kind, sum(k), sum(k))
	}, func(k int) {
		if b.Kind != Reduce {
			l.within.part(Broadcast, sum(k), sum(k))
		}
	})
}

// allgatherByHost gathers on each host, so that a block crosses to each other host once. Long blocks
// go round a ring of the leaders in pieces, each of which is broadcast while the next is on its way.
func allgatherByHost(b builder) {
	l, all := b.levels(), b.allBlocks(b.out)
	hosts, run := l.across.Size, int64(l.within.Size)*b.Bytes
	blocksOf := func(d int) Span { return all.slice(int64(l.across.around(d))*run, int64(l.across.around(d)+1)*run) }
	l.within.part(Gather, b.in, blocksOf(0).slice(0, b.Bytes))
	n := b.pieces(blocksOf(0))
	if n == 1 {
		if l.leads {
			l.across.part(Allgather, blocksOf(0), all.slice(0, run))
		}
		l.within.part(Broadcast, all, all)
		return
	}
	handOut := func(piece Span) { l.within.part(Broadcast, piece, piece) }
	for d := range hosts - 1 {
		for k := range n {
			b.overlap(func() {
				if l.leads {
					l.across.send(l.across.around(1), b.piece(blocksOf(-d), k))
					l.across.recv(l.across.around(-1), b.piece(blocksOf(-d-1), k))
					b.wait()
				}
			}, func() {
				handOut(b.piece(blocksOf(-d), k))
				if d == hosts-2 && k > 0 { // the last to arrive are not passed on
					handOut(b.piece(blocksOf(1), k-1))
				}
			})
		}
	}
	handOut(b.piece(blocksOf(1), n-1))
}

// reduceScatterByHost reduces on each host first, so that a block crosses from each other host once.
func reduceScatterByHost(b builder) {
	size, each := int64(b.Size), int64(len(b.Neighbours()))
	if b.segment > 0 { // it bounds what a leader sends to each other
		b.segment = max(b.segment/each/b.Elem, 1) * b.Elem
	}
	n, longest := b.pieces(b.out), b.piece(b.out, 0).Len
	var sums, results slots
	for i := 0; i < min(n, len(sums)) && b.levels().leads; i++ {
		sums[i], results[i] = b.scratch(size*longest), b.scratch(each*longest)
	}
	l := b.levels()
	l.pipeline(n, func(k int) {
		if n == 1 {
			l.within.part(Reduce, b.allBlocks(b.in), sums[0].slice(0, size*longest))
			return
		}
		for rank := range size {
			in := b.piece(b.inBlock(int(rank)), k)
			l.within.part(Reduce, in, sums[k%2].slice(rank*in.Len, (rank+1)*in.Len))
		}
	}, func(k int) {
		run := each * b.piece(b.out, k).Len
		l.across.part(ReduceScatter, sums[k%2].slice(0, run), results[k%2].slice(0, run))
	}, func(k int) {
		l.within.part(Scatter, results.at(k, b.piece(b.out, k)), b.piece(b.out, k))
	})
}

// alltoallByHost sends one message from each host to each other, where the ranks would send one for each pair.
func alltoallByHost(b builder) {
	size, each, row := int64(b.Size), int64(len(b.Neighbours())), b.allBlocks(b.in).Len
	var rows, packed Span
	if b.levels().leads {
		rows, packed = b.scratch(each*row), b.scratch(each*row)
	}
	blocks := func(s Span, first, count int64) Span { return s.slice(first*b.Bytes, (first+count)*b.Bytes) }
	l := b.levels()
	l.within.part(Gather, b.allBlocks(b.in), rows.slice(0, row))
	if l.leads {
		for first := int64(0); first < size; first += each {
			for from := range each {
				b.copy(blocks(packed, (first+from)*each, each), blocks(rows, from*size+first, each))
			}
		}
		l.across.part(Alltoall, blocks(packed, 0, each*each), blocks(rows, 0, each*each))
		for from := range size {
			for to := range each {
				b.copy(blocks(packed, to*size+from, 1), blocks(rows, from*each+to, 1))
			}
		}
	}
	l.within.part(Scatter, packed.slice(0, row), b.allBlocks(b.out))
}
