package stripe

import (
	"testing"
	"time"
)

// share runs a busy sender on a path whose speed, in bytes a microsecond, depends on the
// streams, and returns the part of the time that it spent on each number of them.
func share(p *Policy, from, span time.Duration, speed func(streams int) int64) map[int]float64 {
	const step = time.Millisecond
	spent := make(map[int]float64)
	p.Began(1<<20, from)
	for at := from; at < from+span; at += step {
		spent[p.Streams()] += float64(step) / float64(span)
		p.Moved(1000*speed(p.Streams()), at+step)
	}
	p.Ended(from + span)
	return spent
}

func capped(flow, total int64) func(int) int64 {
	return func(streams int) int64 { return min(flow*int64(max(streams, 1)), total) }
}

func slowerByStreams(streams int) int64 { return 1000 - 300*int64(min(streams, 1)) }

func TestPolicySettlesOnTheFewestStreamsThatFillThePath(t *testing.T) {
	for name, c := range map[string]struct {
		speed func(int) int64
		want  int
	}{
		"5G flows on 100G":   {capped(625, 12500), 32},
		"5G flows on 40G":    {capped(625, 5000), 8},
		"no cap":             {capped(1250, 1250), 4},
		"streams are slower": {slowerByStreams, 0},
	} {
		if spent := share(new(Policy), 0, time.Minute, c.speed); spent[c.want] < 0.97 {
			t.Errorf("%s: the time went to %v, not to %d streams", name, spent, c.want)
		}
	}
}

func TestPolicyFollowsAPathThatChanges(t *testing.T) {
	var p Policy
	share(&p, 0, time.Minute, capped(625, 5000))
	if spent := share(&p, time.Minute, 4*time.Minute, slowerByStreams); spent[0] < 0.7 {
		t.Errorf("once streams were slower, the time went to %v", spent)
	}
}

func TestPolicyOpensNoStreamsForALightLoad(t *testing.T) {
	var p Policy
	for at := time.Duration(0); at < time.Minute; at += 10 * time.Millisecond {
		p.Began(1<<20, at)
		p.Moved(1<<20, at+time.Millisecond)
		p.Ended(at + time.Millisecond)
		if p.Streams() != 0 {
			t.Fatalf("%d streams at %v", p.Streams(), at)
		}
	}
}

func TestPolicyClimbsAgainAfterARest(t *testing.T) {
	var p Policy
	share(&p, 0, 5*time.Minute, capped(625, 5000))
	if spent := share(&p, 5*time.Minute+3*time.Second, 5*time.Second, capped(625, 5000)); spent[8] < 0.9 {
		t.Errorf("the time went to %v", spent)
	}
}

func TestAPieceGoesToTheStreamThatFinishesItFirst(t *testing.T) {
	fast, slow := &fetcher{gauge: gauge{cost: 1, backlog: 2 * minPiece}}, &fetcher{gauge: gauge{cost: 5}}
	if firstToFinish([]*fetcher{slow, fast}, minPiece) != fast {
		t.Error("an idle stream was chosen over one that is done sooner")
	}
	fast.backlog = 5 * minPiece
	if firstToFinish([]*fetcher{fast, slow}, minPiece) != slow {
		t.Error("a fast stream was chosen although it is done later")
	}
}
