package progress

import (
	"context"
	"runtime"
	"time"
)

// Spinning trades a core for the tens of microseconds that a sleep and a wake-up
// cost. After each spin that ends in sleep anyway, twice as many waits skip it,
// and after each that pays, half as many will.
const (
	spinFor     = 100 * time.Microsecond
	stirring    = 4 // rounds that move something in one wait, which is then worth a spin
	maxMisses   = 6
	yieldEvery  = 10 * time.Microsecond // lets a peer run that shares our processor
	switchTime  = 750 * time.Nanosecond // a Gosched that takes longer has run another goroutine
	timeSlice   = time.Millisecond      // a yield that takes longer has met a process that does not yield
	hogWithin   = 64                    // yields; rarer long ones cost less than sleeping would
	hoggedSkips = 256                   // waits that then go straight to sleep
	shareEvery  = 50 * time.Microsecond // as yieldEvery, for a spinner that has work
	clockEvery  = 128                   // in units of a round's weight
)

// A caller that leaves others parked must see to the polling. Waking the keeper
// costs microseconds, which is wasted on a caller that is straight back; so after
// promptLeaves quick returns, the keeper's tick is left to cover. Until then the
// keeper itself delays the caller, by taking its lock or its processor.
const (
	promptLeaves   = 256
	quickReturn    = 60 * time.Microsecond // enough to ring a doorbell
	hinderedReturn = 200 * time.Microsecond
)

type waiting struct {
	parked    int
	woken     int // waiters that were woken, and have yet to run
	entrusted int
	keeper    Waiter // done when the keeper is to stop spinning
	keeping   bool   // the spinner is the keeper
	crowded   bool   // the last yield found other work for this processor
	misses    int
	skips     int
	suspicion int // yields to go until the last long one is forgotten
	prompt    int
	leftAt    time.Duration
	shareAt   time.Duration
	procs     int
}

// Waiter is one goroutine's wait. The zero value is ready, and it may be reused.
type Waiter struct {
	// Unanswered says that no direct answer follows the wait, so that it ends without
	// Anticipate. In a collective, that would cost 10 to 20% of a small call.
	Unanswered bool

	done   bool
	parked bool
	wake   chan struct{}
}

// Wake ends w's Wait, or its next one.
func (g *Group) Wake(w *Waiter) {
	w.done = true
	if w.parked {
		w.parked = false
		g.parked--
		g.woken++
		w.wake <- struct{}{}
	}
}

// Reset forgets a Wake that no Wait has seen.
func (w *Waiter) Reset() { w.done = false }

// Wait makes progress until Wake(w), or returns the error of ctx. It lets go of
// the lock meanwhile.
func (g *Group) Wait(ctx context.Context, w *Waiter) (err error) {
	if g.leftAt != 0 {
		g.noteReturn()
	}
	for !w.done && err == nil {
		if g.keeping { // it has let go of the lock, and stops when it gets it back
			g.keeping, g.spinning, g.keeper.done = false, false, true
		}
		if !g.spinning && g.woken == 0 {
			g.spinning = true
			err = g.spin(ctx, w)
			asleep := !w.done && err == nil && (g.woken > 0 || g.rest())
			g.spinning = false
			if !asleep || w.done {
				continue
			}
		}
		err = g.park(ctx, w)
	}
	if g.shared && (!g.drowsy() || g.spinning || g.woken > 0 || !g.rest()) {
		g.leave()
	}
	if w.done { // even by that last rest
		if w.done, err = false, nil; !w.Unanswered {
			g.Anticipate()
		}
	}
	return err
}

// noteReturn judges how long the last caller was away.
func (g *Group) noteReturn() {
	away := now() - g.leftAt
	g.leftAt = 0
	switch {
	case g.prompt == 0 && away > quickReturn:
		g.prompt = promptLeaves / 8
	case away > hinderedReturn:
		g.prompt = min(g.prompt+promptLeaves/16, promptLeaves)
	case g.prompt > 0:
		g.prompt--
	}
}

// drowsy reports whether waits have been long, so that the next will not spin.
// Sources are then armed at once, which spares waking the keeper to do it.
func (g *Group) drowsy() bool { return g.skips > 2 }

