package engine

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/weft/weft/internal/wire"
)

// Queue matches messages with receives. Engines of one progress group may share one.
//
// A message must match the oldest receive that accepts it, and a receive the oldest
// message, wherever they are stored. So each gets a sequence number as it comes.
//
// Hashing every receive would slow small messages, and to little purpose, since they
// mostly come in the order of their receives. So receives wait in a plain list, and
// enter the index of index.go only when a message passes them by.
type Queue struct {
	bare       bareRing // all younger than those in fresh
	fresh      list[Op] // all younger than those in posted
	seq        uint64   // the last sequence number that a receive was given
	asked      bool     // a receive has looked among the unexpected messages
	hook       Hook
	closed     error
	posted     postedIndex
	unexpected unexpectedIndex
	held       map[*Op]*heldMessage // see busy.go
	arrivals   *atomic.Uint64       // the last one that a message was given
	handlers   handlers
	sharing
}

const spaces = wire.Stream + 1

// NewQueue returns an empty Queue.
func NewQueue() *Queue {
	q := &Queue{arrivals: new(atomic.Uint64)}
	q.posted.init(func(op *Op) uint64 { return op.seq })
	q.unexpected.init(func(m *Message) uint64 { return m.seq })
	return q
}

// Post starts a receive. It may complete before Post returns. One that is
// directed at a peer with no connection asks for one, so that it cannot outlive
// the peer unnoticed.
//
// A receive in wire.Collective must be directed and have no mask. If it is
// cancelled, a message that was on its way to it may be dropped: see floor.go.
func (q *Queue) Post(op *Op) {
	if q.bare.head != q.bare.tail {
		q.promoteAll()
	}
	q.seq++
	op.seq = q.seq
	if q.unexpected.count != 0 || q.hook != nil || q.closed != nil || q.wildcards != nil || op.extended ||
		op.Peer != nil && (op.Peer.session == nil || op.Peer.session.queried || op.Peer.gap) {
		q.post(op)
		return
	}
	op.state = posted
	if op.Peer == nil && op.Unordered && q.fresh.head != nil {
		q.waitAmongHandlers(op)
	} else {
		q.fresh.push(&op.place, op)
	}
}

func (q *Queue) post(op *Op) {
	if q.wildcards != nil {
		q.number(op)
	}
	if q.hook != nil {
		q.hook.Posted(op)
	}
	if op.extended && op.Claimed != nil {
		m := op.Claimed
		if m.gone != nil {
			op.Claimed = nil
			op.complete(m.gone)
			m.free()
			return
		}
		m.deliver(op)
		return
	}
	q.enterAs(op, true)
}

// enter takes back a receive, at its old place in the order.
func (q *Queue) enter(op *Op) { q.enterAs(op, false) }

// enterAs gives a receive the earliest messages that it accepts, or makes it wait. young says
// that it has the latest sequence number.
func (q *Queue) enterAs(op *Op, young bool) {
	if op.resumed() {
		op.endReceive(ErrMatchAgain)
		return
	}
	p := op.Peer
	if p != nil && p.alias != nil {
		p = p.Resolve()
		op.Peer = p
	}
	if p != nil && p.gap {
		p.gap = false
		op.endReceive(errGap)
		return
	}
	if q.wildcards != nil {
		q.catchUp(0)
	}
	if q.takeKept(op) {
		return
	}
	if q.lists(op) {
		q.relist(op, young)
		return
	}
	if q.closed != nil {
		op.endReceive(q.closed)
		return
	}
	if p != nil {
		if err := p.Err(); err != nil {
			op.endReceive(err)
			return
		}
		if p.session == nil {
			p.Connect()
		} else if p.session.queried && op.Space == wire.Collective {
			p.session.sendReady(op.Space, op.Tag)
		}
	}
	q.wait(op, young)
}

// takeKept gives a receive the earliest messages that it accepts, and reports whether it has had enough.
func (q *Queue) takeKept(op *Op) bool {
	for q.unexpected.count != 0 {
		m := q.match(op.Space, op.Peer, op.Tag, op.Ignore)
		if m == nil {
			break
		}
		if op.Peer == nil {
			q.lastTaken = m.seq
		}
		if op.Flags&Multi == 0 {
			m.Claim()
			m.deliver(op)
			return true
		}
		part, open := op.carve(m.session, m.account(), m.Len)
		if part != nil {
			m.Claim()
			m.deliver(part)
		}
		if !open {
			return true
		}
	}
	return false
}

func (q *Queue) wait(op *Op, young bool) {
	op.state = posted
	switch {
	case !young:
		q.indexAll() // fresh must hold none that is older
		q.index(op)
	case op.Peer == nil && op.Unordered && q.fresh.head != nil:
		q.waitAmongHandlers(op)
	default:
		q.fresh.push(&op.place, op)
	}
}

