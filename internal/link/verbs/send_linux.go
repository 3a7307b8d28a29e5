//go:build amd64 || arm64

package verbs

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/rdma"
)

// A packet is one RDMA send: a 32-bit count of credits for the peer, then records.
// A record is a 32-bit length and a frame, or with pieceBit set a 64-bit transfer id
// and that many of its bytes. A packet costs one credit, unless it has no bytes at
// all, and then it brings refill credits.
const (
	packetHeader = 4
	frameHeader  = 4
	pieceHeader  = 4 + 8
	pieceBit     = 1 << 31
	maxFrame     = 16<<10 + 128

	// window leaves room in a slab for the empty packets that can be in flight.
	window = slabSegments - 4
	refill = window / 2

	sendDepth = 127 // one more is kept for closing
	// signalEvery trades completions against how late the send queue is freed.
	signalEvery = 32
	// Full segments leave postBatch at a time without a Flush, and maxQueued may
	// wait for credit.
	postBatch = 4
	maxQueued = 8
	// minPiece is the least room that is worth starting a piece in.
	minPiece = 1 << 10
)

// sender is the part of a conn that fills and posts packets.
type sender struct {
	open     *segment // being filled, or nil
	reserved int
	flushing bool // some of a Flush has not been posted
	starved  bool // the pool had no segment

	// Requests are numbered from 1, and complete in order.
	posted, signalled, completed uint64
	sent, lastData               uint64 // the packets with data, and the request of the latest

	queued, flying          fifo[segment]
	packetMark, requestMark link.Mark
}

func (c *conn) Reserve(n int) []byte {
	s := c.open
	if s == nil || s.n+frameHeader+n > segmentSize {
		s = c.nextSegment()
		if s == nil {
			return nil
		}
	}
	c.reserved = frameHeader + n
	record := s.bytes[s.n : s.n+c.reserved : s.n+c.reserved]
	le.PutUint32(record, uint32(n))
	return record[frameHeader:]
}

func (c *conn) Commit() { c.open.n += c.reserved }

func (c *conn) Post(first, second uint64, payload []byte) bool {
	frame := c.Reserve(link.PostHead + len(payload))
	if frame == nil {
		return false
	}
	link.PutHead(frame, first, second)
	copy(frame[link.PostHead:], payload)
	c.Commit()
	return true
}

func (c *conn) Stream(id uint64, data []byte) int {
	s := c.open
	if s == nil || s.n+pieceHeader+min(len(data), minPiece) > segmentSize {
		s = c.nextSegment()
		if s == nil {
			return 0
		}
	}
	record := s.bytes[s.n:]
	n := copy(record[pieceHeader:], data)
	if n > 0 {
		le.PutUint32(record, pieceBit|uint32(n))
		le.PutUint64(record[frameHeader:], id)
		s.n += pieceHeader + n
	}
	return n
}

// nextSegment opens an empty segment, if there is room for one.
func (c *conn) nextSegment() *segment {
	if c.err != nil || c.queued.len() >= maxQueued {
		return nil
	}
	if c.open != nil {
		c.queued.push(c.open)
		c.open = nil
		if c.queued.len() >= postBatch {
			c.transmit()
		}
	}
	c.open = c.pool.take()
	c.starved = c.open == nil
	if !c.starved {
		c.open.n = packetHeader
	}
	return c.open
}

func (c *conn) Flush() {
	if c.err == nil {
		c.flushing = true
		c.transmit()
		if c.moves > 0 {
			c.postMoves()
		}
	}
}

// mayPost reports whether the send queue, and the chain for it, take another request.
func (c *conn) mayPost() bool {
	return c.posted-c.completed < sendDepth && c.qp.Len() < rdma.Batch && c.broken == nil
}

// transmit posts in one call all that may leave, and reports whether there was any.
// Only the last request is signalled, and only if there was data or it is due.
func (c *conn) transmit() bool {
	if c.targetQP != nil && c.Binding() {
		return false
	}
	for c.queued.len() > 0 && c.credits > 0 && c.mayPost() {
		c.flying.push(c.add(c.queued.pop(), 0))
	}
	if s := c.open; c.flushing && c.queued.len() == 0 {
		switch {
		case s == nil || s.n == packetHeader:
			c.flushing = false
		case c.credits == 0 || !c.mayPost(): // it stays open, so later frames share it
		case s.n <= c.qp.Inline:
			c.add(s, rdma.Inline)
			s.n, c.flushing = packetHeader, false
		default:
			c.flying.push(c.add(s, 0))
			c.open, c.flushing = nil, false
		}
	}
	for c.owed >= refill && c.mayPost() {
		c.posted++
		c.qp.Send(c.posted, rdma.Span{}, 0)
		c.owed -= refill
	}
	if c.qp.Len() == 0 {
		return false
	}
	c.post(c.signalled < c.lastData || c.posted-c.signalled >= signalEvery)
	return true
}

func (c *conn) add(s *segment, flags rdma.Flags) *segment {
	le.PutUint32(s.bytes, uint32(c.owed))
	c.owed = 0
	c.credits--
	c.sent++
	c.posted++
	s.id, c.lastData = c.posted, c.posted
	span := s.span
	span.Len = uint32(s.n)
	c.qp.Send(s.id, span, flags)
	return s
}

func (c *conn) post(signal bool) {
	if signal {
		c.qp.Signal()
		c.signalled = c.posted
	}
	if err := c.qp.Post(); err != nil {
		c.breakWith(err)
	}
}

// sentUpTo frees what the requests up to id held.
func (c *conn) sentUpTo(id uint64) {
	c.completed = id
	for c.flying.len() > 0 && c.flying.first().id <= id {
		c.pool.give(c.flying.pop())
	}
}

// Reached holds once the peer's adapter has acknowledged the packets, whatever the
// stage: the end of a process destroys its queue pairs, with all that they had to send.
func (c *conn) Reached(stage link.Stage) bool {
	packets := c.sent + uint64(c.queued.len())
	if c.open != nil && c.open.n > packetHeader {
		packets++
	}
	if stage == link.Arrived {
		end := c.ended.Load()
		return packets == c.sent && (c.completed >= c.lastData || end != nil && end.taken >= c.sent)
	}
	reached := c.packetMark.Passed(packets, c.sent) && c.requestMark.Passed(c.lastData, c.completed)
	return c.packetMark.Answer(c.requestMark.Answer(reached))
}

// delivered returns how many packets the peer is sure to have, or 0 if that is unknown.
func (c *conn) delivered() uint64 {
	if c.completed < c.lastData {
		return 0
	}
	return c.sent
}

func (c *conn) dropSegments() {
	if c.open != nil {
		c.queued.push(c.open)
		c.open = nil
	}
	for c.queued.len() > 0 {
		c.pool.give(c.queued.pop())
	}
	c.sentUpTo(c.posted)
}
