package weft

import (
	"context"
	"errors"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// Tag labels a message. All 64 bits are the user's.
type Tag uint64

// Match accepts a message when (its tag ^ Tag) &^ Ignore == 0.
type Match struct {
	Tag, Ignore Tag
	From        *Peer // nil means anyone
}

// Status describes a message.
type Status struct {
	From *Peer
	Tag  Tag
	Len  int // the length that was sent, even if the buffer was shorter
}

// Send sends data to p. A small message returns once it is on its way; a large
// one, or any while p holds too much that it has not asked for, once p has
// received it.
func (p *Peer) Send(ctx context.Context, tag Tag, data []byte) error {
	if err := ctx.Err(); err != nil {
		return failure("send", p.peer, err)
	}
	e := p.endpoint
	e.group.Lock()
	if p.peer.TrySend(wire.Tagged, uint64(tag), data) {
		e.group.Unlock()
		return nil
	}
	c := e.newCall()
	op := c.add(engine.Send, data)
	op.Tag = uint64(tag)
	return c.run(ctx, "send", p, op)
}

// Recv receives p's next message with that tag, and returns how many bytes it
// put in buf. If the message was longer, the error is [ErrTruncated].
func (p *Peer) Recv(ctx context.Context, tag Tag, buf []byte) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, failure("recv", p.peer, err)
	}
	c, op := p.endpoint.await(ctx, Match{Tag: tag, From: p}, buf)
	if op.Err != nil {
		status, err := received("recv", op)
		c.leave()
		return min(status.Len, len(buf)), err
	}
	n := int(op.Len)
	c.leave()
	return n, nil
}

// Recv receives the next message that m accepts. If it was longer than buf, the
// Status is valid and the error is [ErrTruncated]. A receive for anyone outlives
// the loss of any peer.
func (e *Endpoint) Recv(ctx context.Context, m Match, buf []byte) (Status, error) {
	if err := e.check(ctx, m.From); err != nil {
		return Status{}, failure("recv", m.From.inner(), err)
	}
	c, op := e.await(ctx, m, buf)
	status, err := received("recv", op)
	c.leave()
	return status, err
}

// await begins a call that is one receive, and waits for it.
func (e *Endpoint) await(ctx context.Context, m Match, buf []byte) (*call, *engine.Op) {
	c := e.begin()
	op := c.receive(m, buf)
	e.queue.Post(op)
	c.wait(ctx)
	return c, op
}

// check refuses a call whose context has ended, or whose peer is a stranger.
func (e *Endpoint) check(ctx context.Context, p *Peer) error {
	if p != nil && p.endpoint != e {
		return invalid("that peer belongs to another endpoint")
	}
	return ctx.Err()
}

func (p *Peer) inner() *engine.Peer {
	if p == nil {
		return nil
	}
	return p.peer
}

func (c *call) receive(m Match, buf []byte) *engine.Op {
	op := c.add(engine.Recv, buf)
	op.Peer, op.Tag, op.Ignore = m.From.inner(), uint64(m.Tag), uint64(m.Ignore)
	return op
}

// received is the outcome of a receive that has ended.
func received(name string, op *engine.Op) (status Status, err error) {
	if op.Err != nil {
		if err = failure(name, op.Peer, op.Err); !errors.Is(op.Err, ErrTruncated) {
			return Status{}, err
		}
	}
	return Status{From: peerOf(op.Peer), Tag: Tag(op.Tag), Len: int(op.Len)}, err
}

// Drop discards p's next message with that tag, whether it has arrived or is
// yet to. Use it for the reply to a request that has timed out.
func (p *Peer) Drop(tag Tag) {
	e := p.endpoint
	e.group.Lock()
	defer e.group.Unlock()
	op := e.engine.Pool.Get()
	op.Kind, op.Peer, op.Tag, op.Sink = engine.Recv, p.peer, uint64(tag), dropped{}
	e.queue.Post(op)
}

type dropped struct{}

func (dropped) Complete(op *engine.Op) { op.Free() }
