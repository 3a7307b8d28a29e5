package engine

import (
	"math/bits"
	"sync"

	"github.com/weft/weft/internal/wire"
)

// Message is a message that no receive has finished with: one that came
// unexpected, an RTS, or one that a Peek has claimed.
type Message struct {
	wire.Header
	From *Peer
	Len  int64

	bytes       []byte // the payload, or an RTS's remote key
	session     *Session
	rts         uint64      // an RTS's sequence number in its session; 0 if the payload is here
	seq         uint64      // its sequence number in the Queue
	receive     *Op         // the receive that its bytes are moving to
	gone        error       // why the bytes of a claimed RTS will never come
	kept        bool        // bytes is the room for an RTS's payload, which a gateway sends unasked
	prefetching bool        // receive is the engine's own: see prefetch.go
	buffer      *PeerBuffer // that its payload lies in: see borrow.go
	since       uint32      // see Clock
	places      [firstMasked]node[Message]
	masked      *maskedPlace
}

func (m *Message) queue() *Queue { return m.session.engine.queue }

// An allocation for each unexpected message would keep the collector busy in a flood,
// so messages recycles them by the size of their bytes. There are four sizes to each
// doubling, so that a fifth at most is waste. The collector empties it afterwards.
var messages [48]sync.Pool

func sizeClass(n int) (class, size int) {
	if n <= 64 {
		return 0, 64
	}
	shift := bits.Len(uint(n-1)) - 3
	step := (n-1)>>shift + 1 // 5 to 8
	return (shift-4)*4 + step - 4, step << shift
}

// newMessage copies bytes, and holds the session's credit for them.
func (s *Session) newMessage(h wire.Header, length int64, seq uint64, bytes []byte) *Message {
	class, size := sizeClass(len(bytes))
	m, ok := messages[class].Get().(*Message)
	if !ok {
		m = &Message{bytes: make([]byte, 0, size)}
	}
	m.Header, m.From, m.Len, m.session, m.seq = h, s.peer, length, s, s.engine.queue.arrivals.Add(1)
	m.rts, m.bytes = seq, append(m.bytes, bytes...)
	m.since = Clock.Load()
	s.hold(m.account(), m.cost())
	return m
}

func (m *Message) account() account { return accountOf(m.Space.Class(), m.Flags) }

func (m *Message) cost() int64 {
	if m.rts != 0 && !m.kept || m.buffer != nil {
		return wire.Overhead
	}
	return m.Len + wire.Overhead
}

func (m *Message) free() {
	m.cancelPrefetch()
	if b := m.buffer; b != nil {
		m.leaveBuffer()
		b.Release()
	}
	s, paid, cost := m.session, m.account(), m.cost()
	if m.rts != 0 {
		s.inbound.delete(m.rts)
	}
	d := &s.engine.budget.departed
	d.oldestRead = min(d.oldestRead, m.seq)
	class, _ := sizeClass(cap(m.bytes))
	*m = Message{bytes: m.bytes[:0], masked: m.masked}
	if class < len(messages) {
		messages[class].Put(m)
	}
	s.release(paid, cost)
}

// Claim takes a message that Queue.Peek returned out of matching. It is then
// the caller's, to Discard, Unclaim or receive as Op.Claimed.
func (m *Message) Claim() {
	if m.unexpected() {
		m.queue().unexpected.remove(m)
	}
}

// unexpected reports whether m is in its Queue, for any receive to match.
func (m *Message) unexpected() bool { return m.places[0].list != nil }

// Discard drops a message that is claimed or was just peeked at. Its sender
// sees it as received.
func (m *Message) Discard() {
	m.Claim()
	if m.rts != 0 && m.gone == nil {
		m.session.control(wire.KindFIN, 0, m.rts)
	}
	m.free()
}

// Unclaim puts a claimed message back in its place in the order.
func (m *Message) Unclaim() {
	if m.gone != nil {
		m.free()
		return
	}
	q, s := m.queue(), m.session
	if s.isSkipped() && q.closed == nil { // a receive that waits may accept an earlier one
		q.unexpected.insert(m)
		s.reoffer()
		return
	}
	q.offer(m)
}
