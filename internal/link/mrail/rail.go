package mrail

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/retransmit"
)

const (
	// stallAfter, and four round trips, is how long a rail may owe an answer
	// before its data goes by another. A false alarm costs only the repeat.
	stallAfter = 250 * time.Millisecond

	// horizon is how much work a rail is given, in time beyond its round trips.
	// It trades riding out a late poll against the delay behind bulk data.
	horizon = 20 * time.Millisecond
	minLoad = 128 << 10

	// The range of a piece, which is a millisecond's worth where it can be.
	minPiece = 16 << 10
	maxPiece = 128 << 10

	firstSpeed = 16e6 // bytes a second, until measured
	sampleTime = 10 * time.Millisecond
	sampleSize = 4 << 20
	// stale is the age at which a measurement is taken again, if there is traffic.
	stale = time.Second
)

// piece is bytes that a rail was given, and its count once they have arrived.
type piece struct {
	retransmit.Range
	count uint64
}

// rail is one connection, and what is known of it.
type rail struct {
	link.Conn
	pipe   *pipe
	slot   *slot
	fd     int
	number int // of its slot

	adapter Adapter              // nil unless it is one
	stripes map[*stripe]struct{} // in flight

	writable bool // fd is watched for that
	refused  bool // it had no room
	dirty    bool // it needs a Flush

	// Sending. The counts are of bytes and pings.
	sent, acked uint64
	pieces      []piece
	handoff     link.Handoff // in offsets of the stream
	serial      uint8
	movedAt     time.Duration // when acked last moved, or the wait for that began
	stalled     bool
	estimator

	// Receiving.
	got, told uint64
	ackAt     time.Duration
	id, at    uint64 // the transfer that is arriving, and its next offset
	streaming bool
	landing   retransmit.Place
}

// load returns what the rail has been given and has not delivered.
func (r *rail) load() int { return int(r.sent - r.acked) }

func (r *rail) stallAt() time.Duration {
	if r.stalled || r.load() == 0 {
		return never
	}
	return r.movedAt + stallAfter + 4*min(r.rtt, stallAfter/2)
}

// finish returns how long until n more bytes would have arrived.
func (r *rail) finish(n int) time.Duration {
	return r.rtt/2 + time.Duration(float64(r.load()+n)/r.speed*1e9)
}

func (r *rail) full() bool {
	return r.load() >= max(int(r.speed*(horizon+2*r.rtt).Seconds()), minLoad)
}

func (r *rail) pieceSize() int { return min(max(int(r.speed/1000), minPiece), maxPiece) }

// charge counts n more units as given to the rail.
func (r *rail) charge(now time.Duration, n int) {
	if r.load() == 0 {
		r.movedAt = now
	}
	r.sent += uint64(n)
	r.dirty = true
}

func (r *rail) carry(now time.Duration, bytes retransmit.Range) {
	r.charge(now, bytes.Len())
	r.slot.Sent += uint64(bytes.Len())
	if bytes.Len() >= minPiece {
		r.bulkAt = now
	}
	if n := len(r.pieces); n > 0 && r.pieces[n-1].End == bytes.Start && r.pieces[n-1].count == r.sent-uint64(bytes.Len()) {
		bytes.Start, r.pieces = r.pieces[n-1].Start, r.pieces[:n-1]
	}
	r.pieces = append(r.pieces, piece{bytes, r.sent})
}

// acknowledge takes the peer's count.
func (r *rail) acknowledge(now time.Duration, count uint64) {
	if count <= r.acked {
		return
	}
	if r.load() >= minPiece && !r.stalled {
		r.delivered(int(count-r.acked), now-r.movedAt, count == r.sent)
	}
	if r.acked < r.pingCount && r.pingCount <= count {
		r.echoed(now - r.pingAt)
	}
	r.acked, r.movedAt, r.stalled = count, now, false
	done := 0
	for done < len(r.pieces) && r.pieces[done].count <= count {
		done++
	}
	r.pieces = slices.Delete(r.pieces, 0, done)
	if len(r.pieces) > 0 {
		first := &r.pieces[0]
		first.Start = first.End - min(uint64(first.Len()), first.count-count)
	}
}

// estimator measures a rail's speed and round trip.
type estimator struct {
	speed    float64
	measured bool
	bulkAt   time.Duration // when it last got a piece long enough to measure by
	bytes    int           // the sample so far
	busy     time.Duration

	rtt       time.Duration    // the least of trips: the rest is the peer being late
	trips     [4]time.Duration // the latest samples
	pings     int
	pingAt    time.Duration
	pingCount uint64
}

func (e *estimator) delivered(bytes int, took time.Duration, idle bool) {
	e.bytes += bytes
	e.busy += took
	if e.busy == 0 || e.busy < sampleTime && e.bytes < sampleSize && (!idle || e.bytes < minPiece) {
		return
	}
	sample := float64(e.bytes) / e.busy.Seconds()
	if e.measured {
		sample = (sample + e.speed) / 2
	}
	e.speed, e.measured, e.bytes, e.busy = sample, true, 0, 0
}

func (e *estimator) echoed(rtt time.Duration) {
	e.trips[e.pings%len(e.trips)] = rtt
	e.pings++
	e.rtt = slices.Min(e.trips[:min(e.pings, len(e.trips))])
}

// pingDue reports whether to measure the round trip again: often at first, since
// the peer may not have been polling.
func (e *estimator) pingDue(now time.Duration) bool {
	return now-e.pingAt >= min(time.Millisecond<<min(e.pings, 16), stale)
}
