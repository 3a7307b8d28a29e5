package progress

import (
	"testing"
	"time"
)

// waitInVain runs one wait in which every yield takes as long, and returns how many there were.
func waitInVain(l *Lockstep, turns, yield time.Duration) (yields int) {
	now := time.Second
	for spins := l.Begin(now, turns); spins; now += 200 {
		switch l.Next(now) {
		case Sleep:
			return yields
		case Yield, Share:
			yields, now = yields+1, now+yield
			l.Yielded(now)
		}
	}
	return 0
}

func TestRanksThatShareAProcessorYieldAfterEveryLook(t *testing.T) {
	var l Lockstep
	if alone := waitInVain(&l, 0, 300); l.Crowded || alone > 40 {
		t.Errorf("with nobody to yield to, it yielded %d times", alone)
	}
	for range 3 { // a wait that failed does not shorten the next
		if yields := waitInVain(&l, 0, 20*time.Microsecond); !l.Crowded || yields < 80 {
			t.Errorf("it slept after %d yields", yields)
		}
	}
}

func TestOnlyAYieldLongerThanTheRanksTurnsMeansAHog(t *testing.T) {
	var l Lockstep
	if yields := waitInVain(&l, 5*time.Millisecond, 3*time.Millisecond); yields < 80 {
		t.Errorf("it took other ranks for a hog after %d yields", yields)
	}
	if yields := waitInVain(&l, 0, 3*time.Millisecond); yields != 4 {
		t.Errorf("it yielded to a hog %d times", yields)
	}
	yields := 0
	for range 1000 {
		yields += waitInVain(&l, 0, 3*time.Millisecond)
	}
	if yields < 5 || yields > 12 {
		t.Errorf("in 1,000 more waits it tried the hog %d times", yields)
	}
}
