package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// Pending is an operation that waits or a message that is held, as weft.PendingItem describes it.
type Pending struct {
	Op          string
	Peer        string
	Rank        int
	Tag, Ignore uint64
	Len         int64
	Age         time.Duration
	Reason      string
	Missing     []int
}

// PendingLists is what Endpoint.Pending returns.
type PendingLists struct {
	Rank          int
	Waiting, Held []Pending
	Incomplete    bool
}

// maxPending bounds each list, since it is made under the lock.
const maxPending = 4096

var kindNames = map[Kind]string{Send: "send", Recv: "recv", Read: "read", Write: "write", Atomic: "atomic"}

// Pending lists what waits on an endpoint that came from Open, and what it holds.
func (e *Endpoint) Pending() (l PendingLists) {
	l.Rank = -1
	for _, member := range e.shards() {
		member.addPending(&l)
	}
	oldestFirst := func(a, b Pending) int { return cmp.Compare(b.Age, a.Age) }
	slices.SortStableFunc(l.Held, oldestFirst)
	return l
}

// addPending adds what one shard has. It takes the lock.
func (e *Endpoint) addPending(l *PendingLists) {
	e.shard.Lock()
	defer e.shard.Unlock()
	now, ranks := time.Since(clock.start), map[*engine.Peer]int{nil: -1}
	item := func(op string, p *engine.Peer, since uint32) Pending {
		if _, ok := ranks[p]; !ok {
			ranks[p] = e.rankOf(p)
		}
		it := Pending{Op: op, Rank: ranks[p], Age: now - time.Duration(since)*clockTick}
		if p != nil {
			it.Peer = p.Name
		}
		return it
	}
	if d := e.ranks.directory; d != nil {
		l.Rank = d.Rank(e.node.ID())
		for _, call := range e.ranks.groups.Waiting(maxPending + 1) {
			if len(l.Waiting) >= maxPending {
				l.Incomplete = true
				break
			}
			it := item(call.Name, call.Peer, 0)
			it.Len, it.Age, it.Missing, it.Reason = call.Len, call.Age, call.Missing, "other ranks have yet to do their part"
			if call.Queued {
				it.Reason = "an earlier collective has not ended"
			}
			l.Waiting = append(l.Waiting, it)
		}
	}
	for p, d := range e.peers.dials {
		it := item("connect", p, 0)
		it.Age = time.Since(d.started)
		if err := d.progress.Obstacle(); err != nil {
			it.Reason = err.Error()
		}
		l.Waiting = append(l.Waiting, it)
	}
	add := func(op *engine.Op, reason string) {
		if op.Space != wire.Tagged || kindNames[op.Kind] == "" {
			return
		}
		if len(l.Waiting) >= maxPending {
			l.Incomplete = true
			return
		}
		it := item(kindNames[op.Kind], op.Peer, op.Since())
		if op.Flags&engine.Peek != 0 {
			it.Op = "probe"
		}
		it.Tag, it.Ignore, it.Len, it.Reason = op.Tag, op.Ignore, max(op.Len, op.Buffer.Len()), reason
		l.Waiting = append(l.Waiting, it)
	}
	if e == e.spread.first {
		e.queue.EachListed(func(op *engine.Op) { add(op, engine.NoMatch) })
	}
	for _, op := range append(e.queue.Posted(), e.engine.Pending()...) {
		add(op, op.Obstacle())
	}
	held, more := e.queue.Unexpected(wire.Tagged, nil, maxPending-len(l.Held))
	for _, m := range held {
		it := item("message", m.From, m.Since())
		it.Tag, it.Len, it.Reason = m.Tag, m.Len, "no receive has asked for it"
		l.Held = append(l.Held, it)
	}
	l.Incomplete = l.Incomplete || more
}

// rankOf returns p's rank in the endpoint's latest job, or -1.
func (e *Endpoint) rankOf(p *engine.Peer) int {
	switch d, peer := e.peers.dials[p], peerOf(p); {
	case e.ranks.directory == nil:
	case d != nil && d.target != nil:
		return e.ranks.directory.Rank(d.target.id)
	case peer != nil:
		return e.ranks.directory.Rank(peer.instance)
	}
	return -1
}

// explain adds to the error of a deadline what op was waiting for. It may release the lock, and
// op may then have ended.
func (e *Endpoint) explain(op *engine.Op, err error) error {
	if op.Kind != Recv || !explains(op, err) {
		return explainSent(op, err)
	}
	from, tag, ignore := op.Wanted()
	err = fmt.Errorf("%w: %s, for tag %d (%#[3]x)", err, op.Obstacle(), tag)
	if !op.Unmatched() {
		return err
	}
	if near := e.nearMisses(from, tag, ignore); near != "" {
		err = fmt.Errorf("%w; the nearest of those held: %s", err, near)
	}
	return err
}

const maxNear = 3

// nearMisses describes the held messages that a receive comes closest to accepting. It may release the lock.
func (e *Endpoint) nearMisses(from *engine.Peer, tag, ignore uint64) string {
	near := e.queue.NearMisses(nil, from, tag, ignore)
	for _, other := range e.shards() {
		if other != e && other.queue.Oldest() != 0 {
			e.shard.Unlock()
			other.shard.Lock()
			near = other.queue.NearMisses(near, from, tag, ignore)
			other.shard.Unlock()
			e.shard.Lock()
		}
	}
	slices.SortStableFunc(near, func(a, b engine.NearMiss) int { return cmp.Compare(a.Distance, b.Distance) })
	var texts []string
	for _, m := range near[:min(len(near), maxNear)] {
		texts = append(texts, fmt.Sprintf("tag %d (%#[1]x) of %d bytes from %q", m.Tag, m.Len, m.From))
	}
	return strings.Join(texts, ", ")
}

// explainSent is explain for any operation but a receive.
func explainSent(op *engine.Op, err error) error {
	if !explains(op, err) {
		return err
	}
	return fmt.Errorf("%w: %s", err, op.Obstacle())
}

func explains(op *engine.Op, err error) bool {
	return errors.Is(err, context.DeadlineExceeded) && op.Cancellable()
}

// clockTick trades the precision of an age against wake-ups of an idle process.
const clockTick = 250 * time.Millisecond

// clock advances engine.Clock while anybody needs it.
var clock = struct {
	sync.Mutex
	start time.Time
	users int
	timer *time.Timer
}{start: time.Now()}

// KeepAges makes the ages in Pending right, until release is called.
func KeepAges() (release func()) {
	addClockUsers(1)
	return func() { addClockUsers(-1) }
}

func addClockUsers(n int) {
	clock.Lock()
	defer clock.Unlock()
	clock.users += n
	now := time.Since(clock.start)
	engine.Clock.Store(uint32(now / clockTick))
	if clock.timer != nil {
		clock.timer.Stop()
	}
	if clock.users > 0 {
		clock.timer = time.AfterFunc(clockTick-now%clockTick, func() { addClockUsers(0) })
	}
}
