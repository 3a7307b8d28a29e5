package engine

import (
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/wire"
)

// A receive from anyone must wait in every shard at once. So on an endpoint with several, such
// receives wait in one list, which has a mutex of its own, and which an arrival skips while it
// is empty. The shard that takes one out carries it through, and returns it to the shard that
// posted it. Two orders have to hold:
//
//   - A message goes to the oldest receive that accepts it, whether that is in the list or is
//     directed at its sender. So both kinds are numbered by one clock.
//   - A peer's messages match in order. A shard may be keeping one that a newly listed receive
//     accepts, and a later one must not get there first. So a shard catches up before it matches
//     anything: it offers its messages to the receives that were listed since it last looked.
//     Whoever lists a receive also has that done at once, by each shard that keeps any.
//
// A shard sets Queue.keptSince before it looks at the list, and a poster fills the list before it
// looks at Queue.keptSince. So a receive and a message never both wait.

// If every directed receive advanced the clock, shards would fight over its cache line. So it
// advances by a stride, and a shard numbers its own receives within the last one.
const stride = 1 << 10

// wildcards is the list.
type wildcards struct {
	mu     sync.Mutex // comes after a shard's lock, and is never held across a call
	index  *Queue     // finds the oldest that accepts a message
	listed list[wildcard]
	closed error

	count atomic.Int32  // of listed
	out   atomic.Int32  // those, and the ones that have been taken and not yet returned
	clock atomic.Uint64 // advances before count does
}

// wildcard stands for a receive from when it is first listed until it has been returned. It is
// the Op's Sink meanwhile.
type wildcard struct {
	parcel Parcel
	next   *wildcard // among the spare ones
	op     *Op
	sink   Sink
	tag    uint64
	home   *Queue
	ended  atomic.Bool

	// These need the list's mutex.
	entry     node[wildcard]
	listedAt  uint64 // by the clock; 0 while it is not listed
	holder    *Queue // that has taken it
	cancelled error
}

// unseen is a copy of a listed receive, for a shard that is catching up.
type unseen struct {
	*wildcard
	at, tag, ignore uint64
}

// sharing is a Queue's part in the list.
type sharing struct {
	wildcards *wildcards // nil if its engine is alone
	engine    *Engine
	seen      uint64 // the clock, when it last caught up
	catching  bool
	unseen    []unseen
	spare     *wildcard
	// keptSince is 0 if the Queue keeps no tagged message, and else about the number of the oldest.
	// One that receives from anyone pass over would put its shard first for ever, so it is no lower
	// than lastTaken, the number of the last that such a receive took.
	lastTaken uint64
	keptSince atomic.Uint64
}

// spread makes the list, for the Queue of an engine that has been alone.
func (q *Queue) spread(e *Engine) {
	w := &wildcards{index: NewQueue()}
	w.clock.Store(q.seq/stride*stride + stride)
	e.commons.arrivals.Store(q.arrivals.Load())
	q.share(w, e)
	q.noteOldest()
	for _, op := range q.Posted() {
		if op.state == posted && q.lists(op) {
			op.unpost()
			q.list(op, false)
		}
	}
}

func (q *Queue) share(w *wildcards, e *Engine) {
	q.wildcards, q.engine, q.arrivals = w, e, &e.commons.arrivals
	q.forbidBare()
}

// Wildcards returns the count of the receives that may end in any shard, or nil if there is one shard.
func (q *Queue) Wildcards() *atomic.Int32 {
	if q.wildcards == nil {
		return nil
	}
	return &q.wildcards.out
}

// Oldest returns 0 if the Queue keeps nothing for a receive from anyone. Of the Queues of one
// endpoint, that with the lowest other value has kept a message longest. It needs no lock.
func (q *Queue) Oldest() uint64 { return q.keptSince.Load() }

func (q *Queue) noteOldest() {
	var oldest uint64
	if m := q.unexpected.match(wire.Tagged, nil, 0, ^uint64(0)); m != nil {
		oldest = max(m.seq, q.lastTaken)
	}
	if oldest != q.keptSince.Load() {
		q.keptSince.Store(oldest)
	}
}

// lists reports whether a receive belongs in the list.
func (q *Queue) lists(op *Op) bool {
	return q.wildcards != nil && op.Peer == nil && op.Space == wire.Tagged
}

