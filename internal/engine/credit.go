package engine

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// A sender spends credit on whatever the receiver might have to keep. The
// receiver grants it from one budget, which covers both what it keeps and what
// it has granted and not yet seen spent. A peer may always have wire.Floor, so
// the bound is the budget plus that much for each peer.

// Windows trade the budget that busy peers tie up for Credit frames and stalls.
const (
	firstWindow = 256 << 10
	maxWindow   = 4 << 20
	tightWindow = 64 * wire.Overhead
)

var errOverdrawn = violation("it sent more than its credit")

type budget struct {
	limit   int64
	held    int64 // by messages and events
	charged int64 // as credit, at each session's last reckoning
	starved list[Session]
	lenders list[Session] // sessions that may have credit to give back
}

// credits is a session's part of the accounts.
type credits struct {
	credit int64 // what we may spend
	wanted bool  // a Want is unanswered

	granted int64 // what the peer may spend, as far as we have heard
	low     int64 // grant more when granted falls below this
	charged int64
	held    int64
	window  int64
	want    int64 // what the peer is waiting to afford
	tight   bool  // it was told to announce

	starving, lending node[Session]
}

// afford reports whether there is credit for cost, and asks for it if not.
func (s *Session) afford(cost int64) bool {
	if cost > s.credit && !s.wanted {
		s.wanted = true
		s.peer.counts.CreditStalls++
		s.control(wire.KindWant, 0, uint64(cost))
	}
	return cost <= s.credit
}

func (s *Session) onCredit(bytes uint64, tight bool) error {
	if bytes > 1<<40 || s.credit > 1<<40 {
		return violation("it granted %d bytes of credit", bytes)
	}
	s.credit, s.wanted = s.credit+int64(bytes), false
	s.eager = s.eagerLimit
	if tight {
		s.eager = min(s.eager, wire.Overhead)
	}
	return nil
}

func (s *Session) onRecall() {
	if spare := s.credit - wire.Floor; spare > 0 && s.peer.queue.head == nil {
		s.credit -= spare
		s.control(wire.KindReturn, 0, uint64(spare))
	}
}

func (s *Session) spend(cost int64) error {
	if s.granted -= cost; s.granted < 0 {
		return errOverdrawn
	}
	if s.granted < s.low {
		s.replenish()
	}
	return nil
}

func (s *Session) hold(n int64) {
	s.held += n
	s.engine.budget.held += n
}

func (s *Session) release(n int64) {
	s.hold(-n)
	if s.tight {
		s.replenish()
	}
	s.engine.budget.feed()
}

// feed serves the starved in turn, while there is enough.
func (b *budget) feed() {
	for s := b.starved.first(); s != nil; s = b.starved.first() {
		if s.replenish(); s.starving.list != nil {
			return
		}
	}
}

func (s *Session) onWant(bytes uint64) error {
	if bytes > link.MaxFrame+wire.Overhead {
		return violation("it wants %d bytes of credit for one frame", bytes)
	}
	if int64(bytes) > s.granted { // or else enough is on its way
		s.want, s.window = int64(bytes), min(2*s.window, maxWindow)
		s.replenish()
	}
	return nil
}

func (s *Session) onReturn(bytes uint64) error {
	if bytes > uint64(s.granted) {
		return errOverdrawn
	}
	s.granted -= int64(bytes)
	s.window, s.low = firstWindow, s.granted/2
	s.reckon()
	s.engine.budget.feed()
	return nil
}

func (s *Session) reckon() {
	s.engine.budget.charged += s.granted - s.charged
	s.charged = s.granted
}

// replenish grants what the budget allows. Whole messages may fill seven eighths
// of it, and one peer's half; past that the peer is told to announce, with a
// further eighth for that.
func (s *Session) replenish() {
	if s.state == closed {
		return
	}
	b := &s.engine.budget
	s.reckon()
	s.starving.leave()
	free, has, need := b.limit-b.held-b.charged, s.held+s.granted, s.want-s.granted
	common, own := free-b.limit/8, b.limit/2-has
	enough := need
	if s.tight {
		enough = max(need, b.limit/16) // so that it does not flap
	}
	if room := min(common, own); room >= enough {
		if s.held == 0 && s.low > 0 { // it keeps sending, and we keep up
			s.window = min(2*s.window, maxWindow)
		}
		s.grant(max(need, min(s.window-s.granted, room/4)), false)
		return
	}
	if need <= 0 && !s.tight {
		s.low = 0 // the peer will ask
		return
	}
	allowed := max(min(free, b.limit*5/8-has), wire.Floor-has)
	if need > 0 && allowed >= need {
		s.grant(min(allowed, max(need, tightWindow)), true)
	} else {
		s.grant(0, true)
	}
	if common < enough && has < b.limit*5/8 {
		b.starved.push(&s.starving, s)
		b.recall()
	}
}

func (s *Session) grant(n int64, tight bool) {
	n = max(n, 0)
	if tight == s.tight && (n == 0 || s.want == 0 && n < wire.Floor) {
		s.low = 0
		return
	}
	s.granted += n
	s.reckon()
	s.want, s.tight, s.low = 0, tight, s.granted/2
	if s.granted > 2*wire.Floor && !tight && s.lending.list == nil {
		s.engine.budget.lenders.push(&s.lending, s)
	}
	var code uint8
	if tight {
		code = wire.Tight
	}
	s.control(wire.KindCredit, code, uint64(n))
}

// recall asks the peers that were granted much to give back what they have not used.
func (b *budget) recall() {
	for s := b.lenders.first(); s != nil; s = b.lenders.first() {
		s.lending.leave()
		s.control(wire.KindRecall, 0, 0)
	}
}
