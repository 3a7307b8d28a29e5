package weft

import (
	"context"
	"errors"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/mem"
)

// Buffer is a message's memory, which Weft lends to the program. Between processes on one host it
// is shared, and a send hands it over with no copy, so the latency does not grow with its size.
// Elsewhere it is private memory, and is copied as any message is. One goroutine at a time may
// use it, until it is sent or released.
type Buffer struct {
	core core.Buffer
	held bool
}

// maxBorrow is more than any host has, and keeps sizes from overflowing.
const maxBorrow = 1 << 40

var errBufferUsed = invalid("the buffer has been sent or released")

// Borrow returns a buffer of size bytes to fill and send to p. It holds old bytes, perhaps of
// other peers' messages, so fill all that is sent. If it is shared, p can see all that is put in it,
// sent or not.
//
// A peer has at most 64 shared buffers, of 256 MiB together or one that is larger, and keeps them
// until it is closed or lost. While it holds them all, further buffers are private.
func (p *Peer) Borrow(size int) (*Buffer, error) {
	// Small enough to inline, so that a Buffer that stays local is not allocated.
	b := new(Buffer)
	return b.borrow(p, size)
}

func (b *Buffer) borrow(p *Peer, size int) (*Buffer, error) {
	if size < 0 || int64(size) > maxBorrow {
		return nil, failure("borrow", p, invalid("the size is %d, and must be from 0 to 1 TiB", size))
	}
	if err := p.core().Borrow(&b.core, size); err != nil {
		return nil, failure("borrow", p, err)
	}
	b.held = true
	return b, nil
}

// Bytes returns the memory, which is invalid once b has been sent or released. A peer that
// breaks that rule can change a buffer that was received from it, so copy what must be checked.
func (b *Buffer) Bytes() []byte { return b.core.Bytes }

// Truncate keeps at most the first n bytes of b.
func (b *Buffer) Truncate(n int) { b.core.Bytes = b.core.Bytes[:max(0, min(n, len(b.core.Bytes)))] }

// Release gives b back, unless it has been sent or released. A buffer that is only forgotten
// stays in use.
func (b *Buffer) Release() {
	b.core.Release()
	b.held = false
}

// SendBuffer is [Peer.Send] for a buffer, which is no longer the caller's unless the send fails.
// Any receive can take the message. A buffer that was received, or borrowed for another peer, is
// copied, and so is any while p holds too much that it has not asked for. The call then waits as Send does.
func (p *Peer) SendBuffer(ctx context.Context, tag Tag, b *Buffer) error {
	err := ctx.Err()
	if b == nil || !b.held {
		err = errBufferUsed
	}
	if err == nil {
		err = p.core().SendBuffer(ctx, uint64(tag), &b.core)
		b.held = err != nil
	}
	return failure("send", p, err)
}

// RecvBuffer receives the next message that m accepts, however it was sent, in a buffer that the
// caller must release. limit bounds the memory that a sender can make it take: of a longer message
// it returns the start, with [ErrTruncated]. After any other error there is no buffer. A buffer
// stays valid after its peer is lost or its endpoint closed.
func (e *Endpoint) RecvBuffer(ctx context.Context, m Match, limit int) (*Buffer, Status, error) {
	return new(Buffer).recv(ctx, e, m, limit)
}

func (b *Buffer) recv(ctx context.Context, e *Endpoint, m Match, limit int) (*Buffer, Status, error) {
	if err := e.checkLimit(ctx, m, limit); err != nil {
		return nil, Status{}, failure("recv", m.From, err)
	}
	from, tag, n, err := e.core().RecvBuffer(ctx, m.From.core(), uint64(m.Tag), uint64(m.Ignore), capLimit(limit), &b.core)
	b.held = true
	if err == nil {
		return b, Status{From: (*Peer)(from), Tag: Tag(tag), Len: int(n)}, nil
	}
	status, err := received("recv", core.Result{Peer: from, Tag: tag, Len: n, Err: err})
	if !errors.Is(err, ErrTruncated) {
		b.Release()
		return nil, status, err
	}
	return b, status, err
}

func (e *Endpoint) checkLimit(ctx context.Context, m Match, limit int) error {
	if limit < 0 {
		return invalid("the limit is %d, and cannot be negative", limit)
	}
	return e.check(ctx, m.From)
}

func capLimit(limit int) int { return int(min(int64(limit), maxBorrow)) }

// StartSendBuffer starts a [Peer.SendBuffer]. The buffer is no longer the caller's, even if that fails.
func (p *Peer) StartSendBuffer(tag Tag, b *Buffer) *Request {
	r := newRequest("send", p)
	if b == nil || !b.held {
		return r.fail(errBufferUsed)
	}
	b.held = false
	p.core().StartSendBuffer(&r.async, uint64(tag), &b.core)
	return r
}

// StartRecvBuffer starts an [Endpoint.RecvBuffer], whose buffer is then [Request.Buffer]. If its
// message is withdrawn, or given back because the sender stalls, it waits behind later receives.
func (e *Endpoint) StartRecvBuffer(m Match, limit int) *Request {
	r := newRequest("recv", m.From)
	if err := e.checkLimit(context.Background(), m, limit); err != nil {
		return r.fail(err)
	}
	r.buffer = &Buffer{held: true}
	e.core().StartRecvBuffer(&r.async, m.transfer(mem.Buffer{}), capLimit(limit), &r.buffer.core)
	return r
}

// Buffer returns the message of an [Endpoint.StartRecvBuffer] that has succeeded, or has failed with
// [ErrTruncated]. The caller must release it. Otherwise it is nil.
func (r *Request) Buffer() *Buffer {
	if r.Status().From == nil {
		return nil
	}
	return r.buffer
}
