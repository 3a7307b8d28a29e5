package core

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/wire"
)

// Kind is what a transfer does.
type Kind = engine.Kind

// The kinds.
const (
	Send   = engine.Send
	Recv   = engine.Recv
	Read   = engine.Read
	Write  = engine.Write
	Atomic = engine.Atomic
)

// Transfer is a tagged send or receive, a read or a write.
type Transfer struct {
	Kind        Kind
	Peer        *Peer  // for a receive, nil means anyone
	Tag, Ignore uint64 // of a message
	Key, Offset uint64 // in the peer's region
	Buffer      mem.Buffer
}

// MinNonTemporal is the size of a job that would only flush the processor's caches.
const MinNonTemporal = engine.MinNonTemporal

// Result is how a Transfer ended.
type Result struct {
	Peer *Peer  // the target, or the source; nil if a receive from anyone failed
	Tag  uint64 // that a message had
	Len  int64  // that it was sent with, even if the buffer was shorter
	Err  error
}

// Request is some transfers that are submitted together. One goroutine at a time
// may use it, but once it is submitted any may Cancel it.
type Request struct {
	endpoint *Endpoint
	ops      []*engine.Op // nil for a transfer that needed none
	pending  int
	waiter   progress.Waiter
	next     *Request   // in Endpoint.spare
	words    [3][8]byte // an atomic's operand, comparand and result

	transfers []Transfer
	results   []Result
	parts     parts
}

var requests = sync.Pool{New: func() any { return new(Request) }}

// NewRequest returns an empty Request, which the caller must Free.
func (e *Endpoint) NewRequest() *Request {
	r := requests.Get().(*Request)
	r.endpoint = e
	return r
}

// Add adds a zero transfer to a Request that has not been submitted. The caller fills it in before
// the next call. Passing it by value would cost a fifth of an exchange of small messages.
func (r *Request) Add() *Transfer {
	r.transfers = slices.Grow(r.transfers, 1)[:len(r.transfers)+1] // Free has cleared it
	return &r.transfers[len(r.transfers)-1]
}

// mappedStretch is how much Submit copies before it releases the lock. An access to
// mapped memory is done as it is posted, so a long list would hold up all others.
const mappedStretch = 1 << 20

// Submit starts the transfers in order, and lets them share system calls. If ctx
// ends meanwhile, those that have not started end with its error.
func (r *Request) Submit(ctx context.Context) {
	if r.route() {
		r.submitParts()
		return
	}
	s := r.endpoint.shard
	for next := 0; next < len(r.transfers); {
		var err error
		if next > 0 {
			err = ctx.Err()
		}
		s.Lock()
		for copied := int64(0); next < len(r.transfers) && copied < mappedStretch; next++ {
			t, pending := &r.transfers[next], r.pending
			if err == nil && t.trySend() {
				r.ops, copied = append(r.ops, nil), copied+int64(len(t.Buffer.Bytes))
				continue
			}
			op := r.add(t)
			if err != nil {
				op.Err, r.pending = err, pending
				continue
			}
			r.postMore(op)
			if t.Kind != Recv && r.pending <= pending {
				copied += op.Len
			}
		}
		s.Flush()
		s.Unlock()
	}
}

// Wait makes progress until every transfer has ended, and returns their results,
// which are valid until Free. If ctx ends first, it cancels those that are left.
func (r *Request) Wait(ctx context.Context) []Result {
	if len(r.parts.all) > 0 {
		return r.waitParts(ctx)
	}
	s := r.endpoint.shard
	s.Lock()
	defer s.Unlock()
	r.wait(ctx)
	return r.collect()
}

// Test makes progress once. If every transfer has ended, it returns what Wait would.
func (r *Request) Test() (results []Result, done bool) {
	if len(r.parts.all) > 0 {
		return r.testParts()
	}
	r.endpoint.shard.Lock()
	defer r.endpoint.shard.Unlock()
	if !r.test() {
		return nil, false
	}
	return r.collect(), true
}

func (r *Request) test() bool {
	if r.pending > 0 {
		r.endpoint.shard.poll()
	}
	return r.pending == 0
}

// Cancel ends with err the transfers that are left. Nothing touches their buffers
// once it has returned.
func (r *Request) Cancel(err error) {
	if len(r.parts.all) > 0 {
		r.cancelParts(err)
		return
	}
	r.endpoint.shard.Lock()
	defer r.endpoint.shard.Unlock()
	r.cancel(err)
}

