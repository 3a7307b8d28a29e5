package weft

import (
	"context"
	"errors"
	"slices"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/mem"
)

// Request is a call that has returned while its work goes on. It progresses while the
// program computes, and has no goroutine of its own. Its buffers are Weft's until it has
// ended. Any number of goroutines may use it at once, and it need not be freed or waited for.
//
// A call that starts one returns no error: a bad argument is the Request's outcome.
type Request struct {
	async core.Async
	name  string
	peer  *Peer // nil if the result has it, or there is none

	buffer *Buffer // of StartRecvBuffer
}

func newRequest(name string, p *Peer) *Request { return &Request{name: name, peer: p} }

// fail ends a Request that was never started.
func (r *Request) fail(err error) *Request {
	r.async.Fail(err)
	return r
}

// Wait waits for r to end, and returns its error. If ctx ends first, it cancels r, so nothing
// touches r's buffers once it has returned. [WaitAny] and [Request.Done] wait without that.
func (r *Request) Wait(ctx context.Context) error {
	r.async.Wait(ctx)
	return r.Err()
}

// Test makes progress once, without waiting. It reports whether r has ended, and its error.
func (r *Request) Test() (done bool, err error) {
	if !r.async.Test() {
		return false, nil
	}
	return true, r.Err()
}

// Cancel ends r with [context.Canceled], unless it has ended, and returns r's error: nil if
// r had succeeded. Nothing touches r's buffers once it has returned. A cancelled receive
// consumes no message, and a cancelled send arrives whole or never. A cancelled write may
// have landed in part, and no more of it will, unless the error is also [ErrInDoubt].
func (r *Request) Cancel() error {
	r.async.Cancel()
	return r.Err()
}

// Done returns a channel that is closed when r ends.
func (r *Request) Done() <-chan struct{} { return r.async.Done() }

// Err returns nil until r has ended, and then its error.
func (r *Request) Err() error {
	result, _ := r.async.Result()
	if r.peer != nil {
		return failure(r.name, r.peer, result.Err)
	}
	return failure(r.name, (*Peer)(result.Peer), result.Err)
}

// Status describes the message of a receive that has succeeded, or has failed with
// [ErrTruncated]. Otherwise it is zero.
func (r *Request) Status() Status {
	result, ended := r.async.Result()
	if !ended || r.name != "recv" || result.Err != nil && !errors.Is(result.Err, ErrTruncated) {
		return Status{}
	}
	return Status{From: (*Peer)(result.Peer), Tag: Tag(result.Tag), Len: int(result.Len)}
}

// Progress returns how many of r's bytes have moved, and how many it has, for a progress
// bar. Bytes count when they leave, so only r's end says that they have landed. A receive
// has none until it ends.
func (r *Request) Progress() (moved, total int64) { return r.async.Progress() }

// WaitAny waits until one of the requests has ended, and returns the lowest such index and
// that request's error. It skips nil entries, so a loop sets each to nil as it ends. The
// requests may be of different endpoints. If ctx ends first, or all are nil, the index is
// -1, and no request is cancelled.
func WaitAny(ctx context.Context, requests ...*Request) (int, error) {
	if !slices.ContainsFunc(requests, func(r *Request) bool { return r != nil }) {
		return -1, failure("wait", nil, invalid("there is no request to wait for"))
	}
	i, err := core.WaitAny(ctx, len(requests), func(i int) *core.Async {
		if requests[i] == nil {
			return nil
		}
		return &requests[i].async
	})
	if err != nil {
		return -1, failure("wait", nil, err)
	}
	return i, requests[i].Err()
}

// WaitAll is [Request.Wait] for each request that is not nil. It returns the first error,
// once they have all ended.
func WaitAll(ctx context.Context, requests ...*Request) (first error) {
	for _, r := range requests {
		if r == nil {
			continue
		}
		if err := r.Wait(ctx); first == nil {
			first = err
		}
	}
	return first
}

// StartSend starts a [Peer.Send]. Messages keep the order in which they were started.
func (p *Peer) StartSend(tag Tag, data []byte) *Request {
	return p.startSend(tag, mem.Buffer{Bytes: data})
}

// StartSendDevice starts a [Peer.SendDevice].
func (p *Peer) StartSendDevice(tag Tag, data hmem.Buffer) *Request {
	return p.startSend(tag, bufferOf(nil, data))
}

func (p *Peer) startSend(tag Tag, data mem.Buffer) *Request {
	r := newRequest("send", p)
	p.core().Endpoint().Start(&r.async, core.Transfer{Kind: core.Send, Peer: p.core(), Tag: uint64(tag), Buffer: data})
	return r
}

// StartRecv starts a [Peer.Recv]. [Request.Status] then has the message's length.
func (p *Peer) StartRecv(tag Tag, buf []byte) *Request {
	return (*Endpoint)(p.core().Endpoint()).StartRecv(Match{Tag: tag, From: p}, buf)
}

// StartRecv starts an [Endpoint.Recv]. Receives match in the order in which they were
// started, so this one stays with a sender that stalls in a large message.
func (e *Endpoint) StartRecv(m Match, buf []byte) *Request {
	return e.startRecv(m, mem.Buffer{Bytes: buf})
}

// StartRecvDevice starts an [Endpoint.RecvDevice].
func (e *Endpoint) StartRecvDevice(m Match, buf hmem.Buffer) *Request {
	return e.startRecv(m, bufferOf(nil, buf))
}

func (e *Endpoint) startRecv(m Match, buf mem.Buffer) *Request {
	r := newRequest("recv", m.From)
	if err := e.check(context.Background(), m.From); err != nil {
		return r.fail(err)
	}
	e.core().Start(&r.async, m.transfer(buf))
	return r
}

// StartRecv starts a [Message.Recv]. If it is cancelled, the message stays claimed.
func (m *Message) StartRecv(buf []byte) *Request {
	r := newRequest("recv", m.From)
	m.core.StartRecv(&r.async, mem.Buffer{Bytes: buf})
	return r
}
