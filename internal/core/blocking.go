package core

import (
	"context"
	"encoding/binary"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// A blocking call is a request of one transfer that is submitted and waited for
// under one hold of the lock. Each first tries the engine's fast path, which needs
// no request at all, and which fast.go shares.

// spareRequest returns a Request for a blocking call, which allocates nothing.
func (e *Endpoint) spareRequest() *Request {
	r := e.spare
	if r == nil {
		return &Request{endpoint: e}
	}
	e.spare = r.next
	r.freeOps()
	return r
}

// finish posts the one operation of a blocking call, waits for it, and releases the lock.
func (r *Request) finish(ctx context.Context, op *engine.Op) Result {
	s, peer := r.endpoint.shard, op.Peer
	r.postMore(op)
	if peer != nil && s.Unflushed() {
		s.flushTogether(peer)
	}
	r.wait(ctx)
	result := resultOf(op)
	r.recycle()
	s.Unlock()
	return result
}

// Do carries out one transfer.
func (e *Endpoint) Do(ctx context.Context, t Transfer) Result {
	e = e.lockFor(t.Peer)
	r := e.spareRequest()
	op := r.add(&t)
	op.Unordered = true
	return r.finish(ctx, op)
}

// Send is Do for a send from host memory.
func (p *Peer) Send(ctx context.Context, tag uint64, data []byte) error {
	e := p.endpoint
	e.shard.Lock()
	if p.inner.Publishes() && p.inner.TrySend(wire.Tagged, tag, data) {
		e.shard.Unlock()
		return nil
	}
	r := e.spareRequest()
	op := r.newOp(Send, p)
	op.Tag, op.Buffer.Bytes = tag, data
	return r.finish(ctx, op).Err
}

// Recv is Do for a receive into host memory. It returns the fields of a Result,
// which would not stay in registers: that costs a fifth of a round trip.
func (e *Endpoint) Recv(ctx context.Context, from *Peer, tag, ignore uint64, buf []byte) (*Peer, uint64, int64, error) {
	e = e.lockFor(from)
	r := e.spareRequest()
	op := r.newOp(Recv, from)
	op.Tag, op.Ignore, op.Buffer.Bytes, op.Unordered = tag, ignore, buf, true
	if e.shard.spreadOut && from == nil {
		e.postReceive(op)
		r.wait(ctx)
		e.foundIn(peerOf(op.Peer))
	} else {
		e.queue.Post(op)
		r.wait(ctx)
	}
	from, tag, n, err := peerOf(op.Peer), op.Tag, op.Len, op.Err
	// An answer may be waiting to be sent, so freeing op is left to the next call.
	op.Buffer.Bytes, op.Peer = nil, nil
	r.next, e.spare = e.spare, r
	e.shard.Unlock()
	return from, tag, n, err
}

// Access is Do for a read or a write of host memory.
func (p *Peer) Access(ctx context.Context, kind Kind, key, offset uint64, buf []byte) error {
	e := p.endpoint
	e.shard.Lock()
	if len(buf) > engine.MaxLockedCopy {
		if done, err := e.copyMapped(ctx, p.inner, kind, key, offset, buf); done {
			e.shard.Unlock()
			return err
		}
	} else if kind == Read && p.inner.TryRead(0, key, offset, buf) || kind == Write && p.inner.TryWrite(0, key, offset, buf) {
		e.shard.Unlock()
		return nil
	} else if kind == Read && e.shard.contenders.Load() == 0 && !e.shard.Duty.Awaited() && p.inner.ReadLeased(key, offset, buf) {
		e.shard.Unlock()
		return nil
	}
	r := e.spareRequest()
	op := r.newOp(kind, p)
	op.Key, op.Address, op.Buffer.Bytes = key, offset, buf
	return r.finish(ctx, op).Err
}

// Atomic applies an operation to a 64-bit integer of the peer's, and returns the old value.
func (p *Peer) Atomic(ctx context.Context, operation atomics.Op, key, offset, operand, compare uint64) (uint64, error) {
	e, le := p.endpoint, binary.LittleEndian
	e.shard.Lock()
	if operation == atomics.Sum {
		if old, ok := p.inner.TryFetchAdd(0, key, offset, operand); ok {
			e.shard.Unlock()
			return old, nil
		}
	}
	r := e.spareRequest()
	op := r.newOp(Atomic, p).Extend()
	op.Key, op.Address, op.Operation, op.Type = key, offset, operation, atomics.Uint64
	op.Buffer.Bytes, op.Compare, op.Result = le.AppendUint64(r.words[0][:0], operand), le.AppendUint64(r.words[1][:0], compare), r.words[2][:]
	r.post(op)
	r.wait(ctx)
	old, err := le.Uint64(r.words[2][:]), errorOf(op)
	r.recycle()
	e.shard.Unlock()
	if err != nil {
		return 0, err
	}
	return old, nil
}

// recycle ends a blocking call, and keeps the lock.
func (r *Request) recycle() {
	e := r.endpoint
	r.freeOps()
	r.next, e.spare = e.spare, r
}
