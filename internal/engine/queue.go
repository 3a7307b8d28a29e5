package engine

import (
	"cmp"
	"slices"

	"github.com/weft/weft/internal/wire"
)

// Queue matches messages with receives, each in the order of its arrival.
// Engines of one progress group may share one.
//
// Exact tags are hashed, and wildcards are kept in a chain for each source, so
// only a wildcard ever passes over an entry.
type Queue struct {
	posted     table[Op]
	unexpected table[Message] // each message is in all four chains that could ask for it
	waiting    [4]int         // the posted receives of each shape
	turn       uint64
	hook       Hook
	closed     error
}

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
	if q.hook != nil {
		q.hook.Posted(op)
	}
	q.turn++
	op.order = q.turn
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
	shape := shapeOf(p, op.Ignore)
	k := keyOf(shape, op.Space, p, op.Tag)
	for q.unexpected.count != 0 {
		m := q.earliest(k, op.Tag, op.Ignore)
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
		p.receives.push(&op.bySource, op)
		if p.session == nil {
			p.Connect()
		}
	}
	op.state, op.queue = posted, q
	q.waiting[shape]++
	if l := q.posted.at(k); op.order == q.turn {
		l.push(&op.place, op)
	} else {
		l.insert(&op.place, op, func(other *Op) bool { return other.order > op.order })
	}
}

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

// take removes and returns the receive for a message of n bytes, or nil.
func (q *Queue) take(s *Session, space wire.Space, tag uint64, n int64) *Op {
	for {
		var op *Op
		for shape := range q.waiting {
			if q.waiting[shape] == 0 {
				continue
			}
			at := q.posted.head(keyOf(shape, space, s.peer, tag))
			for at != nil && (at.item.Tag^tag)&^at.item.Ignore != 0 {
				at = at.next
			}
			if at != nil && (op == nil || at.item.order < op.order) {
				op = at.item
			}
		}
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

func (op *Op) unpost() {
	op.queue.waiting[shapeOf(op.Peer, op.Ignore)]--
	op.place.leave()
	if op.Peer != nil {
		op.bySource.leave()
	}
	op.state = idle
}

// offer gives a message to the receive that waits for it, or keeps it in its turn.
func (q *Queue) offer(m *Message) {
	if q.closed != nil {
		m.free()
	} else if op := q.take(m.session, m.Space, m.Tag, m.Len); op != nil {
		m.deliver(op)
	} else {
		q.keep(m)
	}
}

func (q *Queue) keep(m *Message) {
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
	ops := q.posted.items()
	slices.SortFunc(ops, func(a, b *Op) int { return cmp.Compare(a.order, b.order) })
	return ops
}

// Close fails the posted receives and all later ones with err, and drops the
// unexpected messages.
func (q *Queue) Close(err error) {
	q.closed = err
	for _, op := range q.Posted() {
		op.Cancel(err)
	}
	for _, m := range q.unexpected.items() {
		if m.places[0].list != nil {
			m.Claim()
			m.free()
		}
	}
}

// Drop discards the unexpected messages that came to e, which is closing.
func (q *Queue) Drop(e *Engine) {
	for _, m := range q.unexpected.items() {
		if m.places[0].list != nil && m.From.engine == e {
			m.Claim()
			m.free()
		}
	}
}
