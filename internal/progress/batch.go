package progress

import "time"

// A system call costs some hundred times more than a small message. So a lone
// message leaves at once, but the rest of a burst waits for the sender's next
// poll. If none comes the keeper's tick flushes it, and for a while bursts are
// not held back so readily.
const (
	burstGap      = 4 * time.Microsecond // writes further apart than this are no burst
	waryBurst     = 16                   // how many writes of a burst leave at once, while wary
	waryForBursts = 1024
)

// In a stream of long bursts, the first message of the next is not lone either.
const (
	longBurst  = 8 // messages
	longStreak = 4 // bursts
	streakGap  = 100 * time.Microsecond
)

type batching struct {
	wary int // bursts to go until a program that stopped polling is trusted again
}

// Wrote says that the source has something to flush, and wants polling.
func (h *Handle) Wrote() {
	g := h.group
	if h.dirty {
		h.held++
		return
	}
	if !h.memory {
		if h.holdsBack() {
			h.dirty = true
			g.dirty = append(g.dirty, h)
			g.attend()
			return
		}
		h.source.Flush()
		h.flushedAt = now()
	}
	h.written()
}

func (h *Handle) holdsBack() bool {
	g := h.group
	if g.spinning || g.woken > 0 { // they flush next, with what others add by then
		return true
	}
	if h.burstAt != g.rounds {
		h.burstAt, h.burst = g.rounds, 0
		if h.streak >= longStreak && g.wary == 0 && now()-h.flushedAt < streakGap {
			h.burst++
			return true
		}
	}
	h.burst++
	if h.burst == 2 && g.wary > 0 {
		g.wary--
	}
	return (h.burst > waryBurst || h.burst > 1 && g.wary == 0) && now()-h.flushedAt < burstGap
}

// written sees to it that a flushed source is polled or armed. While waiters
// sleep and nobody polls, a hot source would hide its arrivals from them.
func (h *Handle) written() {
	g := h.group
	h.used = true
	if !h.hot && ((g.parked+g.entrusted > 0 || g.drowsy()) && !g.spinning && len(g.hot) == 0 || !h.heat()) {
		h.arm()
		return
	}
	g.attend()
}

// noteBurst keeps count of the long bursts in a row.
func (h *Handle) noteBurst() {
	if h.held < longBurst {
		h.streak = 0
	} else {
		h.streak, h.flushedAt = h.streak+1, now()
	}
	h.held = 0
}

func (g *Group) flush() {
	for i, h := range g.dirty {
		h.dirty, g.dirty[i] = false, nil
		if !h.gone {
			h.source.Flush()
			h.noteBurst()
			h.written()
		}
	}
	g.dirty = g.dirty[:0]
}
