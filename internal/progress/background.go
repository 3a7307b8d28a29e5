package progress

import "time"

// A hot source is not armed, so nothing says when it has an arrival. Whenever the
// duty is left Idle with work to do, the progress goroutine must therefore be due:
// at once by a kick, or soon by its tick. This file holds that rule.

// Tick bounds how long hot sources go unpolled after the last caller has left:
// two ticks. The tick runs only while callers come and go.
const Tick = time.Millisecond

// Ready has a token when the progress goroutine should look. If there is no such
// goroutine, the one parked caller takes the token. It needs no lock.
func (p *Poller) Ready() <-chan struct{} { return p.ready }

// Ticks has a value when the tick expires. It needs no lock.
func (p *Poller) Ticks() <-chan time.Time { return p.tick.C }

// SetBackground says that from now on there is a progress goroutine.
func (p *Poller) SetBackground() {
	p.background = true
	if p.busy() {
		p.attend()
	}
}

// AddExternal changes the number of those who wait outside Weft. While there are
// any, the progress goroutine polls for them.
func (p *Poller) AddExternal(delta int) {
	p.Duty.external += delta
	if delta > 0 {
		p.Kick()
	}
}

// Kick has the progress goroutine look at once. It needs no lock.
func (p *Poller) Kick() {
	select {
	case p.ready <- struct{}{}:
	default:
	}
}

// StartTick sets the tick, unless it is set.
func (p *Poller) StartTick() {
	if !p.ticking {
		p.ticking = true
		p.tick.Reset(Tick)
	}
}

// attend makes sure that somebody will soon do the work that was just added.
func (p *Poller) attend() {
	d := &p.Duty
	if !p.background || d.polling() {
		return
	}
	if d.Awaited() && d.state == Idle && (p.handoff.Prompt() || !p.ticking) {
		p.Kick()
	}
	if d.Wanted() || len(p.dirty) > 0 {
		p.StartTick()
	}
}

// Enter comes first when a caller waits.
func (p *Poller) Enter() {
	if p.handoff.leftAt != 0 {
		p.returned()
	}
}

//go:noinline
func (p *Poller) returned() { p.handoff.Returned(Now()) } // apart, so that Enter is inlined

// Leave sees to the polling when a caller stops. There is a progress goroutine.
func (p *Poller) Leave() {
	d := &p.Duty
	if d.state != Idle {
		return
	}
	// A caller that is relied on to come back will flush then, together with what it adds.
	if len(p.dirty) > 0 && (p.handoff.Prompt() || !d.Awaited()) {
		p.Flush()
	}
	if d.Awaited() && (p.busy() || p.signal.Load() || p.siblingsHot != nil && p.siblingsHot.Load() != 0) {
		p.handoff.Left(Now())
		if p.handoff.Prompt() {
			p.Kick()
		}
	}
	if d.Wanted() {
		p.StartTick()
	}
}

// Cover follows a round that a sibling's poller has made, which may not come again.
func (p *Poller) Cover() {
	if p.busy() {
		p.StartTick()
	}
}

// ShowLife tells the progress goroutine that whoever holds the lock is polling.
func (p *Poller) ShowLife() {
	if !p.alive.Load() {
		p.alive.Store(true)
	}
}

// PostponeTick is for a tick that found the lock held. To wait for the lock would
// hold up a caller that is polling, so if one has shown life, it sets the tick
// again and returns true. It needs no lock.
func (p *Poller) PostponeTick() bool {
	if !p.alive.Swap(false) {
		return false
	}
	p.tick.Reset(Tick)
	return true
}

// Ticked sends what was held back, and reports whether anybody has polled since
// the last call of MarkRounds.
func (p *Poller) Ticked() (polled bool) {
	p.ticking = false
	idle := p.Duty.state == Idle
	if len(p.dirty) > 0 && idle && Now()-p.dirty[0].burst.flushedAt > Tick/2 {
		p.batch.Stranded()
	}
	p.Flush()
	polled = p.rounds != p.tickRounds
	if idle && !polled && p.Duty.parked > 0 && p.busy() {
		p.handoff.Missed()
	}
	return polled
}

// MarkRounds ends a tick, so that its own rounds do not count as a caller's.
func (p *Poller) MarkRounds() { p.tickRounds = p.rounds }
