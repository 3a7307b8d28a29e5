package engine

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// Delegated is a session whose short eager messages somebody else sends and receives for a
// while: see core's bypass.go. Each message costs its length plus wire.Overhead, from one of
// the two sums.
type Delegated struct {
	link.Ring
	Credit    int64 // for sending
	Allowance int64 // for receiving, before the peer is due more credit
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
	return p
}

// Resume accounts for what was done with x, and reports whether anything was.
func (s *Session) Resume(x *Delegated) (moved bool) {
	sent, received := s.conn.(link.Delegator).Resume(&x.Ring)
	counts := &s.peer.counts
	if sent > 0 {
		s.sent += sent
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
	return sent+received > 0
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