// number gives a new receive its place in the order of all shards.
func (q *Queue) number(op *Op) {
	switch clock := q.wildcards.clock.Load(); {
	case q.seq <= clock:
		q.seq = clock + 1
	case q.seq-clock >= stride:
		q.seq = q.wildcards.clock.Add(stride) + 1
	}
	op.seq = q.seq
}

// list makes op wait in the list, and returns when that was by the clock, or 0 if op has ended.
// young says that it has no earlier place to go back to.
func (q *Queue) list(op *Op, young bool) (at uint64) {
	w := q.wildcards
	r, ok := op.Sink.(*wildcard)
	w.mu.Lock()
	if !ok {
		r = q.wrap(op)
	}
	r.holder = q
	err := r.cancelled
	if err == nil {
		err = w.closed
	}
	if err == nil {
		at = w.clock.Add(stride)
		r.listedAt, r.holder = at, nil
		w.listed.push(&r.entry, r)
		if young {
			op.seq = at
		}
		w.index.wait(op, young)
		w.count.Add(1)
	}
	w.mu.Unlock()
	if err != nil {
		op.endReceive(err)
	}
	return at
}

// wrap gives a receive that was posted to q its wildcard. It needs the list's mutex.
func (q *Queue) wrap(op *Op) *wildcard {
	r := q.spare
	if r == nil {
		r = &wildcard{home: q}
		r.parcel.Contents = r
	}
	q.spare, r.next = r.next, nil
	r.op, r.sink, r.cancelled, op.Sink = op, op.Sink, nil, r
	r.tag = op.Tag
	r.ended.Store(false)
	q.wildcards.out.Add(1)
	return r
}

// unlist needs the mutex.
func (w *wildcards) unlist(r *wildcard, holder *Queue) *Op {
	r.entry.leave()
	r.op.unpost()
	r.listedAt, r.holder = 0, holder
	w.count.Add(-1)
	return r.op
}

// relist is list for a receive that the engine has put back, so that no caller goes to the other shards.
func (q *Queue) relist(op *Op, young bool) {
	if q.list(op, young) != 0 {
		q.engine.commons.mail(q.othersKeeping(), func(e *Engine) { e.queue.CatchUp(0) })
	}
}

// othersKeeping returns the bits of the other engines that may keep a tagged message.
func (q *Queue) othersKeeping() (bits uint64) {
	if q.wildcards == nil {
		return 0
	}
	for _, e := range q.engine.commons.all() {
		if e.queue != q && e.queue.Oldest() != 0 {
			bits |= e.budget.bit
		}
	}
	return bits
}

// PostAnywhere is Post for a receive from anyone. Unless it returns 0, the caller passes the
// result to CatchUp of each other Queue whose Oldest is not 0, and may stop once one returns true.
func (q *Queue) PostAnywhere(op *Op) (listedAt uint64) {
	if !q.lists(op) {
		q.Post(op)
		return 0
	}
	q.seq++
	q.number(op)
	q.catchUp(0)
	took := q.takeKept(op)
	if q.Oldest() != 0 {
		q.noteOldest()
	}
	if took {
		return 0
	}
	return q.list(op, true)
}

// CatchUp offers q's messages to the receives that it has not seen, and reports whether the one
// that was listed at that time took any.
func (q *Queue) CatchUp(listedAt uint64) bool {
	took := q.catchUp(listedAt)
	q.noteOldest()
	return took
}

func (q *Queue) catchUp(listedAt uint64) (took bool) {
	w := q.wildcards
	for q.behind() && w.count.Load() != 0 {
		q.catching = true
		for _, u := range q.listUnseen() {
			m := q.match(wire.Tagged, nil, u.tag, u.ignore)
			if m == nil {
				continue
			}
			var op *Op
			w.mu.Lock()
			if u.listedAt == u.at {
				op = w.unlist(u.wildcard, q)
			}
			w.mu.Unlock()
			if op != nil {
				took, q.lastTaken = took || u.at == listedAt, m.seq
				m.Claim()
				m.deliver(op)
			}
		}
		q.catching = false
	}
	return took
}

// behind reports whether q may keep a message for a receive that it has not seen. Messages that
// are offered while it catches up are all of their sender's, in order, so they need not wait.
func (q *Queue) behind() bool {
	return q.unexpected.count != 0 && !q.catching && q.wildcards.clock.Load() != q.seen
}

