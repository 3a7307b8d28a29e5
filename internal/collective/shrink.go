package collective

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/fault"
)

// Ranks may die while the survivors are agreeing on who is left, and each survivor
// learns of that at a different time. The lowest rank that is left is the coordinator.
//
//  1. Each rank sends the coordinator a vote: the ranks that it knows to be gone. If the
//     coordinator goes too, it votes again, to the next.
//  2. The coordinator contacts every rank, and waits for its vote or its loss. It then
//     decides, and answers each vote with the decision.
//
// A coordinator may die when only some have its decision. So a rank that has one tells
// all its contacts, and a new coordinator keeps the latest that it hears of. Any other
// rank takes a decision only as the answer to its vote, since one that came unasked may
// have died with its maker before the new coordinator could hear of it.

type shrink struct {
	started     bool
	done        func(survivors []int, err error)
	excluded    []byte   // a bit for each rank that some vote leaves out
	coordinator int      // all ranks below it are gone
	heard       int      // as the coordinator: all ranks below this have voted, decided or gone
	decision    *control // once this rank has one
}

// ballot is one member's part in a shrink.
type ballot struct {
	asked    bool // it has been sent this rank's vote
	voted    bool
	decision *control
}

// ShrinkSalt is what the group of a Shrink's survivors is made with. No channel has it.
const ShrinkSalt = Channels

// Shrink stops the group, and agrees with the other ranks that call it on the
// ranks that are neither lost nor have closed it. It calls done once.
func (g *Group) Shrink(done func(survivors []int, err error)) {
	switch {
	case g.closed:
		done(nil, fault.Closed)
	case g.shrink.started:
		done(nil, invalid("the group has been shrunk already"))
	default:
		g.shrink.started, g.shrink.done = true, done
		g.Break("shrinking")
		g.advanceShrink()
	}
}

// ShrinkObstacle says what a Shrink that has not ended is waiting for.
func (g *Group) ShrinkObstacle() string {
	if c := g.shrink.coordinator; c < g.layout.Rank {
		return fmt.Sprintf("rank %d has not called Shrink, or waits for others to", c)
	}
	var ranks []int
	for _, m := range g.contacts {
		if !m.heardFrom() {
			ranks = append(ranks, m.rank)
		}
	}
	slices.Sort(ranks)
	return fmt.Sprintf("%d ranks have not called Shrink, starting with %v", len(ranks), ranks[:min(len(ranks), maxAbsent)])
}

func (m *member) heardFrom() bool { return m.voted || m.decision != nil || m.gone != nil }

// Break stops a group that this rank is about to replace.
func (g *Group) Break(doing string) {
	g.Fail(cmp.Or(g.cause, &Failure{g.layout.Rank, fmt.Errorf("%w: it is %s the group", ErrAbandoned, doing)}))
}

// vote returns the ranks that this one would leave out.
func (g *Group) vote() []byte {
	ranks := make([]byte, (g.layout.Size+7)/8)
	copy(ranks, g.shrink.excluded)
	for _, m := range g.contacts {
		if m.gone != nil {
			ranks[m.rank/8] |= 1 << (m.rank % 8)
		}
	}
	if self := g.layout.Rank; g.closed {
		ranks[self/8] |= 1 << (self % 8)
	}
	return ranks
}

func (g *Group) onBallot(m *member, n control) {
	if n.kind == controlDecision {
		m.decision = &n
		return
	}
	for i, bits := range g.shrink.excluded {
		n.ranks[i] |= bits
	}
	g.shrink.excluded = n.ranks
	if !m.voted {
		m.voted = true
		g.sendDecision(m)
	}
}

func (g *Group) advanceShrink() {
	s := &g.shrink
	if !s.started || s.decision != nil {
		return
	}
	for ; s.coordinator < g.layout.Rank; s.coordinator++ {
		switch m := g.member(s.coordinator); {
		case m.decision != nil && m.decision.answer:
			g.decide(*m.decision)
			return
		case m.gone != nil:
		case m.asked:
			return
		default:
			m.asked = true
			g.send(m, control{kind: controlVote, ranks: g.vote()})
			return
		}
	}
	g.coordinate()
}

func (g *Group) coordinate() {
	s, self := &g.shrink, g.layout.Rank
	if s.heard == 0 {
		s.heard = self + 1
		for rank := s.heard; rank < g.layout.Size; rank++ {
			g.member(rank)
		}
	}
	for ; s.heard < g.layout.Size; s.heard++ {
		if !g.member(s.heard).heardFrom() {
			return
		}
	}
	ranks, latest := g.vote(), -1
	for _, m := range g.contacts {
		if m.decision != nil && m.decision.rank > latest {
			ranks, latest = m.decision.ranks, m.decision.rank
		}
	}
	g.decide(control{kind: controlDecision, rank: self, ranks: ranks})
}

func (g *Group) sendDecision(m *member) {
	if g.shrink.decision != nil {
		n := *g.shrink.decision
		n.answer = m.voted
		g.send(m, n)
	}
}

func (g *Group) decide(n control) {
	g.shrink.decision = &n
	for _, m := range g.contacts {
		g.sendDecision(m)
	}
	var survivors []int
	for rank := range g.layout.Size {
		if n.ranks[rank/8]>>(rank%8)&1 == 0 {
			survivors = append(survivors, rank)
		}
	}
	switch included := slices.Contains(survivors, g.layout.Rank); {
	case g.closed:
		if included {
			g.Subgroup(survivors, ShrinkSalt).Close()
		}
		g.leave()
	case included:
		g.shrink.done(survivors, nil)
	default:
		g.shrink.done(nil, &Failure{g.layout.Rank, fmt.Errorf("%w: another rank cannot reach it, so it is left out", fault.PeerLost)})
	}
}

// withdraw follows Close, and reports whether a shrink is under way. The others may yet
// count this rank in, and would wait for it in the new group. So it asks to be left out,
// and stays for the decision, to close the new group if it has to.
func (g *Group) withdraw() bool {
	s := &g.shrink
	if !s.started || s.decision != nil {
		return false
	}
	s.done(nil, fault.Closed)
	if s.coordinator < g.layout.Rank {
		g.send(g.member(s.coordinator), control{kind: controlVote, ranks: g.vote()})
	}
	return true
}
