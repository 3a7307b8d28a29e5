package rxd

import (
	"time"

	"github.com/weft/weft/internal/link/spool"
)

const (
	// An acknowledgement waits ackDelay for a reply to ride on, unless
	// ackBytes or ackPackets have come. Each one costs as much as a small message.
	ackDelay   = 50 * time.Microsecond
	ackBytes   = 128 << 10
	ackPackets = 128

	// maxHoles bounds the work that a peer can cause by leaving gaps.
	maxHoles = 4096
)

// receiver puts the peer's stream back in order.
type receiver struct {
	data     spool.Buffer
	read     uint64       // bytes below have been handed on
	received uint64       // bytes below have arrived
	early    spool.Ranges // and these above
	offered  uint64       // the limit that the peer was last told

	seen  history
	topAt time.Duration // when the highest-numbered packet came

	ackAt   time.Duration // when an acknowledgement is due
	bytes   int           // what has come since the last one
	packets int
}

func (r *receiver) init() { r.offered, r.ackAt = window, never }

// accepts reports whether there is room for p's data.
func (r *receiver) accepts(p *packet) bool {
	limit := r.read + window
	return p.offset <= limit && uint64(len(p.payload)) <= limit-p.offset &&
		(p.offset <= r.received || len(r.early) < maxHoles)
}

// take is machine.receive for a packet that was accepted.
func (r *receiver) take(now time.Duration, p *packet, dst []byte) int {
	// News of a gap, or of its repair, is what the sender is waiting for.
	urgent := p.number != r.seen.top || p.offset < r.received || p.offset == r.received && len(r.early) > 0
	if p.number >= r.seen.top {
		r.topAt = now
	}
	r.seen.add(p.number)
	r.bytes += len(p.payload)
	r.packets++
	if urgent || r.overdue() {
		r.ackAt = 0
	} else {
		r.ackAt = min(r.ackAt, now+ackDelay)
	}

	start, end := max(p.offset, r.received), p.offset+uint64(len(p.payload))
	if start >= end {
		return 0
	}
	payload := p.payload[start-p.offset:]
	direct := 0
	if start == r.read {
		direct = copy(dst, payload)
		r.consume(direct)
	}
	r.data.Store(payload[direct:], start+uint64(direct))
	if start > r.received {
		r.early.Add(spool.Range{Start: start, End: end})
	} else {
		r.received = r.early.Advance(end)
	}
	return direct
}

// overdue reports whether so much has come that an acknowledgement should not
// wait for the end of the batch.
func (r *receiver) overdue() bool { return r.bytes >= ackBytes || r.packets >= ackPackets }

// waiting reports whether drain has bytes.
func (r *receiver) waiting() bool { return r.read < r.received }

// drain copies out bytes that have arrived in order and were kept.
func (r *receiver) drain(dst []byte) int {
	n := min(len(dst), int(r.received-r.read))
	if n > 0 {
		r.data.Load(dst[:n], r.read)
		r.consume(n)
	}
	return n
}

func (r *receiver) consume(n int) {
	r.read += uint64(n)
	r.data.Release(r.read)
	if r.read+window-r.offered >= window/4 {
		r.ackAt = 0
	}
}

func (r *receiver) putAck(now time.Duration, buf []byte) int {
	r.offered, r.ackAt, r.bytes, r.packets = r.read+window, never, 0, 0
	a := ack{received: r.received, room: uint32(r.offered - r.received), delay: now - r.topAt, seen: r.seen}
	return a.put(buf)
}
