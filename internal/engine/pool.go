package engine

import (
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// Pool recycles Ops under one progress group's lock. The zero value is ready.
type Pool struct {
	free, lean *Op // with an Extra, and without
	size       int
}

// poolLimit trades the memory kept after a burst for allocations in the next.
const poolLimit = 16 << 10

// Get returns a cleared Op.
func (p *Pool) Get() *Op {
	var op *Op
	if p.free == nil {
		op = p.GetLean().withExtra()
	} else {
		op = p.take(&p.free)
	}
	op.since = Clock.Load()
	return op
}

// GetLean is Get for a receive, whose Extra may be nil until Extend. That spares a
// deep queue over half of its memory.
func (p *Pool) GetLean() *Op {
	switch {
	case p.lean != nil:
		return p.take(&p.lean)
	case p.free != nil:
		return p.take(&p.free)
	}
	return &Op{pool: p}
}

func (p *Pool) take(list **Op) *Op {
	op := *list
	*list = op.next
	p.size--
	return op
}

// Free returns an Op that is not in flight to its Pool.
func (op *Op) Free() {
	p, extra := op.pool, op.Extra
	if op.extended {
		extra.reset()
	}
	*op = Op{}
	if p.size < poolLimit {
		list := &p.free
		if extra == nil {
			list = &p.lean
		}
		op.pool, op.Extra, op.next = p, extra, *list
		*list = op
		p.size++
	}
}

// charge makes op hold the credit of one request of s's peer, until it is freed.
func (op *Op) charge(s *Session, a account) {
	op.charged, op.account = s, a
	s.hold(a, wire.Overhead)
}

func (x *Extra) reset() {
	if x.charged != nil {
		x.charged.release(x.account, wire.Overhead)
	}
	if x.selection != nil {
		x.dropList()
	}
	x.vector.Reset(nil)
	if x.staged != nil {
		*x.staged = mem.Staged{}
	}
	// A literal with these in it would be built on the stack, and then copied.
	vector, staged, done, copied := x.vector, x.staged, x.done, x.copied[:0]
	*x = Extra{}
	x.vector, x.staged, x.done, x.copied = vector, staged, done, copied
}
