package core

import (
	"cmp"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/mem"
)

// The engine's Op has one remote range, so an access to several is several Ops.
// The target must still see one access: the last Op follows the others, is the
// one that is counted there, and carries the remote CQ data if they succeeded.

func (c *Context) startPieces(o *Operation, p *engine.Peer, flags engine.Flags, note uint32, w *deferred) {
	ranges, left := o.Ranges, o.Len()
	if len(ranges) == 0 {
		ranges = []Range{{Addr: o.Address, Len: int(left), Key: o.Key}}
	}
	j := &joint{sink: &c.tx, left: len(ranges), work: w}
	if o.Atomic.indirect() {
		j.results, j.into = make([]byte, left), append([][]byte(nil), o.Atomic.Results...)
		o.Atomic.Result, j.device = j.results, o.Atomic.Into
	}
	parts, whole := cursor{rest: o.Vector}, c.endpoint.posts
	var off int64
	for i, to := range ranges {
		n := min(int64(to.Len), left)
		op := c.newOp(o, flags, note, j)
		op.Key, op.Address = to.Key, to.Addr
		if len(ranges) > 1 {
			op.Note, op.Tag = op.Note|notePiece, whole
		}
		switch {
		case i < len(ranges)-1 || j.err != nil:
			conceal(op)
		case i > 0 && flags&engine.HasData != 0:
			op.Flags, j.bearer = op.Flags|engine.AfterAccess|engine.AfterReplies, op
		case i > 0:
			op.Flags |= engine.AfterAccess
		}
		if i > 0 {
			op.Flags &^= engine.Fence
		}
		switch {
		case o.onlyReads():
		case len(o.Vector) > 0:
			op.SetVector(parts.take(n))
		case len(ranges) == 1:
			op.Buffer = o.Buffer
		default:
			op.Buffer, _ = o.Buffer.Part(off, n) // only a vector has no parts
		}
		if o.Kind == Atomic {
			o.Atomic.describe(op, off, n)
		}
		off, left = off+n, left-n
		c.launch(op, p, o.Addr)
	}
}

// conceal keeps the target from reporting an access.
func conceal(op *engine.Op) { op.Flags = op.Flags&^engine.HasData | engine.Unreported }

// cursor cuts a vector into shorter ones.
type cursor struct {
	rest [][]byte
	off  int64 // in the first
}

func (c *cursor) take(n int64) (parts [][]byte) {
	for n > 0 {
		part := c.rest[0][c.off:]
		if int64(len(part)) > n {
			c.off += n
			return append(parts, part[:n])
		}
		parts, n = append(parts, part), n-int64(len(part))
		c.rest, c.off = c.rest[1:], 0
	}
	return parts
}

// joint is the sink of an operation that is several Ops, or has more to do when
// it ends. The last Op to end stands for them all.
type joint struct {
	sink    engine.Sink
	left    int
	err     error
	bearer  *engine.Op  // of the remote CQ data, which waits for the others
	results []byte      // of an atomic, in one run
	into    [][]byte    // where they belong
	device  *mem.Buffer // or there
	work    *deferred
}

// Complete implements engine.Sink.
func (j *joint) Complete(op *engine.Op) {
	if isPart(op) {
		j.sink.Complete(op)
		return
	}
	j.err = cmp.Or(j.err, op.Err)
	if op == j.bearer {
		j.bearer = nil
	} else if j.bearer != nil && j.err != nil {
		conceal(j.bearer)
	}
	j.left--
	if j.left > 0 {
		op.Free()
		return
	}
	if j.err == nil && j.device != nil {
		j.err = j.device.Store(j.results, 0)
	}
	op.Err = j.err
	if j.err == nil {
		rest := j.results
		for _, part := range j.into {
			rest = rest[copy(part, rest):]
		}
	}
	j.sink.Complete(op)
	if j.work != nil {
		j.work.finish(j.err)
	}
}
