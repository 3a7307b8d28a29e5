package progress

import (
	"container/heap"
	"slices"
	"time"

	"github.com/weft/weft/internal/link"
)

// Source is something to poll. Its methods are those of link.Conn, with the
// engine behind them.
type Source interface {
	Start(wake func()) link.Traits
	Poll(ready bool) bool
	Flush()
	Arm() link.Wait
	// SetQuiet says whether the source may leave out Handle.Wrote.
	SetQuiet(quiet bool)
}

// Handle is a Poller's hold on a Source. A source is hot, or due again, or armed.
type Handle struct {
	source Source
	poller *Poller
	hot    bool
	used   bool // it has moved since the last cooling
	again  bool
	dirty  bool
	gone   bool
	memory bool
	cheap  bool // a poll makes no system call
	fd     int
	events interest

	burst Burst

	due   time.Duration
	timer int // its place in the heap, plus one
}

// interest is what a descriptor is watched for.
type interest uint8

const (
	readable interest = 1 << iota
	writable
	changes // an event is reported once, not for as long as it holds
)

// How many sources are polled directly. An empty poll of a socket costs as much
// as asking epoll about all of them; an armed memory link costs its peer a system
// call for each message, and an idle one is armed after coolAfter.
const (
	maxHotSockets = 2
	MaxHot        = 512
	socketWeight  = 32
)

// Watch starts a source and begins to poll it.
func (p *Poller) Watch(source Source) (*Handle, error) {
	h := &Handle{source: source, poller: p, events: readable}
	wake := func() { h.poll(true) }
	traits := source.Start(func() { p.Post(wake) })
	h.fd, h.memory, h.cheap = traits.Fd, traits.Memory, traits.Memory || traits.Polled
	if h.fd >= 0 {
		if err := p.epoll.add(h); err != nil {
			return nil, err
		}
	}
	h.revisit()
	return h, nil
}

// Batches reports whether writes to the source may be held back. A progress
// goroutine must then be there to send them.
func (h *Handle) Batches() bool { return !h.memory }

// Forget stops all calls on the source. Its descriptor is still open.
func (h *Handle) Forget() {
	p := h.poller
	h.gone = true
	if h.fd >= 0 {
		p.epoll.remove(h)
	}
	h.unheat()
	if h.timer != 0 {
		heap.Remove(&p.timers, h.timer-1)
	}
}

// poll polls a source that may not be hot, and reports whether it moved.
func (h *Handle) poll(ready bool) bool {
	if h.gone {
		return false
	}
	moved := h.source.Poll(ready)
	h.used = h.used || moved
	if !h.hot && !h.gone && (!moved || !h.heat()) {
		h.arm()
	}
	return moved
}

// heat makes the source hot, if there is room.
func (h *Handle) heat() bool {
	p := h.poller
	if len(p.hot) >= MaxHot || !h.cheap && p.sockets >= maxHotSockets {
		return false
	}
	h.hot, h.used = true, true
	p.hot = append(p.hot, h)
	if len(p.hot) == 1 {
		p.showHeat()
	}
	if h.cheap {
		p.weight++
		h.source.SetQuiet(h.memory) // its descriptor stays watched, for the peer's death
	} else {
		p.sockets++
		p.weight += socketWeight
		h.watchFor(0) // or each arrival would also wake a thread of Go's netpoller
	}
	return true
}

func (h *Handle) unheat() {
	if !h.hot {
		return
	}
	p := h.poller
	h.hot = false
	i := len(p.hot) - 1 // Arm takes the last first
	for p.hot[i] != h {
		i--
	}
	p.hot = slices.Delete(p.hot, i, i+1)
	if len(p.hot) == 0 {
		p.showHeat()
	}
	if h.cheap {
		p.weight--
		h.source.SetQuiet(false)
	} else {
		p.sockets--
		p.weight -= socketWeight
	}
}

// arm stops polling the source, unless it has work to do.
func (h *Handle) arm() {
	wait := h.source.Arm()
	if wait.After <= 0 {
		if !h.hot {
			h.revisit()
		}
		return
	}
	h.unheat()
	events := readable
	if wait.Writable {
		events |= writable
	}
	if wait.Paused {
		events |= changes
	}
	h.watchFor(events)
	p := h.poller
	if wait.After == link.Forever {
		if h.timer != 0 {
			heap.Remove(&p.timers, h.timer-1)
		}
		return
	}
	h.due = Now() + wait.After
	if h.timer == 0 {
		heap.Push(&p.timers, h)
	} else {
		heap.Fix(&p.timers, h.timer-1)
	}
	p.setAlarm()
}

func (h *Handle) revisit() {
	if p := h.poller; !h.again {
		h.again = true
		p.again = append(p.again, h)
		p.attend()
	}
}

func (h *Handle) watchFor(events interest) {
	if h.fd >= 0 && h.events != events {
		h.events = events
		h.poller.epoll.modify(h)
	}
}

// setAlarm brings the alarm forward if need be. One that is early does no harm.
func (p *Poller) setAlarm() {
	if len(p.timers) > 0 && (p.alarmAt == 0 || p.timers[0].due < p.alarmAt) && !p.closed {
		p.alarmAt = p.timers[0].due
		p.alarm.Reset(p.alarmAt - Now())
	}
}

// timerHeap orders armed sources by when they are due.
type timerHeap []*Handle

func (t timerHeap) Len() int           { return len(t) }
func (t timerHeap) Less(i, j int) bool { return t[i].due < t[j].due }

func (t timerHeap) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timer, t[j].timer = i+1, j+1
}

func (t *timerHeap) Push(x any) {
	h := x.(*Handle)
	*t = append(*t, h)
	h.timer = len(*t)
}

func (t *timerHeap) Pop() any {
	last := len(*t) - 1
	h := (*t)[last]
	(*t)[last], *t, h.timer = nil, (*t)[:last], 0
	return h
}
