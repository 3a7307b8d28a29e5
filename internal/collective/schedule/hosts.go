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

// byHost runs a collective in up to three parts: a reduction to one leader on
// each host, the collective among the leaders, and a broadcast on each host.
// The root leads its own host.
func byHost(b builder) {
	var neighbours, leaders []int
	leaderOf := func(host int) int {
		if host == b.Hosts[b.Root] {
			return b.Root
		}
		return host
	}
	for rank, host := range b.Hosts {
		if host == b.Hosts[b.Rank] {
			neighbours = append(neighbours, rank)
		}
		if host == rank {
			leaders = append(leaders, leaderOf(host))
		}
	}
	kind, leader := b.Kind, leaderOf(b.Hosts[b.Rank])
	if kind == Reduce && b.Rank == leader && leader != b.Root {
		b.out = b.scratch(b.Bytes)
	}
	local := b.among(neighbours, slices.Index(neighbours, b.Rank))
	local.Root = slices.Index(neighbours, leader)
	if kind != Broadcast {
		local.Kind = Reduce
		local.run()
	}
	if b.Rank == leader {
		across := b.among(leaders, slices.Index(leaders, leader))
		across.Root, across.in = slices.Index(leaders, b.Root), b.out
		across.run()
	}
	if kind != Reduce {
		local.Kind = Broadcast
		local.run()
	}
}
