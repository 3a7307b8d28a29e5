package engine

import (
	"fmt"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// A large message could not be kept if no receive awaited it, so the sender first sends
// a request to send (RTS), which is matched in its place. The receiver then asks for
// the bytes with a clear to send (CTS), or pulls them, and ends with a FIN.
//
// Either side may cancel in the middle, and the other's operation must not be lost. So
// the bytes stay with the sender until the FIN: a cancelled receive puts the RTS back in
// the Queue, and a withdrawn message puts the receive back.

// Waiting for a CTS costs a round trip. So while the peer's receives have been posted
// in time, a lone message is streamed speculatively, right behind its RTS. If no receive
// is there the bytes are dropped, and sent again after a CTS. Past maxSpeculative the
// round trip no longer matters.
const maxSpeculative = 1 << 20

// maxWithRTS is the longest message that goes in one write with its RTS, and so under the lock.
const maxWithRTS = 128 << 10

var errWithdrawn = fmt.Errorf("%w: the sender withdrew the message", fault.Canceled)

func (s *Session) sendRTS(op *Op) bool {
	if s.gateway != nil {
		return s.push(op)
	}
	if !s.afford(op, wire.Overhead) {
		return false
	}
	a := wire.RTS{Header: op.header(), Len: op.Len}
	a.Flags |= s.floorFlag(wire.Overhead) | s.deferredFlag(op)
	if s.direct != nil {
		a.RKey = s.expose(op, wire.RTSSize)
	}
	frame := s.reserve(wire.RTSSize + len(a.RKey))
	if frame == nil {
		s.closeWindow(op.takeWindow(), false, nil)
		return false
	}
	speculative := s.expected && s.pending.len() == 0 && len(a.RKey) == 0 && 0 < len(op.Buffer.Bytes) && op.Len <= maxSpeculative
	if speculative {
		a.Flags |= wire.Speculative
	}
	a.Put(frame)
	s.conn.Commit()
	op.Extend().offered = len(a.RKey) > 0
	if speculative {
		op.transfer, op.end = wire.Transfer(wire.OfSpeculative, s.sent+1), op.Len
	}
	if speculative && (op.Len <= maxWithRTS || s.engine.releaser == nil) {
		op.off = int64(s.conn.Stream(op.transfer, op.Buffer.Bytes))
	}
	s.issue(op, wire.Overhead)
	s.await(op)
	if speculative && op.off < op.end {
		s.schedule(op, streaming)
	}
	return true
}

func (s *Session) onRTS(frame []byte) error {
	var a wire.RTS
	if err := a.Parse(frame); err != nil {
		return err
	}
	if len(a.RKey) > link.MaxRKey {
		return violation("its remote key has %d bytes", len(a.RKey))
	}
	s.received++
	paid := accountOf(a.Space.Class(), a.Flags)
	if err := s.debit(paid, wire.Overhead); err != nil {
		return err
	}
	defer s.settle(paid)
	if s.state != open {
		return nil
	}
	s.arriving, s.speculative = s.received, a.Flags&wire.Speculative != 0
	a.Flags &^= wire.Speculative
	m := s.newMessage(a.Header, a.Len, s.received, a.RKey)
	s.inbound.put(m.rts, m)
	m.queue().offer(m)
	s.arriving = 0
	if a.Flags&wire.Deferred != 0 && !s.throttled && s.inbound.get(s.received) != nil { // it crossed our Credit
		s.prefetch(m)
	}
	return nil
}

// receiveRendezvous starts moving the message of an RTS into op.
func (s *Session) receiveRendezvous(m *Message, op *Op) {
	m.cancelPrefetch()
	m.receive = op
	op.Extend() // on its own: until then op may have no Extra
	op.message, op.session = m, s
	op.off, op.end = 0, min(m.Len, op.Buffer.Len())
	if op.Unordered && op.Peer == nil && op.Claimed == nil {
		s.watch(op)
	}
	switch {
	case op.end == 0:
		s.finishRendezvous(op, nil)
	case m.rts == s.arriving && s.speculative && op.end == m.Len:
		s.expect(op, wire.Transfer(wire.OfSpeculative, m.rts))
	case s.direct != nil && len(m.bytes) > 0:
		s.schedule(op, pulling)
	default:
		s.sendCTS(op)
	}
}

func (s *Session) sendCTS(op *Op) {
	s.transfers++
	op.off = 0
	s.progressed()
	s.expect(op, wire.Transfer(wire.OfMessage, s.transfers))
	c := wire.Control{Kind: wire.KindCTS, Words: [3]uint64{op.message.rts, s.transfers, uint64(op.end)}}
	if op.message.rts == s.arriving {
		c.Code = wire.Expected
	}
	s.send(&c)
}

// pull copies one piece of a message or an access from the peer's memory.
func (s *Session) pull(op *Op) int64 {
	rkey := op.copied
	if op.Kind == Recv {
		rkey = op.message.bytes
	}
	direct, rest := s.direct, link.Copy{Local: op.Buffer, Off: op.off, End: op.end, RKey: rkey, MayFault: op.mayFault(), Done: op.whenCopied()}
	if !s.copiesAside() {
		s.leave(op, op.end-op.off)
	}
	n, stop := direct.Copy(rest)
	if !s.rejoin() {
		return n
	}
	if stop == nil {
		s.pulled(op, n)
		return n
	}
	op.place.leave()
	op.stop, op.state, s.unflushed = stop, moving, true
	return n
}

// pulled takes note of n more bytes, or with 0 that the rest cannot be pulled.
func (s *Session) pulled(op *Op, n int64) {
	if op.Kind != Recv {
		s.pulledAccess(op, n)
		return
	}
	op.off += n
	if n == 0 {
		op.place.leave()
		s.sendCTS(op)
	} else if op.off == op.end {
		s.countDirect(op.end)
		s.finishRendezvous(op, nil)
	}
}

// finishRendezvous ends a receive that has its bytes, or whose memory failed.
func (s *Session) finishRendezvous(op *Op, err error) {
	m := op.message
	err = op.halt(err)
	if s.stalls != nil {
		s.backoff = 0
	}
	s.peer.counts.Received++
	s.peer.counts.ReceivedBytes += uint64(op.end)
	op.describe(m.From, m.Header, m.Len)
	op.Claimed = nil
	m.Discard()
	op.endReceive(op.outcome(err))
}

// abandonCTS cancels a receive that has matched an RTS. The message goes back to
// whoever claimed it, or else to its place in the queue.
func (s *Session) abandonCTS(op *Op, err error) {
	m, claimed := op.message, op.Claimed != nil
	stalls := s.awaitsSender(op) && op.Peer == nil && !claimed
	if op.state == landing {
		s.send(&wire.Control{Kind: wire.KindCTS, Words: [3]uint64{m.rts}})
	}
	if s.gateway != nil && op.off > 0 {
		err = s.takeBack(op, err)
	}
	if s.gateway != nil && stalls { // only Kept could end the stall
		room, _ := s.Keep(m.rts)
		stalls = room != nil
	}
	m.receive = nil
	op.endReceive(op.halt(err))
	if !claimed {
		m.Unclaim()
	}
	if stalls {
		s.stall()
	}
}

// forget drops an RTS whose bytes will never come. It returns the
// receive that had matched it, if that must go back to its queue.
func (m *Message) forget(why error) *Op {
	m.cancelPrefetch()
	op, q := m.receive, m.queue()
	if op == nil {
		if !m.unexpected() { // claimed: its holder finds out
			m.gone = why
			m.session.inbound.delete(m.rts)
			return nil
		}
		m.Claim()
		m.free()
		return nil
	}
	_ = op.halt(nil) // the bytes so far are of no use
	m.free()
	switch {
	case op.Claimed != nil:
		op.Claimed = nil
		op.complete(why)
	case op.parent != nil:
		parent := op.parent
		op.Free()
		parent.partEnded()
	default:
		op.queue, op.message, op.session = q, nil, nil
		return op
	}
	return nil
}

func (s *Session) onCTS(seq, transfer, length uint64) error {
	op := s.pending.get(seq)
	if op == nil {
		return nil // withdrawn
	}
	if op.Kind == Write && op.offered {
		s.streamWrite(op)
		return nil
	}
	if op.Kind != Send || length > uint64(op.Len) {
		return violation("it asked for %d bytes of request %d, which has no such message", length, seq)
	}
	op.place.leave()
	op.state = awaiting
	if length > 0 {
		op.transfer, op.off, op.end = wire.Transfer(wire.OfMessage, transfer), 0, int64(length)
		s.schedule(op, streaming)
	}
	return nil
}

func (s *Session) onFIN(seq uint64) error {
	op := s.pending.get(seq)
	if op == nil {
		return nil // withdrawn
	}
	if op.Kind != Send {
		return violation("it received request %d, which is no message", seq)
	}
	s.confirmed = max(s.confirmed, seq)
	s.peer.counts.Sent++
	s.peer.counts.SentBytes += uint64(op.Len)
	s.finish(op, nil)
	return nil
}

func (s *Session) onWithdraw(seq uint64) {
	if m := s.inbound.get(seq); m != nil {
		if op := m.forget(errWithdrawn); op != nil {
			op.queue.enter(op)
		}
	} else if op := s.serving[seq]; op != nil {
		s.served(op, wire.Withdrawn)
	}
}
