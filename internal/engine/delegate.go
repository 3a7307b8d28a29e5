package engine

import (
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// Delegated is a session whose short eager messages somebody else sends and receives for a
// while: see core's bypass.go. Each message costs its length plus wire.Overhead, from one of
// the two sums.
type Delegated struct {
	link.Ring
	Credit    int64 // for sending
	Allowance int64 // for receiving, before the peer is due more credit

	// That party may also send a fetch-and-add, which costs no credit, and take its Reply.
	MayAdd         uint64 // no access is in flight, and none could use a mapping
	SeqOffset      uint64 // added to Written, it gives the sequence number of the last request
	Adds, Answered uint64 // how many it has sent, and how many Replies it has taken
	Acked          uint64 // the request that the last of those answered
}

// AddHeads returns the first words of a delegated fetch-and-add, and of the Reply to one that succeeded.
func AddHeads() (request, reply uint64) {
	a := wire.Access{Kind: wire.KindAtomic, Flags: wire.Fetching | wire.WantMap, Op: uint8(atomics.Sum), Type: uint8(atomics.Uint64)}
	return a.First(), uint64(wire.KindReply) | uint64(wire.OK)<<8
}

// Delegate describes s in x if it has nothing to do but wait for frames, and returns its Peer or
// nil. Nothing else is then called before Resume.
func (s *Session) Delegate(x *Delegated) *Peer {
	p := s.peer
	conn, ok := s.conn.(link.Delegator)
	pumps := s.ackDue != 0 || s.full || s.retry || s.unsent.head != nil || s.closing != nil || s.streams != nil || s.copies != nil
	if !ok || s.state != open || pumps || !s.quiet || s.noticing || s.absence != nil || s.eager < link.RingLongest ||
		p.session != s || p.waiting != nil || p.hooked || p.gap || !conn.Delegate(&x.Ring) {
		return nil
	}
	x.Credit, x.Allowance = s.credit, s.granted-s.low
	x.MayAdd, x.SeqOffset, x.Adds, x.Answered = 0, s.sent-x.Written, 0, 0
	if s.requests == 0 && s.streamed == 0 && len(s.mapped) == 0 && s.sharer != nil && mem.CanSpareMapping() {
		x.MayAdd = 1
	}
	return p
}

// Resume accounts for what was done with x, and reports whether anything was.
func (s *Session) Resume(x *Delegated) (moved bool) {
	written, read := s.conn.(link.Delegator).Resume(&x.Ring)
	sent, received, counts := written-x.Adds, read-x.Answered, &s.peer.counts
	s.sent += written
	if x.Answered > 0 {
		counts.Atomics += x.Answered
		s.acked, s.unconfirmed = max(s.acked, x.Acked), false
	}
	if sent > 0 {
		counts.Sent += sent
		counts.SentBytes += uint64(s.credit-x.Credit) - sent*wire.Overhead
		s.credit = x.Credit
	}
	if received > 0 {
		s.received += received
		counts.Received += received
		counts.ReceivedBytes += uint64(s.granted-s.low-x.Allowance) - received*wire.Overhead
		s.granted, s.unconfirmed = s.low+x.Allowance, false
	}
	return written+read > 0
}

// AwaitAdd comes after Resume, for a fetch-and-add that has yet to be answered. op stands for it from now on.
func (s *Session) AwaitAdd(op *Op, seq uint64) {
	op.Peer, op.Len, op.seq = s.peer, int64(len(op.Result)), seq
	s.maps.asked = 0 // all earlier requests have been answered
	s.awaitReply(op, wire.WantMap, false)
}

// Defers reports whether a receive would now only wait if it were posted, so that it can
// as well be posted later, before anything else happens to q.
func (q *Queue) Defers() bool {
	return q.unexpected.count == 0 && q.hook == nil && q.closed == nil && q.wildcards == nil
}

// MayHaveReceives reports whether a posted receive might accept a message of that space.
func (q *Queue) MayHaveReceives(space wire.Space) bool {
	return q.bare.head != q.bare.tail || q.fresh.head != nil || q.posted.bySpace[space] != 0
}
