package collective

import (
	"fmt"
	"slices"

	"github.com/weft/weft/internal/fault"
)

// Survivors agree on who is left in two steps. Each sends everyone a vote, the
// ranks that it knows to be gone, and waits for every rank's vote or its loss.
// Then each waits for the ruling, or the loss, of every rank below it, adopts
// the highest ruling that it got, and sends that as its own to the ranks above.
// The lowest rank that lives on reaches all the others, so they all end up with
// its ruling, whoever dies meanwhile.

type shrink struct {
	started  bool
	done     func(survivors []int, err error)
	excluded []byte // a bit for each rank
	voted    int    // ranks below this have voted or gone
	ruled    int    // ranks below this have ruled or gone
}

func (s *shrink) exclude(ranks []byte) {
	if s.excluded == nil {
		s.excluded = make([]byte, len(ranks))
	}
	for i, bits := range ranks {
		s.excluded[i] |= bits
	}
}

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
		f := g.cause
		if f == nil {
			f = g.vanished
		}
		if f == nil {
			f = &Failure{g.layout.Rank, fmt.Errorf("%w: it is shrinking the group", ErrAbandoned)}
		}
		g.Fail(f)
		g.sendAll(note{kind: noteVote, ranks: g.goneRanks()}.bytes(), 0)
		g.advanceShrink()
	}
}

func (g *Group) goneRanks() []byte {
	ranks := make([]byte, (len(g.members)+7)/8)
	for rank, m := range g.members {
		if m.gone != nil {
			ranks[rank/8] |= 1 << (rank % 8)
		}
	}
	return ranks
}

func (g *Group) advanceShrink() {
	s, self := &g.shrink, g.layout.Rank
	if s.done == nil {
		return
	}
	for ; s.voted < len(g.members); s.voted++ {
		if m := &g.members[s.voted]; s.voted != self && !m.voted && m.gone == nil {
			return
		}
	}
	for ; s.ruled < self; s.ruled++ {
		if m := &g.members[s.ruled]; m.ruling == nil && m.gone == nil {
			return
		}
	}
	s.exclude(g.goneRanks())
	ruling := s.excluded
	for _, m := range g.members[:self] {
		if m.ruling != nil {
			ruling = m.ruling
		}
	}
	g.sendAll(note{kind: noteRuling, ranks: ruling}.bytes(), self+1)
	var survivors []int
	for rank := range g.members {
		if ruling[rank/8]>>(rank%8)&1 == 0 {
			survivors = append(survivors, rank)
		}
	}
	if !slices.Contains(survivors, self) {
		g.endShrink(nil, &Failure{self, fmt.Errorf("%w: another rank cannot reach it, so it is left out", fault.PeerLost)})
		return
	}
	g.endShrink(survivors, nil)
}

func (g *Group) endShrink(survivors []int, err error) {
	if done := g.shrink.done; done != nil {
		g.shrink.done = nil
		done(survivors, err)
	}
}
