package ofi

import (
	"bytes"
	"container/heap"
	"slices"
	"sync"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// work is a triggered operation, or a Work.
type work struct {
	name    *Work // nil for a triggered operation
	trigger Trigger
	group   *progress.Group // under whose lock it starts
	turn    uint64
	index   int // in its counter's heap, or -1 once it is due

	ep      *Endpoint // nil for a change to a counter
	request request
	counter *Counter // to count it, or to be changed
	op      WorkOp
	value   uint64
}

// workKey is what a cancel finds work by: a Work, or an endpoint and a context.
type workKey struct {
	name    *Work
	ep      *Endpoint
	context uint64
}

func (w *work) key() workKey {
	if w.name != nil {
		return workKey{name: w.name}
	}
	return workKey{ep: w.ep, context: w.request.context}
}

func (w *work) heap() *workHeap {
	if w.name == nil {
		return &w.trigger.Counter.waiting[0]
	}
	return &w.trigger.Counter.waiting[1]
}

// workQueue holds a domain's work until it starts. A counter moves inside the
// engine, or under another group's lock, so it only makes work due; the work's
// own group starts it. The queue's lock comes after a group's.
type workQueue struct {
	mu      sync.Mutex
	turn    uint64
	waiting map[workKey]map[*work]struct{}
	due     map[*progress.Group][]*work
}

// trigger queues a checked request that has FlagTrigger.
func (q *workQueue) trigger(ep *Endpoint, r *request) error {
	return q.addTransfer(ep, r, &work{trigger: r.trigger})
}

func (q *workQueue) addTransfer(ep *Endpoint, r *request, w *work) error {
	if _, err := ep.target(r); err != nil {
		return err
	}
	w.ep, w.group, w.request = ep, ep.group, *r
	r = &w.request
	r.iov, r.remote, r.atomic.results = slices.Clone(r.iov), slices.Clone(r.remote), slices.Clone(r.atomic.results)
	if r.flags&FlagInject != 0 {
		copied := make([]byte, r.buf.Len())
		if err := r.buf.Load(copied, 0); err != nil {
			return wrapError(r.name(), "", err)
		}
		r.buf.Bytes, r.buf.Far, r.iov = append(copied, bytes.Join(r.iov, nil)...), nil, nil
		r.atomic.compare = slices.Clone(r.atomic.compare)
	}
	return q.add(r.name(), ep.domain, w)
}

func (q *workQueue) add(op string, d *Domain, w *work) error {
	c := w.trigger.Counter
	if err := c.hold(op, d, w.group); err != nil {
		return err
	}
	if w.counter != nil {
		if err := w.counter.hold(op, d, w.group); err != nil {
			c.release(w.group)
			return err
		}
	}
	q.mu.Lock()
	if q.waiting == nil {
		q.waiting, q.due = make(map[workKey]map[*work]struct{}), make(map[*progress.Group][]*work)
	}
	if q.waiting[w.key()] == nil {
		q.waiting[w.key()] = make(map[*work]struct{})
	}
	q.waiting[w.key()][w] = struct{}{}
	q.turn++
	w.turn = q.turn
	heap.Push(w.heap(), w)
	c.armed.Store(true)
	q.mu.Unlock()
	var held *progress.Group
	if w.ep != nil {
		held = w.group
	}
	q.release(c, held)
	return nil
}

// release makes due what c has reached. held is the group whose lock the caller has, or nil.
func (q *workQueue) release(c *Counter, held *progress.Group) {
	q.mu.Lock()
	defer q.mu.Unlock()
	successes := c.value.n.Load()
	for i, reached := range [...]uint64{successes, successes + c.errors.n.Load()} {
		for h := &c.waiting[i]; len(*h) > 0 && (*h)[0].trigger.Threshold <= reached; {
			w := heap.Pop(h).(*work)
			g := w.group
			if q.due[g] = append(q.due[g], w); len(q.due[g]) > 1 {
				continue
			}
			if run := func() { q.run(g) }; g == held {
				g.Defer(task(run))
			} else {
				g.Post(run)
			}
		}
	}
	c.armed.Store(len(c.waiting[0])+len(c.waiting[1]) > 0)
}

// run starts the work that is due on g, under its lock.
func (q *workQueue) run(g *progress.Group) {
	q.mu.Lock()
	due := slices.DeleteFunc(q.due[g], func(w *work) bool { return !q.remove(w) })
	delete(q.due, g)
	q.mu.Unlock()
	for _, w := range due {
		w.start()
	}
}

// remove reports whether w was still waiting.
func (q *workQueue) remove(w *work) bool {
	same := q.waiting[w.key()]
	if _, ok := same[w]; !ok {
		return false
	}
	if delete(same, w); len(same) == 0 {
		delete(q.waiting, w.key())
	}
	if w.index >= 0 {
		heap.Remove(w.heap(), w.index)
	}
	w.trigger.Counter.release(w.group)
	return true
}

func (w *work) start() {
	switch {
	case w.ep != nil:
		var watched *work
		if w.counter != nil {
			watched = w
		}
		if err := w.ep.start(&w.request, watched); err != nil {
			w.fail(err)
		}
		return
	case w.op == WorkCounterSet:
		w.counter.value.set(w.value)
	default:
		w.counter.value.add(w.value)
	}
	w.counter.life.release() // first, as whoever sees the change may close it
	w.counter.moved(w.group)
	w.counter.bell.watch(w.group, -1)
}

// fail ends a transfer that never started.
func (w *work) fail(err error) {
	ep, r := w.ep, &w.request
	if r.kind == engine.Recv {
		ep.rx.reporter(nil).report(ep.failedOp(r, err), AddrNotAvail, "")
	} else {
		ep.tx.report(r.context, r.completes(), r.note, nil, err)
	}
	w.finish(err)
}

func (ep *Endpoint) failedOp(r *request, err error) *engine.Op {
	op := ep.newOp(r, 0, nil)
	if op.Err = err; r.flags&FlagMultiRecv != 0 {
		op.Flags = engine.Multi
	}
	return op
}

// finish counts a transfer that has ended.
func (w *work) finish(err error) {
	if c := w.counter; c != nil {
		c.life.release() // first, as whoever sees the count may close it
		if w.ep.state != closed {
			c.count(err, w.group)
		}
		c.bell.watch(w.group, -1)
	}
}

// take removes and returns some work with that key, or nil.
func (q *workQueue) take(key workKey) *work {
	q.mu.Lock()
	defer q.mu.Unlock()
	for w := range q.waiting[key] {
		q.remove(w)
		return w
	}
	return nil
}

func (q *workQueue) cancelTriggered(ep *Endpoint, context uint64) bool {
	w := q.take(workKey{ep: ep, context: context})
	if w != nil {
		w.fail(errCancelled)
	}
	return w != nil
}

func (q *workQueue) cancel(name *Work) bool {
	w := q.take(workKey{name: name})
	if w != nil {
		w.counter.release(w.group)
	}
	return w != nil
}

// drop forgets the waiting work for which chosen holds.
func (q *workQueue) drop(chosen func(*work) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, same := range q.waiting {
		for w := range same {
			if chosen(w) {
				q.remove(w)
				w.counter.release(w.group)
			}
		}
	}
}

// workHeap orders work by threshold, and then by turn.
type workHeap []*work

func (h workHeap) Len() int { return len(h) }

func (h workHeap) Less(i, j int) bool {
	a, b := h[i].trigger.Threshold, h[j].trigger.Threshold
	return a < b || a == b && h[i].turn < h[j].turn
}

func (h workHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *workHeap) Push(x any) {
	w := x.(*work)
	w.index = len(*h)
	*h = append(*h, w)
}

func (h *workHeap) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	(*h)[last], *h, w.index = nil, (*h)[:last], -1
	return w
}
