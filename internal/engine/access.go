package engine

import (
	"fmt"
	"io"
	"syscall"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

// MaxAtomic is the most bytes that one atomic acts on.
const MaxAtomic = wire.MaxInline

func (op *Op) prepareAtomic() error {
	if !atomics.Valid(op.Operation, op.Type) {
		return fmt.Errorf("%w: atomic operation %d is not defined on datatype %d", fault.Invalid, op.Operation, op.Type)
	}
	if !op.Operation.Writes() {
		op.Len, op.Buffer.Bytes, op.Buffer.Indirect = int64(len(op.Result)), nil, nil
	}
	if !op.Operation.Compares() {
		op.Compare = nil
	}
	n := int(op.Len)
	switch {
	case op.Len > MaxAtomic:
		return fmt.Errorf("%w: an atomic acts on at most %d bytes, not %d", fault.Invalid, MaxAtomic, op.Len)
	case n%op.Type.Size() != 0 || op.Result != nil && len(op.Result) != n || op.Operation.Compares() && len(op.Compare) != n:
		return fmt.Errorf("%w: an atomic's operands, comparands and results must be equally many whole values", fault.Invalid)
	}
	return nil
}

// reservedSlots is how many of the wire.MaxRequests are kept for each of writes, atomics
// and reads. Without them, a batch of long writes would hold up a read until one ended.
const reservedSlots = 16

func (s *Session) accessesOf(op *Op) *int16 { return &s.accesses[op.class()-wire.ClassWrite] }

// hasSlot reports whether op may be one more access that awaits a Reply.
func (s *Session) hasSlot(op *Op) bool {
	return s.requests < wire.MaxRequests-2*reservedSlots ||
		s.requests < wire.MaxRequests && *s.accessesOf(op) < reservedSlots ||
		s.state != open // the others were withdrawn
}

// startAccess starts a write, read or atomic, and reports whether it could.
func (s *Session) startAccess(op *Op) bool {
	if op.listed() {
		return s.startList(op)
	}
	if s.mapped != nil && s.startMapped(op) || s.leases != nil && s.startLeased(op) {
		return true
	}
	a := wire.Access{Key: op.Key, Address: op.Address, Len: op.Len}
	var cost int64
	if op.Flags&HasData != 0 && op.Kind != Read {
		a.Flags, a.Data, cost = wire.HasData, op.Data, wire.Overhead
	}
	if op.Flags&Unreported != 0 {
		a.Flags |= wire.Unreported
	}
	if !s.hasSlot(op) || !s.afford(op, cost) {
		return false
	}
	a.Flags |= s.floorFlag(cost)
	if s.sharer != nil && s.mayAskForMap(op.Key) {
		a.Flags |= wire.WantMap
	}
	var inline int64
	var compare []byte
	streamed := false
	switch op.Kind {
	case Write:
		a.Kind = wire.KindWrite
		streamed = op.Len > int64(min(max(s.eagerLimit, MaxInject), s.traits.MaxFrame-wire.AccessSize))
		if !streamed {
			inline = op.Len
		}
	case Read:
		a.Kind, streamed = wire.KindRead, op.Len > wire.MaxInline
	default:
		if s.gateway != nil {
			op.fail(uncarried("atomics"))
			return true
		}
		a.Kind, a.Op, a.Type = wire.KindAtomic, uint8(op.Operation), uint8(op.Type)
		inline, compare = op.Buffer.Len(), op.Compare
		if op.Result != nil {
			a.Flags |= wire.Fetching
		}
	}
	payload, err := s.engine.contiguous(&op.Buffer, 0, inline)
	if err != nil {
		op.fail(err)
		return true
	}
	if streamed && op.Kind == Write {
		payload = s.offer(op, wire.AccessSize)
		if len(payload) > 0 {
			a.Flags |= wire.Pullable
		}
	}
	frame := s.reserve(wire.AccessSize + len(payload) + len(compare))
	if frame == nil {
		s.closeWindow(op.takeWindow(), false, nil)
		return false
	}
	a.Put(frame)
	copy(frame[wire.AccessSize:], payload)
	copy(frame[wire.AccessSize+len(payload):], compare)
	s.commit(op, cost)
	s.awaitReply(op, a.Flags, streamed)
	return true
}

// awaitReply keeps an access whose frame has left with those flags, and starts its transfer if it is streamed.
func (s *Session) awaitReply(op *Op, flags wire.Flags, streamed bool) {
	if flags&wire.WantMap != 0 {
		s.maps = mapRequests{s.maps.asked + 1, op.seq}
	}
	s.requests++
	*s.accessesOf(op)++
	s.await(op)
	if streamed {
		s.streamed++
		op.streamed, op.off, op.end = true, 0, op.Len
		if op.Kind == Read {
			s.expect(op, wire.Transfer(wire.OfRead, op.seq))
		} else if flags&wire.Pullable != 0 {
			op.offered, op.end = true, 0
		} else {
			s.streamWrite(op)
		}
	}
}

func (s *Session) onReply(seq uint64, status wire.Status, payload []byte) error {
	op := s.pending.get(seq)
	if op == nil && s.abandoned == 0 || op != nil && op.Kind == Send || seq > s.sent {
		return violation("it answered request %d, which awaits no answer", seq)
	}
	s.requests--
	s.acked = max(s.acked, seq)
	if op == nil {
		s.abandoned--
		return nil
	}
	if status != wire.OK {
		s.finish(op, refusal(status, op.Key, op.Address, op.Len))
		return nil
	}
	var expected int64
	if op.Kind == Read && !op.streamed || op.Kind == Atomic && op.Result != nil {
		expected = op.Len
	}
	if int64(len(payload)) != expected || op.off != op.end {
		return violation("its answer to request %d has the wrong length", seq)
	}
	var err error
	if op.Kind == Atomic {
		copy(op.Result, payload)
	} else if expected > 0 {
		err = op.Buffer.Store(payload, 0)
	}
	s.peer.count(op.Kind, op.Len)
	s.finish(op, err)
	return nil
}

// refusal is the error of an access that ended with status.
func refusal(status wire.Status, key, address uint64, n int64) error {
	if status == wire.Misaligned {
		return fmt.Errorf("%w: %w: the atomic at offset %d of key %#x is not aligned to its type", fault.Access, fault.Invalid, address, key)
	}
	err := fmt.Errorf("%w: %d bytes at offset %d of key %#x: %v", fault.Access, n, address, key, status)
	switch status {
	case wire.FileShort:
		return fault.Errorf(io.ErrUnexpectedEOF, "%w", err)
	case wire.FileFull:
		return fault.Errorf(syscall.ENOSPC, "%w", err)
	}
	return err
}