func (q *Queue) listUnseen() []unseen {
	w := q.wildcards
	w.mu.Lock()
	defer w.mu.Unlock()
	var first *node[wildcard]
	for n := w.listed.tail; n != nil && n.item.listedAt > q.seen; n = n.prev {
		first = n
	}
	q.seen, q.unseen = w.clock.Load(), q.unseen[:0]
	for n := first; n != nil; n = n.next {
		r := n.item
		q.unseen = append(q.unseen, unseen{r, r.listedAt, r.op.Tag, r.op.Ignore})
	}
	return q.unseen
}

// takeListed removes and returns the listed receive for a message, if that is older than any
// directed one. It leaves q caught up.
func (q *Queue) takeListed(from *Peer, tag uint64) (op *Op) {
	w := q.wildcards
	for again := true; again && w.count.Load() != 0; {
		q.catchUp(0)
		directed := q.find(from, wire.Tagged, tag)
		w.mu.Lock()
		again = q.behind() && w.listed.tail != nil && w.listed.tail.item.listedAt > q.seen
		if found := w.index.find(from, wire.Tagged, tag); !again && found != nil && (directed == nil || found.seq < directed.seq) {
			op = w.unlist(found.Sink.(*wildcard), q)
		}
		w.mu.Unlock()
	}
	return op
}

// keep adds a message that no receive has taken.
func (q *Queue) keep(m *Message) {
	q.unexpected.insert(m)
	if q.wildcards != nil && m.Space == wire.Tagged {
		if oldest := q.Oldest(); oldest == 0 || m.seq < oldest {
			q.keptSince.Store(m.seq)
		}
		q.catchUp(0)
	}
}

// Complete implements Sink, under the lock of the shard that has carried the receive through.
func (r *wildcard) Complete(*Op) {
	holder := r.holder // only that shard would change it
	r.ended.Store(true)
	if holder == r.home {
		r.Arrive()
	} else {
		r.home.engine.shard().Deliver(&r.parcel, holder.engine.shard())
	}
}

// Arrive completes the receive, under the lock of the shard that posted it.
func (r *wildcard) Arrive() {
	op, q := r.op, r.home
	op.Sink, r.op, r.sink = r.sink, nil, nil
	r.next, q.spare = q.spare, r
	q.wildcards.out.Add(-1)
	op.Sink.Complete(op)
}

func (r *wildcard) isListed() bool {
	w := r.home.wildcards
	w.mu.Lock()
	defer w.mu.Unlock()
	return r.listedAt != 0
}

// Wanted returns what a receive from anyone asks for, or else its own fields. Unlike those, it
// may be read while another shard has the receive.
func (op *Op) Wanted() (from *Peer, tag, ignore uint64) {
	if r, ok := op.Sink.(*wildcard); ok {
		return nil, r.tag, op.Ignore
	}
	return op.Peer, op.Tag, op.Ignore
}

// cancel runs under the lock of the shard that posted the receive. If another has taken it,
// it ends a little later.
func (r *wildcard) cancel(err error) {
	w := r.home.wildcards
	w.mu.Lock()
	listed := r.listedAt != 0
	if listed {
		w.unlist(r, r.home)
	}
	holder := r.holder
	r.cancelled = err
	w.mu.Unlock()
	switch {
	case listed:
		r.op.endReceive(err)
	case holder == r.home:
		r.op.cancel(err)
	case holder != nil:
		holder.engine.shard().Post(func() { r.cancelIn(holder) })
	}
}

// cancelIn runs under holder's lock. By then r may have ended, or stand for another receive.
func (r *wildcard) cancelIn(holder *Queue) {
	w := holder.wildcards
	w.mu.Lock()
	err, held := r.cancelled, r.holder == holder && !r.ended.Load()
	w.mu.Unlock()
	if held && err != nil {
		r.op.cancel(err)
	}
}

// closeList fails the listed receives, and all later ones, with err.
func (q *Queue) closeList(err error) {
	w := q.wildcards
	w.mu.Lock()
	w.closed = err
	listed := w.listed.appendTo(nil)
	for _, r := range listed {
		w.unlist(r, q)
	}
	w.mu.Unlock()
	for _, r := range listed {
		r.op.endReceive(err)
	}
}

// EachListed calls f for each listed receive, which waits for a match. f may only read its fields.
func (q *Queue) EachListed(f func(*Op)) {
	if w := q.wildcards; w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		for n := w.listed.head; n != nil; n = n.next {
			f(n.item.op)
		}
	}
}
