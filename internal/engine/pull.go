package engine

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// When the bytes of a large write or read start in a device's memory, or the link copies
// in the background, the side that is to get them pulls them, as it would a message's. A Write carries its
// remote key, and a Read is answered by an Offer. If the pull fails, they stream.

// copiesAside reports whether the link's copies go on in the background, and survive faults.
func (s *Session) copiesAside() bool { return s.traits.RDMA || s.traits.Striped }

// offer returns a remote key for op's bytes, valid until the next call, or nothing.
// header is as in expose.
func (s *Session) offer(op *Op, header int) []byte {
	if s.direct == nil || !s.copiesAside() && op.Buffer.Indirect == nil {
		return nil
	}
	return s.expose(op, header)
}

// narrow cuts the buffer of a peer's access down to the bytes that it names.
func (op *Op) narrow() bool {
	if _, selected := op.Buffer.Indirect.(*mem.Selection); selected && op.session.traits.Striped && op.Buffer.InPlace() {
		op.selectRun()
		return true
	}
	part, ok := op.Buffer.Part(op.off, op.Len)
	if ok {
		op.Buffer, op.off, op.end = part, 0, op.Len
	}
	return ok
}

// pullWrite starts on a peer's Write that came with a remote key.
func (s *Session) pullWrite(op *Op, rkey []byte) error {
	put(&s.serving, op.seq, op)
	if s.direct == nil || len(rkey) > link.MaxRKey || op.Len == 0 {
		return violation("its write has a remote key that this link cannot take")
	}
	op.copied = append(op.copied, rkey...)
	// Without an adapter a device's driver copies, and a fault there could not be recovered from.
	if op.narrow() && (s.copiesAside() || !op.mayFault()) {
		s.schedule(op, pulling)
	} else {
		s.declineWrite(op)
	}
	return nil
}

func (s *Session) declineWrite(op *Op) {
	s.expect(op, wire.Transfer(wire.OfWrite, op.seq))
	s.send(&wire.Control{Kind: wire.KindCTS, Words: [3]uint64{op.seq, 0, uint64(op.Len)}})
}

// streamWrite answers the CTS of a Write that the peer could not pull.
func (s *Session) streamWrite(op *Op) {
	op.offered, op.transfer, op.end = false, wire.Transfer(wire.OfWrite, op.seq), op.Len
	s.schedule(op, streaming)
}

// offerRead lets the peer pull what it asked to read, and reports whether it could.
func (s *Session) offerRead(op *Op) bool {
	if !s.copiesAside() && (s.direct == nil || op.Region.Device == nil || op.Region.isGrant()) || !op.narrow() {
		return false
	}
	rkey := s.offer(op, 0)
	op.offered = len(rkey) > 0
	if op.offered {
		s.send(&wire.Control{Kind: wire.KindOffer, Words: [3]uint64{op.seq}, Payload: rkey})
	}
	return op.offered
}

func (s *Session) onOffer(seq uint64, rkey []byte) error {
	op := s.pending.get(seq)
	if op == nil {
		return nil // withdrawn
	}
	if op.Kind != Read || op.state != landing || op.off != 0 || s.direct == nil || len(rkey) > link.MaxRKey {
		return violation("it offered bytes for request %d, which cannot pull them", seq)
	}
	_ = op.halt(nil) // nothing has landed
	if op.isStaged() {
		op.Buffer = op.staged.Buffer
	}
	op.copied = append(op.copied[:0], rkey...)
	s.schedule(op, pulling)
	return nil
}

func (s *Session) onPulled(seq uint64, declined bool) error {
	op := s.serving[seq]
	if op == nil {
		return nil // its region was closed
	}
	if !op.offered {
		return violation("it pulled request %d, which was not offered", seq)
	}
	op.offered = false
	if declined {
		s.schedule(op, streaming)
	} else {
		s.served(op, wire.OK)
	}
	return nil
}

// pulledAccess is pulled for our read, or the peer's write.
func (s *Session) pulledAccess(op *Op, n int64) {
	op.off += n
	if n > 0 && op.off < op.end {
		return
	}
	op.place.leave()
	switch {
	case op.Kind == RemoteWrite && n > 0:
		s.served(op, wire.OK)
	case op.Kind == RemoteWrite:
		op.off = 0
		s.declineWrite(op)
	case n > 0:
		op.state = awaiting
		s.control(wire.KindPulled, 0, op.seq)
	default:
		op.off = 0
		s.expect(op, wire.Transfer(wire.OfRead, op.seq))
		s.control(wire.KindPulled, wire.Declined, op.seq)
	}
}
