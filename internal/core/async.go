package core

import (
	"context"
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
}

// work is what an Async stands for. Its methods need the shard's lock.
type work interface {
	// cancel has the work call Async.end, at once or after a little polling.
	cancel(err error)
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
	signal chan struct{} // takes the waiter's place if they are on several shards
	busy   bool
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
		if w.signal == nil {
			a.shard.Duty.Wake(&w.waiter)
			continue
		}
		select {
		case w.signal <- struct{}{}:
		default:
		}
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
		spread := false
		for i, a := range each {
			if a.ended.Load() {
				return i, nil
			}
			spread = spread || s != nil && s != a.shard
			s = a.shard
		}
		var err error
		if spread {
			err = awaitSpread(ctx, each)
		} else {
			err = s.awaitAny(ctx, each)
		}
		if err != nil {
			return -1, err
		}
	}
}

// awaitAny polls for Asyncs that are all of this shard. It takes the lock.
func (s *shard) awaitAny(ctx context.Context, each func(func(int, *Async) bool)) (err error) {
	s.Lock()
	defer s.Unlock()
	w, ended := new(watcher), false
	for _, a := range each {
		a.watch(w)
		ended = ended || a.ended.Load()
	}
	if !ended {
		err = s.wait(ctx, &w.waiter)
	}
	for _, a := range each {
		a.unwatch(w)
	}
	return err
}

// awaitSpread sleeps while the progress goroutines of several shards poll. It needs no lock.
func awaitSpread(ctx context.Context, each func(func(int, *Async) bool)) (err error) {
	w, ended := &watcher{signal: make(chan struct{}, 1)}, false
	for _, a := range each {
		a.shard.Lock()
		a.watch(w)
		a.shard.addExternal(1)
		ended = ended || a.ended.Load()
		a.shard.Unlock()
	}
	if !ended {
		select {
		case <-w.signal:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	for _, a := range each {
		a.shard.Lock()
		a.unwatch(w)
		a.shard.addExternal(-1)
		a.shard.Unlock()
	}
	return err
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
	e.shard.Lock()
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
		e.queue.Post(op)
	} else {
		a.begin(e.shard, (*oneTransfer)(a), op.Buffer.Len())
		op.Peer.Post(op)
	}
	a.leave()
}

// oneTransfer is an Async whose work is one Op.
type oneTransfer Async

func (t *oneTransfer) cancel(err error) { t.op.Cancel(err) }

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
	}
	if m := t.message; m != nil {
		m.claimed = op.Claimed
		if m.unwanted && m.claimed != nil { // Discard was called meanwhile
			t.shard.Defer(progress.TaskFunc(m.discard))
		}
	}
	(*Async)(t).end(resultOf(op))
	t.op = nil
	op.Free()
}
