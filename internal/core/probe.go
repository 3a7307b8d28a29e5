package core

import (
	"context"
	"fmt"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
)

// Message is a message that Probe has claimed, so that no other receive can take it.
type Message struct {
	from     *Peer
	claimed  *engine.Message // nil once used, and during Recv
	unwanted bool
}

var errMessageUsed = fmt.Errorf("the message is %w: it was received or discarded already", fault.Closed)

// Probe waits for a message that such a receive would take, and claims it as m.
func (e *Endpoint) Probe(ctx context.Context, from *Peer, tag, ignore uint64, m *Message) Result {
	e = e.lockFor(from)
	defer e.shard.Unlock()
	r := e.spareRequest()
	defer r.recycle()
	op := r.newOp(Recv, from)
	op.Tag, op.Ignore, op.Flags = tag, ignore, engine.Peek
	r.post(op)
	r.wait(ctx)
	if op.Err == nil {
		m.from, m.claimed = peerOf(op.Peer), op.Claimed
		e.foundIn(m.from)
	}
	return resultOf(op)
}

// Recv receives the message. If ctx ends first, the message stays claimed.
func (m *Message) Recv(ctx context.Context, buf mem.Buffer) Result {
	e := m.from.endpoint
	e.shard.Lock()
	defer e.shard.Unlock()
	if m.claimed == nil {
		return Result{Peer: m.from, Err: errMessageUsed}
	}
	r := e.spareRequest()
	defer r.recycle()
	op := r.newOp(Recv, m.from).Extend()
	op.Buffer, op.Claimed, m.claimed = buf, m.claimed, nil
	r.post(op)
	r.wait(ctx)
	m.claimed = op.Claimed
	if m.unwanted { // Discard was called meanwhile
		m.discard()
	}
	return resultOf(op)
}

// Discard drops the message, unless it has been received.
func (m *Message) Discard() {
	s := m.from.endpoint.shard
	s.Lock()
	defer s.Unlock()
	m.discard()
}

func (m *Message) discard() {
	if m.claimed != nil {
		m.claimed.Discard()
	}
	m.claimed, m.unwanted = nil, true
}
