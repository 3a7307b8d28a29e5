package local

import (
	"math/bits"
	"sync/atomic"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/mem"
)

// obstacle is a word of another rank's that has yet to reach a value.
type obstacle struct {
	word  *atomic.Uint64
	least uint64
	index int // the rank's, in the Arena
}

func (m *member) head(round uint64) []byte { return m.control[round%depth*line:][:line] }

func (m *member) slot(round uint64) []byte {
	return m.ring[round%depth*schedule.SlotSize:][:schedule.SlotSize]
}

// payload returns where a round's bytes go: in its head if they are inline, and else in its slot.
func (m *member) payload(round uint64, inline bool) []byte {
	if inline {
		return m.head(round)[headSize:]
	}
	return m.slot(round)
}

// reached reports whether a member's word has reached a value, and else makes that the obstacle.
func (a *Arena) reached(m *member, word *atomic.Uint64, least uint64) bool {
	for looks := a.looks; word.Load() < least; looks-- {
		if looks == 0 {
			a.obstacle = obstacle{word, least, m.index}
			return false
		}
		mem.Relax()
	}
	return true
}

// allHaveTaken reports whether every other member has taken that many rounds.
func (a *Arena) allHaveTaken(rounds uint64) bool {
	t := a.team
	if t.floor >= rounds {
		return true
	}
	floor := ^uint64(0)
	for i := range t.members {
		if m := &t.members[i]; i != t.self {
			if !a.reached(m, m.taken, rounds) {
				return false
			}
			floor = min(floor, m.taken.Load())
		}
	}
	t.floor = min(floor, rounds+depth)
	return true
}

// hasRoom reports whether this rank's slot for a round is free.
func (a *Arena) hasRoom(round uint64) bool {
	return round < a.team.floor+depth || a.allHaveTaken(round-depth+1)
}

func (a *Arena) post(round uint64) {
	publish(a.team.members[a.team.self].head(round), round, a.Signature)
}

func publish(head []byte, round, signature uint64) {
	checkpoint()
	mem.RaceSync()
	mem.Release(mem.Word(head[8:]), signature)
	mem.Release(mem.Word(head), round+1)
	checkpoint()
}

// arrived reports whether the other members from one position up to another have posted a round
// of this very call. If one has posted something else, that is the Arena's Mismatch.
func (a *Arena) arrived(round uint64, from, to int) bool {
	t := a.team
	for i := max(from, a.heard); i < to; i++ {
		if i == t.self {
			continue
		}
		m := &t.members[i]
		head := m.head(round)
		if !a.reached(m, mem.Word(head), round+1) {
			a.heard = i
			return false
		}
		if signature := mem.Word(head[8:]).Load(); signature != a.Signature || mem.Word(head).Load() != round+1 {
			a.Mismatch = &Mismatch{m.index, signature}
			return false
		}
	}
	a.heard = to
	mem.RaceSync()
	return true
}

// take says that this rank has read all that it needs of a round.
func (a *Arena) take(round uint64) {
	checkpoint()
	mem.Release(a.team.members[a.team.self].taken, round+1)
	a.heard = 0
}

// Blocked reports whether Advance last stopped for another rank.
func (a *Arena) Blocked() bool { return a.obstacle.word != nil }

// Ready reports whether Advance would get further than it last did.
func (a *Arena) Ready() bool {
	return a.obstacle.word == nil || a.obstacle.word.Load() >= a.obstacle.least
}

// Awaited returns the rank, as the Arena numbers them, that Advance last stopped for.
func (a *Arena) Awaited() int { return a.obstacle.index }

// A rank that is about to sleep sets its bit at the rank that it waits for, and then looks again.
// That rank stores its word, and then looks at the bits. With a fence between on each side, one of
// the two sees the other's store.

// Arm asks for the doorbell when the Arena becomes Ready, and reports whether it is safe to sleep.
func (a *Arena) Arm() bool {
	mem.Word(a.neighbours[a.obstacle.index].control[sleepersAt+a.self/64*8:]).Or(1 << (a.self % 64))
	checkpoint()
	return !a.Ready()
}

func (a *Arena) wakeSleepers() {
	checkpoint()
	mem.Fence()
	a.wakeKnownSleepers()
}

func (a *Arena) wakeKnownSleepers() {
	for i := range a.sleepers {
		if a.sleepers[i].Load() == 0 {
			continue
		}
		for set := a.sleepers[i].Swap(0); set != 0; set &= set - 1 {
			if index := 64*i + bits.TrailingZeros64(set); index < len(a.neighbours) {
				checkpoint()
				a.doorbell.ring(&a.neighbours[index].doorbell)
			}
		}
	}
}

// Fd returns the descriptor that the doorbell makes readable.
func (a *Arena) Fd() int { return a.doorbell.fd }

// Silence takes what made Fd readable. It may be called beside any other method but Close.
func (a *Arena) Silence() { a.doorbell.drain() }
