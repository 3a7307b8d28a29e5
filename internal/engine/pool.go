package engine

import "github.com/weft/weft/internal/wire"

// Pool recycles Ops under one progress group's lock. The zero value is ready.
type Pool struct {
	free       *Op
	receives   *Op // plain ones, which are not cleared
	size, kept int // the lengths of the two
}

// The limits trade the memory kept after a burst for allocations in the next.
const (
	poolLimit    = 16 << 10
	receiveLimit = 256
)

// Get returns a cleared Op.
func (p *Pool) Get() *Op {
	op := p.free
	if op == nil {
		return &Op{pool: p, Extra: new(Extra)}
	}
	p.free = op.next
	p.size--
	return op
}

// Free returns an Op that is not in flight to its Pool.
func (op *Op) Free() {
	p, extra := op.pool, op.Extra
	if op.unusual {
		extra.reset()
	}
	*op = Op{}
	if p.size < poolLimit {
		op.pool, op.Extra, op.next = p, extra, p.free
		p.free = op
		p.size++
	}
}

// GetReceive is Get for a plain receive, of which the caller must set all of Space,
// Peer, Tag, Ignore, Buffer.Bytes, Context and Sink, and nothing else.
func (p *Pool) GetReceive() *Op {
	op := p.receives
	if op == nil {
		op = p.Get()
		op.Kind = Recv
		return op
	}
	p.receives = op.next
	p.kept--
	return op
}

// FreeReceive is a quicker Free for a receive that succeeded, and has no Note.
func (op *Op) FreeReceive() {
	p := op.pool
	if !op.plain() || p.kept >= receiveLimit {
		op.Free()
		return
	}
	op.Buffer.Bytes, op.Peer, op.next = nil, nil, p.receives
	p.receives = op
	p.kept++
}

func (x *Extra) reset() {
	if x.charged != nil {
		x.charged.release(wire.Overhead)
	}
	x.vector.Reset(nil)
	*x = Extra{vector: x.vector, copied: x.copied[:0]}
}
