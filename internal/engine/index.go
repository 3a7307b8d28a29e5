package engine

import (
	"math/bits"

	"github.com/weft/weft/internal/wire"
)

// A hash table finds an exact tag at once, but a receive may ignore any bits of the
// tag, and the source. Comparing such receives with messages one by one is quadratic
// in the depth of the queue. Receives of one shape, though, all compare the same
// bits, so those bits can be hashed, and programs use few shapes. Each shape
// therefore has an index: one look-up in it gives the oldest match, and among the
// indexes the lowest sequence number wins.

// shape is what a receive compares: all but the values.
type shape struct {
	ignore   uint64
	space    wire.Space
	directed bool
}

// Indexes have numbers. The first four, which these two bits make up, always exist.
// Those with anyTag have one chain for each source, which is also where the shapes
// that have no index of their own are searched for, entry by entry.
const (
	bySource = 1 << iota
	anyTag
	firstMasked
)

// maxMasks is how many shapes with a partial mask have an index at one time. Each
// costs an arriving message one more look-up, and an unexpected one about 100 bytes.
const maxMasks = 8

// baseIndex returns the one of the first four indexes that serves a shape.
func (s shape) baseIndex() (index int) {
	if s.directed {
		index = bySource
	}
	if s.ignore != 0 {
		index |= anyTag
	}
	return index
}

func (s shape) partial() bool { return s.ignore != 0 && s.ignore != ^uint64(0) }

// key returns where an index of this shape has a source and a tag.
func (s shape) key(index int, from *Peer, tag uint64) key {
	k := key{tag &^ s.ignore, uint64(index)<<8 | uint64(s.space)}
	if s.directed {
		k.who |= from.number << 16
	}
	return k
}

// baseKey is shape.key for the first four indexes.
func baseKey(index int, space wire.Space, from *Peer, tag uint64) key {
	if index&anyTag != 0 {
		tag = 0
	}
	return shape{0, space, index&bySource != 0}.key(index, from, tag)
}

// postedIndex holds receives, each in one index. A shape takes a free index when a
// receive needs one, and gives it up with its last receive.
type postedIndex struct {
	bySpace [spaces]int
	table[Op]
	counts   [firstMasked + maxMasks]int
	inUse    uint // a bit for each count that is not 0
	shapes   [maxMasks]shape
	compared int // receives passed over in searches, for tests
}

func (x *postedIndex) insert(op *Op) {
	s := shape{op.Ignore, op.Space, op.Peer != nil}
	index := s.baseIndex()
	if s.partial() {
		if own := x.indexFor(s); own != 0 {
			index = own
		} else {
			s.ignore = ^uint64(0)
		}
	}
	op.indexed, op.index = true, uint8(index)
	x.bySpace[op.Space%spaces]++
	x.counts[index]++
	x.inUse |= 1 << index
	x.add(s.key(index, op.Peer, op.Tag), &op.place, op, op.seq)
}

// indexFor returns the index of a shape with a partial mask, or 0 if none is free.
func (x *postedIndex) indexFor(s shape) (index int) {
	for i := range x.shapes {
		if x.shapes[i] == s {
			return firstMasked + i
		}
		if index == 0 && x.counts[firstMasked+i] == 0 {
			index = firstMasked + i
		}
	}
	if index != 0 {
		x.shapes[index-firstMasked] = s
	}
	return index
}

// removed accounts for a receive that has left its chain.
func (x *postedIndex) removed(op *Op) {
	op.indexed = false
	x.bySpace[op.Space%spaces]--
	x.counts[op.index]--
	if x.counts[op.index] == 0 {
		x.inUse &^= 1 << op.index
	}
}

// match returns the oldest receive that accepts a message, or nil.
func (x *postedIndex) match(from *Peer, space wire.Space, tag uint64) (oldest *Op) {
	for rest := x.inUse; rest != 0; rest &= rest - 1 {
		var op *Op
		if index := bits.TrailingZeros(rest); index < firstMasked {
			k := baseKey(index, space, from, tag)
			op = x.first(k)
			if op != nil && (op.Tag^tag)&^op.Ignore != 0 {
				op = x.search(k, tag)
			}
		} else if s := x.shapes[index-firstMasked]; s.space == space {
			op = x.first(s.key(index, from, tag))
		}
		if op != nil && (oldest == nil || op.seq < oldest.seq) {
			oldest = op
		}
	}
	return oldest
}

