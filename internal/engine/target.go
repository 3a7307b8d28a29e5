package engine

import (
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// onAccess carries out a peer's write, read or atomic. Each gets one Reply.
func (s *Session) onAccess(kind wire.Kind, frame []byte) error {
	var a wire.Access
	if err := a.Parse(kind, frame); err != nil {
		return err
	}
	s.received++
	if kind == wire.KindAtomic && s.tryAtomic(&a) {
		return nil
	}
	hasData := a.Flags&wire.HasData != 0 && kind != wire.KindRead
	paid := accountOf(wire.ClassWrite, a.Flags)
	if kind == wire.KindAtomic {
		paid = accountOf(wire.ClassAtomic, a.Flags)
	}
	if hasData {
		if err := s.debit(paid, wire.Overhead); err != nil {
			return err
		}
		defer s.settle(paid)
	}
	if s.state != open {
		return nil
	}
	if len(s.serving) >= wire.MaxRequests {
		return violation("it has more than %d accesses in flight", wire.MaxRequests)
	}
	e := s.engine
	op := e.Pool.Get().Extend()
	op.Peer, op.Key, op.Address, op.Len, op.seq, op.session = s.peer, a.Key, a.Address, a.Len, s.received, s
	if hasData { // its completion holds the credit until the application has read it
		op.Flags, op.Data = HasData, a.Data
		op.charge(s, paid)
	}
	if a.Flags&wire.Unreported != 0 {
		op.Flags |= Unreported
	}
	var need Rights
	switch kind {
	case wire.KindWrite:
		op.Kind, need = RemoteWrite, RightWrite
	case wire.KindRead:
		op.Kind, need = RemoteRead, RightRead
	default:
		op.Kind, op.Operation, op.Type = RemoteAtomic, atomics.Op(a.Op), atomics.Type(a.Type)
		if a.Flags&wire.Fetching != 0 {
			op.Flags |= Fetched
		}
		if !atomics.Valid(op.Operation, op.Type) {
			s.served(op, wire.Unsupported)
			return nil
		}
		need = atomicRights(op.Operation, op.Flags&Fetched != 0)
	}
	status, err := s.openAccess(op, &a, need)
	if err != nil {
		op.Free()
		return err
	}
	if status != wire.OK {
		s.served(op, status)
		return nil
	}
	op.end = op.off + a.Len
	if a.Flags&wire.WantMap != 0 {
		s.share(op.Region)
	}
	if s.traits.RDMA && a.List == nil {
		s.offerLease(op)
	}
	if kind == wire.KindAtomic {
		return s.serveAtomic(op, a.Payload)
	}
	if kind == wire.KindWrite && a.Flags&wire.Pullable != 0 {
		return s.pullWrite(op, a.Payload)
	}
	s.serve(op, a.Payload)
	return nil
}

// tryAtomic carries out an atomic with no Op, if it is allowed, is on one run of host memory,
// and is reported to nobody. Otherwise nothing has happened.
func (s *Session) tryAtomic(a *wire.Access) bool {
	e, operation, t := s.engine, atomics.Op(a.Op), atomics.Type(a.Type)
	if a.Flags&^(wire.Fetching|wire.WantMap) != 0 || s.state != open || e.events || s.traits.RDMA ||
		!atomics.Valid(operation, t) || !operation.Writes() || a.Len == 0 {
		return false
	}
	r := e.regions.find(a.Key)
	if r == nil || len(r.Parts) != 1 || r.Device != nil || r.Segment != nil || r.ranges != nil || r.Events {
		return false
	}
	fetching := a.Flags&wire.Fetching != 0
	off, status := locate(r.Rights&^e.denied, atomicRights(operation, fetching), r.Base, r.size, a.Address, a.Len)
	expected := a.Len
	if operation.Compares() {
		expected *= 2
	}
	if status != wire.OK || int64(len(a.Payload)) != expected || !aligned(r.Parts[0][off:][:a.Len], t) {
		return false
	}
	target, operand, compare := r.Parts[0][off:][:a.Len], a.Payload[:a.Len], a.Payload[a.Len:]
	reply := wire.Control{Kind: wire.KindReply, Words: [3]uint64{s.received}}
	if fetching {
		reply.Payload = e.scratch(int(a.Len))
	}
	if mem.Guard(func() { atomics.Apply(operation, t, target, operand, compare, reply.Payload) }) != nil {
		reply.Code, reply.Payload = uint8(wire.Faulted), nil
	}
	s.send(&reply)
	return true
}

// openAccess checks a peer's access against its region, and makes that op's buffer.
func (s *Session) openAccess(op *Op, a *wire.Access, need Rights) (status wire.Status, err error) {
	r := s.engine.regions.find(a.Key)
	if r == nil {
		return wire.NoRegion, nil
	}
	op.Region = r
	if a.Flags&wire.Listed != 0 {
		if a.Flags&wire.Bulk != 0 {
			op.Flags |= NonTemporal
		}
		return s.openList(op, need, a.List)
	}
	op.off, status = locate(r.Rights&^s.engine.denied, need, r.Base, r.size, a.Address, a.Len)
	if status == wire.OK {
		r.open(op)
	}
	return status, nil
}

// atomicRights is what an atomic needs: to read if it fetches, to write if it can change.
func atomicRights(operation atomics.Op, fetching bool) (need Rights) {
	if fetching {
		need = RightRead
	}
	if operation.Writes() {
		need |= RightWrite
	}
	return need
}

// locate checks an access against a region, and returns its offset there.
func locate(granted, need Rights, base uint64, size int64, address uint64, n int64) (int64, wire.Status) {
	if need&^granted != 0 {
		return 0, wire.NoRight
	}
	off := address - base
	if address < base || off > uint64(size) || n > size-int64(off) {
		return 0, wire.OutOfBounds
	}
	return int64(off), wire.OK
}

// serve carries out a write or read that was allowed. Long ones become transfers.
func (s *Session) serve(op *Op, payload []byte) {
	switch {
	case op.Kind == RemoteWrite && int64(len(payload)) == op.Len:
		s.answer(op, nil, guarded(func() error { return op.Buffer.Store(payload, op.off) }))
	case op.Kind == RemoteWrite:
		put(&s.serving, op.seq, op)
		s.expect(op, wire.Transfer(wire.OfWrite, op.seq))
	case op.Len <= wire.MaxInline:
		bytes := s.engine.scratch(int(op.Len))
		s.answer(op, bytes, guarded(func() error { return op.Buffer.Load(bytes, op.off) }))
	default:
		put(&s.serving, op.seq, op)
		op.transfer = wire.Transfer(wire.OfRead, op.seq)
		if !s.offerRead(op) {
			s.schedule(op, streaming)
		}
	}
}

func (s *Session) serveAtomic(op *Op, payload []byte) error {
	n := int(op.Len)
	var operand, compare, result []byte
	expected := 0
	if op.Operation.Writes() {
		expected = n
	}
	if op.Operation.Compares() {
		expected = 2 * n
	}
	if len(payload) != expected || n%op.Type.Size() != 0 {
		op.Free()
		return violation("its atomic on %d bytes has %d bytes of operands", n, len(payload))
	}
	if op.Region.Device != nil && !op.Region.Atomics {
		s.served(op, wire.Unsupported)
		return nil
	}
	if op.Flags&Fetched != 0 {
		result = s.engine.scratch(n)
	}
	if op.Operation.Writes() {
		operand = payload[:n]
	}
	if op.Operation.Compares() {
		compare = payload[n:]
	}
	if op.Region.Device != nil {
		s.answer(op, result, op.applyOnDevice(operand, compare, result))
		return nil
	}
	// A vectored region may split the values. Check every run before changing any.
	for _, apply := range [...]bool{false, true} {
		for at := 0; at < n; {
			run, _ := op.Buffer.Sink(op.off+int64(at), int64(n-at)) // host memory does not fail
			if !aligned(run, op.Type) {
				s.served(op, wire.Misaligned)
				return nil
			}
			if apply && mem.Guard(func() {
				atomics.Apply(op.Operation, op.Type, run, window(operand, at, run), window(compare, at, run), window(result, at, run))
			}) != nil {
				s.served(op, wire.Faulted)
				return nil
			}
			at += len(run)
		}
	}
	s.answer(op, result, nil)
	return nil
}

func aligned(run []byte, t atomics.Type) bool {
	return mem.Address(run)&uintptr(t.Align()-1) == 0 && len(run)&(t.Size()-1) == 0
}

// window returns the part of values that goes with the run that starts at byte at.
func window(values []byte, at int, run []byte) []byte {
	if values == nil {
		return nil
	}
	return values[at : at+len(run)]
}

// served ends a peer's access that returns no bytes in its Reply.
func (s *Session) served(op *Op, status wire.Status) {
	delete(s.serving, op.seq)
	s.closeWindow(op.takeWindow(), op.offered && status != wire.Withdrawn, nil)
	err := op.halt(nil)
	if status == wire.OK {
		s.answer(op, nil, err)
		return
	}
	s.control(wire.KindReply, uint8(status), op.seq)
	op.Free()
}

// answer ends a peer's access that was allowed. err is the memory's failure.
func (s *Session) answer(op *Op, payload []byte, err error) {
	if err != nil {
		s.served(op, failureOf(err))
		return
	}
	s.send(&wire.Control{Kind: wire.KindReply, Words: [3]uint64{op.seq}, Payload: payload})
	if op.Flags&HasData != 0 || (s.engine.events || op.Region.Events) && op.Flags&Unreported == 0 {
		s.engine.owner.Remote(op)
	} else {
		op.Free()
	}
}
