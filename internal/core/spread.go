package core

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mux"
)

// An endpoint that came from Open spreads its peers over shards, one for each processor at
// most. Each shard has an Endpoint value of its own, with its own engine, queue and peers. The
// first stands for the whole, and is the only one that clients see. A call that names a peer
// goes straight to that peer's shard.
//
// A peer stays where it was placed. Two connections to one instance must meet in one engine,
// so that they can become one, and so the place goes by the instance.

// maxShards bounds them whatever the processors. A receive from anyone may visit each.
const maxShards = 16

// spread is what the shards of one endpoint share in core.
type spread struct {
	first   *Endpoint
	single  bool // it keeps to one shard
	members atomic.Pointer[[]*Endpoint]
	hot     atomic.Uint64            // a bit for each shard that has links to poll
	recent  atomic.Pointer[Endpoint] // where the last receive from anyone found its message
	workers atomic.Int32             // in all the shards

	// These need the first shard's lock.
	config   engine.Config
	listener *StreamListener

	mu      sync.Mutex // comes after a shard's lock
	tenants map[link.ID]*tenant
	counts  [maxShards]int // of tenants
}

// tenant is an instance that has a connection, or has left messages.
type tenant struct {
	in    *Endpoint
	holds int
}

func newSpread(first *Endpoint, single bool) *spread {
	sp := &spread{first: first, single: single, tenants: make(map[link.ID]*tenant)}
	sp.members.Store(&[]*Endpoint{first})
	sp.recent.Store(first)
	first.spread, first.shard.spread = sp, sp
	return sp
}

func (sp *spread) all() []*Endpoint { return *sp.members.Load() }

// shards returns e for each of its shards. It needs no lock.
func (e *Endpoint) shards() []*Endpoint {
	if e.spread == nil {
		return []*Endpoint{e}
	}
	return e.spread.all()
}

// place returns the shard for a connection, and holds the instance there until release.
// The caller holds no lock.
func (sp *spread) place(a arrival) *Endpoint {
	grows := !sp.single && !a.foreign() && a.hello.ID != sp.first.node.ID()
	if grows {
		sp.grow(a.hello.ID)
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	t := sp.tenants[a.hello.ID]
	if t == nil {
		t = &tenant{in: sp.first}
		if grows {
			counts := sp.counts[:len(sp.all())]
			t.in = sp.all()[slices.Index(counts, slices.Min(counts))]
		}
		sp.tenants[a.hello.ID] = t
		sp.counts[t.in.shard.index]++
	}
	t.holds++
	return t.in
}

// accept takes a connection that came in. The caller holds no lock.
func (sp *spread) accept(a arrival) {
	e := sp.place(a)
	a.post(e.shard, func(a arrival) {
		e.accept(a)
		sp.release(a.hello.ID)
	})
}

// hold is engine.Config.Tenancy, for an instance that has been placed.
func (sp *spread) hold(id link.ID, more bool) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	t := sp.tenants[id]
	if more {
		t.holds++
		return
	}
	t.holds--
	if t.holds == 0 {
		delete(sp.tenants, id)
		sp.counts[t.in.shard.index]--
	}
}

func (sp *spread) release(id link.ID) { sp.hold(id, false) }

// crowded reports whether a new instance would have to share a shard, and need not.
func (sp *spread) crowded(id link.ID) bool {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	n := len(sp.all())
	return n < maxShards && sp.tenants[id] == nil && slices.Min(sp.counts[:n]) > 0 && n < runtime.GOMAXPROCS(0)
}

