package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/progress"
)

// Async is a call that has returned while its work goes on. Any number of goroutines may
// use it at once. The client owns its memory, and hands a zero one to a function that
// starts work. That function calls begin, and whatever ends the work calls end.
type Async struct {
	shard *shard
	work  work // nil once it has ended
	ended atomic.Bool

	result       Result
	moved, total int64 // bytes; moved is set at the end

	watchers []*watcher
	inline   [1]*watcher // the usual room for watchers
	first    watcher     // spares the usual, single Wait an allocation
	done     chan struct{}

	endpoint *Endpoint  // if the work is one transfer
	op       *engine.Op // likewise
	message  *Message   // if that receives a claimed message
	buffer   *Buffer    // if it sends one
}

// work is what an Async stands for. Its methods need the shard's lock.
type work interface {
	// cancel has the work call Async.end, at once or after a little polling.
	cancel(err error)
	// explain adds to the error of a deadline what the work is waiting for. It may release the lock.
	explain(err error) error
	// progress returns how many bytes have moved.
	progress() int64
}

// helpable is work that a caller can speed up, rather than only wait for.
type helpable interface {
	// help works until nothing is left to take on or ctx ends. It releases the lock meanwhile.
	help(ctx context.Context)
}

// watcher is one goroutine's wait for any of some Asyncs.
type watcher struct {
	waiter progress.Waiter
	busy   bool
	signal chan struct{} // takes the waiter's place if they are of several endpoints

	// If they are in several shards of one endpoint, the others deliver the wake.
	home   *shard
	parcel engine.Parcel
	sent   atomic.Bool
}

// Arrive is that of the parcel.
func (w *watcher) Arrive() { w.home.Duty.Wake(&w.waiter) }

// wake runs under the lock of s.
func (w *watcher) wake(s *shard) {
	switch {
	case w.signal != nil:
		select {
		case w.signal <- struct{}{}:
		default:
		}
	case w.home == nil || w.home == s:
		s.Duty.Wake(&w.waiter)
	case !w.sent.Swap(true):
		w.parcel.Contents = w
		w.home.Deliver(&w.parcel, s)
	}
}

func (a *Async) begin(s *shard, w work, total int64) { a.shard, a.work, a.total = s, w, total }

// end may run inside the engine.
func (a *Async) end(result Result) {
	a.moved = a.total
	if result.Err != nil {
		a.moved = a.work.progress()
	}
	a.result, a.work = result, nil
	a.ended.Store(true)
	for _, w := range a.watchers {
		w.wake(a.shard)
	}
	if a.done != nil {
		close(a.done)
		a.shard.addExternal(-1)
	}
}

// Fail ends an Async that was never started. It needs no lock.
func (a *Async) Fail(err error) {
	a.result.Err = err
	a.ended.Store(true)
}

// Result returns the outcome, if the work has ended. It needs no lock.
func (a *Async) Result() (result Result, ended bool) {
	if !a.ended.Load() {
		return Result{}, false
	}
	return a.result, true
}

// Test makes progress once, and reports whether the work has ended.
func (a *Async) Test() bool {
	if !a.ended.Load() {
		a.shard.Lock()
		a.shard.poll()
		a.shard.Unlock()
	}
	return a.ended.Load()
}

// Wait makes progress until the work has ended. If ctx ends first, it cancels the work.
func (a *Async) Wait(ctx context.Context) Result {
	if a.ended.Load() {
		return a.result
	}
	a.shard.Lock()
	defer a.shard.Unlock()
	a.wait(ctx)
	return a.result
}

func (a *Async) wait(ctx context.Context) {
	w := &a.first
	if w.busy {
		w = new(watcher)
	}
	w.busy = true
	a.watch(w)
	for !a.ended.Load() {
		if h, ok := a.work.(helpable); ok {
			h.help(ctx)
			if err := ctx.Err(); err != nil { // work that is left wakes w again, so the wait would not see it
				a.cancel(err)
			}
		}
		if a.ended.Load() {
			break
		}
		if err := a.shard.wait(ctx, &w.waiter); err != nil {
			a.cancel(err)
		}
	}
	a.unwatch(w)
}

func (a *Async) watch(w *watcher) {
	if a.watchers == nil {
		a.watchers = a.inline[:0]
	}
	a.watchers = append(a.watchers, w)
}

func (a *Async) unwatch(w *watcher) {
	a.watchers = slices.DeleteFunc(a.watchers, func(other *watcher) bool { return other == w })
}

// Cancel ends the work, unless it has ended. Nothing touches its buffers once it has returned.
func (a *Async) Cancel() {
	if !a.ended.Load() {
		a.shard.Lock()
		defer a.shard.Unlock()
		a.cancel(context.Canceled)
	}
}

