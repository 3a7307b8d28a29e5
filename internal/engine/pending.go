package engine

import (
	"math/bits"
	"sync/atomic"

	"github.com/weft/weft/internal/wire"
)

// Clock is the time, in whatever unit its one writer chooses. Reading a real clock would
// add a tenth to the cost of a small message, so Ops and Messages are stamped with this.
var Clock atomic.Uint32

// Since returns what Clock said when op came from Pool.Get.
func (op *Op) Since() uint32 { return op.withExtra().since }

// Since returns what Clock said when m arrived.
func (m *Message) Since() uint32 { return m.since }

// Unexpected lists the oldest unexpected messages of a space, from one peer or from anyone.
func (q *Queue) Unexpected(space wire.Space, from *Peer, limit int) (list []*Message, more bool) {
	index := shape{ignore: ^uint64(0), directed: from != nil}.baseIndex()
	n := q.unexpected.walk(baseKey(index, space, from, 0))
	for ; n != nil && len(list) < limit; n = n.next {
		list = append(list, n.item)
	}
	return list, n != nil
}

// Obstacle says what an Op that is under way is waiting for.
func (op *Op) Obstacle() string {
	if op.Unmatched() {
		return NoMatch
	}
	if op.Kind == Recv { // another shard may have it
		return onTheirWay
	}
	switch p := op.Peer; {
	case op.state == queued && p.session == nil:
		return "the peer is not connected yet"
	case op.state == queued && p.session.peerThrottles:
		return "the peer holds too many unread messages to take more"
	case op.state == queued:
		return "the peer has yet to take in what was sent before"
	case op.state == awaiting && op.Kind == Send && op.session.pending.get(op.seq) == op && op.Moved() == 0:
		return "the peer has not asked for the message"
	case op.state == awaiting:
		return "the peer has not answered"
	}
	return onTheirWay
}

// The obstacles of a receive.
const (
	NoMatch    = "no matching message has come"
	onTheirWay = "its bytes are on their way"
)

// nearSearch is how many unexpected messages NearMisses looks at.
const nearSearch = 256

// NearMiss describes a message that a receive does not accept.
type NearMiss struct {
	Distance uint64 // 0 if only its sender is wrong
	Tag      uint64
	Len      int64
	From     string
}

// NearMisses appends the tagged messages that such a receive comes close to accepting: one with
// its tag from another peer, and its own peer's. from may be another shard's.
func (q *Queue) NearMisses(near []NearMiss, from *Peer, tag, ignore uint64) []NearMiss {
	if m := q.Peek(wire.Tagged, nil, tag, ignore); m != nil {
		near = append(near, NearMiss{0, m.Tag, m.Len, m.From.Name})
	}
	own, _ := q.Unexpected(wire.Tagged, from, nearSearch)
	for _, m := range own {
		near = append(near, NearMiss{min(uint64(bits.OnesCount64((m.Tag^tag)&^ignore)), m.Tag-tag, tag-m.Tag), m.Tag, m.Len, m.From.Name})
	}
	return near
}

// Unmatched reports whether a receive still waits for a message.
func (op *Op) Unmatched() bool {
	if r, ok := op.Sink.(*wildcard); ok {
		return r.isListed()
	}
	return op.state == posted
}
