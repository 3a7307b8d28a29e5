package local

import (
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/mem"
)

// Between two cores a round takes about 60 ns, and Begin and Advance several times that. So a call of
// one round is worked out once, as a Short, which then runs from top to bottom in one function.

// Short is a call of one round among all the host's ranks, without its buffers.
type Short struct {
	kind                  schedule.Kind
	op                    reduce.Op
	posts, spread, inline bool
	from, to              int
	block                 int
	place                 int // of this rank's piece in a payload
	operands              int // how many a reduction has
	elem                  int
}

// Short returns the call that was just begun as a Short, or nil if it cannot be one.
func (a *Arena) Short() *Short {
	if a.team != &a.teams[schedule.HostTeam] || a.phase != moving || a.rounds != 1 || a.Kind.Parted() {
		return nil
	}
	s := &Short{kind: a.Kind, posts: a.posts, spread: a.spread, from: a.from, to: a.to, block: a.Block, inline: a.inline, operands: a.to, elem: a.Elem}
	if a.Kind.Reduces() {
		s.op = a.Op
	}
	if a.spread {
		s.place = a.self * a.Block
	}
	if a.Kind == schedule.Scan {
		s.operands++
	}
	return s
}

// Outcome is how far Try got.
type Outcome uint8

// The outcomes.
const (
	Finished Outcome = iota
	Blocked          // some rank did not answer within the looks
	Declined         // only Begin and Advance can go on
)

// Try runs a Short. Until it has Finished, the caller must go on with the same call and input, by Try or
// else by Begin and Advance. Those post the round again, which changes no byte.
func (a *Arena) Try(s *Short, signature uint64, in, out []byte, looks int) Outcome {
	t, n := &a.teams[schedule.HostTeam], s.block
	round, members := t.next, t.members
	if s.kind == schedule.Broadcast {
		in = out
	}
	posting := s.posts && t.tried != round+1
	if posting {
		if round >= t.floor+depth {
			a.team, a.looks = t, looks
			if !a.hasRoom(round) {
				return Blocked
			}
		}
		m := &members[t.self]
		if s.spread {
			payload := m.payload(round, s.inline)
			a.fill(payload, in[:s.place])
			a.fill(payload[s.place+n:], in[s.place+n:])
		} else if !s.inline {
			a.fill(m.slot(round), in)
		} else if n > 0 {
			copy(m.payload(round, true), in)
		}
		t.tried = round + 1
		publish(m.head(round), round, signature)
	}
	for i := s.from; i < s.to; i++ {
		if i == t.self {
			continue
		}
		m := &members[i]
		head := m.head(round)
		for number := mem.Word(head); number.Load() != round+1; looks-- {
			if looks == 0 {
				if posting {
					a.wakeSleepers()
				}
				return Blocked
			}
			mem.Relax()
		}
		if mem.Word(head[8:]).Load() != signature {
			return Declined
		}
		if n > 0 {
			a.operands[i] = m.payload(round, s.inline)[s.place:][:n]
		}
	}
	mem.RaceSync()
	if n > 0 && s.operands > 0 {
		a.finishShort(s, in, out)
	}
	checkpoint()
	mem.Release(members[t.self].taken, round+1)
	if s.to-s.from == len(members) {
		t.floor = round
	}
	t.next++
	a.wakeSleepers()
	return Finished
}

func (a *Arena) finishShort(s *Short, in, out []byte) {
	operands, n := a.operands, s.block
	if s.from <= a.self && a.self < s.operands {
		operands[a.self] = in[s.place:][:n]
	}
	switch s.kind {
	case schedule.Broadcast:
		if s.from != a.self {
			copy(out, operands[s.from])
		}
	case schedule.Scatter:
		copy(out, operands[s.from])
	case schedule.Gather, schedule.Allgather, schedule.Alltoall:
		for i, operand := range operands {
			copy(out[i*n:], operand)
		}
	default:
		s.op.Fold(out, operands[:s.operands], a.roomFor(s.operands, s.elem))
	}
	operands[a.self] = nil // the caller's memory
}
