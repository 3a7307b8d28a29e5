package engine

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

// A sender may exit as soon as its sends have completed, so the messages of a peer that
// has gone must stay. But a program may never ask for them, and two things then go wrong.
//
// Every peer may send a little whatever the budget says, so enough of them would leave
// any amount behind. So past the budget, the earliest departure loses its messages.
//
// Long before that, live peers are throttled for want of the room. That is only
// backpressure while the program is working through the old messages, or is not receiving
// at all. So they are dropped only if it spends a whole grace period asking for others,
// and they have not become fewer. A standing receive looks like such asking, so a program
// that has been seen to read the earliest of them gets a much longer period.
//
// A connection's messages go all together, so what was received has no hole in it.
//
// What to drop is a matter for the whole endpoint, so it is decided under all its shards' locks.

const (
	// departureCost stands for the Session and the Peer, which a message keeps alive.
	departureCost = 4 << 10
	// minLeftovers is what departed peers may leave however small the budget is.
	minLeftovers = 256 << 10
	// graceTicks trades how long a live peer is throttled against dropping what a slow
	// program would have read.
	graceTicks       = 10
	readerGraceTicks = 300
)

var errGap = fmt.Errorf("%w: messages that it left unread were dropped, because the budget ran short", fault.PeerLost)

// departed is an engine's closed sessions that still hold budget.
type departed struct {
	sessions list[Session] // in the order of their ends
	held     int64

	oldestRead uint64 // the lowest sequence number of a message that was let go in this grace period
	reading    bool   // since the last drop, the program has read from the earliest session

	dropped Dropped
}

// leftovers is what departed peers have left in all of an endpoint's engines.
type leftovers struct {
	cost              atomic.Int64 // what they hold, and a departureCost for each
	departures        atomic.Uint32
	ticking, trimming atomic.Bool

	ticks      int   // how much of the grace period has passed
	heldBefore int64 // at its start
}

// Dropped counts the messages of lost peers that were given up for want of budget.
type Dropped struct{ Messages, Bytes uint64 }

// Departed returns how much of Held is lost peers', and what has been dropped of that so far.
func (e *Engine) Departed() (held int64, dropped Dropped) {
	return e.budget.departed.held, e.budget.departed.dropped
}

// crowding reports whether live peers are short of budget, and departed ones hold so much
// that even one live peer could not have its default share.
func (b *budget) crowding() bool { return b.starved.Load() != 0 && b.cost.Load() > b.limit/4 }

func (b *budget) overfull() bool { return b.cost.Load() > max(b.limit, minLeftovers) }

func (s *Session) departed() bool { return s.budgetEntry.list == &s.engine.budget.departed.sessions }

// depart follows the end of a session.
func (s *Session) depart() {
	e, c, d := s.engine, s.engine.commons, &s.engine.budget.departed
	if s.held == 0 {
		return
	}
	d.sessions.push(&s.budgetEntry, s)
	s.departure = c.departures.Add(1)
	d.held += s.held
	c.cost.Add(s.held + departureCost)
	switch {
	case e.alone():
		e.trimDeparted()
	case e.budget.overfull() && !c.trimming.Swap(true):
		e.shard().WithAll(0, e.trimDeparted)
	}
	e.wantTick()
}

// trimDeparted drops the earliest departures' messages until the rest fit the budget.
func (e *Engine) trimDeparted() {
	e.commons.trimming.Store(false)
	for e.budget.overfull() {
		var earliest *Session
		for _, other := range e.commons.all() {
			if s := other.budget.departed.sessions.first(); s != nil && (earliest == nil || byDeparture(s, earliest) < 0) {
				earliest = s
			}
		}
		earliest.dropLeftovers()
	}
}

func byDeparture(a, b *Session) int { return int(int32(a.departure - b.departure)) }

// heldChanged follows a change by n in what the departed session holds.
func (s *Session) heldChanged(n int64) {
	d := &s.engine.budget.departed
	d.held += n
	s.engine.commons.cost.Add(n)
	d.reading = d.reading || n < 0 && s == d.sessions.first()
	if s.held == 0 {
		s.leaveDeparted()
	}
}

