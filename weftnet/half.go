package weftnet

import (
	"context"
	"sync"
	"time"

	"github.com/weft/weft/internal/progress"
)

// half is what the two directions of a connection have in common.
type half struct {
	turn   sync.Mutex // held for a whole call, and taken before the endpoint's lock
	group  *progress.Group
	waiter progress.Waiter
	err    error // why no more bytes will pass

	deadline time.Time
	expired  bool
	timer    *time.Timer
}

// await polls the endpoint, or sleeps, until w is woken. Only wakes from now on count.
func await(g *progress.Group, w *progress.Waiter) {
	w.Reset()
	_ = g.Wait(context.Background(), w) // that context never ends
}

func (h *half) wake() { h.group.Wake(&h.waiter) }

func (h *half) stop(err error) {
	if h.err == nil {
		h.err = err
	}
	h.wake()
}

func (h *half) setDeadline(t time.Time) {
	h.deadline, h.expired = t, false
	if t.IsZero() {
		if h.timer != nil {
			h.timer.Stop()
		}
		return
	}
	switch left := time.Until(t); {
	case left <= 0:
		h.expired = true
		h.wake()
	case h.timer == nil:
		h.timer = time.AfterFunc(left, h.onTimer)
	default:
		h.timer.Reset(left)
	}
}

// onTimer looks at the deadline afresh, since it may have moved.
func (h *half) onTimer() {
	h.group.Lock()
	defer h.group.Unlock()
	h.setDeadline(h.deadline)
}