// cancel may release the lock.
func (a *Async) cancel(err error) {
	if !a.ended.Load() {
		a.work.cancel(err)
		a.shard.pollUntil(a.ended.Load)
	}
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed when the work ends. Whoever selects on it does not
// poll, so the progress goroutine does that for them.
func (a *Async) Done() <-chan struct{} {
	if a.ended.Load() {
		return closedChannel
	}
	a.shard.Lock()
	defer a.shard.Unlock()
	if a.ended.Load() {
		return closedChannel
	}
	if a.done == nil {
		a.done = make(chan struct{})
		a.shard.addExternal(1)
	}
	return a.done
}

// Progress returns how many bytes have moved, and how many there are.
func (a *Async) Progress() (moved, total int64) {
	if !a.ended.Load() {
		a.shard.Lock()
		defer a.shard.Unlock()
		if !a.ended.Load() {
			return a.work.progress(), a.total
		}
	}
	return a.moved, a.total
}

// WaitAny returns the lowest index below n whose Async has ended, and waits until there is
// one. at may return nil, but not for all. If ctx ends first, nothing is cancelled.
func WaitAny(ctx context.Context, n int, at func(int) *Async) (int, error) {
	each := func(yield func(int, *Async) bool) {
		for i := range n {
			if a := at(i); a != nil && !yield(i, a) {
				return
			}
		}
	}
	for {
		var s *shard
		related := true
		for i, a := range each {
			if a.ended.Load() {
				return i, nil
			}
			related = related && (s == nil || s == a.shard || s.spread != nil && s.spread == a.shard.spread)
			s = cmp.Or(s, a.shard)
		}
		w := &watcher{home: s}
		if !related {
			w.signal = make(chan struct{}, 1)
		}
		if err := w.awaitAny(ctx, each); err != nil {
			return -1, explainFirst(each, err)
		}
	}
}

// explainFirst adds to the error of a deadline what the first of some Asyncs is waiting for.
func explainFirst(each iter.Seq2[int, *Async], err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	for i, a := range each {
		a.shard.Lock()
		if !a.ended.Load() {
			err = fmt.Errorf("request %d: %w", i, a.work.explain(err))
		}
		a.shard.Unlock()
		break
	}
	return err
}

// awaitAny polls the Asyncs' endpoint. If they are of several, it sleeps while the progress
// goroutines do. It needs no lock.
func (w *watcher) awaitAny(ctx context.Context, each iter.Seq2[int, *Async]) (err error) {
	ended := false
	underLocks(each, func(a *Async) {
		a.watch(w)
		ended = ended || a.ended.Load()
		if w.signal != nil {
			a.shard.addExternal(1)
		}
	})
	switch {
	case ended:
	case w.signal == nil:
		w.home.Lock()
		err = w.home.wait(ctx, &w.waiter)
		w.home.Unlock()
	default:
		select {
		case <-w.signal:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	underLocks(each, func(a *Async) {
		a.unwatch(w)
		if w.signal != nil {
			a.shard.addExternal(-1)
		}
	})
	return err
}

// underLocks calls f for each Async, under the lock of its shard. The caller holds none.
func underLocks(each iter.Seq2[int, *Async], f func(*Async)) {
	var held *shard
	for _, a := range each {
		if a.shard != held {
			if held != nil {
				held.Unlock()
			}
			held = a.shard
			held.Lock()
		}
		f(a)
	}
	held.Unlock()
}

// hurryFrom is the length from which a transfer is worth waking the progress goroutine for.
// A shorter one is left to its tick, since its caller is likely to wait for it first.
const hurryFrom = 256 << 10

// leave ends a call that has started a, and will not poll for it.
func (a *Async) leave() {
	s := a.shard
	if !a.ended.Load() && a.total >= hurryFrom {
		s.addExternal(1)
		s.addExternal(-1)
	}
	s.Leave()
}

// Start starts one transfer as a.
func (e *Endpoint) Start(a *Async, t Transfer) {
	e = e.lockFor(t.Peer)
	defer e.shard.Unlock()
	e.startOp(a, t.fill(e.pool.Get()))
}

// StartRecv starts to receive the message as a. If that is cancelled, the message stays claimed.
func (m *Message) StartRecv(a *Async, buf mem.Buffer) {
	e := m.from.endpoint
	e.shard.Lock()
	defer e.shard.Unlock()
	if m.claimed == nil {
		a.Fail(errMessageUsed)
		return
	}
	t := Transfer{Kind: Recv, Peer: m.from, Buffer: buf}
	op := t.fill(e.pool.Get()).Extend()
	a.message, op.Claimed, m.claimed = m, m.claimed, nil
	e.startOp(a, op)
}

func (e *Endpoint) startOp(a *Async, op *engine.Op) {
	a.endpoint, a.op, op.Sink = e, op, (*oneTransfer)(a)
	if op.Kind == Recv {
		a.begin(e.shard, (*oneTransfer)(a), 0) // its length is not known yet
		e.postReceive(op)
	} else {
		a.begin(e.shard, (*oneTransfer)(a), op.Buffer.Len())
		op.Peer.Post(op)
	}
	a.leave()
}

// oneTransfer is an Async whose work is one Op.
type oneTransfer Async

func (t *oneTransfer) explain(err error) error { return t.endpoint.explain(t.op, err) }

func (t *oneTransfer) cancel(err error) {
	err = t.explain(err)
	if t.op != nil {
		t.op.Cancel(err)
	}
}

func (t *oneTransfer) progress() int64 {
	if t.op.Kind == Recv {
		return 0
	}
	return t.op.Moved()
}

// Complete implements engine.Sink.
func (t *oneTransfer) Complete(op *engine.Op) {
	if op.Err != nil {
		t.endpoint.countError(op.Peer)
	}
	if op.Kind == Recv {
		t.total = op.Len
		t.endpoint.foundIn(peerOf(op.Peer))
	}
	if m := t.message; m != nil {
		m.claimed = op.Claimed
		if m.unwanted && m.claimed != nil { // Discard was called meanwhile
			t.shard.Defer(progress.TaskFunc(m.discard))
		}
	}
	if t.buffer != nil && op.Flags&engine.HandedOver == 0 {
		t.buffer.releaseUnder(t.shard)
	}
	t.buffer = nil
	(*Async)(t).end(resultOf(op))
	t.op = nil
	op.Free()
}
