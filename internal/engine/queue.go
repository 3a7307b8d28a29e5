package engine

import (
	"cmp"
	"slices"

	"github.com/weft/weft/internal/wire"
)

// Queue matches messages with receives, each in the order of its arrival.
// Engines of one progress group may share one.
//
// Messages mostly come in the order of their receives, so those wait in one list,
// and are indexed only when a message passes them by. The index hashes exact tags
// and keeps wildcards in a chain for each source, so only a wildcard ever passes
// over an entry.
type Queue struct {
	bare       bareRing    // all younger than those in fresh
	fresh      list[Op]    // all younger than those in posted
	indexed    [spaces]int // the receives in posted, by space
	kept       int         // the unexpected messages
	posted     table[Op]
	unexpected table[Message] // each message is in all four chains that could ask for it
	waiting    [4]int         // the indexed receives of each shape
	turn       uint64
	hook       Hook
	closed     error
}

const spaces = wire.Stream + 1

// The bits of a receive's shape.
const (
	directed = 1 << iota
	wild
)

// NewQueue returns an empty Queue.
func NewQueue() *Queue {
	q := new(Queue)
	q.posted.init()
	q.unexpected.init()
	return q
}

func shapeOf(from *Peer, ignore uint64) (shape int) {
	if from != nil {
		shape = directed
	}
	if ignore != 0 {
		shape |= wild
	}
	return shape
}

func keyOf(shape int, space wire.Space, from *Peer, tag uint64) key {
	var number uint64
	if shape&directed != 0 {
		number = from.number
	}
	if shape&wild != 0 {
		return wildKey(space, number)
	}
	return exactKey(space, number, tag)
}

// Post starts a receive. It may complete before Post returns. One that is
// directed at a peer with no connection asks for one, so that it cannot outlive
// the peer unnoticed.
func (q *Queue) Post(op *Op) {
	if q.bare.head != q.bare.tail {
		q.dressAll()
	}
	q.turn++
	op.order = q.turn
	if q.kept == 0 && q.hook == nil && q.closed == nil && !op.unusual && (op.Peer == nil || op.Peer.session != nil) {
		op.state = posted
		q.fresh.push(&op.place, op)
		return
	}
	q.post(op)
}

func (q *Queue) post(op *Op) {
	if q.hook != nil {
		q.hook.Posted(op)
	}
	if op.unusual && op.Claimed != nil {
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
	q.enter(op)
}

// enter gives a receive the earliest messages that it accepts, or makes it wait.
func (q *Queue) enter(op *Op) {
	p := op.Peer
	if p != nil && p.alias != nil {
		p = p.Resolve()
		op.Peer = p
	}
	for q.kept != 0 {
		m := q.Peek(op.Space, p, op.Tag, op.Ignore)
		if m == nil {
			break
		}
		if op.Flags&Multi == 0 {
			m.Claim()
			m.deliver(op)
			return
		}
		part, open := op.carve(m.session, m.Len)
		if part != nil {
			m.Claim()
			m.deliver(part)
		}
		if !open {
			return
		}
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
		}
	}
	if op.state = posted; op.order == q.turn {
		q.fresh.push(&op.place, op)
		return
	}
	q.indexAll()
	q.chainFor(op).insert(&op.place, op, func(other *Op) bool { return other.order > op.order })
}

// chainFor counts op as indexed, and returns the chain that it must be put in.
func (q *Queue) chainFor(op *Op) *list[Op] {
	shape := shapeOf(op.Peer, op.Ignore)
	if op.Peer != nil {
		op.Peer.receives.push(&op.withExtra().bySource, op)
	}
	op.indexed, op.queue = true, q
	q.indexed[op.Space%spaces]++
	q.waiting[shape]++
	return q.posted.at(keyOf(shape, op.Space, op.Peer, op.Tag))
}

// index moves the oldest fresh receive into the index.
func (q *Queue) index(op *Op) {
	op.place.leave()
	q.chainFor(op).push(&op.place, op)
}

func (q *Queue) indexAll() {
	q.dressAll()
	for op := q.fresh.first(); op != nil; op = q.fresh.first() {
		q.index(op)
	}
}

func (op *Op) accepts(from *Peer, space wire.Space, tag uint64) bool {
	return (op.Tag^tag)&^op.Ignore == 0 && op.Space == space && op.Peer.covers(from)
}

// covers reports whether a receive that is directed at p, which may be nil, accepts from.
func (p *Peer) covers(from *Peer) bool { return p == nil || p.number == from.number }

