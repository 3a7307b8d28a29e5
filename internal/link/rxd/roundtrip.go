package rxd

import "time"

const (
	// leastLife is how long the shortest round trip is believed, since routes change.
	leastLife = 10 * time.Second
	// A delay counts as a queue from maxNotice up, since hosts that work in
	// batches add that much by themselves. On a path whose queue has overflowed
	// sooner it counts sooner, down to minNotice.
	minNotice = 50 * time.Microsecond
	maxNotice = 500 * time.Microsecond
)

// roundTrip estimates the time for a packet to be acknowledged.
type roundTrip struct {
	latest time.Duration
	smooth time.Duration
	spread time.Duration // the mean deviation
	least  time.Duration // with no queue on the way
	notice time.Duration // the delay that counts as a queue

	measured  bool
	candidate time.Duration // the shortest since renewed
	renewed   time.Duration
}

func (r *roundTrip) guess(rtt time.Duration) {
	rtt = max(rtt, time.Microsecond)
	*r = roundTrip{latest: rtt, smooth: rtt, spread: rtt / 2, least: rtt, candidate: rtt, notice: maxNotice}
}

// sample takes a measurement, of which the peer says that it waited for delay.
func (r *roundTrip) sample(now, rtt, delay time.Duration) {
	if rtt > delay {
		rtt -= delay
	}
	if !r.measured {
		r.guess(min(rtt, 4*r.smooth)) // the peer may not have been polling yet
		r.measured, r.renewed = true, now
		r.least, r.candidate = rtt, rtt
	}
	rtt = max(rtt, time.Microsecond)
	r.latest = rtt
	r.least, r.candidate = min(r.least, rtt), min(r.candidate, rtt)
	if now-r.renewed > leastLife {
		r.least, r.candidate, r.renewed = r.candidate, rtt, now
		r.notice = min(2*r.notice, maxNotice)
	}
	// A peer that paused once must not slow recovery for long afterwards.
	rtt = min(rtt, 4*r.smooth+jitter)
	r.spread += (max(rtt-r.smooth, r.smooth-rtt) - r.spread) / 4
	r.smooth += (rtt - r.smooth) / 8
	r.notice = max(r.notice, r.halfQueue()) // the queue is at least this deep
}

// current returns the round trip now, leaving out a lone late sample.
func (r *roundTrip) current() time.Duration { return min(r.latest, r.smooth) }

// queued reports whether packets are waiting in a queue on the way.
func (r *roundTrip) queued() bool { return r.current()-r.least > max(r.least/8, r.notice) }

// overflowed says that the queue on the way is full, though too short to be noticed.
func (r *roundTrip) overflowed() { r.notice = r.halfQueue() }

func (r *roundTrip) halfQueue() time.Duration {
	return min(max((r.current()-r.least)/2, minNotice), maxNotice)
}
