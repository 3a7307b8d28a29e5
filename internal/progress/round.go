package progress

import (
	"container/heap"
	"time"
)

// A sweep asks epoll about the armed sources. That delays the hot ones by a system
// call, so it comes soon after a sweep that found something, and ever more rarely
// otherwise. The netpoller's signal bounds the delay for a caller that polls rarely.
const (
	minInterval = 32
	maxInterval = 8192
)

// coolAfter is how long a hot source may be idle before it is armed.
const coolAfter = time.Millisecond

// Round polls once, and reports whether anything moved.
func (p *Poller) Round() (moved bool) { return p.RoundFor(nil) }

// RoundFor is Round for a caller that waits on w, which may be nil. On a crowded processor it
// stops once w is woken, and the next round goes on from there. Further arrivals would wake other
// goroutines, and their threads, where this one can serve them in turn with no switch.
func (p *Poller) RoundFor(w *Waiter) (moved bool) {
	p.rounds++
	if p.suspended {
		return false
	}
	if len(p.dirty) > 0 {
		p.Flush()
	}
	if p.Spin.Crowded && w != nil {
		moved = p.pollInTurn(w)
	} else {
		for i := 0; i < len(p.hot); i++ {
			if h := p.hot[i]; h.source.Poll(false) {
				h.used, moved = true, true
			}
		}
	}
	p.countdown -= p.weight
	if p.countdown <= 0 || p.weight == 0 || p.signal.Load() {
		moved = p.sweep() || moved
	}
	if len(p.again)|len(p.tasks)|len(p.later)|len(p.dirty) != 0 {
		moved = p.finishRound() || moved
	}
	return moved
}

func (p *Poller) pollInTurn(w *Waiter) (moved bool) {
	for left := len(p.hot); left > 0 && len(p.hot) > 0 && !w.done; left-- {
		p.turn++
		if p.turn >= len(p.hot) {
			p.turn = 0
		}
		if h := p.hot[p.turn]; h.source.Poll(false) {
			h.used, moved = true, true
		}
	}
	return moved
}

// Suspend says whether the caller of Round has released the lock inside it. Until it is back,
// other rounds do nothing.
func (p *Poller) Suspend(suspended bool) { p.suspended = suspended }

// Suspended returns what Suspend last said.
func (p *Poller) Suspended() bool { return p.suspended }

// Cost returns that of an empty round, in empty polls of a memory link. With no
// hot source, every round sweeps.
func (p *Poller) Cost() int { return max(p.weight, socketWeight*(1-len(p.hot))) }

// SweepNext makes the next round look at every armed source too.
func (p *Poller) SweepNext() { p.countdown = 0 }

func (p *Poller) finishRound() (moved bool) {
	again := p.again
	p.again, p.spare = p.spare[:0], nil
	for i, h := range again {
		h.again, again[i] = false, nil
		moved = h.poll(false) || moved
	}
	p.spare = again
	if len(p.later) > 0 {
		p.tasks = append(p.tasks, p.later...)
		clear(p.later)
		p.later = p.later[:0]
	}
	if len(p.tasks) > 0 {
		p.RunTasks()
		moved = true
	}
	p.Flush()
	return moved
}

func (p *Poller) sweep() (moved bool) {
	if p.closed {
		return false
	}
	p.ShowLife()
	if p.signal.Load() {
		p.signal.Store(false)
		moved = p.readMail()
	}
	events := p.epoll.events()
	for _, h := range events {
		moved = h.poll(true) || moved
	}
	if len(events) > 0 {
		p.interval = minInterval
	} else {
		p.interval = min(2*p.interval, maxInterval)
	}
	p.countdown = p.interval
	if p.sockets > 0 {
		p.countdown = min(p.interval, 32*socketWeight)
	}
	if p.alarmAt == 0 && len(p.hot) < 2 {
		return moved
	}
	now := Now()
	if p.alarmAt != 0 && p.alarmAt <= now {
		for len(p.timers) > 0 && p.timers[0].due <= now {
			moved = heap.Pop(&p.timers).(*Handle).poll(false) || moved
		}
		p.alarmAt = 0
		p.setAlarm()
	}
	if len(p.hot) > 1 && now-p.cooledAt > coolAfter {
		p.cooledAt = now
		p.cool()
	}
	return moved
}

// cool arms the hot sources that have not moved since the last time.
func (p *Poller) cool() {
	for i := len(p.hot) - 1; i >= 0; i-- {
		if h := p.hot[i]; h.used {
			h.used = false
		} else {
			h.arm()
		}
	}
}

// Arm arms every source, and reports whether it is safe to sleep.
func (p *Poller) Arm() bool {
	if p.suspended {
		return false
	}
	p.Flush()
	for i := len(p.hot) - 1; i >= 0; i-- {
		p.hot[i].arm()
	}
	// The netpoller reports only changes, so what epoll holds now must be taken now.
	return !p.busy() && !p.sweep() && !p.busy() && p.epoll.drained()
}

// busy reports whether something needs polling, with no event to say so.
func (p *Poller) busy() bool {
	return len(p.hot)|len(p.again)|len(p.dirty)|len(p.tasks)|len(p.later) != 0
}
