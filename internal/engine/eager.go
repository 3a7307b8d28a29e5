package engine

import (
	"fmt"
	"math"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// An eager message is one frame, with its bytes. Small messages are what latency and
// message rate are measured with, so both ends have a short path for the common case:
// TrySend, which needs no Op, and Frame, which needs no search.

// TrySend sends a small message with no Op, if the link can take it at once. With
// Publishes, the send is then complete. Otherwise nothing has happened, and the caller posts an Op.
func (p *Peer) TrySend(space wire.Space, tag uint64, data []byte) bool {
	s := p.session
	if !p.clearFor(len(data)) {
		return p.tryPassing(wire.Header{Tag: tag, Space: space}, data)
	}
	if !s.conn.Post(wire.Plain(space), tag, data) {
		return false
	}
	s.credit -= int64(len(data)) + wire.Overhead
	s.countSent(len(data))
	s.wrote()
	return true
}

// TrySendData is TrySend for a message that carries a word of data, and that must
// then be complete.
func (p *Peer) TrySendData(space wire.Space, tag, word uint64, data []byte) bool {
	s, h := p.session, wire.Header{Tag: tag, Data: word, Flags: wire.HasData, Space: space}
	if !p.Publishes() {
		return false
	}
	if !p.clearFor(len(data)) {
		return p.tryPassing(h, data)
	}
	if !s.post(h, data) {
		return false
	}
	s.credit -= int64(len(data)) + wire.Overhead
	s.countSent(len(data))
	s.wrote()
	return true
}

// clearFor reports whether only the link could refuse a message of n bytes with no Op.
func (p *Peer) clearFor(n int) bool {
	s := p.session
	return s != nil && !p.hooked && p.waiting == nil && n <= s.eager && int64(n)+wire.Overhead <= s.credit
}

// tryPassing is TrySend while other flows are queued, or the pool has no credit.
func (p *Peer) tryPassing(h wire.Header, data []byte) bool {
	s, cost := p.session, int64(len(data))+wire.Overhead
	switch {
	case s == nil || p.hooked || !s.mayPass(h.Space.Class(), h.Tag, 0):
		return false
	case h.Space == wire.Stream && s.consumes && len(data) <= s.eagerLimit:
		h.Flags |= s.floorFlag(cost)
	case len(data) > s.eager || cost > s.credit:
		return false
	}
	if !s.post(h, data) {
		return false
	}
	s.pay(h.Space.Class(), cost)
	s.countSent(len(data))
	s.wrote()
	return true
}

// countSent accounts for a message of n bytes that had no Op.
func (s *Session) countSent(n int) {
	s.sent++
	s.peer.counts.Sent++
	s.peer.counts.SentBytes += uint64(n)
}

func (op *Op) header() wire.Header {
	h := wire.Header{Tag: op.Tag, Space: op.Space}
	if op.Flags&HasData != 0 {
		h.Flags, h.Data = wire.HasData, op.Data
	}
	return h
}

func (s *Session) needsRendezvous(op *Op) bool {
	return op.Flags&Matched != 0 || op.Len > int64(s.eager) && op.Flags&Inject == 0
}

// startSend sends a message or its RTS, and reports whether it could.
func (s *Session) startSend(op *Op) bool {
	if s.needsRendezvous(op) {
		return s.sendRTS(op)
	}
	h := op.header()
	if !s.afford(op, op.Len+wire.Overhead) {
		return false
	}
	if op.Flags&Delivered != 0 || s.awaitsCredit() && op.watched() {
		h.Flags |= wire.WantAck
	}
	h.Flags |= s.floorFlag(op.Len + wire.Overhead)
	payload, err := s.engine.contiguous(&op.Buffer, 0, op.Len)
	if err != nil {
		op.fail(err)
		return true
	}
	confirmed := s.confirmed
	if op.Space == wire.Collective && !op.watched() {
		s.excuseNext(1)
	}
	if !s.post(h, payload) {
		s.confirmed = confirmed
		s.full = true
		return false
	}
	s.issue(op, op.Len+wire.Overhead)
	s.peer.counts.Sent++
	s.peer.counts.SentBytes += uint64(op.Len)
	s.sentEager(op, h.Flags)
	return true
}

// post writes a Message frame, and reports whether there was room.
func (s *Session) post(h wire.Header, payload []byte) bool {
	if h.Flags&wire.HasData == 0 {
		return s.conn.Post(h.First(), h.Tag, payload)
	}
	frame := s.conn.Reserve(h.Size() + len(payload))
	if frame == nil {
		return false
	}
	h.Put(frame)
	copy(frame[h.Size():], payload)
	s.conn.Commit()
	return true
}

// Frame implements link.Receiver. It deals with the commonest frame itself: an
// eager message that the oldest receive accepts and has room for, after which no credit
// is due. If any receive is indexed or listed, that one may be older, so the message goes the long way.
func (s *Session) Frame(frame []byte) error {
	if !wire.IsPlain(frame) || s.state != open || s.noticing {
		return s.onFrame(frame)
	}
	space, tag, payload := wire.ParsePlain(frame)
	q, p := s.engine.queue, s.peer
	if s.granted-wire.Overhead-int64(len(payload)) < s.low || q.posted.bySpace[space%spaces] != 0 ||
		q.wildcards != nil && q.wildcards.count.Load() != 0 {
		return s.onFrame(frame)
	}
	if first := q.fresh.head; first != nil {
		op := first.item
		if !op.accepts(p, space, tag) || !op.plain() || len(payload) > len(op.Buffer.Bytes) {
			return s.onFrame(frame)
		}
		q.fresh.dropFirst()
		s.countReceived(len(payload))
		op.Peer, op.Tag, op.Len, op.state = p, tag, int64(len(payload)), idle
		mem.CopyShort(op.Buffer.Bytes, payload)
		op.Sink.Complete(op)
		return nil
	}
	if q.bare.head == q.bare.tail {
		return s.onFrame(frame)
	}
	b := q.bare.at(q.bare.head)
	if (b.Tag^tag)&^b.Ignore != 0 || b.Space != space || !b.From.covers(p) || len(payload) > len(b.Buf) {
		return s.onFrame(frame)
	}
	q.bare.head++
	s.countReceived(len(payload))
	mem.CopyShort(b.Buf, payload)
	b.Buf, b.From = nil, nil
	q.bare.sink.Received(p, space, tag, b.Context, len(payload))
	return nil
}

// countReceived accounts for a message of n bytes, which the peer could well afford.
func (s *Session) countReceived(n int) {
	s.granted -= wire.Overhead + int64(n)
	s.unconfirmed = false
	s.received++
	s.peer.counts.Received++
	s.peer.counts.ReceivedBytes += uint64(n)
}

// onMessage gives an eager message to its receive, or keeps it.
func (s *Session) onMessage(frame []byte) error {
	h, payload, err := wire.ParseMessage(frame)
	if err != nil {
		return err
	}
	s.received++
	if h.Space == wire.Stream && s.engine.consumer != nil {
		return s.consume(h, payload)
	}
	n, paid := int64(len(payload)), accountOf(h.Space.Class(), h.Flags)
	if err := s.debit(paid, n+wire.Overhead); err != nil {
		return err
	}
	if s.state == open && h.Flags&wire.Borrowed != 0 {
		err = s.onBorrowed(h, payload)
	} else if s.state == open {
		s.noteArrival(h.Flags, n)
		q := s.engine.queue
		switch op := q.take(s, s.peer, h, n); {
		case op != nil && op.Flags&Peek == 0 && !op.Buffer.Busy():
			s.passedBy(op, math.MaxUint64)
			op.fill(s.peer, h, payload)
		case op != nil:
			s.newMessage(h, n, 0, payload).deliver(op)
		case !orphaned(h):
			q.keep(s.newMessage(h, n, 0, payload))
		}
	}
	s.settle(paid)
	return err
}

func (s *Session) noteArrival(flags wire.Flags, n int64) {
	s.peer.counts.Received++
	s.peer.counts.ReceivedBytes += uint64(n)
	if flags&wire.WantAck != 0 {
		s.ackDue = s.received
	}
}

// fill completes a receive with a whole message.
func (op *Op) fill(from *Peer, h wire.Header, payload []byte) {
	n := int64(len(payload))
	op.describe(from, h, n)
	if op.Buffer.Indirect == nil && len(payload) <= len(op.Buffer.Bytes) && !op.extended {
		copy(op.Buffer.Bytes, payload)
		op.complete(nil)
		return
	}
	op.endReceive(op.outcome(op.Buffer.Store(payload[:min(n, op.Buffer.Len())], 0)))
}

func (op *Op) describe(from *Peer, h wire.Header, n int64) {
	op.Peer, op.Tag, op.Data, op.Len = from, h.Tag, h.Data, n
	op.Flags |= Flags(h.Flags & wire.HasData)
}

// outcome is the error of a described receive whose bytes were stored with err.
func (op *Op) outcome(err error) error {
	if room := op.Buffer.Len(); err == nil && op.Len > room {
		return fmt.Errorf("%w: %d bytes were sent, and the buffer holds %d", fault.Truncated, op.Len, room)
	}
	return err
}

// deliver gives a message that is in no chain to the receive that matched it.
func (m *Message) deliver(op *Op) {
	if s := m.session; s.noticing && (!op.extended || op.Claimed == nil) {
		s.passedBy(op, m.seq)
	}
	switch {
	case op.Flags&Peek != 0:
		if op.Flags&HandedOver != 0 && op.Peer == nil && m.rts != 0 {
			m.standIn(op)
		}
		op.describe(m.From, m.Header, m.Len)
		op.Extend().Claimed = m
		op.complete(nil)
	case op.Buffer.Busy() && m.holdFor(op):
	case m.buffer != nil:
		m.receiveBuffer(op)
	case m.rts != 0:
		m.session.receiveRendezvous(m, op)
	default:
		if op.extended {
			op.Claimed = nil
		}
		op.fill(m.From, m.Header, m.bytes)
		m.free()
	}
}

func (s *Session) onAck(seq uint64) error {
	if seq > s.sent {
		return violation("it acknowledged request %d of %d", seq, s.sent)
	}
	s.acked, s.syncing = max(s.acked, seq), false
	for op := s.unacked.first(); op != nil && op.seq <= seq; op = s.unacked.first() {
		op.place.leave()
		op.complete(nil)
	}
	return nil
}
