package engine

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// A throttled peer sends even a small message by rendezvous, so that send waits for its
// receive. The program may first want a message that the sender has yet to send, and the
// two would wait for ever, however much room others had given back meanwhile. So the RTS
// of such a message is marked as deferred, and when there is room again the receiver asks
// for the bytes and keeps them, as if the message had been eager.

// deferredFlag returns the flag for op's RTS.
func (s *Session) deferredFlag(op *Op) wire.Flags {
	if op.Flags&Matched == 0 && op.Len <= int64(s.eagerLimit) {
		return wire.Deferred
	}
	return 0
}

// canKeep reports whether n more bytes of s's would fit where eager messages do.
func (s *Session) canKeep(n int64) bool {
	b := &s.engine.budget
	return n <= min(b.eagerShare()-s.held, b.limit-b.limit/8-b.used.Load())
}

// prefetchAll comes before the end of throttling, and reports whether it took any room.
func (s *Session) prefetchAll() bool {
	held := s.held
	for _, m := range s.inbound.inOrder() {
		s.prefetch(m)
	}
	return s.held > held
}

// prefetch asks for the bytes of an RTS, if it is deferred and unexpected and there is room.
func (s *Session) prefetch(m *Message) {
	if m.Flags&wire.Deferred == 0 || m.prefetching || !m.unexpected() || s.state != open ||
		m.Len <= 0 || m.Len > link.MaxFrame || !s.canKeep(m.Len+s.granted) {
		return
	}
	op := s.engine.Pool.Get().Extend()
	op.Kind, op.Buffer.Bytes, op.end = Recv, make([]byte, m.Len), m.Len
	op.message, op.session = m, s
	m.receive, m.prefetching = op, true
	s.hold(sharedPool, m.Len)
	s.transfers++
	s.expect(op, wire.Transfer(wire.OfMessage, s.transfers))
	s.send(&wire.Control{Kind: wire.KindCTS, Words: [3]uint64{m.rts, s.transfers, uint64(m.Len)}})
}

// endPrefetch returns the bytes that have come, for which the budget is still held.
func (m *Message) endPrefetch() []byte {
	op := m.receive
	bytes := op.Buffer.Bytes
	_ = op.halt(nil) // host memory does not fail
	op.Free()
	m.receive, m.prefetching = nil, false
	return bytes
}

// cancelPrefetch comes before anything else is done with an RTS.
func (m *Message) cancelPrefetch() {
	if m.prefetching {
		m.endPrefetch()
		m.Flags &^= wire.Deferred // or the room that this frees would start it again
		m.session.release(sharedPool, m.Len)
	}
}

// prefetched makes m, whose bytes have all come, an eager message.
func (s *Session) prefetched(m *Message) {
	m.bytes = m.endPrefetch()
	s.control(wire.KindFIN, 0, m.rts)
	if paid := m.account(); paid != sharedPool {
		m.Flags &^= wire.OnFloor
		s.floors[paid].held -= wire.Overhead
		s.refill(paid)
	}
	s.Kept(m.rts)
}
