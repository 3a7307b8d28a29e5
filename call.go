package weft

import (
	"context"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// call is one blocking call and the operations that it posted. It is used under
// the group's lock, and recycled so that a call allocates nothing.
type call struct {
	endpoint *Endpoint
	ops      []*engine.Op
	pending  int
	waiter   progress.Waiter
	words    [3][8]byte // an atomic's operand, comparand and result
	next     *call
}

// begin takes the lock, which end releases.
func (e *Endpoint) begin() *call {
	e.group.Lock()
	return e.newCall()
}

func (e *Endpoint) newCall() *call {
	c := e.calls
	if c == nil {
		return &call{endpoint: e}
	}
	if e.calls = c.next; len(c.ops) > 0 {
		c.clear()
	}
	return c
}

// add returns an operation of the call, for posting.
func (c *call) add(kind engine.Kind, buf []byte) *engine.Op {
	op := c.endpoint.engine.Pool.Get()
	op.Kind, op.Buffer.Bytes, op.Sink = kind, buf, c
	c.ops = append(c.ops, op)
	c.pending++
	return op
}

// Complete implements engine.Sink.
func (c *call) Complete(op *engine.Op) {
	if op.Err != nil {
		c.endpoint.countError(op.Peer)
	}
	if c.pending--; c.pending == 0 {
		c.endpoint.group.Wake(&c.waiter)
	}
}

// wait returns when every operation has ended. If ctx ends first, it cancels
// those that are left, the last first so that none takes what another gives back.
func (c *call) wait(ctx context.Context) {
	if c.pending == 0 {
		return
	}
	c.waiter.Reset()
	if err := c.endpoint.group.Wait(ctx, &c.waiter); err != nil {
		for i := len(c.ops) - 1; i >= 0; i-- {
			c.ops[i].Cancel(err)
		}
	}
}

// clear frees the operations, which have ended.
func (c *call) clear() {
	for i, op := range c.ops {
		op.Free()
		c.ops[i] = nil
	}
	c.ops = c.ops[:0]
}

func (c *call) end() {
	e := c.endpoint
	c.clear()
	c.next, e.calls = e.calls, c
	e.group.Unlock()
}

// leave is end for a call that was one receive. An answer may be waiting to be
// sent, so freeing the operation is left to the next call.
func (c *call) leave() {
	e, op := c.endpoint, c.ops[0]
	op.Buffer.Bytes, op.Peer, c.next, e.calls = nil, nil, e.calls, c
	e.group.Unlock()
}

// run posts op, the call's only operation, to p, and ends the call with its outcome.
func (c *call) run(ctx context.Context, name string, p *Peer, op *engine.Op) error {
	p.peer.Post(op)
	c.wait(ctx)
	err := op.Err
	c.end()
	return failure(name, p.peer, err)
}
