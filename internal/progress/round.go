package progress

import (
	"container/heap"
	"time"
)

// A sweep asks epoll about the cold sources. It comes soon after one that found
// something, and ever more rarely otherwise, since it delays the hot ones by a
// system call. The netpoller's signal bounds the delay for a rare caller.
const (
	minInterval = 32
	maxInterval = 8192
	coolAfter   = time.Millisecond
)

// round polls once, and reports whether anything moved.
func (g *Group) round() (moved bool) {
	g.rounds++
	if len(g.dirty) > 0 {
		g.flush()
	}
	for i := 0; i < len(g.hot); i++ {
		if h := g.hot[i]; h.source.Poll(false) {
			h.used, moved, g.claim = true, true, h.claim
		}
	}
	if g.countdown -= g.weight; g.countdown <= 0 || g.weight == 0 || g.signal.Load() {
		moved = g.sweep() || moved
	}
	if len(g.again)|len(g.tasks)|len(g.later)|len(g.dirty) != 0 {
		moved = g.finishRound() || moved
	}
	return moved
}

func (g *Group) finishRound() (moved bool) {
	again := g.again
	g.again, g.spare = g.spare[:0], nil
	for i, h := range again {
		h.again, again[i] = false, nil
		moved = g.poll(h, false) || moved
	}
	g.spare = again
	if len(g.later) > 0 {
		g.tasks = append(g.tasks, g.later...)
		clear(g.later)
		g.later = g.later[:0]
	}
	if len(g.tasks) > 0 {
		g.RunTasks()
		moved = true
	}
	g.flush()
	return moved
}

// showLife tells the keeper that whoever holds the lock is polling.
func (g *Group) showLife() {
	if !g.swept.Load() {
		g.swept.Store(true)
	}
}

func (g *Group) sweep() (moved bool) {
	if g.closed {
		return false
	}
	g.showLife()
	if g.signal.Load() {
		g.signal.Store(false)
		moved = g.readMail()
	}
	events := g.poller.events()
	for _, h := range events {
		moved = g.poll(h, true) || moved
	}
	if len(events) > 0 {
		g.interval = minInterval
	} else {
		g.interval = min(2*g.interval, maxInterval)
	}
	g.countdown = g.interval
	if g.sockets > 0 {
		g.countdown = min(g.interval, 32*socketWeight)
	}
	if g.alarmAt == 0 && len(g.hot) < 2 {
		return moved
	}
	t := now()
	if g.alarmAt != 0 && g.alarmAt <= t {
		for len(g.timers) > 0 && g.timers[0].due <= t {
			moved = g.poll(heap.Pop(&g.timers).(*Handle), false) || moved
		}
		g.alarmAt = 0
		g.setAlarm()
	}
	if len(g.hot) > 1 && t-g.cooledAt > coolAfter {
		g.cooledAt = t
		for i := len(g.hot) - 1; i >= 0; i-- {
			if h := g.hot[i]; h.used {
				h.used = false
			} else {
				h.arm()
			}
		}
	}
	return moved
}

// rest arms every source, and reports whether it is safe to sleep.
func (g *Group) rest() bool {
	g.flush()
	for i := len(g.hot) - 1; i >= 0; i-- {
		g.hot[i].arm()
	}
	// The netpoller reports changes, so what epoll holds now must be taken now.
	return !g.busy() && !g.sweep() && !g.busy() && g.poller.drained()
}

// busy reports whether something needs polling, with no event to say so.
func (g *Group) busy() bool {
	return len(g.hot)|len(g.again)|len(g.dirty)|len(g.tasks)|len(g.later) != 0
}

// yieldAfter is how long a caller may poll in vain before it lets others run:
// some tens of microseconds, well past any round trip on this host.
const yieldAfter = 4096

// Progress polls once for a caller that does not wait, and reports whether
// anything moved.
func (g *Group) Progress() bool {
	moved := g.round()
	if g.shared {
		g.leave()
	}
	if moved {
		g.fruitless, g.skips = 0, 0
	} else if g.fruitless += max(g.weight, socketWeight*(1-len(g.hot))); g.fruitless > yieldAfter || g.crowded {
		g.fruitless = yieldAfter * 3 / 4
		g.yield(now(), g.procs == 1 || !g.crowded)
	}
	return moved
}

// Anticipate is the last thing before a caller returns with what it has polled
// for, and may answer. See link.Claim.
func (g *Group) Anticipate() { g.claim.Stake() }

// Refresh is Progress that also looks at every cold source.
func (g *Group) Refresh() {
	g.countdown = 0
	g.Progress()
}
