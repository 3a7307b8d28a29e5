package engine

import "github.com/weft/weft/internal/wire"

// Pool recycles Ops under one progress group's lock. The zero value is ready.
type Pool struct {
	free *Op
	size int
}

// poolLimit trades the memory kept after a burst for allocations in the next.
const poolLimit = 16 << 10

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

func (x *Extra) reset() {
	if x.charged != nil {
		x.charged.release(wire.Overhead)
	}
	x.vector.Reset(nil)
	*x = Extra{vector: x.vector, copied: x.copied[:0]}
}
