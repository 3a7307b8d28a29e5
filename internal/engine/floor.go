package engine

import "github.com/weft/weft/internal/wire"

// All traffic to a peer shares one pool of credit, so a flood of unread messages
// empties it for every flow. Each class therefore has a floor: a little credit that
// is its alone, which it spends only when the peer is throttling and the pool is
// empty. The receiver refills a floor as soon as it lets go of what was paid from it.
//
// Collectives can have any number of flows. A floor for each would let a peer claim
// memory by inventing groups, and one floor for all would be filled by the first
// group that is not being received. So they have one floor, but a flow first sends a
// Query, and spends from the floor only after the peer says Ready: that a receive
// waits for its tag. Such a message is consumed on arrival, and the floor is soon
// free for the next flow.
//
// Streams send a Query too. Their Ready says that a Consumer is installed. It consumes
// every message on arrival, so from then on their floor has no limit.

// account is what a request was paid from: a wire.Class's floor, or the pool.
type account = wire.Class

const sharedPool account = wire.Classes

func accountOf(class wire.Class, flags wire.Flags) account {
	if flags&wire.OnFloor == 0 {
		return sharedPool
	}
	return class
}

// floors is made when a session first uses one, which most never do.
type floors [wire.Classes]floor

type floor struct {
	spent int64 // by us, and not yet refilled
	used  int64 // by the peer, likewise
	held  int64 // how much of that our messages and events still hold
}

func (s *Session) needFloors() *floors {
	if s.floors == nil {
		s.floors = new(floors)
	}
	return s.floors
}

type queryState uint8

const (
	unqueried queryState = iota
	queried              // the flow waits for Ready
	ready                // its next message may be paid from the floor
)

// affordOnFloor reports whether op, which the pool cannot pay for, may leave.
func (s *Session) affordOnFloor(op *Op, cost int64) bool {
	class := op.class()
	if class == wire.ClassStream && s.consumes && !s.needsRendezvous(op) {
		return true
	}
	s.requestCredit(cost)
	if !s.peerThrottles { // credit is on its way
		return false
	}
	if class == wire.ClassCollective || class == wire.ClassStream {
		f := s.peer.waiting.find(class, op.Tag)
		if f == nil || f.ops.first() != op {
			return false // it is not queued yet
		}
		if f.query == unqueried {
			f.query, f.queriedAt = queried, s.sent
			s.control(wire.KindQuery, uint8(op.Space), op.Tag)
		}
		if f.query == queried {
			f.moveTo(&s.peer.waiting.parked)
			return false
		}
	}
	return s.needFloors()[class].spent+cost <= wire.ClassFloor
}

// floorFlag returns the flag for a request that afford has allowed.
func (s *Session) floorFlag(cost int64) wire.Flags {
	if cost > s.credit {
		return wire.OnFloor
	}
	return 0
}

// pay spends credit on a request that afford has allowed.
func (s *Session) pay(class wire.Class, cost int64) {
	if cost <= s.credit {
		s.credit -= cost
	} else if class != wire.ClassStream {
		s.floors[class].spent += cost
	}
}

func (s *Session) onRefill(class wire.Class, bytes uint64) error {
	if class >= wire.Classes || bytes > uint64(s.needFloors()[class].spent) {
		return violation("it refilled floor %d with %d bytes that were not spent", class, bytes)
	}
	s.floors[class].spent -= int64(bytes)
	return nil
}

// refill gives back the part of a floor that nothing holds.
func (s *Session) refill(class wire.Class) {
	if f := &s.floors[class]; f.used > f.held && s.mayGrant() {
		free := f.used - f.held
		f.used = f.held
		s.control(wire.KindRefill, uint8(class), uint64(free))
	}
}

// onQuery answers now if it can. Remembering each tag that cannot be answered would
// take memory, so the session notes only that there is one, and then sends Ready for
// every collective receive that is posted, until it stops throttling.
func (s *Session) onQuery(space wire.Space, tag uint64) {
	e := s.engine
	if space == wire.Stream && e.consumer != nil || space == wire.Collective && s.state == open && e.queue.find(s.peer, space, tag) != nil {
		s.sendReady(space, tag)
	} else {
		s.queried = true
		e.queue.unexpected.notify(s.peer, space, tag)
	}
}

func (s *Session) sendReady(space wire.Space, tag uint64) {
	s.send(&wire.Control{Kind: wire.KindReady, Code: uint8(space), Words: [3]uint64{tag, s.received}})
}

// onReady takes the news that a receive was waiting when the peer had taken in that
// many requests. If an earlier message of the flow was still on its way then, the
// receive went to that one, and the answer to the flow's Query is yet to come.
func (s *Session) onReady(space wire.Space, tag, received uint64) {
	fs := s.peer.waiting
	switch space {
	case wire.Stream:
		s.consumes = true
		fs.unpark()
	case wire.Collective:
		if f := fs.find(wire.ClassCollective, tag); f != nil && f.query == queried && received >= f.queriedAt {
			f.query = ready
			f.moveTo(&fs.active)
		}
	}
}

// forgetQueries follows the end of throttling, when the peer stops answering them.
func (fs *flowSet) forgetQueries() {
	if fs == nil {
		return
	}
	for n := fs.active.head; n != nil; n = n.next {
		n.item.query = unqueried
	}
}

// orphaned reports whether a message that matches no receive must be dropped. It was
// sent for a collective receive that has since been cancelled, which means that its
// call has failed. To keep it would take the floor from every other group.
func orphaned(h wire.Header) bool { return h.Space == wire.Collective && h.Flags&wire.OnFloor != 0 }
