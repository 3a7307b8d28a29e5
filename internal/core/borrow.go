package core

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
)

// Buffer is a message's memory that Weft lends to the program. It is shared with a peer on
// this host, or else private. The zero value is empty.
type Buffer struct {
	Bytes []byte

	shard   *shard // of a shared one
	own     *engine.OwnBuffer
	peers   *engine.PeerBuffer
	private *[]byte
	segment *mem.Segment // in place of private, if it is very long
}

// minShared is the shortest buffer that is shared. A shorter message is as quick to copy, and
// would use up the peer's shared buffers.
const minShared = 2 << 10

// privateBuffers recycles memory by its size, which is a power of two.
var privateBuffers [64]sync.Pool

func sizeClass(n int) int { return bits.Len(uint(max(n, 64) - 1)) }

func (b *Buffer) usePrivate(n int) error {
	const (
		longestKept   = 64 << 20 // rounding a longer one up would waste too much
		longestOnHeap = 1 << 30  // Go ends the process if its heap cannot grow
	)
	if n > longestOnHeap {
		segment, err := mem.NewSegment(n, true)
		if err != nil {
			return fmt.Errorf("no memory for %d bytes: %w", n, err)
		}
		segment.CloseFile()
		b.segment, b.Bytes = segment, segment.Bytes
		return nil
	}
	if n > longestKept {
		b.Bytes = make([]byte, n)
		return nil
	}
	b.private, _ = privateBuffers[sizeClass(n)].Get().(*[]byte)
	if b.private == nil {
		b.private = new(make([]byte, 1<<sizeClass(n)))
	}
	b.Bytes = (*b.private)[:n:n]
	return nil
}

// Borrow makes b a buffer of n bytes, to be sent to p.
func (p *Peer) Borrow(b *Buffer, n int) error {
	s, size, room := p.endpoint.shard, 1<<sizeClass(n), false
	s.Lock()
	err := p.inner.Err()
	if n >= minShared && p.inner.SharesBuffers() {
		b.own, room = p.inner.Borrow(n, size)
	}
	s.Unlock()
	if err != nil {
		return err
	}
	if b.own == nil && room && mem.CanSpareMapping() {
		if segment, err := mem.NewSegment(size, true); err == nil { // or private memory will do
			s.Lock()
			b.own = p.inner.AddBuffer(segment)
			s.Unlock()
		}
	}
	if b.own == nil {
		return b.usePrivate(n)
	}
	b.shard, b.Bytes = s, b.own.Bytes()[:n:n]
	return nil
}

// SendBuffer sends b's bytes, with no copy if b was borrowed for p. Unless it fails, b is then empty.
func (p *Peer) SendBuffer(ctx context.Context, tag uint64, b *Buffer) error {
	var err error
	if s := p.endpoint.shard; b.own != nil && b.shard == s {
		s.Lock()
		var handed bool
		handed, err = p.handOver(ctx, tag, b)
		s.Unlock()
		if handed {
			*b = Buffer{}
		}
	} else {
		err = p.Send(ctx, tag, b.Bytes)
	}
	if err == nil {
		b.Release()
	}
	return err
}

// handOver sends a shared buffer, and reports whether the peer now has it. It may release the lock.
func (p *Peer) handOver(ctx context.Context, tag uint64, b *Buffer) (bool, error) {
	if p.inner.TryHandOver(b.own, tag, int64(len(b.Bytes))) {
		return true, nil
	}
	r := p.endpoint.spareRequest()
	defer r.recycle()
	op := r.newOp(Send, p)
	op.Tag, op.Buffer.Bytes = tag, b.Bytes
	op.SetOwnBuffer(b.own)
	r.post(op)
	r.wait(ctx)
	return op.Flags&engine.HandedOver != 0, op.Err
}

// RecvBuffer makes b the next message that such a receive would take, or its first limit bytes. It
// returns the fields of a Result, as Recv does.
func (e *Endpoint) RecvBuffer(ctx context.Context, from *Peer, tag, ignore uint64, limit int, b *Buffer) (*Peer, uint64, int64, error) {
	for {
		e = e.lockFor(from)
		r := e.spareRequest()
		op := r.newOp(Recv, from)
		op.Tag, op.Ignore = tag, ignore
		op.WantBuffer(int64(limit))
		r.post(op)
		r.wait(ctx)
		sender, sentTag, n, err := peerOf(op.Peer), op.Tag, op.Len, op.Err
		var claimed *engine.Message
		if err == nil {
			e.foundIn(sender)
			if shared := op.TakeBuffer(); shared != nil {
				b.usePeers(sender, shared, n)
			}
			claimed = op.Claimed
		}
		op.Peer, r.next, e.spare = nil, e.spare, r // as in Recv, the next call frees op
		e.shard.Unlock()
		if claimed == nil {
			return sender, sentTag, n, err
		}
		err = sender.landBuffer(ctx, claimed, &Transfer{Kind: Recv, Peer: from, Tag: tag, Ignore: ignore}, limit, b)
		switch {
		case err == nil || errors.Is(err, fault.Truncated):
			return sender, sentTag, n, err
		case !errors.Is(err, engine.ErrMatchAgain):
			return from, sentTag, n, err
		}
	}
}

func (b *Buffer) usePeers(p *Peer, shared *engine.PeerBuffer, n int64) {
	b.peers, b.shard, b.Bytes = shared, p.endpoint.shard, shared.Bytes()[:n:n]
}

// landBuffer makes b a message of p's that t has claimed, or its first limit bytes. After any other
// failure b is empty. It needs no lock, since p's shard may not be the one that t waited in.
func (p *Peer) landBuffer(ctx context.Context, m *engine.Message, t *Transfer, limit int, b *Buffer) error {
	var shared *engine.PeerBuffer
	p.endpoint.shard.Lock()
	n := m.Len
	if n <= int64(limit) {
		shared = m.TakeBuffer()
	}
	p.endpoint.shard.Unlock()
	if shared != nil {
		b.usePeers(p, shared, n)
		return nil
	}
	err := p.endpoint.recvPrivate(ctx, m, t, b, int(min(n, int64(limit))))
	if err != nil && !errors.Is(err, fault.Truncated) {
		b.Release()
	}
	return err
}

// recvPrivate has t receive m into n bytes of private memory. If ctx ends first, m goes back to its queue.
func (e *Endpoint) recvPrivate(ctx context.Context, m *engine.Message, t *Transfer, b *Buffer, n int) error {
	noMemory := b.usePrivate(n) // m is then truncated to nothing, or it would fail every later receive too
	t.Buffer.Bytes = b.Bytes
	e.shard.Lock()
	defer e.shard.Unlock()
	r := e.spareRequest()
	defer r.recycle()
	op := r.add(t)
	m.Resume(op)
	r.wait(ctx)
	if noMemory != nil {
		return fmt.Errorf("%w: %w", op.Err, noMemory)
	}
	return op.Err
}

// Release gives b's memory back, and leaves it empty.
func (b *Buffer) Release() {
	switch {
	case b.private != nil:
		privateBuffers[sizeClass(len(*b.private))].Put(b.private)
	case b.segment != nil:
		b.segment.Close()
	case b.shard != nil:
		b.shard.Lock()
		if b.own != nil {
			b.own.Release()
		} else {
			b.peers.Release()
		}
		b.shard.Unlock()
	}
	*b = Buffer{}
}