func (s *Session) leaveDeparted() {
	d := &s.engine.budget.departed
	s.budgetEntry.leave()
	d.held -= s.held
	s.engine.commons.cost.Add(-s.held - departureCost)
	d.reading = d.reading && d.sessions.head != nil
	s.setTenant(false)
}

// tickDeparted runs the grace period, and at its end drops what the program has passed over.
func (e *Engine) tickDeparted() {
	c, all := e.commons, e.commons.all()
	if !e.budget.crowding() {
		c.ticks = 0
		return
	}
	var held int64
	for _, other := range all {
		held += other.budget.departed.held
	}
	if c.ticks == 0 {
		c.heldBefore = held
		for _, other := range all {
			other.budget.departed.oldestRead, other.queue.asked = math.MaxUint64, false
		}
	}
	c.ticks++
	reading := slices.ContainsFunc(all, func(e *Engine) bool { return e.budget.departed.reading })
	if c.ticks < graceTicks || reading && c.ticks < readerGraceTicks {
		return
	}
	c.ticks = 0
	if held >= c.heldBefore && slices.ContainsFunc(all, func(e *Engine) bool { return e.queue.asked || e.queue.programWaits() }) {
		e.dropPassedOver()
	}
}

func (e *Engine) dropPassedOver() {
	var sessions []*Session
	oldestRead := uint64(math.MaxUint64)
	for _, other := range e.commons.all() {
		sessions = other.budget.departed.sessions.appendTo(sessions)
		oldestRead = min(oldestRead, other.budget.departed.oldestRead)
	}
	slices.SortFunc(sessions, byDeparture)
	for _, s := range sessions {
		if e.commons.cost.Load() > e.budget.limit/4 && s.departed() && s.engine.queue.oldestFrom(s.peer.Resolve()) < oldestRead {
			s.dropLeftovers()
		}
	}
}

// programWaits reports whether a receive is posted, apart from those of groups. Each group
// always has some, and its messages get in whatever the budget.
func (q *Queue) programWaits() bool {
	q.indexAll()
	return q.posted.bySpace[wire.Tagged]+q.posted.bySpace[wire.Untagged] > 0 || q.wildcards != nil && q.wildcards.count.Load() > 0
}

// oldestFrom returns the lowest sequence number among p's unexpected messages.
func (q *Queue) oldestFrom(p *Peer) uint64 {
	oldest := uint64(math.MaxUint64)
	for space := range spaces {
		if m := q.unexpected.match(space, p, 0, ^uint64(0)); m != nil {
			oldest = min(oldest, m.seq)
		}
	}
	return oldest
}

// dropLeftovers drops a departed session's messages. Those that are claimed, and its
// events, are the program's to free.
func (s *Session) dropLeftovers() {
	e, p := s.engine, s.peer.Resolve()
	d := &e.budget.departed
	s.leaveDeparted()
	d.reading = false
	var dropped Dropped
	for _, m := range e.queue.claimAll(p, func(m *Message) bool { return m.session == s }) {
		dropped.Messages++
		dropped.Bytes += uint64(m.Len)
		m.free()
	}
	if dropped.Messages == 0 {
		return
	}
	d.dropped.Messages += dropped.Messages
	d.dropped.Bytes += dropped.Bytes
	if p.err != nil {
		p.err = fmt.Errorf("%w; %d messages that it left unread were dropped, because the budget ran short", p.err, dropped.Messages)
	} else { // it may connect again, and its next message must not pass for the next in order
		p.gap = true
	}
	if e.onDrop != nil {
		e.onDrop(p, dropped)
	}
}

// ShareGap follows Config.OnDrop for p. A receive that is directed at any context of an
// endpoint takes the messages of all, so it must hear of the drop too.
func (p *Peer) ShareGap(contexts []*Peer) {
	for _, other := range contexts {
		other.gap = other.gap || p.gap && other.number == p.number
	}
}

// Discard frees the unexpected messages of a Peer that is closed or lost.
func (p *Peer) Discard() {
	for _, m := range p.engine.queue.claimAll(p, func(m *Message) bool { return m.From == p }) {
		m.free()
	}
}