// spin polls until w is done, ctx ends, another waiter is woken to take over, or
// nothing has moved for a while.
func (g *Group) spin(ctx context.Context, w *Waiter) error {
	patience := spinFor
	if g.skips > 0 {
		g.skips--
		patience = 0
	}
	var movedAt, yieldedAt time.Duration
	for cost, moves, waited := 0, 0, false; ; {
		moved := !w.done && g.round()
		if g.contenders.Load() > 0 && !w.done {
			g.admit(false)
			// With nobody waiting, the keeper would only be in that caller's way.
			w.done = w.done || w == &g.keeper && g.parked+g.entrusted == 0
		}
		if w.done || g.woken > 0 {
			if waited && patience > 0 {
				g.misses = max(g.misses-1, 0)
			}
			return nil
		}
		if moved {
			cost, movedAt = cost+clockEvery/2, 0
			if moves++; moves == stirring {
				patience, g.skips = spinFor, 0
			}
		} else {
			cost, waited = cost+max(g.weight, socketWeight*(1-len(g.hot))), true
		}
		if cost < clockEvery && (patience > 0 || moved) && !g.crowded {
			continue
		}
		cost = 0
		if err := ctx.Err(); err != nil {
			return err
		}
		g.showLife()
		t := now()
		if movedAt == 0 {
			movedAt, yieldedAt = t, t
		}
		switch {
		case moved:
			if t >= g.shareAt {
				g.shareProcessor(t)
			}
		case t-movedAt >= patience:
			if patience > 0 {
				g.misses = min(g.misses+1, maxMisses)
				g.skips, g.procs = 1<<(g.misses-1)-1, runtime.GOMAXPROCS(0)
			}
			return nil
		case g.crowded || t-yieldedAt >= yieldEvery:
			// Other processors can run other goroutines, and if those are all busy a
			// Gosched costs a time slice. The time that others had is not time spun.
			yieldedAt = g.yield(t, g.procs == 1)
			movedAt += max(yieldedAt-t-yieldEvery/2, 0)
			if g.hogged(yieldedAt - t) { // a sleeper would have been let in sooner
				g.misses, g.skips, g.crowded = maxMisses, hoggedSkips, false
				return nil
			}
		}
	}
}

var foreign bool

// ServeForeignThreads readies the process for callers that come from C. Each is
// locked to its thread, where a Gosched costs microseconds even with nothing else
// to run. So goroutines get a processor of their own, and the kernel shares out
// the time. It is called from init.
func ServeForeignThreads() {
	foreign = true
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
}

// hogged notes how long a yield took, and reports whether long ones have become
// the rule. A lone one must not count: ranks that sleep make each other's yields long.
func (g *Group) hogged(took time.Duration) bool {
	again := g.suspicion > 0
	if g.suspicion = max(g.suspicion-1, 0); took <= timeSlice {
		return false
	}
	g.suspicion = hogWithin
	return again
}

// yield lets another goroutine run, if asked to, or else another process. It
// notes whether we shared the processor with one, and returns the time.
func (g *Group) yield(start time.Duration, goroutines bool) time.Duration {
	if goroutines && !foreign {
		g.admit(true)
		t := now()
		if g.procs == 1 && t-start > switchTime {
			g.crowded = true
			return t
		}
		start = t
	}
	schedYield()
	t := now()
	g.crowded = t-start > 2*switchTime
	return t
}

// shareProcessor yields in the middle of a long transfer. The kernel may queue a
// thread that was just woken behind this one for a whole time slice, even with
// another processor idle. Others get at most a ninth of the time in this way.
func (g *Group) shareProcessor(start time.Duration) {
	schedYield()
	t := now()
	g.shareAt = t + max(shareEvery, 8*(t-start))
}

// GiveWay comes before a Wait by a caller that has probably just made other
// goroutines ready. They run first, and the spin starts by yielding.
func (g *Group) GiveWay() {
	g.admit(true)
	g.crowded = true
}

// admit lets go of the lock until those who wait for it have had it. A spinner
// holds it otherwise, which spares two atomic operations in every round.
func (g *Group) admit(reschedule bool) {
	g.Unlock()
	for i := 0; i < 200 && g.contenders.Load() > 0; i++ {
		continue
	}
	if reschedule || g.contenders.Load() > 0 {
		runtime.Gosched()
	}
	g.Lock()
}

func (g *Group) park(ctx context.Context, w *Waiter) (err error) {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	var ready chan struct{}
	if !g.shared { // there is no keeper
		ready = g.ready
	}
	w.parked = true
	g.parked++
	g.Unlock()
	woken := false
	select {
	case <-w.wake:
		woken = true
	case <-ready:
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.Lock()
	if w.parked {
		w.parked = false
		g.parked--
		return err
	}
	if g.woken--; !woken {
		<-w.wake
	}
	return err
}

// leave sees to the polling when a caller stops.
func (g *Group) leave() {
	if g.spinning || g.woken > 0 {
		return
	}
	if len(g.dirty) > 0 {
		g.flush()
	}
	if g.parked+g.entrusted > 0 && (g.busy() || g.signal.Load()) {
		if g.leftAt = now(); g.prompt > 0 {
			g.kick()
		}
	}
	if !g.ticking && (g.auto || g.parked+g.entrusted > 0) {
		g.startTicking()
	}
}
