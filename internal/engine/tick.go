package engine

import "time"

// TickInterval is how long after Config.StartTimer the Engine wants its Tick. The
// Engine has no clock, and counts these.
const TickInterval = 100 * time.Millisecond

// Tick answers Config.StartTimer.
func (e *Engine) Tick() {
	e.ticking = false
	e.tickStalls()
	if e.alone() {
		e.tickDeparted()
	}
	e.wantTick()
}

func (e *Engine) alone() bool { return len(e.commons.all()) == 1 }

// wantTick starts the timers if anything waits for time to pass.
func (e *Engine) wantTick() {
	if e.startTimer == nil || e.closed != nil {
		return
	}
	crowding := e.budget.crowding()
	if !e.ticking && (len(e.awaited) > 0 || crowding && e.alone()) {
		e.ticking = true
		e.startTimer()
	}
	if c := e.commons; crowding && !e.alone() && !c.ticking.Swap(true) {
		e.shard().WithAll(TickInterval, func() {
			c.ticking.Store(false)
			e.tickDeparted()
			e.wantTick()
		})
	}
}
