package stripe

import "time"

// Policy chooses how many streams a sender uses. Nothing says beforehand whether they help:
// they do where each flow is capped or cores are idle, and elsewhere cost a round trip and
// some switches between goroutines. So it measures the rate while the link is busy, climbs
// one level at a time, and steps back from a level that is no faster than the one below.
type Policy struct {
	// RoundTrip lengthens the periods, since a new stream takes many to reach its speed.
	RoundTrip time.Duration

	level   int
	rates   [len(levels)]float64 // bytes a nanosecond, as last measured; 0 if unknown
	settled bool                 // a whole period has passed at this level
	hold    hold
	leftAt  time.Duration // when it last climbed from the lowest level

	open           int // transfers in progress
	bytes          int64
	busy           time.Duration // how much of this period had any
	began, notedAt time.Duration
}

// hold keeps a Policy from climbing, at a level from which that has just failed.
type hold struct {
	level        int
	length, till time.Duration
}

func (p *Policy) mayClimb(now time.Duration) bool {
	return p.level < len(levels)-1 && (p.level != p.hold.level || now >= p.hold.till)
}

// levels are numbers of streams. With none, transfers go on the link itself.
var levels = [...]int{0, 4, 8, 16, MaxStreams}

const (
	minPeriod        = 50 * time.Millisecond
	periodRoundTrips = 16
	// The first streams stay unless they are clearly slower, since they take copies and
	// ciphers out of the engine's lock. Further ones must be clearly faster.
	firstGain   = 0.9
	furtherGain = 1.15
	firstHold   = time.Second
	lastHold    = time.Minute
	// Long is the length of a transfer that should not wait for a measurement.
	Long = 32 << 20
)

// Streams returns how many streams transfers should use.
func (p *Policy) Streams() int { return levels[p.level] }

// Began notes the start of a transfer of n bytes.
func (p *Policy) Began(n int64, now time.Duration) {
	if p.open == 0 && now-p.notedAt > idleAfter {
		*p = Policy{RoundTrip: p.RoundTrip, hold: p.hold, began: now, notedAt: now}
	}
	p.Moved(0, now)
	p.open++
	if n >= Long && p.level == 0 && p.mayClimb(now) {
		p.step(1, now)
	}
}

// Ended notes the end of one.
func (p *Policy) Ended(now time.Duration) {
	p.Moved(0, now)
	p.open--
}

// Moved notes that n bytes have left, by streams or not.
func (p *Policy) Moved(n int64, now time.Duration) {
	if p.open > 0 {
		p.busy += now - p.notedAt
	}
	p.bytes, p.notedAt = p.bytes+n, now
	elapsed := now - p.began
	if elapsed < max(minPeriod, periodRoundTrips*p.RoundTrip) {
		return
	}
	loaded, rate := p.busy > elapsed/4 && p.bytes > 0, float64(p.bytes)/float64(p.busy)
	p.bytes, p.busy, p.began = 0, 0, now
	switch {
	case !loaded:
	case !p.settled:
		p.settled = true
	default:
		p.judge(rate, now)
	}
}

func (p *Policy) judge(rate float64, now time.Duration) {
	gain, proved := furtherGain, p.rates[p.level] != 0
	if p.level == 1 {
		gain = firstGain
	}
	if proved { // one period may be a stall of the program's
		rate = (rate + p.rates[p.level]) / 2
	}
	p.rates[p.level] = rate
	switch {
	case p.level > 0 && rate < gain*p.rates[p.level-1]:
		p.step(-1, now)
		p.holdOn(proved, now)
	case p.level > 0 && now-p.leftAt > lastHold: // the rates of the levels below are stale
		p.step(-p.level, now)
	case p.mayClimb(now):
		p.step(1, now)
	}
}

// holdOn follows a step back. From a level that had proved itself, it says that the load or
// the path has changed, and the levels are to be tried afresh.
func (p *Policy) holdOn(proved bool, now time.Duration) {
	var length time.Duration
	switch {
	case proved:
	case p.hold.level == p.level:
		length = min(max(2*p.hold.length, firstHold), lastHold)
	default:
		length = firstHold
	}
	p.hold = hold{p.level, length, now + length}
}

func (p *Policy) step(by int, now time.Duration) {
	if p.level == 0 {
		p.leftAt = now
	}
	p.level += by
	if by != -1 {
		p.rates[p.level] = 0
	}
	p.settled, p.bytes, p.busy, p.began = false, 0, 0, now
}
