package engine

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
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
	switch p := op.Peer; {
	case op.state == posted:
		return "no matching message has come"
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
	return "its bytes are on their way"
}

const (
	// nearSearch is how many unexpected messages NearMisses looks at.
	nearSearch = 256
	maxNear    = 3
)

// NearMisses describes the unexpected messages that a waiting receive comes closest to
// accepting: one with its tag from another peer, and its own peer's with the likest tags.
func (q *Queue) NearMisses(op *Op) string {
	if op.state != posted {
		return ""
	}
	near, _ := q.Unexpected(op.Space, op.Peer, nearSearch)
	unlikeness := func(m *Message) uint64 {
		return min(uint64(bits.OnesCount64((m.Tag^op.Tag)&^op.Ignore)), m.Tag-op.Tag, op.Tag-m.Tag)
	}
	slices.SortStableFunc(near, func(a, b *Message) int { return int(unlikeness(a)) - int(unlikeness(b)) })
	if m := q.Peek(op.Space, nil, op.Tag, op.Ignore); m != nil {
		near = slices.Insert(near, 0, m)
	}
	var texts []string
	for _, m := range near[:min(len(near), maxNear)] {
		texts = append(texts, fmt.Sprintf("tag %d (%#[1]x) of %d bytes from %q", m.Tag, m.Len, m.From.Name))
	}
	return strings.Join(texts, ", ")
}
