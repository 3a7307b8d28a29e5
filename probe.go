package weft

import (
	"context"
	"fmt"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/engine"
)

// Message is a message that [Endpoint.Probe] has claimed. No other receive can
// take it, and it counts against the endpoint's budget until it is received or
// discarded.
type Message struct {
	Status
	endpoint *Endpoint
	claimed  *engine.Message // nil once used, and during Recv; under the group's lock
	unwanted bool
}

var errMessageUsed = fmt.Errorf("the message is %w: it was received or discarded already", ErrClosed)

// Probe waits for a message that m accepts and claims it, so that a buffer can be
// made to fit.
func (e *Endpoint) Probe(ctx context.Context, m Match) (*Message, error) {
	// Small enough to inline, so that a Message that stays local is not allocated.
	message := new(Message)
	return message.probe(ctx, e, m)
}

func (m *Message) probe(ctx context.Context, e *Endpoint, match Match) (*Message, error) {
	if err := e.check(ctx, match.From); err != nil {
		return nil, failure("probe", match.From.inner(), err)
	}
	c := e.begin()
	defer c.end()
	op := c.receive(match, nil)
	op.Flags = engine.Peek
	e.queue.Post(op)
	c.wait(ctx)
	status, err := received("probe", op)
	if err != nil {
		return nil, err
	}
	m.Status, m.endpoint, m.claimed = status, e, op.Claimed
	return m, nil
}

// Recv receives the message, as [Peer.Recv] does. If ctx ends first, the message
// stays claimed. It fails if the sender of a large message has given up or is lost.
func (m *Message) Recv(ctx context.Context, buf []byte) (int, error) {
	return m.recv(ctx, buf, hmem.Buffer{})
}

func (m *Message) recv(ctx context.Context, buf []byte, device hmem.Buffer) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, failure("recv", m.From.inner(), err)
	}
	c := m.endpoint.begin()
	defer c.end()
	if m.claimed == nil {
		return 0, failure("recv", m.From.inner(), errMessageUsed)
	}
	op := onDevice(c.add(engine.Recv, buf), device).Extend()
	op.Peer, op.Claimed, m.claimed = m.From.inner(), m.claimed, nil
	m.endpoint.queue.Post(op)
	c.wait(ctx)
	if m.claimed = op.Claimed; m.unwanted {
		m.discard()
	}
	status, err := received("recv", op)
	return min(status.Len, int(op.Buffer.Len())), err
}

// Discard drops the message, unless it has been received. Its sender sees no error.
func (m *Message) Discard() {
	m.endpoint.group.Lock()
	defer m.endpoint.group.Unlock()
	m.discard()
}

func (m *Message) discard() {
	if m.claimed != nil {
		m.claimed.Discard()
	}
	m.claimed, m.unwanted = nil, true
}