// grow adds a shard for a new instance, if that is due. The caller holds no lock.
func (sp *spread) grow(id link.ID) {
	if !sp.crowded(id) {
		return
	}
	first := sp.first
	first.shard.Lock()
	defer first.shard.Unlock()
	if first.stopping || !sp.crowded(id) {
		return
	}
	all := sp.all()
	s, err := first.domain.shardFor(len(all))
	if err != nil { // such as for want of a descriptor; the peer can share a shard
		return
	}
	s.Lock() // nobody else knows of it yet
	defer s.Unlock()
	e := first.domain.newEndpoint(s, 0)
	e.spread, e.port, s.spread, s.index = sp, first.port, sp, len(all)
	e.startWith(first.node, sp.config, first.engine.NewSibling)
	e.blocking, e.streams = true, mux.New(e.engine, &s.Poller)
	if sp.listener != nil {
		_ = sp.listener.extend(e) // a new Mux has no listener, and is not closed
	}
	first.shard.joinSiblings(first.queue)
	s.joinSiblings(e.queue)
	all = append(all[:len(all):len(all)], e)
	sp.members.Store(&all)
}

// withAll runs f under the locks of all the shards. No other code waits for a second
// lock, and the first's keeps the list from growing.
func (sp *spread) withAll(f func()) {
	sp.first.shard.Lock()
	all := sp.all()
	for _, e := range all[1:] {
		e.shard.Lock()
	}
	f()
	for _, e := range all {
		e.shard.Unlock()
	}
}

// WithAll implements engine.Shard.
func (s *shard) WithAll(after time.Duration, f func()) {
	time.AfterFunc(after, func() { s.spread.withAll(f) })
}

// lockFor returns e for the shard that a call belongs in, and has taken its lock. p is nil for
// a receive from anyone.
func (e *Endpoint) lockFor(p *Peer) *Endpoint {
	switch {
	case p != nil:
		e = p.endpoint
	case e.spread != nil && len(e.spread.all()) > 1:
		return e.spread.lockForAnyone()
	}
	e.shard.Lock()
	return e
}

// maxOvertaking is how many later messages may be received first, because the shard of an earlier
// one is in use. With none, all handlers would queue for one lock.
const maxOvertaking = 256

// lockForAnyone chooses the shard that has kept a message longest, unless it is in use and
// another has one nearly as old. If none has any, it is where the last one came.
func (sp *spread) lockForAnyone() *Endpoint {
	chosen, oldest := sp.keptLongest(0)
	for e, at, tried := chosen, oldest, uint64(0); e != nil && at <= oldest+maxOvertaking; e, at = sp.keptLongest(tried) {
		if e.shard.mu.TryLock() {
			return e
		}
		tried |= 1 << e.shard.index
	}
	chosen = cmp.Or(chosen, sp.recent.Load())
	chosen.shard.Lock()
	return chosen
}

// keptLongest returns the shard that has kept a message longest, among those whose bit is not set,
// and that message's number. It returns nil if they keep none.
func (sp *spread) keptLongest(except uint64) (found *Endpoint, oldest uint64) {
	for i, e := range sp.all() {
		if at := e.queue.Oldest(); at != 0 && except&(1<<i) == 0 && (found == nil || at < oldest) {
			found, oldest = e, at
		}
	}
	return found, oldest
}

// postReceive posts a receive. It may release the lock, and op may have been freed when it returns.
func (e *Endpoint) postReceive(op *engine.Op) {
	if op.Peer != nil || e.queue.Wildcards() == nil {
		e.queue.Post(op)
		return
	}
	listedAt := e.queue.PostAnywhere(op)
	tried := uint64(1) << e.shard.index
	if listedAt == 0 {
		return
	}
	other, _ := e.spread.keptLongest(tried)
	if other == nil {
		return
	}
	e.shard.Unlock()
	for ; other != nil; other, _ = e.spread.keptLongest(tried) {
		tried |= 1 << other.shard.index
		other.shard.Lock()
		took := other.queue.CatchUp(listedAt)
		other.shard.Unlock()
		if took {
			break
		}
	}
	e.shard.Lock()
}

// foundIn notes where a receive from anyone has found its message. p may be nil.
func (e *Endpoint) foundIn(p *Peer) {
	if p != nil && e.spread.recent.Load() != p.endpoint {
		e.spread.recent.Store(p.endpoint)
	}
}