// Free recycles a Request that was not submitted, or whose results have been taken.
func (r *Request) Free() {
	r.parts.free()
	clear(r.transfers)
	clear(r.results)
	r.endpoint, r.transfers, r.results = nil, r.transfers[:0], r.results[:0]
	requests.Put(r)
}

// newOp returns an operation of the request, for posting.
func (r *Request) newOp(kind Kind, p *Peer) *engine.Op {
	op := r.endpoint.pool.Get()
	op.Kind, op.Peer, op.Sink = kind, p.engine(), (*requestSink)(r)
	r.ops = append(r.ops, op)
	r.pending++
	return op
}

func (r *Request) add(t *Transfer) *engine.Op {
	return t.fill(r.newOp(t.Kind, t.Peer))
}

// trySend does a small send on the engine's fast path, if it can.
func (t *Transfer) trySend() bool {
	return t.Kind == Send && t.Buffer.Indirect == nil && t.Peer.inner.Publishes() && t.Peer.inner.TrySend(wire.Tagged, t.Tag, t.Buffer.Bytes)
}

func (t *Transfer) fill(op *engine.Op) *engine.Op {
	op.Kind, op.Peer = t.Kind, t.Peer.engine()
	op.Tag, op.Ignore, op.Key, op.Address, op.Buffer = t.Tag, t.Ignore, t.Key, t.Offset, t.Buffer
	return op
}

// post may release the lock.
func (r *Request) post(op *engine.Op) {
	if op.Kind == Recv {
		r.endpoint.postReceive(op)
	} else {
		op.Peer.Post(op)
	}
}

// postMore is post for a caller that flushes afterwards.
func (r *Request) postMore(op *engine.Op) {
	s := r.endpoint.shard
	s.SetMore(op.Peer != nil) // a receive from anyone may release the lock
	r.post(op)
	s.SetMore(false)
}

type requestSink Request

// Complete implements engine.Sink.
func (r *requestSink) Complete(op *engine.Op) {
	if op.Err != nil {
		r.endpoint.countError(op.Peer)
	}
	r.pending--
	if r.pending == 0 {
		r.endpoint.shard.Duty.Wake(&r.waiter)
	}
}

// wait cancels what is left if ctx ends.
func (r *Request) wait(ctx context.Context) {
	if err := r.await(ctx); err != nil {
		r.cancel(err)
	}
}

func (r *Request) await(ctx context.Context) error {
	if r.pending == 0 {
		return nil
	}
	r.waiter.Reset()
	return r.endpoint.shard.wait(ctx, &r.waiter)
}

// cancel takes the last first, so that no receive takes what an earlier one gives back.
// It may release the lock.
func (r *Request) cancel(err error) {
	for i := len(r.ops) - 1; i >= 0; i-- {
		r.cancelOp(i, err)
	}
	if r.pending > 0 {
		r.endpoint.shard.pollUntil(func() bool { return r.pending == 0 })
	}
}

// cancelOp may release the lock. Meanwhile the request's results may be taken.
func (r *Request) cancelOp(i int, err error) {
	if i >= len(r.ops) || r.ops[i] == nil {
		return
	}
	err = r.endpoint.explain(r.ops[i], err)
	if i < len(r.ops) {
		r.ops[i].Cancel(err)
	}
}

func resultOf(op *engine.Op) Result { return Result{peerOf(op.Peer), op.Tag, op.Len, errorOf(op)} }

// errorOf returns the error of an Op that has ended. That of a write or an atomic which
// the target may yet carry out says so.
func errorOf(op *engine.Op) error {
	if op.Flags&engine.InDoubt != 0 {
		return fmt.Errorf("%w: %w", op.Err, ErrInDoubt)
	}
	return op.Err
}

// collect turns the operations, which have ended, into results.
func (r *Request) collect() []Result {
	if len(r.ops) > 0 {
		r.results = slices.Grow(r.results, len(r.ops))[:len(r.ops)]
	}
	for i, op := range r.ops {
		if result := &r.results[i]; op != nil {
			result.Peer, result.Tag, result.Len, result.Err = peerOf(op.Peer), op.Tag, op.Len, errorOf(op)
		} else {
			t := &r.transfers[i]
			result.Peer, result.Tag, result.Len = t.Peer, t.Tag, int64(len(t.Buffer.Bytes))
		}
	}
	r.freeOps()
	return r.results
}

func (r *Request) freeOps() {
	for i, op := range r.ops {
		if op != nil {
			op.Free()
			r.ops[i] = nil
		}
	}
	r.ops = r.ops[:0]
}
