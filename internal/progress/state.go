package progress

import "sync/atomic"

// State says who has the duty of polling a shard. Only one goroutine polls at a
// time, and other callers that wait are parked.
//
//	Idle       → Caller      a caller starts to wait
//	Idle       → Background  the progress goroutine finds work that nobody does
//	Idle       → Woken       a parked caller's request ends
//	Background → Caller      a caller starts to wait, and takes over
//	Background → Woken       it has ended a parked caller's request
//	Caller     → Woken       likewise
//	Caller     → Idle        its wait ends, or it arms every source and parks
//	Background → Idle        it has armed every source
//	Woken      → Idle        the last of the woken callers runs
type State uint8

// The states.
const (
	// Idle says that nobody polls. Either every source is armed, or the progress
	// goroutine is due to look, or progress is manual and nobody waits for it.
	Idle State = iota
	// Caller says that a caller polls while it waits.
	Caller
	// Background says that the progress goroutine polls.
	Background
	// Woken says that parked callers have been woken, and have yet to run. They
	// need the lock, so nobody starts to poll in their way. The last of them
	// inherits the duty.
	Woken
)

// Duty is a State, and the counts that its changes depend on.
type Duty struct {
	state    State
	auto     bool
	parked   int           // callers that sleep until their requests end
	woken    int           // callers that were woken, and have yet to run
	external int           // those who wait outside Weft, as on a wait descriptor
	anywhere *atomic.Int32 // see Poller.Join
}

// State returns who polls.
func (d *Duty) State() State { return d.state }

// Take gives the duty to who, Caller or Background, if it is free. A caller takes
// it from the progress goroutine, which finds that out when it next has the lock.
func (d *Duty) Take(who State) bool {
	if d.state == Background && who == Caller {
		d.Release(Background)
	}
	if d.state != Idle {
		return false
	}
	d.state = who
	return true
}

// Release gives up the duty, unless it has been taken from who already.
func (d *Duty) Release(who State) {
	switch {
	case d.state != who:
	case d.woken > 0:
		d.state = Woken
	default:
		d.state = Idle
	}
}

// Holds reports whether who should go on polling.
func (d *Duty) Holds(who State) bool { return d.state == who && d.woken == 0 }

// Awaited reports whether anybody sleeps who depends on progress.
func (d *Duty) Awaited() bool {
	return d.parked+d.external > 0 || d.anywhere != nil && d.anywhere.Load() > 0
}

// Woken returns how many callers have been woken, and have yet to run.
func (d *Duty) Woken() int { return d.woken }

// Wanted reports whether the progress goroutine should poll when no caller does.
func (d *Duty) Wanted() bool { return d.auto || d.Awaited() }

func (d *Duty) polling() bool { return d.state == Caller || d.state == Background }

// Waiter is one goroutine's wait. The zero value is ready, and it may be reused.
type Waiter struct {
	done   bool
	parked bool
	wake   chan struct{}
}

// Done reports whether w has been woken since its last Reset.
func (w *Waiter) Done() bool { return w.done }

// Reset forgets a Wake.
func (w *Waiter) Reset() { w.done = false }

// Wake ends w's wait, or its next one.
func (d *Duty) Wake(w *Waiter) {
	w.done = true
	if w.parked {
		d.unpark(w)
	}
}

func (d *Duty) unpark(w *Waiter) {
	w.parked = false
	d.parked--
	d.woken++
	if d.state == Idle {
		d.state = Woken
	}
	w.wake <- struct{}{}
}

// Park notes that w's goroutine is about to release the lock and sleep on the
// channel that is returned. It calls Resume when it has the lock again.
func (d *Duty) Park(w *Waiter) <-chan struct{} {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	w.parked = true
	d.parked++
	return w.wake
}

// Resume undoes Park, whatever ended the sleep.
func (d *Duty) Resume(w *Waiter) {
	if w.parked {
		w.parked = false
		d.parked--
		return
	}
	if len(w.wake) > 0 { // something else ended the sleep first
		<-w.wake
	}
	d.woken--
	if d.woken == 0 && d.state == Woken {
		d.state = Idle
	}
}
