package progress

import (
	"slices"
	"testing"
	"time"
)

// clock is a fake one, on which an empty round takes a microsecond.
type clock struct {
	now       time.Duration
	yieldTime time.Duration
	yields    int
}

// spin runs a spin in which nothing moves until the answer comes, and returns how
// long it lasted.
func (c *clock) spin(s *Spin, answerIn time.Duration) (took time.Duration, slept bool) {
	c.now += time.Second
	r, start := s.Begin(), c.now
	for ; c.now-start < answerIn; c.now += time.Microsecond {
		if !r.Round(false, clockEvery) {
			continue
		}
		action := r.Next(false, c.now)
		if action == Yield {
			c.yields++
			c.now += c.yieldTime
			action = r.Yielded(c.now-c.yieldTime, c.now)
		}
		if action == Sleep {
			return c.now - start, true
		}
	}
	r.Succeeded()
	return c.now - start, false
}

// skipped returns how many waits go straight to sleep before the next that spins in vain.
func (c *clock) skipped(s *Spin) (n int) {
	for took, _ := c.spin(s, time.Hour); took == 0; took, _ = c.spin(s, time.Hour) {
		n++
	}
	return n
}

func TestASpinEndsWhenNothingHasMovedForItsTime(t *testing.T) {
	var c clock
	if took, slept := c.spin(new(Spin), time.Hour); took != SpinFor || !slept || c.yields != int(SpinFor/yieldEvery)-1 {
		t.Errorf("it took %v, with %d yields", took, c.yields)
	}
}

func TestFailedSpinsBackOffExponentiallyAndSuccessesUndoIt(t *testing.T) {
	var c clock
	var s Spin
	var skips []int
	for range 8 {
		skips = append(skips, c.skipped(&s))
	}
	if want := []int{0, 0, 1, 3, 7, 15, 31, 31}; !slices.Equal(skips, want) || !s.BackingOff() {
		t.Errorf("waits were skipped in runs of %v", skips)
	}
	for range 31 + maxMisses {
		c.spin(&s, SpinFor/2)
	}
	if first, second := c.skipped(&s), c.skipped(&s); first+second != 0 {
		t.Errorf("after successes, %d and %d were skipped", first, second)
	}
}

func TestTimeThatOthersHadDoesNotCountAsSpinning(t *testing.T) {
	c := clock{yieldTime: 5 * SpinFor}
	if _, slept := c.spin(new(Spin), 20*SpinFor); slept {
		t.Error("it slept")
	}
}

func TestOnlyRepeatedLongYieldsEndSpinning(t *testing.T) {
	c := clock{yieldTime: 2 * longYield}
	var s Spin
	for i := 1; i < maxSuspicion/longYieldWeight; i++ {
		if _, slept := c.spin(&s, 2*longYield); slept || c.yields != i {
			t.Fatalf("slept: %v, after %d yields", slept, c.yields)
		}
	}
	_, slept := c.spin(&s, 2*longYield)
	c.yieldTime = 0
	if n := c.skipped(&s); !slept || n != longYieldSkips {
		t.Errorf("slept: %v, and then %d waits were skipped", slept, n)
	}
}

func TestACrowdWhoseYieldsAreSometimesLongGoesOnSpinning(t *testing.T) {
	var s Spin
	for i := range 1000 {
		took := 300 * time.Microsecond
		if i%4 == 0 {
			took = 2 * longYield
		}
		r := s.Begin()
		if r.Yielded(time.Second, time.Second+took) != Poll {
			t.Fatalf("it went to sleep at yield %d", i)
		}
	}
}

func TestAWaitThatKeepsMovingSpinsAfterAll(t *testing.T) {
	var s Spin
	s.BackOff()
	r := s.Begin()
	for range busyRounds {
		r.Round(true, 1)
	}
	if action := r.Next(false, time.Second); action != Poll || s.BackingOff() {
		t.Errorf("its next action is %d", action)
	}
}

func TestABusyPollerGivesOthersAtMostANinth(t *testing.T) {
	r, others := new(Spin).Begin(), time.Duration(0)
	now := time.Microsecond
	for ; now < time.Second; now += 10 * time.Microsecond {
		if r.Next(true, now) == Share {
			r.Shared(now, now+time.Millisecond)
			now, others = now+time.Millisecond, others+time.Millisecond
		}
	}
	if others < now/10 || others > now/9+time.Millisecond {
		t.Errorf("others had %v of %v", others, now)
	}
}

func TestACallerThatPollsInVainYields(t *testing.T) {
	var s Spin
	polls := 1
	for !s.Polled(false, 1) {
		polls++
	}
	if polls != yieldAfter+1 || s.Polled(true, 1) || s.Polled(false, 1) {
		t.Errorf("it yielded after %d polls, or again after one that moved", polls)
	}
}

func TestCallersAreReliedOnOnlyWhileTheyComeStraightBack(t *testing.T) {
	h, now := NewHandoff(), time.Second
	away := func(d time.Duration) {
		h.Left(now)
		now += d
		h.Returned(now)
	}
	returns := 0
	for ; h.Prompt(); returns++ {
		away(quickReturn)
	}
	if returns != maxDistrust {
		t.Errorf("they were relied on after %d returns", returns)
	}
	if away(2 * quickReturn); !h.Prompt() {
		t.Error("they are still relied on after a slow return")
	}
}
