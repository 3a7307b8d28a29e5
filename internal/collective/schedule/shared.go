package schedule

import "slices"

// Team is a set of a host's ranks that run a Local step together.
type Team uint8

// The teams.
const (
	HostTeam   Team = iota // all of the host's ranks
	CacheTeam              // those that share this rank's cache and NUMA node
	LeaderTeam             // the lowest rank of each CacheTeam
	Teams
)

// SlotSize is what one round of a Local step moves. It must hold an element for each rank.
const SlotSize = 128 << 10

// sharesMemory reports whether all the ranks can meet in shared memory.
func sharesMemory(l Layout, s Shape) bool {
	return l.Shared && l.Size > 1 && 2*s.Elem*int64(l.Size) <= SlotSize && !slices.ContainsFunc(l.Hosts, func(host int) bool { return host != 0 })
}

func inSharedMemory(b builder) { b.local(HostTeam, b.Kind, b.Root, false) }

// local adds a Local step. With final, it also does all that a Wide or averaging reduction needs.
func (b *builder) local(team Team, kind Kind, root int, final bool) {
	in, out := b.in, b.out
	switch {
	case kind == Scatter && b.Rank == root, kind == Alltoall, kind == ReduceScatter:
		in = b.allBlocks(in)
	case kind == Scatter, kind == Broadcast:
		in = Span{}
	}
	switch {
	case kind == Gather && b.Rank == root, kind == Allgather, kind == Alltoall:
		out = b.allBlocks(out)
	case (kind == Gather || kind == Reduce) && b.Rank != root, kind == Exscan && b.Rank == 0:
		out = Span{}
	}
	b.plan.Shared = true
	b.plan.Steps = append(b.plan.Steps, Step{Action: Local, Team: team, Kind: kind, Peer: root, Final: final, Dst: out, A: in, B: Span{Len: b.Bytes}})
}

// groupsByCache reports whether the ranks fall into several CacheTeams that are worth having.
func (b *builder) groupsByCache() bool {
	return b.Caches != nil && spansHosts(Layout{Size: b.Size, Hosts: b.Caches}, b.Shape)
}

// byCache runs a collective within each CacheTeam, and between their leaders. A line that crosses
// between caches is slow, and this way it does so once for each cache, and not once for each rank.
func byCache(b builder) {
	if !b.groupsByCache() {
		inSharedMemory(b)
		return
	}
	var near, leaders []int
	for rank, cache := range b.Caches {
		if cache == b.Caches[b.Rank] {
			near = append(near, rank)
		}
		if cache == rank {
			leaders = append(leaders, rank)
		}
	}
	within, between := b.among(near, slices.Index(near, b.Rank)), b.among(leaders, slices.Index(leaders, b.Rank))
	root := slices.Index(near, b.Root)
	switch {
	case len(near) == 1:
	case b.Kind != Broadcast:
		within.local(CacheTeam, Reduce, 0, false)
		between.in = b.out
	case root >= 0:
		within.local(CacheTeam, Broadcast, root, false)
	}
	if b.Rank == near[0] {
		between.local(LeaderTeam, b.Kind, slices.Index(leaders, b.Caches[b.Root]), false)
	}
	if len(near) > 1 && (b.Kind != Broadcast || root < 0) {
		within.local(CacheTeam, Broadcast, 0, false)
	}
}

// BuildOnHost makes p the plan for a Broadcast from the host's lowest rank, or an Allgather, among
// the ranks of this host alone. It uses messages, since it is how they come to share memory.
func (t *Table) BuildOnHost(p *Plan, l Layout, kind Kind, bytes int64) {
	*p = Plan{Steps: p.Steps[:0]}
	b, ranks := builder{Shape: Shape{Kind: kind, Bytes: bytes, Elem: 1}, plan: p, table: t}, l.Neighbours()
	b.in, b.out = Span{In, 0, bytes}, Span{Out, 0, bytes}
	b.among(ranks, slices.Index(ranks, l.Rank)).run()
}

// Neighbours returns the ranks of this rank's host.
func (l Layout) Neighbours() (ranks []int) {
	for rank, host := range l.Hosts {
		if host == l.Hosts[l.Rank] {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
