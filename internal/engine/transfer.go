package engine

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// quantum is how many bytes a flow moves before the session polls again and lets
// the next flow have a turn. More saves little, and delays small messages.
const quantum = 256 << 10

// schedule makes op one of the session's bulk transfers.
func (s *Session) schedule(op *Op, how state) {
	op.state = how
	if how == streaming {
		s.stage(op)
	}
	switch {
	case how != streaming:
		needFlows(&s.copies).add(op)
	case s.gateway != nil: // it needs every transfer in the order of their starts
		needFlows(&s.streams).open(wire.ClassMessage, 0).ops.push(&op.place, op)
	default:
		needFlows(&s.streams).add(op)
	}
	s.wrote()
}

// advance moves transfers until a turn ends or the link is full, and reports whether
// any moved. A turn is a quantum of bytes, however many calls that takes: counted
// afresh in each call, it would never end on a link with less room than that.
func (s *Session) advance(set **flowSet) (moved bool) {
	fs := *set
	if fs == nil {
		return false
	}
	for f := fs.next(); f != nil; f = fs.next() {
		op := f.ops.first()
		switch op.state {
		case streaming:
			n := s.stream(op)
			if n == 0 {
				return moved
			}
			fs.moved += n
			s.lead = max(s.lead-n, 0)
		case pulling:
			fs.moved += s.pull(op)
		default:
			fs.moved += s.copyMapped(op)
		}
		moved = true
		if fs.moved >= quantum {
			fs.moved = 0
			f.moveTo(&fs.active)
			if f.ops.first() == op && s.gateway == nil {
				op.place.leave()
				f.ops.push(&op.place, op)
			}
			break
		}
	}
	tidy(set)
	return moved
}

// stream hands the link one piece of op. It returns 0 if the link is full.
func (s *Session) stream(op *Op) int64 {
	taken, err := s.streamPiece(s.leave(op, op.end-op.off), op)
	inFlight := s.rejoin()
	s.unflushed = s.unflushed || taken > 0
	if !inFlight {
		return 1
	}
	if err != nil {
		if op.Kind == RemoteRead {
			s.served(op, failureOf(err))
		} else {
			op.Cancel(err)
		}
		return 1
	}
	n := int64(taken)
	if n == 0 {
		s.full = true
		return 0
	}
	op.off += n
	if op.off == op.end {
		if op.Kind == RemoteRead {
			s.served(op, wire.OK)
		} else {
			op.place.leave()
			op.state = awaiting
		}
	}
	return n
}

// streamPiece is the part of stream that needs no lock.
func (s *Session) streamPiece(conn link.Conn, op *Op) (taken int, err error) {
	if taken, sent, err := gather(conn, op); sent {
		return taken, err
	}
	window, err := op.Buffer.Source(op.off, op.end-op.off)
	switch {
	case err != nil:
	case op.Kind == RemoteRead && s.traits.Guarded:
		err = mem.Guard(func() { taken = conn.Stream(op.transfer, window) })
	default:
		taken = conn.Stream(op.transfer, window)
	}
	if taken == len(window) {
		op.unstage()
	}
	return taken, err
}

// expect makes op the place where a transfer's bytes land.
func (s *Session) expect(op *Op, transfer uint64) {
	op.state, op.transfer = landing, transfer
	s.stage(op)
	s.landings.put(transfer, op)
}

// Landing implements link.Receiver.
func (s *Session) Landing(id uint64, n int) ([]byte, error) {
	s.rejoin() // the last one may have got nothing
	s.progressed()
	op := s.landing
	if op == nil || op.transfer != id {
		op = s.landings.get(id)
		if op == nil {
			return nil, nil // cancelled or refused
		}
		s.landing = op
	}
	if int64(n) > op.end-op.off {
		return nil, violation("it sent %d bytes of a transfer that has %d left", n, op.end-op.off)
	}
	s.leave(op, int64(n))
	window, err := op.Buffer.Sink(op.off, int64(n))
	if err == nil {
		return window, nil
	}
	if s.rejoin() {
		s.landed(op, err)
	}
	return nil, nil
}

// Landed implements link.Receiver.
func (s *Session) Landed(n int) {
	op := s.landing
	var err error
	if n > 0 {
		op.Buffer.Filled(n)
		err = op.settleLast(int64(n))
	}
	if !s.rejoin() {
		return
	}
	if n == 0 {
		s.landed(op, mem.ErrFault)
		return
	}
	op.off += int64(n)
	if op.off == op.end {
		s.landed(op, err)
	}
}

// landed ends a landing that is whole, or whose memory failed.
func (s *Session) landed(op *Op, err error) {
	switch {
	case op.Kind == Recv && op.message.prefetching:
		s.prefetched(op.message)
	case op.Kind == Recv:
		s.finishRendezvous(op, err)
	case op.Kind == RemoteWrite && err == nil:
		s.served(op, wire.OK)
	case op.Kind == RemoteWrite:
		s.served(op, failureOf(err))
	case err != nil: // a read that is whole ends with its Reply
		op.Cancel(err)
	}
}

// halt stops all movement of op's bytes. It returns err, or else the failure of
// the memory.
func (op *Op) halt(err error) error {
	op.place.leave()
	op.revocable.leave()
	op.stopCopy()
	switch op.state {
	case landing:
		s := op.session
		s.landings.delete(op.transfer)
		if s.landing == op {
			s.landing = nil
		}
	case streaming:
		op.session.spare(op)
	}
	op.state = idle
	if unsettled := op.Buffer.Settle(); err == nil {
		return unsettled
	}
	return err
}

// contiguous returns n bytes of b in one run, valid until the next call.
func (e *Engine) contiguous(b *mem.Buffer, off, n int64) ([]byte, error) {
	if b.Indirect == nil {
		return b.Bytes[off : off+n], nil
	}
	run := e.scratch(int(n))
	return run, b.Load(run, off)
}

func (e *Engine) scratch(n int) []byte {
	if cap(e.spare) < n {
		e.spare = make([]byte, max(n, 2*cap(e.spare)))
	}
	return e.spare[:n]
}

// put adds to a map that is made on first use, since most sessions need few.
func put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = make(map[K]V)
	}
	(*m)[k] = v
}
