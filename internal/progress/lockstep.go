package progress

import "time"

// Lockstep is the policy for waiting on ranks that share memory. It differs from Spin because ranks
// move together. One that sleeps makes all the others wait long enough to sleep too, so a wait that
// fails is no reason to skip the next. And a yield that takes long has mostly met another rank at work.
type Lockstep struct {
	// Crowded says that the last yield found other work for this processor, which may well be the
	// awaited rank. The waiter then yields after every look.
	Crowded bool

	goroutines int // the yields to come that let goroutines run, since that has ended a wait
	suspicion  int // grows with each yield that meets a process which never yields, and shrinks with others
	skips      int // the waits that go straight to sleep
	backoff    int // how many did the last time

	turns                   time.Duration
	last                    time.Duration // when the clock was last read
	spent, yieldAt, shareAt time.Duration // in this wait's own time on the processor
}

const (
	// lockstepFor is how much of its own time a wait takes before it sleeps.
	lockstepFor = 300 * time.Microsecond
	// yieldCost is about what a yield takes of that.
	yieldCost = 3 * time.Microsecond
	// goroutinesEvery is rare, since letting them run also wakes an idle thread of Go's.
	goroutinesEvery = 50 * time.Microsecond
	// Each long yield adds hogWeight to the suspicion. At hogLimit, a sleeper would be let in sooner.
	hogWeight        = 8
	hogLimit         = 4 * hogWeight
	minLockstepSkips = 2
)

// Begin starts a wait, and reports whether it should spin at all. turns is how long the
// ranks that share this processor may work before they have to wait too.
func (l *Lockstep) Begin(now, turns time.Duration) bool {
	if l.skips > 0 {
		l.skips--
		return false
	}
	l.turns, l.last, l.spent, l.yieldAt, l.shareAt = turns, now, 0, yieldEvery, goroutinesEvery
	return true
}

// Next returns what to do after a look that failed: Poll, Sleep, Yield to other
// threads, or Share with other goroutines as well. Yielded follows either of the last two.
func (l *Lockstep) Next(now time.Duration) Action {
	l.spent, l.last = l.spent+now-l.last, now
	switch {
	case l.spent >= lockstepFor || l.skips > 0:
		return Sleep
	case l.goroutines > 0 || l.spent >= l.shareAt:
		l.shareAt = l.spent + goroutinesEvery
		return Share
	case l.Crowded || l.spent >= l.yieldAt:
		return Yield
	}
	return Poll
}

// Shared notes whether the wait ended while other goroutines ran.
func (l *Lockstep) Shared(ended bool) {
	l.goroutines = max(l.goroutines-1, 0)
	if ended {
		l.goroutines = 4
	}
}

// Yielded notes the time at which the processor came back.
func (l *Lockstep) Yielded(now time.Duration) {
	took := now - l.last
	l.spent, l.last = l.spent+min(took, yieldCost), now
	l.yieldAt, l.Crowded = l.spent+yieldEvery, took > yieldCost/2
	l.suspicion = max(l.suspicion-1, 0)
	if took > timeSlice+l.turns {
		l.suspicion = min(l.suspicion+hogWeight+1, hogLimit)
	}
	switch l.suspicion {
	case 0:
		l.backoff = 0
	case hogLimit: // page faults look like a hog for a moment, so the backoff starts short
		l.backoff = min(max(2*l.backoff, minLockstepSkips), longYieldSkips)
		l.skips, l.Crowded = l.backoff, false
	}
}
