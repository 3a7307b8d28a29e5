package weft

import (
	"context"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/engine"
	device "github.com/weft/weft/internal/hmem"
)

// SendDevice is [Peer.Send] from device memory. The receiver may use either kind
// of memory. Package [hmem] says how these calls are ordered with kernels.
func (p *Peer) SendDevice(ctx context.Context, tag Tag, data hmem.Buffer) error {
	if err := ctx.Err(); err != nil {
		return failure("send", p.peer, err)
	}
	c := p.endpoint.begin()
	op := onDevice(c.add(engine.Send, nil), data)
	op.Tag = uint64(tag)
	return c.run(ctx, "send", p, op)
}

// RecvDevice is [Peer.Recv] into device memory.
func (p *Peer) RecvDevice(ctx context.Context, tag Tag, buf hmem.Buffer) (int, error) {
	status, err := p.endpoint.RecvDevice(ctx, Match{Tag: tag, From: p}, buf)
	return min(status.Len, int(buf.Len())), err
}

// RecvDevice is [Endpoint.Recv] into device memory.
func (e *Endpoint) RecvDevice(ctx context.Context, m Match, buf hmem.Buffer) (Status, error) {
	if err := e.check(ctx, m.From); err != nil {
		return Status{}, failure("recv", m.From.inner(), err)
	}
	c := e.begin()
	defer c.end()
	op := onDevice(c.receive(m, nil), buf)
	e.queue.Post(op)
	c.wait(ctx)
	return received("recv", op)
}

// RecvDevice is [Message.Recv] into device memory.
func (m *Message) RecvDevice(ctx context.Context, buf hmem.Buffer) (int, error) {
	return m.recv(ctx, nil, buf)
}

// ReadDevice is [Peer.Read] into device memory, from a region of either kind.
func (p *Peer) ReadDevice(ctx context.Context, key Key, offset int64, buf hmem.Buffer) error {
	return p.accessDevice(ctx, "read", engine.Read, Extent{Key: key, Offset: offset, Device: buf})
}

// WriteDevice is [Peer.Write] from device memory, to a region of either kind.
func (p *Peer) WriteDevice(ctx context.Context, key Key, offset int64, data hmem.Buffer) error {
	return p.accessDevice(ctx, "write", engine.Write, Extent{Key: key, Offset: offset, Device: data})
}

func (p *Peer) accessDevice(ctx context.Context, name string, kind engine.Kind, x Extent) error {
	if err := checkAccess(ctx, x.Offset); err != nil {
		return failure(name, p.peer, err)
	}
	c := p.endpoint.begin()
	return c.run(ctx, name, p, c.access(kind, x))
}

// ExposeDevice is [Endpoint.Expose] for device memory. A kernel that is launched
// after a peer's write has returned sees its bytes. Atomics on it are refused.
func (e *Endpoint) ExposeDevice(mem hmem.Buffer, a Access) (*Region, error) {
	r := &Region{region: engine.Region{Device: device.Span(mem).Memory}}
	if err := e.add(r, a); err != nil {
		return nil, failure("expose", nil, err)
	}
	return r, nil
}

// onDevice makes buf op's buffer, unless it is empty.
func onDevice(op *engine.Op, buf hmem.Buffer) *engine.Op {
	if buf.Len() > 0 {
		op.Buffer = device.Span(buf).Buffer()
	}
	return op
}
