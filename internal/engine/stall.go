package engine

import (
	"slices"

	"github.com/weft/weft/internal/wire"
)

// A receive that has matched an RTS depends on the sender, which may be stopped. If it
// is a receive from anyone, every other peer then waits too. To cancel it is no help,
// since the RTS goes back to the front of the queue, and the next receive takes it again.
//
// So when such a receive is cancelled, the sender is marked as stalled and is sent a
// Sync. Until a frame comes from it, a receive from anyone that would take one of its RTSs
// passes over all its messages, which keeps them in order. Directed receives are as ever.
//
// An Unordered receive needs no cancel. If its sender is silent while another peer's
// message waits for it, it gives the RTS back and takes that message. It must not, though,
// once a later message of that sender has gone to a receive that accepts the first one
// too: the program would then get the two in the wrong order.

// A sender is given stallTicks of silence, and twice as long each time that it fails to
// finish a message. Otherwise one on a slow path might be made to start again for ever.
const (
	stallTicks = 3
	maxBackoff = 10
)

// stalls is a session's part in this. It is made when first needed.
type stalls struct {
	stalled bool   // receives from anyone pass over its RTSs
	skipped bool   // one has, and may still be waiting
	passing bool   // the search in progress has
	awaited bool   // it is in Engine.awaited
	backoff uint8  // how often it has stalled a receive since it last finished a message
	silence int16  // in ticks
	fetched uint64 // the link's Health.Fetched, at the last tick

	revocable list[Op] // the receives that could give its RTSs back
	standIns  []*Op    // see Message.standIn
}

// notice has the session's frames go by way of heard.
func (s *Session) notice() {
	if s.stalls == nil {
		s.stalls = new(stalls)
	}
	s.noticing = true
}

func (s *Session) isStalled() bool { return s.noticing && s.stalled }
func (s *Session) isSkipped() bool { return s.noticing && s.skipped }

// progressed says that a transfer has moved or begun.
func (s *Session) progressed() {
	if s.noticing {
		s.silence = 0
	}
}

// awaitsSender reports whether a receive's bytes come only while the sender runs.
func (s *Session) awaitsSender(op *Op) bool {
	return op.state == landing || op.state == moving && s.traits.Striped
}

// noteFetched is progressed for the bytes that the engine does not see arrive.
func (s *Session) noteFetched() {
	if !s.traits.Striped || s.state == closed {
		return
	}
	s.awaitPiece()
	if fetched := s.conn.Health().Fetched; fetched != s.fetched {
		s.fetched, s.silence = fetched, 0
	}
}

// watch follows the match of an RTS with a receive that could give it back.
func (s *Session) watch(op *Op) {
	s.notice()
	s.revocable.push(&op.revocable, op)
	s.silence = 0
	if e := s.engine; !s.awaited {
		s.awaited, e.awaited = true, append(e.awaited, s)
		e.wantTick()
	}
}

// passedBy comes before op takes the session's message of that sequence number.
func (s *Session) passedBy(op *Op, seq uint64) {
	if !s.noticing {
		return
	}
	if op.extended && op.parent != nil {
		op = op.parent
	}
	for n := s.revocable.head; n != nil; {
		at, m := n, n.item.message
		n = n.next
		if m.seq < seq && op.accepts(m.From, m.Space, m.Tag) {
			at.leave()
		}
	}
}

// heard comes before a frame is taken in, and ends a stall.
func (s *Session) heard() {
	if !s.noticing {
		return
	}
	s.silence, s.stalled = 0, false
	s.reoffer()
	s.noticing = s.revocable.head != nil
}

func (s *Session) stall() {
	s.notice()
	if !s.stalled && s.gateway == nil { // a gateway's message comes unasked, and ends in Kept
		s.control(wire.KindSync, 0, 0)
	}
	s.stalled = true
}

// reoffer gives the session's messages to the receives that passed over them and still wait.
func (s *Session) reoffer() {
	if !s.skipped {
		return
	}
	s.skipped = false
	q := s.engine.queue
	for _, m := range q.claimAll(s.peer, func(m *Message) bool { return m.session == s }) {
		q.offer(m)
	}
}

// match returns the message that a receive would take now, or nil.
func (q *Queue) match(space wire.Space, from *Peer, tag, ignore uint64) *Message {
	q.asked = q.asked || space != wire.Collective
	for {
		m := q.unexpected.match(space, from, tag, ignore)
		if m == nil || !m.session.isStalled() {
			return m
		}
		if from == nil {
			m = q.passStalled(space, tag, ignore, nil)
		}
		if m == nil || !m.session.isSkipped() {
			return m
		}
		m.session.reoffer() // an older receive has the first claim to that sender's messages
	}
}

// passStalled is the search of a receive from anyone, which takes nothing from except.
// It visits each message that it passes over.
func (q *Queue) passStalled(space wire.Space, tag, ignore uint64, except *Session) (found *Message) {
	passed := make([]*Session, 0, 8)
	for n := q.unexpected.walk(baseKey(shape{ignore: ignore}.baseIndex(), space, nil, tag)); n != nil && found == nil; n = n.next {
		switch m, s := n.item, n.item.session; {
		case (m.Tag^tag)&^ignore != 0 || s == except || s.noticing && s.passing:
		case m.rts != 0 && s.isStalled():
			s.passing, passed = true, append(passed, s)
		default:
			found = m
		}
	}
	for _, s := range passed {
		s.passing, s.skipped = false, s.skipped || found == nil
	}
	return found
}

func (e *Engine) tickStalls() {
	for _, s := range e.awaited { // a session that revoke adds waits for the next tick
		s.noteFetched()
		s.silence = min(s.silence+1, stallTicks<<maxBackoff)
		if s.stalled || s.silence >= stallTicks<<s.backoff {
			s.revoke()
		}
	}
	e.awaited = slices.DeleteFunc(e.awaited, func(s *Session) bool {
		s.awaited = s.revocable.head != nil
		return !s.awaited
	})
}

// revoke takes back the receives that wait on the silent session while others' messages wait for them.
// Of another shard's it cannot tell whether they fit, and at worst a silent sender starts again.
func (s *Session) revoke() {
	q := s.engine.queue
	for _, op := range s.revocable.appendTo(nil) {
		if op.revocable.list != &s.revocable || !s.awaitsSender(op) || q.passStalled(op.Space, op.Tag, op.Ignore, s) == nil && q.othersKeeping() == 0 {
			continue
		}
		m := op.message
		if s.gateway != nil && !s.keepLanded(op) {
			continue
		}
		s.send(&wire.Control{Kind: wire.KindCTS, Words: [3]uint64{m.rts}})
		_ = op.halt(nil) // the bytes so far are of no use
		m.receive, op.message, op.session = nil, nil, nil
		if !s.stalled {
			s.backoff = min(s.backoff+1, maxBackoff)
		}
		m.Unclaim()
		s.stall()
		q.promoteAll()
		q.seq++
		op.seq = q.seq
		q.enterAs(op, true)
	}
}
