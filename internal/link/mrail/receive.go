package mrail

import (
	"fmt"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link/spool"
)

const (
	// An acknowledgement waits ackDelay for a reply to ride on, unless ackBytes
	// have come, which must be well under minLoad.
	ackDelay = 200 * time.Microsecond
	ackBytes = 64 << 10

	// maxHoles bounds the work that a peer can cause by leaving gaps.
	maxHoles = 1 << 16
)

// inbound is the stream from the peer.
type inbound struct {
	data     spool.Buffer
	read     uint64       // bytes below have been handed on
	received uint64       // bytes below have arrived
	early    spool.Ranges // and these above
	offered  uint64       // the limit that the peer was last told

	finished bool // the peer said goodbye
	end      uint64

	// What is left of the caller's memory, during a Read.
	dst, then []byte
}

// place is where bytes land.
type place uint8

const (
	nowhere place = iota // they have arrived before
	caller
	kept
)

// sink returns room for the n bytes at offset, or for a leading part of them.
// For bytes that go nowhere it returns only their number.
func (in *inbound) sink(offset uint64, n int) ([]byte, int, place, error) {
	if limit := in.read + window; offset > limit || uint64(n) > limit-offset || len(in.early) > maxHoles {
		return nil, 0, nowhere, fmt.Errorf("%w: %d bytes at offset %d of a stream, past the limit of %d or after %d gaps",
			fault.Protocol, n, offset, limit, len(in.early))
	}
	if offset < in.received {
		return nil, min(n, int(min(in.received-offset, window))), nowhere, nil
	}
	n, repeat := in.early.Run(spool.Range{Start: offset, End: offset + uint64(n)})
	if repeat {
		return nil, n, nowhere, nil
	}
	if offset == in.read && len(in.dst) > 0 {
		n = min(n, len(in.dst))
		return in.dst[:n], n, caller, nil
	}
	room := in.data.Span(offset, n)
	return room, len(room), kept, nil
}

// filled reports that n bytes have landed where sink said.
func (in *inbound) filled(offset uint64, n int, where place) {
	end := offset + uint64(n)
	switch {
	case where == nowhere:
	case offset > in.received:
		in.early.Add(spool.Range{Start: offset, End: end})
	default:
		in.received = in.early.Advance(end)
		if where == caller {
			in.consume(n)
		}
		in.drain()
	}
}

func (in *inbound) waiting() bool { return in.read < in.received }

// whole reports whether the peer has said goodbye, and all before that has arrived.
func (in *inbound) whole() bool { return in.finished && in.received >= in.end }

// drain copies kept bytes to the caller.
func (in *inbound) drain() {
	for in.waiting() && len(in.dst) > 0 {
		n := min(len(in.dst), int(in.received-in.read))
		in.data.Load(in.dst[:n], in.read)
		in.consume(n)
	}
}

func (in *inbound) consume(n int) {
	in.read += uint64(n)
	in.data.Release(in.read)
	if in.dst = in.dst[n:]; len(in.dst) == 0 {
		in.dst, in.then = in.then, nil
	}
}

// Frame implements link.Receiver.
func (r *rail) Frame(frame []byte) error {
	p := r.pipe
	h, payload, err := parseFrame(frame)
	if err != nil {
		return err
	}
	if h.count > r.sent || h.received > p.out.assigned || h.room > window {
		return fmt.Errorf("%w: a rail acknowledges what was not sent", fault.Protocol)
	}
	r.acknowledge(p.polledAt, h.count)
	p.out.acknowledge(&h)
	if h.flags&goodbye != 0 {
		p.in.finished, p.in.end = true, h.offset
	}
	if h.flags&ping != 0 {
		r.got++
		r.ackAt = 0
	}
	for offset := h.offset; len(payload) > 0; {
		room, n, where, err := p.in.sink(offset, len(payload))
		if err != nil {
			return err
		}
		copy(room, payload)
		r.arrived(offset, n, where)
		offset, payload = offset+uint64(n), payload[n:]
	}
	return nil
}

// Landing implements link.Receiver.
func (r *rail) Landing(id uint64, n int) ([]byte, error) {
	p := r.pipe
	if !r.streaming || id != r.id {
		r.streaming, r.id, r.at = true, id, pieceOffset(id, p.in.read)
	}
	room, n, where, err := p.in.sink(r.at, n)
	if err != nil {
		return nil, err
	}
	if r.landing = where; where == nowhere {
		// Repeats are counted too, and a link does not say how many it drops.
		if p.scrap == nil {
			p.scrap = make([]byte, minPiece)
		}
		room = p.scrap[:min(n, len(p.scrap))]
	}
	return room, nil
}

// Landed implements link.Receiver.
func (r *rail) Landed(n int) {
	r.arrived(r.at, n, r.landing)
	r.at += uint64(n)
}

func (r *rail) arrived(offset uint64, n int, where place) {
	r.pipe.in.filled(offset, n, where)
	r.slot.Received += uint64(n)
	if r.got += uint64(n); r.got-r.told >= ackBytes {
		r.ackAt = 0
	} else {
		r.ackAt = min(r.ackAt, r.pipe.polledAt+ackDelay)
	}
}