// index moves a receive into the index.
func (q *Queue) index(op *Op) {
	op.place.leave()
	if op.Peer != nil {
		op.Peer.receives.push(&op.withExtra().bySource, op)
	}
	op.queue = q
	q.posted.insert(op)
}

func (q *Queue) indexAll() {
	q.promoteAll()
	for op := q.fresh.first(); op != nil; op = q.fresh.first() {
		q.index(op)
	}
}

func (op *Op) accepts(from *Peer, space wire.Space, tag uint64) bool {
	return (op.Tag^tag)&^op.Ignore == 0 && op.Space == space && op.Peer.covers(from)
}

// covers reports whether a receive that is directed at p, which may be nil, accepts from.
func (p *Peer) covers(from *Peer) bool { return p == nil || p.number == from.number }

// Peek returns the message that such a receive would take now, or nil. Unless
// it is claimed, it is valid only until the engine next runs.
func (q *Queue) Peek(space wire.Space, from *Peer, tag, ignore uint64) *Message {
	if from != nil {
		from = from.Resolve()
	}
	return q.match(space, from, tag, ignore)
}

// take removes and returns the receive for a message of n bytes that came on s, or nil.
func (q *Queue) take(s *Session, from *Peer, h wire.Header, n int64) *Op {
	if q.wildcards != nil && h.Space == wire.Tagged {
		if op := q.takeListed(from, h.Tag); op != nil {
			return op
		}
	}
	for {
		op := q.find(from, h.Space, h.Tag)
		if op == nil {
			return nil
		}
		if op.Flags&Multi == 0 {
			op.unpost()
			return op
		}
		if part, _ := op.carve(s, accountOf(h.Space.Class(), h.Flags), n); part != nil {
			return part
		}
	}
}

// find returns the oldest receive that accepts a message, or nil.
func (q *Queue) find(from *Peer, space wire.Space, tag uint64) *Op {
	if q.posted.bySpace[space%spaces] != 0 {
		if op := q.posted.match(from, space, tag); op != nil {
			return op
		}
	}
	op := q.oldest()
	for ; op != nil && !op.accepts(from, space, tag); op = q.oldest() {
		q.index(op)
	}
	return op
}

// oldest returns the oldest receive that is not indexed, or nil.
func (q *Queue) oldest() *Op {
	if q.fresh.head == nil && q.bare.head != q.bare.tail {
		return q.promote()
	}
	return q.fresh.first()
}

func (op *Op) unpost() {
	op.place.leave()
	op.state = idle
	if op.indexed {
		op.queue.posted.removed(op)
		if op.Peer != nil {
			op.bySource.leave()
		}
	}
}

// offer gives a message to the receive that waits for it, or keeps it as unexpected.
func (q *Queue) offer(m *Message) {
	m.From = m.From.Resolve()
	if q.closed != nil {
		m.free()
	} else if op := q.take(m.session, m.From, m.Header, m.Len); op != nil {
		m.deliver(op)
	} else if orphaned(m.Header) {
		m.Discard()
	} else {
		q.keep(m)
	}
}

// Posted lists the receives that wait for a match or for their buffers, oldest first.
func (q *Queue) Posted() []*Op {
	q.promoteAll()
	ops := slices.AppendSeq(q.fresh.appendTo(q.posted.items()), maps.Keys(q.held))
	slices.SortFunc(ops, bySeq)
	return ops
}

func bySeq(a, b *Op) int { return cmp.Compare(a.seq, b.seq) }

// Close fails the posted receives and all later ones with err, and drops the
// unexpected messages.
func (q *Queue) Close(err error) {
	q.closed = err
	q.forbidBare()
	if q.wildcards != nil {
		q.closeList(err)
	}
	for _, op := range q.Posted() {
		op.cancel(err)
	}
	for _, m := range q.claimAll(nil, func(*Message) bool { return true }) {
		m.free()
	}
}

// Drop discards the unexpected messages that came to e, which is closing.
func (q *Queue) Drop(e *Engine) {
	for _, m := range q.claimAll(nil, func(m *Message) bool { return m.From.engine == e }) {
		m.free()
	}
}

// claimAll claims the chosen unexpected messages, and lists them oldest
// first. If source is not nil, it looks only at those that source covers.
func (q *Queue) claimAll(source *Peer, chosen func(*Message) bool) (claimed []*Message) {
	index := shape{ignore: ^uint64(0), directed: source != nil}.baseIndex()
	for space := range spaces {
		claimed = q.unexpected.appendTo(claimed, baseKey(index, space, source, 0))
	}
	claimed = slices.DeleteFunc(claimed, func(m *Message) bool { return !chosen(m) })
	for _, m := range claimed {
		q.unexpected.remove(m)
	}
	slices.SortFunc(claimed, func(a, b *Message) int { return cmp.Compare(a.seq, b.seq) })
	return claimed
}
