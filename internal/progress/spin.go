package progress

import "time"

// Spin is the policy for how long a poller spins before it sleeps, and when it
// yields meanwhile. Spinning trades a core for the tens of microseconds that a
// sleep and a wake-up cost. It backs off where that does not pay: after each spin
// that ends in sleep anyway, twice as many waits skip it, and after each that
// succeeds, half as many will.
type Spin struct {
	// Crowded says that the last yield found other work for this processor. The
	// poller then yields after every empty round.
	Crowded bool

	misses    int           // the exponent of the backoff
	skips     int           // the waits that go straight to sleep
	suspicion int           // grows with each long yield, and shrinks with the others
	shareAt   time.Duration // when a poller that has work next yields
	fruitless int           // the cost of the empty rounds of callers that do not wait
}

// SpinFor is how long a poller spins after anything last moved.
const SpinFor = 100 * time.Microsecond

const (
	maxMisses = 6
	// busyRounds that move something in one wait make it worth a spin after all.
	busyRounds = 4
	// yieldEvery lets a peer run that shares our processor.
	yieldEvery = 10 * time.Microsecond
	// shareEvery is yieldEvery for a poller that has work.
	shareEvery = 50 * time.Microsecond
	// A yield that takes longer than timeSlice may have met a process that does not yield. If many
	// do, a sleeper would be let in sooner, so the next longYieldSkips waits sleep at once. But a
	// crowd of processes that do yield takes that long now and then too, and once they all sleep,
	// each message costs five times as much. So only yields of longYield count, and only if they
	// are more than a third of all: each adds longYieldWeight to the suspicion, up to maxSuspicion.
	timeSlice       = time.Millisecond
	longYield       = 2 * timeSlice
	longYieldWeight = 2
	maxSuspicion    = 4 * longYieldWeight
	longYieldSkips  = 256
	// clockEvery is the cost of the rounds between two looks at the clock.
	clockEvery = 128
	// yieldAfter is the cost of the empty rounds after which a caller that does not
	// wait lets others run: tens of microseconds, well past any local round trip.
	yieldAfter = 4096
)

// BackingOff reports whether waits have been long, so that the next will not spin.
// Sources are then armed at once, which spares waking the progress goroutine to do it.
func (s *Spin) BackingOff() bool { return s.skips > 2 }

// BackOff makes the next waits go straight to sleep.
func (s *Spin) BackOff() { s.misses, s.skips, s.Crowded = maxMisses, longYieldSkips, false }

// Polled notes a round of a caller that does not wait, and reports whether it
// should now yield.
func (s *Spin) Polled(moved bool, cost int) (yield bool) {
	if moved {
		s.fruitless, s.skips = 0, 0
		return false
	}
	s.fruitless += cost
	if s.fruitless <= yieldAfter && !s.Crowded {
		return false
	}
	s.fruitless = yieldAfter * 3 / 4
	return true
}

// Spinner is one spin under a Spin.
type Spinner struct {
	policy             *Spin
	limit              time.Duration // how long it goes on with nothing moving
	movedAt, yieldedAt time.Duration
	cost, moves        int
	waited             bool
}

// Action is what a Spinner does next.
type Action uint8

// The actions.
const (
	Poll  Action = iota
	Sleep        // arm every source, and park
	Yield        // let others have the processor, and then call Yielded
	Share        // let other processes have it in the middle of a transfer, and then call Shared
)

// Begin starts a spin.
func (s *Spin) Begin() Spinner {
	if s.skips > 0 {
		s.skips--
		return Spinner{policy: s}
	}
	return Spinner{policy: s, limit: SpinFor}
}

// Round notes a round, and reports whether it is time to call Next. The clock is
// not read in every round, since that costs as much as several empty polls.
func (r *Spinner) Round(moved bool, cost int) bool {
	if moved {
		r.moved()
	} else {
		r.cost, r.waited = r.cost+cost, true
	}
	return r.cost >= clockEvery || r.limit == 0 && !moved || r.policy.Crowded
}

func (r *Spinner) moved() {
	r.cost, r.movedAt = r.cost+clockEvery/2, 0
	r.moves++
	if r.moves == busyRounds {
		r.limit, r.policy.skips = SpinFor, 0
	}
}

// Next returns what to do after a round.
func (r *Spinner) Next(moved bool, now time.Duration) Action {
	s := r.policy
	r.cost = 0
	if r.movedAt == 0 {
		r.movedAt, r.yieldedAt = now, now
	}
	switch {
	case moved && now >= s.shareAt:
		return Share
	case moved:
		return Poll
	case now-r.movedAt >= r.limit:
		if r.limit > 0 {
			s.misses = min(s.misses+1, maxMisses)
			s.skips = 1<<(s.misses-1) - 1
		}
		return Sleep
	case s.Crowded || now-r.yieldedAt >= yieldEvery:
		return Yield
	}
	return Poll
}

// Yielded notes how long a Yield took, and returns Poll or Sleep.
func (r *Spinner) Yielded(start, end time.Duration) Action {
	s := r.policy
	r.yieldedAt = end
	r.movedAt += max(end-start-yieldEvery/2, 0) // the time that others had was not spent spinning
	if end-start <= longYield {
		s.suspicion = max(s.suspicion-1, 0)
		return Poll
	}
	s.suspicion = min(s.suspicion+longYieldWeight, maxSuspicion)
	if s.suspicion < maxSuspicion {
		return Poll
	}
	s.BackOff()
	return Sleep
}

// Shared notes how long a Share took. The kernel may queue a thread that was just
// woken behind this one for a whole time slice, even with another processor idle,
// which is why a busy poller yields at all. Others get at most a ninth of its time.
func (r *Spinner) Shared(start, end time.Duration) {
	r.policy.shareAt = end + max(shareEvery, 8*(end-start))
}

// Succeeded notes that the wait ended while it spun.
func (r *Spinner) Succeeded() {
	if r.waited && r.limit > 0 {
		r.policy.misses = max(r.policy.misses-1, 0)
	}
}