func (q *Queue) earliest(k key, tag, ignore uint64) *Message {
	for n := q.unexpected.head(k); n != nil; n = n.next {
		if (n.item.Tag^tag)&^ignore == 0 {
			return n.item
		}
	}
	return nil
}

// Peek returns the message that such a receive would take now, or nil. Unless
// it is claimed, it is valid only until the engine next runs.
func (q *Queue) Peek(space wire.Space, from *Peer, tag, ignore uint64) *Message {
	if from != nil {
		from = from.Resolve()
	}
	return q.earliest(keyOf(shapeOf(from, ignore), space, from, tag), tag, ignore)
}

// take removes and returns the receive for a message of n bytes that came on s, or nil.
func (q *Queue) take(s *Session, from *Peer, space wire.Space, tag uint64, n int64) *Op {
	for {
		op := q.find(from, space, tag)
		if op == nil {
			return nil
		}
		if op.Flags&Multi == 0 {
			op.unpost()
			return op
		}
		if part, _ := op.carve(s, n); part != nil {
			return part
		}
	}
}

// find returns the oldest receive that accepts a message, or nil.
func (q *Queue) find(from *Peer, space wire.Space, tag uint64) (op *Op) {
	for shape, count := range &q.waiting {
		if count == 0 {
			continue
		}
		at := q.posted.head(keyOf(shape, space, from, tag))
		for at != nil && (at.item.Tag^tag)&^at.item.Ignore != 0 {
			at = at.next
		}
		if at != nil && (op == nil || at.item.order < op.order) {
			op = at.item
		}
	}
	if op != nil {
		return op
	}
	for op = q.oldest(); op != nil && !op.accepts(from, space, tag); op = q.oldest() {
		q.index(op)
	}
	return op
}

// oldest returns the oldest receive that is not indexed, or nil.
func (q *Queue) oldest() *Op {
	if q.fresh.head == nil && q.bare.head != q.bare.tail {
		return q.dress()
	}
	return q.fresh.first()
}

func (op *Op) unpost() {
	op.place.leave()
	op.state = idle
	if op.indexed {
		op.indexed = false
		op.queue.indexed[op.Space%spaces]--
		op.queue.waiting[shapeOf(op.Peer, op.Ignore)]--
		if op.Peer != nil {
			op.bySource.leave()
		}
	}
}

// offer gives a message to the receive that waits for it, or keeps it in its turn.
func (q *Queue) offer(m *Message) {
	if m.From = m.From.Resolve(); q.closed != nil {
		m.free()
	} else if op := q.take(m.session, m.From, m.Space, m.Tag, m.Len); op != nil {
		m.deliver(op)
	} else {
		q.keep(m)
	}
}

func (q *Queue) keep(m *Message) {
	q.kept++
	for shape := range m.places {
		if l := q.unexpected.at(keyOf(shape, m.Space, m.From, m.Tag)); m.order == q.turn {
			l.push(&m.places[shape], m)
		} else {
			l.insert(&m.places[shape], m, func(other *Message) bool { return other.order > m.order })
		}
	}
}

// Posted lists the receives that wait for a match, oldest first.
func (q *Queue) Posted() []*Op {
	q.dressAll()
	ops := q.fresh.appendTo(q.posted.items())
	slices.SortFunc(ops, func(a, b *Op) int { return cmp.Compare(a.order, b.order) })
	return ops
}

// Close fails the posted receives and all later ones with err, and drops the
// unexpected messages.
func (q *Queue) Close(err error) {
	q.closed = err
	q.forbidBare()
	for _, op := range q.Posted() {
		op.Cancel(err)
	}
	for _, m := range q.claimAll(func(*Peer) bool { return true }) {
		m.free()
	}
}

// Drop discards the unexpected messages that came to e, which is closing.
func (q *Queue) Drop(e *Engine) {
	for _, m := range q.claimAll(func(from *Peer) bool { return from.engine == e }) {
		m.free()
	}
}

// claimAll claims the unexpected messages of the chosen peers, and lists them once
// each, oldest first. None may be freed sooner: another Queue could then have it.
func (q *Queue) claimAll(chosen func(from *Peer) bool) (claimed []*Message) {
	for _, m := range q.unexpected.items() {
		if m.places[0].list != nil && chosen(m.From) {
			m.Claim()
			claimed = append(claimed, m)
		}
	}
	slices.SortFunc(claimed, func(a, b *Message) int { return cmp.Compare(a.order, b.order) })
	return claimed
}
