package rxd

import (
	"time"

	"github.com/weft/weft/internal/link/spool"
)

// sender keeps the stream until the peer has it, and chooses what to send.
type sender struct {
	data    spool.Buffer
	acked   uint64       // the peer has every byte below
	sent    uint64       // bytes below have been sent at least once
	written uint64       // bytes below have been taken from the caller
	limit   uint64       // the peer has room for bytes below
	again   spool.Ranges // bytes that were lost

	recovery
	congestion congestion

	stuckSince time.Duration // when acked last moved, or the wait for that began
	resent     uint64        // packets
}

func (s *sender) init(rtt time.Duration, capacity int) {
	s.limit = window
	s.recovery.init(rtt)
	s.congestion.init(capacity)
}

// room returns how many bytes write would take.
func (s *sender) room() int {
	return min(window-int(s.written-s.acked), backlog-int(s.written-s.sent))
}

// write takes a leading part of p, and returns its length.
func (s *sender) write(p []byte) int {
	p = p[:min(len(p), s.room())]
	s.data.Store(p, s.written)
	s.written += uint64(len(p))
	return len(p)
}

// drained reports whether the peer has all that was written.
func (s *sender) drained() bool { return s.acked == s.written }

// wants reports whether there are bytes that the peer has room for.
func (s *sender) wants() bool { return len(s.again) > 0 || s.sent < min(s.written, s.limit) }

// ready reports whether a packet may leave now.
func (s *sender) ready() bool {
	return s.probing || s.wants() && s.congestion.allows(s.inFlight)
}

// stuck returns for how long the peer has failed to acknowledge what it should.
func (s *sender) stuck(now time.Duration) time.Duration {
	if s.acked == s.sent && s.inFlight == 0 {
		return 0
	}
	return now - s.stuckSince
}

// next chooses at most room bytes for a packet, once ready, and numbers it.
func (s *sender) next(now time.Duration, room, overhead int) (uint64, spool.Range) {
	if s.acked == s.sent && s.inFlight == 0 {
		s.stuckSince = now
	}
	var bytes spool.Range
	switch {
	case len(s.again) > 0:
		bytes = s.again[0]
		bytes.End = min(bytes.End, bytes.Start+uint64(room))
		s.again.Trim(bytes.End)
		s.resent++
	case s.probing && (s.acked < s.sent || !s.wants()):
		// What the peer lacks first; or nothing, to ask whether it has room again.
		bytes = spool.Range{Start: s.acked, End: min(s.sent, s.acked+uint64(room))}
		s.resent++
	default:
		bytes = spool.Range{Start: s.sent, End: min(s.written, s.limit, s.sent+uint64(room))}
		s.sent = bytes.End
	}
	size := overhead + bytes.Len()
	number := s.record(now, bytes, size)
	s.congestion.sent(size, s.inFlight)
	return number, bytes
}

// plausible reports whether a acknowledges only what was sent.
func (s *sender) plausible(a *ack) bool {
	return a.received <= s.sent && a.seen.top <= s.number && a.room <= window
}

func (s *sender) acknowledge(now time.Duration, a *ack) {
	s.limit = max(s.limit, a.received+uint64(a.room))
	if a.received > s.acked {
		s.acked, s.stuckSince = a.received, now
		s.data.Release(s.acked)
		s.again.Trim(s.acked)
	}
	s.settle(now, a)
}

// tick runs the timers that have expired.
func (s *sender) tick(now time.Duration) {
	if s.lossAt <= now {
		s.findLosses(now)
	}
	if s.probeAt() <= now {
		s.probing = true
		s.probes++
	}
	s.congestion.refill(now, &s.rtt)
}

// probeAt returns when to provoke an acknowledgement, should none come.
func (s *sender) probeAt() time.Duration {
	if s.probing || s.inFlight == 0 && (s.drained() || s.wants()) {
		return never
	}
	return s.lastSent + s.patience()
}

func (s *sender) deadline() time.Duration {
	if s.probing {
		return 0
	}
	at := min(s.lossAt, s.probeAt())
	if s.wants() {
		at = min(at, s.congestion.allowsAt(s.inFlight))
	}
	return at
}