func (x *postedIndex) search(k key, tag uint64) *Op {
	for n := x.walk(k); n != nil; n = n.next {
		if op := n.item; (op.Tag^tag)&^op.Ignore == 0 {
			return op
		}
		x.compared++
	}
	return nil
}

// unexpectedIndex holds messages. Any receive may yet ask for one, so each is in
// every index. Making an index means visiting all of them, which a mask that is used
// once would never repay. So a shape with a partial mask is searched for until its
// searches have cost as much as its index would, and only then gets one.
type unexpectedIndex struct {
	count int
	table[Message]
	masked   []*maskedIndex // at most maxMasks, the latest used first
	built    int            // how many of them are
	compared int            // messages passed over in searches, or visited to build an index
	watcher  func(from *Peer, tag uint64)
}

type maskedIndex struct {
	shape
	table[Message]
	built    bool
	compared int // since it was last built
}

// maskedPlace is a Message's node in one maskedIndex. It stays with the Message, for use again.
type maskedPlace struct {
	node[Message]
	more *maskedPlace
}

const (
	// shortSearch is how many messages can be passed over for the price of a look-up.
	shortSearch = 8
	// buildCost is how many can be passed over for the price of adding one to an index.
	buildCost = 8
)

func (x *unexpectedIndex) insert(m *Message) {
	x.count++
	x.notify(m.From, m.Space, m.Tag)
	for index := range m.places {
		x.add(baseKey(index, m.Space, m.From, m.Tag), &m.places[index], m, m.seq)
	}
	if x.built == 0 {
		return
	}
	for _, mx := range x.masked {
		if mx.built && mx.space == m.Space {
			mx.insert(m)
		}
	}
}

func (mx *maskedIndex) insert(m *Message) {
	at := &m.masked
	for *at != nil && (*at).list != nil {
		at = &(*at).more
	}
	if *at == nil {
		*at = new(maskedPlace)
	}
	mx.add(mx.key(0, m.From, m.Tag), &(*at).node, m, m.seq)
}

func (x *unexpectedIndex) remove(m *Message) {
	x.count--
	for index := range m.places {
		m.places[index].leave()
	}
	for place := m.masked; place != nil; place = place.more {
		place.leave()
	}
	if x.count == 0 && x.built != 0 { // the masks may never be used again
		for _, mx := range x.masked {
			mx.built = false
		}
		x.built = 0
	}
}

// match returns the oldest message that a receive accepts, or nil.
func (x *unexpectedIndex) match(space wire.Space, from *Peer, tag, ignore uint64) *Message {
	s := shape{ignore, space, from != nil}
	k := baseKey(s.baseIndex(), space, from, tag)
	m := x.first(k)
	if m == nil || (m.Tag^tag)&^ignore == 0 {
		return m
	}
	mx := x.touch(s)
	if mx != nil && mx.built {
		return mx.first(s.key(0, from, tag))
	}
	n, passed := x.walk(k), 0
	for ; n != nil && (n.item.Tag^tag)&^ignore != 0; n = n.next {
		passed++
	}
	x.compared += passed
	if passed > shortSearch {
		x.charge(s, mx, passed)
	}
	if n == nil {
		return nil
	}
	return n.item
}

// touch returns what is known of a shape, if anything, and notes that it was used.
func (x *unexpectedIndex) touch(s shape) *maskedIndex {
	for i, mx := range x.masked {
		if mx.shape == s {
			copy(x.masked[1:], x.masked[:i])
			x.masked[0] = mx
			return mx
		}
	}
	return nil
}

// charge counts a long search against its shape, whose mx may be nil, and builds
// the index once that would have been cheaper.
func (x *unexpectedIndex) charge(s shape, mx *maskedIndex, passed int) {
	if mx == nil {
		if len(x.masked) < maxMasks {
			x.masked = append(x.masked, new(maskedIndex))
		}
		mx = x.masked[len(x.masked)-1]
		if mx.built {
			x.built--
			mx.clear()
		}
		*mx = maskedIndex{shape: s}
		x.touch(s)
	}
	mx.compared += passed
	if mx.compared < buildCost*x.count {
		return
	}
	if mx.buckets == nil {
		mx.init(x.seq)
	}
	for n := x.walk(baseKey(anyTag, s.space, nil, 0)); n != nil; n = n.next {
		mx.insert(n.item)
		x.compared++
	}
	mx.built, mx.compared = true, 0
	x.built++
}
