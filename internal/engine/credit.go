package engine

import (
	"cmp"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// A receiver must keep a message that no receive has asked for, and an event that
// the program has not read, so a fast sender could use up its memory. The sender
// therefore pays for each of them with credit, and waits when it has none.
//
// The receiver grants credit from one budget, which covers both what it keeps and
// what it has granted and not yet seen spent. When that runs short it throttles the
// sender, which then sends by rendezvous, since an RTS takes little room. However
// short the budget is, a peer may have wire.MinCredit and the floors of floor.go. So
// the bound is the budget plus wire.PeerReserve for each peer.

// A window is how much credit a peer is kept supplied with. It trades the budget
// that busy peers tie up against Credit frames and stalls.
const (
	firstWindow     = 256 << 10
	maxWindow       = 4 << 20
	throttledWindow = 64 * wire.Overhead
)

var errOverdrawn = violation("it sent more than its credit")

// budget is one engine's account. The limit is on the sum for its endpoint, commons.used.
type budget struct {
	*commons
	bit        uint64 // the engine's, among its siblings
	limit      int64
	share      int64         // the most that one peer may hold
	held       int64         // by messages and events
	charged    int64         // the sum of the sessions' charged
	waiting    list[Session] // starved, they wait for others to give budget back
	recallable list[Session] // they may have credit to give back
	departed   departed
}

// newBudget's default share lets one peer's eager messages take half. So a lone sender
// has a deep queue, and one that floods leaves the others room.
func newBudget(c *commons, limit, share int64) budget {
	return budget{commons: c, bit: 1, limit: limit, share: min(cmp.Or(share, limit-limit/8*3), limit)}
}

// eagerShare is the part of a peer's share that eager messages may fill.
func (b *budget) eagerShare() int64 { return b.share - b.share/5 }

// credits is a session's part of the accounts.
type credits struct {
	credit        int64 // what we may spend
	requested     bool  // a CreditRequest is unanswered
	peerThrottles bool
	consumes      bool   // the peer has a Consumer, so streams need no credit
	throttled     bool   // we throttle the peer
	departure     uint32 // its place among those of the endpoint, once it has departed; it wraps

	granted int64 // what the peer may spend, as far as we have heard
	low     int64 // grant more when granted falls below this
	charged int64 // granted, when it was last added to the budget
	held    int64
	window  int64
	needed  int64 // what the peer is waiting to afford
	floors  *floors

	starvedEntry node[Session]
	budgetEntry  node[Session] // in budget.recallable, or once it is closed in budget.departed
}

// afford reports whether there is credit for op's request, and asks for it if not.
func (s *Session) afford(op *Op, cost int64) bool {
	return cost <= s.credit || s.affordOnFloor(op, cost)
}

func (s *Session) requestCredit(cost int64) {
	if !s.requested {
		s.requested = true
		s.peer.counts.CreditStalls++
		s.control(wire.KindCreditRequest, 0, uint64(cost))
	}
}

func (s *Session) onCredit(bytes uint64, throttled bool) error {
	if bytes > 1<<40 || s.credit > 1<<40 {
		return violation("it granted %d bytes of credit", bytes)
	}
	s.credit += int64(bytes)
	s.requested, s.peerThrottles, s.eager = false, throttled, s.eagerLimit
	s.peer.waiting.unpark()
	if throttled {
		s.eager = min(s.eager, wire.Overhead)
	} else {
		s.peer.waiting.forgetQueries()
	}
	return nil
}

func (s *Session) onCreditRecall() {
	if spare := s.credit - wire.MinCredit; spare > 0 && s.peer.waiting == nil {
		s.credit -= spare
		s.control(wire.KindCreditReturn, 0, uint64(spare))
	}
}

// debit checks that the peer could afford a request. The caller then holds what it
// keeps of the request, and calls settle.
func (s *Session) debit(a account, cost int64) error {
	if a == sharedPool {
		s.granted -= cost
		if s.granted < 0 {
			return errOverdrawn
		}
		return nil
	}
	f := &s.needFloors()[a]
	f.used += cost
	if f.used > wire.ClassFloor || a == wire.ClassStream { // a Consumer's messages are not debited
		return errOverdrawn
	}
	return nil
}

// settle gives the peer the credit that it is due after a request.
func (s *Session) settle(a account) {
	if a != sharedPool || s.granted < s.low {
		s.repay(a)
	}
}

func (s *Session) repay(a account) {
	if a == sharedPool {
		s.replenish()
	} else {
		s.refill(a)
	}
}

// hold counts n bytes that a request of the peer's keeps in use here.
func (s *Session) hold(a account, n int64) {
	s.held += n
	s.engine.budget.held += n
	s.engine.commons.used.Add(n)
	if a != sharedPool {
		s.floors[a].held += n
	}
	if s.departed() {
		s.heldChanged(n)
	}
}

func (s *Session) release(a account, n int64) {
	s.hold(a, -n)
	if a != sharedPool {
		s.refill(a)
	}
	if s.throttled {
		s.replenish()
	}
	s.engine.budget.freed()
}

// freed follows a fall in what is used of the budget.
func (b *budget) freed() {
	if b.waiting.head != nil || b.starved.Load() != 0 {
		b.serveStarved()
		b.serveSiblings()
	}
}

func (b *budget) serveSiblings() {
	if b.unserved.Load()&^b.bit != 0 {
		b.mail(b.unserved.And(b.bit)&^b.bit, func(e *Engine) { e.budget.serveStarved() })
	}
}

// serveStarved replenishes the starved sessions, oldest first, while there is enough.
func (b *budget) serveStarved() {
	used := b.used.Load()
	for s := b.waiting.first(); s != nil; s = b.waiting.first() {
		s.replenish()
		if s.starvedEntry.list != nil {
			break
		}
	}
	b.noteStarved(used)
}

// noteStarved tells the engine's siblings whether it has starved sessions. used is what was
// seen to be in use, of which they may have freed some before they could know.
func (b *budget) noteStarved(used int64) {
	if b.waiting.head == nil {
		if b.starved.Load()&b.bit != 0 {
			b.starved.And(^b.bit)
		}
		return
	}
	first := b.starved.Or(b.bit)&b.bit == 0
	if len(b.all()) == 1 {
		b.unserved.Or(b.bit)
		return
	}
	if b.unserved.Or(b.bit)&b.bit == 0 || first {
		b.mail(^b.bit, func(e *Engine) { e.budget.recall() })
		if b.used.Load() < used {
			b.mail(b.bit, func(e *Engine) { e.budget.serveStarved() })
		}
	}
}

// reserve charges n bytes of new credit, unless siblings have taken that room since used was seen.
func (b *budget) reserve(n, used int64) bool {
	for {
		now := b.used.Load()
		if n > 0 && now > used && now+n > b.limit {
			return false
		}
		if b.used.CompareAndSwap(now, now+n) {
			b.charged += n
			return true
		}
	}
}

func (s *Session) onCreditRequest(bytes uint64) error {
	if bytes > link.MaxFrame+wire.Overhead {
		return violation("it wants %d bytes of credit for one frame", bytes)
	}
	if int64(bytes) > s.granted { // or else enough is on its way
		s.needed, s.window = int64(bytes), min(2*s.window, maxWindow)
		s.replenish()
	}
	return nil
}

func (s *Session) onCreditReturn(bytes uint64) error {
	if bytes > uint64(s.granted) {
		return errOverdrawn
	}
	s.granted -= int64(bytes)
	s.window, s.low = firstWindow, s.granted/2
	s.recharge()
	s.engine.budget.freed()
	return nil
}

// recharge brings the budget up to date with what the peer has spent. To do that
// for each message would slow the small ones, and in between the budget only errs
// on the safe side.
func (s *Session) recharge() {
	s.engine.budget.charged += s.granted - s.charged
	s.engine.commons.used.Add(s.granted - s.charged)
	s.charged = s.granted
}

// replenish grants what the budget allows.
//
// If eager messages could fill the budget, the one that a program waits for might
// never get in, and one peer could shut the others out. So they may fill seven
// eighths of it, and four fifths of one peer's share. Past either mark the peer is
// throttled, and has the rest for RTSs.
func (s *Session) replenish() {
	if s.state == closed {
		return
	}
	if !s.mayGrant() {
		s.low = 0
		return
	}
	b := &s.engine.budget
	s.recharge()
	s.starvedEntry.leave()
	used := b.used.Load()
	defer b.noteStarved(used)
	free, has, need := b.limit-used, s.held+s.granted, s.needed-s.granted
	common, own := free-b.limit/8, b.eagerShare()-has
	enough := need
	if s.throttled {
		enough = max(need, min(b.limit/16, b.share/10)) // or each message that is read would end the throttling, and the next start it
	}
	if room := min(common, own); room >= enough {
		if s.throttled && s.prefetchAll() { // the messages that waited come first
			s.replenish()
			return
		}
		if s.held == 0 && s.low > 0 { // it keeps sending, and we keep up
			s.window = min(2*s.window, maxWindow)
		}
		s.grant(max(need, min(s.window-s.granted, room/4)), false, used)
		return
	}
	if need <= 0 && !s.throttled {
		s.low = 0 // the peer will ask
		return
	}
	// Departed peers lose messages once they hold the whole budget, so it must not be granted to the last byte.
	free -= min(b.cost.Load(), b.limit/8)
	allowed := max(min(free, b.share-has), wire.MinCredit-has)
	if need > 0 && allowed >= need {
		s.grant(min(allowed, max(need, throttledWindow)), true, used)
	} else {
		s.grant(0, true, used)
	}
	if common < enough && has < b.share {
		s.starvedEntry.leave()
		b.waiting.push(&s.starvedEntry, s)
		b.noteStarved(used)
		b.recall()
		s.engine.wantTick()
	}
}

func (s *Session) grant(n int64, throttled bool, used int64) {
	n = max(n, 0)
	if throttled == s.throttled && (n == 0 || s.needed == 0 && n < wire.MinCredit) { // not worth a frame
		s.low = 0
		return
	}
	if !s.engine.budget.reserve(n, used) {
		s.replenish()
		return
	}
	s.granted, s.charged = s.granted+n, s.charged+n
	s.needed, s.throttled, s.low = 0, throttled, s.granted/2
	if s.granted > 2*wire.MinCredit && !throttled && s.budgetEntry.list == nil {
		s.engine.budget.recallable.push(&s.budgetEntry, s)
	}
	var code uint8
	if throttled {
		code = wire.Throttled
	} else {
		s.queried = false
	}
	s.control(wire.KindCredit, code, uint64(n))
}

// recall asks the peers that were granted much to give back what they have not used.
func (b *budget) recall() {
	for s := b.recallable.first(); s != nil; s = b.recallable.first() {
		s.budgetEntry.leave()
		s.control(wire.KindCreditRecall, 0, 0)
	}
}
