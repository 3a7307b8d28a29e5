package core

import (
	"context"
	"errors"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
)

// StartSendBuffer starts a SendBuffer as a. It takes b's memory, whatever the outcome, and leaves b empty.
func (p *Peer) StartSendBuffer(a *Async, tag uint64, b *Buffer) {
	e, taken := p.endpoint, *b
	*b = Buffer{}
	e.shard.Lock()
	defer e.shard.Unlock()
	op := e.pool.Get()
	op.Kind, op.Peer, op.Tag, op.Buffer.Bytes = Send, p.inner, tag, taken.Bytes
	if taken.own != nil && taken.shard == e.shard {
		op.SetOwnBuffer(taken.own)
	}
	a.buffer = &taken
	e.startOp(a, op)
}

// releaseUnder is Release for a caller that holds the lock of s.
func (b *Buffer) releaseUnder(s *shard) {
	switch {
	case b.shard == s && b.own != nil:
		b.own.Release()
	case b.private != nil:
		b.Release()
	default: // it needs a lock, or is slow
		go b.Release()
	}
}

// bufferReceive is the work of StartRecvBuffer. It waits for its message as an Op. One that lies in
// no shared buffer needs memory, which cannot be made under the lock, so a goroutine lands it.
type bufferReceive struct {
	async    *Async
	endpoint *Endpoint
	wanted   Transfer
	limit    int
	buffer   *Buffer

	op        *engine.Op // while it waits
	stop      func()     // while it lands
	cancelled error
}

// StartRecvBuffer starts a RecvBuffer as a, for what t accepts. b is left empty unless it succeeds
// or is truncated.
func (e *Endpoint) StartRecvBuffer(a *Async, t Transfer, limit int, b *Buffer) {
	e = e.lockFor(t.Peer)
	defer e.shard.Unlock()
	r := &bufferReceive{async: a, endpoint: e, wanted: t, limit: limit, buffer: b}
	a.begin(e.shard, r, 0)
	r.post()
}

// post may release the lock.
func (r *bufferReceive) post() {
	op := r.wanted.fill(r.endpoint.pool.Get())
	op.WantBuffer(int64(r.limit))
	op.Sink, r.op = r, op
	r.endpoint.postReceive(op)
	r.async.leave()
}

// Complete implements engine.Sink.
func (r *bufferReceive) Complete(op *engine.Op) {
	result := resultOf(op)
	r.op = nil
	defer op.Free()
	if result.Err != nil {
		r.endpoint.countError(op.Peer)
		r.async.end(result)
		return
	}
	r.endpoint.foundIn(result.Peer)
	if shared := op.TakeBuffer(); shared != nil {
		r.buffer.usePeers(result.Peer, shared, result.Len)
		r.end(result)
		return
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	if r.cancelled != nil { // another shard had matched it already
		r.stop()
	}
	go r.land(ctx, op.Claimed, result)
}

// land needs no lock.
func (r *bufferReceive) land(ctx context.Context, m *engine.Message, result Result) {
	result.Err = result.Peer.landBuffer(ctx, m, &r.wanted, r.limit, r.buffer)
	s := r.endpoint.shard
	s.Lock()
	defer s.Unlock()
	r.stop()
	switch {
	case result.Err == nil || errors.Is(result.Err, fault.Truncated):
		r.end(result)
	case r.cancelled != nil:
		r.async.end(Result{Peer: r.wanted.Peer, Err: r.cancelled})
	case errors.Is(result.Err, engine.ErrMatchAgain):
		r.post()
	default:
		r.async.end(Result{Peer: r.wanted.Peer, Err: result.Err})
	}
}

func (r *bufferReceive) end(result Result) {
	r.async.total = result.Len
	r.async.end(result)
}

func (r *bufferReceive) explain(err error) error {
	if r.op == nil {
		return err
	}
	return r.endpoint.explain(r.op, err)
}

func (r *bufferReceive) cancel(err error) {
	err = r.explain(err)
	r.cancelled = err
	if r.op != nil {
		r.op.Cancel(err)
	} else if r.stop != nil {
		r.stop()
	}
}

func (*bufferReceive) progress() int64 { return 0 }
