package weft

import (
	"context"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	device "github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
)

// SendDevice is [Peer.Send] from device memory. The receiver may use either kind
// of memory. Package [hmem] says how these calls are ordered with kernels.
func (p *Peer) SendDevice(ctx context.Context, tag Tag, data hmem.Buffer) error {
	return p.do(ctx, "send", ctx.Err(), core.Transfer{Kind: core.Send, Peer: p.core(), Tag: uint64(tag), Buffer: bufferOf(nil, data)})
}

// RecvDevice is [Peer.Recv] into device memory.
func (p *Peer) RecvDevice(ctx context.Context, tag Tag, buf hmem.Buffer) (int, error) {
	status, err := (*Endpoint)(p.core().Endpoint()).RecvDevice(ctx, Match{Tag: tag, From: p}, buf)
	return min(status.Len, int(buf.Len())), err
}

// RecvDevice is [Endpoint.Recv] into device memory.
func (e *Endpoint) RecvDevice(ctx context.Context, m Match, buf hmem.Buffer) (Status, error) {
	if err := e.check(ctx, m.From); err != nil {
		return Status{}, failure("recv", m.From, err)
	}
	return received("recv", e.core().Do(ctx, m.transfer(bufferOf(nil, buf))))
}

// RecvDevice is [Message.Recv] into device memory.
func (m *Message) RecvDevice(ctx context.Context, buf hmem.Buffer) (int, error) {
	return m.recv(ctx, bufferOf(nil, buf))
}

// ReadDevice is [Peer.Read] into device memory, from a region of either kind.
func (p *Peer) ReadDevice(ctx context.Context, key Key, offset int64, buf hmem.Buffer) error {
	return p.accessDevice(ctx, "read", core.Read, Extent{Key: key, Offset: offset, Device: buf})
}

// WriteDevice is [Peer.Write] from device memory, to a region of either kind.
func (p *Peer) WriteDevice(ctx context.Context, key Key, offset int64, data hmem.Buffer) error {
	return p.accessDevice(ctx, "write", core.Write, Extent{Key: key, Offset: offset, Device: data})
}

func (p *Peer) accessDevice(ctx context.Context, name string, kind core.Kind, x Extent) error {
	return p.do(ctx, name, checkAccess(ctx, x.Offset), x.transfer(kind, p))
}

// do carries out a transfer with p, unless err stands in its way.
func (p *Peer) do(ctx context.Context, name string, err error, t core.Transfer) error {
	if err == nil {
		err = p.core().Endpoint().Do(ctx, t).Err
	}
	return failure(name, p, err)
}

// ExposeDevice is [Endpoint.Expose] for device memory. A kernel that is launched
// after a peer's write has returned sees its bytes. Atomics on it are refused.
//
// It waits for the work that mem's stream has been given. Peers' accesses wait for none.
func (e *Endpoint) ExposeDevice(mem hmem.Buffer, a Access) (*Region, error) {
	if err := device.Span(mem).Await(context.Background()); err != nil {
		return nil, failure("expose", nil, err)
	}
	return e.register("expose", core.RegionConfig{Device: (*device.Span)(&mem)}, a)
}

// bufferOf returns onDevice, or host if that is empty.
func bufferOf(host []byte, onDevice hmem.Buffer) mem.Buffer {
	if onDevice.Len() > 0 {
		return device.Span(onDevice).Buffer()
	}
	return mem.Buffer{Bytes: host}
}
