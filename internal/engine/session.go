package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// Session is the protocol on one Conn. A Driver calls its exported methods.
type Session struct {
	conn        link.Conn
	peer        *Peer // nil until the connection is welcomed
	engine      *Engine
	watcher     Watcher
	state       sessionState
	quiet       bool // the Driver need not hear of writes
	polling     bool
	draining    bool // that Poll is not the Driver's
	unflushed   bool
	full        bool // the link refused a write
	retry       bool // the queue may move, for a reason other than a frame
	syncing     bool // a Sync is unanswered
	unconfirmed bool // the peer may not have seen our Welcome
	queried     bool // the peer awaits a Ready
	grantDue    bool // credit waits for other frames to go with
	noticing    bool // it is stalled or may become so, and has stalls: see stall.go
	eager       int  // the longest message to send without a rendezvous now

	sent, acked      uint64       // our requests
	confirmed        uint64       // those of them that the link knew to have arrived, when last asked
	handoff          link.Handoff // of our requests
	received, ackDue uint64       // the peer's
	credits
	*stalls
	absence *absence // nil until the lock is first released for it

	backlog []byte // control frames that found no room, each after its length
	owed    int    // how much of the backlog the peer's frames caused

	unsent      list[Op] // eager sends that the link has yet to hand off
	unacked     list[Op] // those that wait for an Ack
	streams     *flowSet // transfers whose bytes go to the link
	copies      *flowSet // transfers whose bytes this side copies
	lead        int64    // how far queued requests have got ahead of streams, in bytes
	accesses    [3]int16 // the writes, atomics and reads in pending
	lists       lists
	speculative bool              // the bytes of the arriving RTS follow it
	expected    bool              // the peer's last CTS came from a receive that was waiting
	pending     inFlight[Op]      // RTSs and accesses, by sequence number
	requests    int               // accesses with no Reply yet
	abandoned   int               // those of them that were cancelled
	streamed    int               // accesses in flight that later frames could pass
	inbound     inFlight[Message] // the peer's RTSs, by sequence number
	serving     map[uint64]*Op    // the peer's streamed accesses
	landings    inFlight[Op]
	landing     *Op    // the last one used
	transfers   uint64 // how many our CTSs have numbered
	arriving    uint64 // the RTS that is being taken in, or 0

	mapped   map[uint64]*mapping // the peer's regions, by key
	recent   mapping
	maps     mapRequests
	buffers  *sharedBuffers
	shared   map[*Region]struct{} // ours that it has mapped
	leases   map[uint64]*lease    // as mapped and shared, on an RDMA link
	lent     map[*Region]*lending
	leased   list[Op]       // accesses under way by lease
	closing  *closingWindow // the latest, which leads to the others
	direct   link.Direct
	sharer   link.Sharer
	gateway  link.Gateway
	traits   link.Traits
	hello    *link.Hello // until it has a Peer
	remote   identity
	decides  bool   // this side sends the Welcome
	counted  bool   // it is in Engine.instances
	tenant   bool   // see Config.Tenancy
	welcome  uint64 // the number of the peer's Welcome
	dialler  *Peer
	attached node[Session]
	greeting node[Session]

	eagerLimit int
}

type sessionState uint8

const (
	open      sessionState = iota
	greeting               // waits for the peer's first frame
	closing                // sends what was injected
	lingering              // has sent its last frame, and waits for that to arrive
	closed
)

// maxOwed bounds the answers kept for a peer that asks and does not read. One
// that keeps to wire.MaxRequests and its credit stays far below it.
const maxOwed = 16 << 20

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", fault.Protocol, fmt.Sprintf(format, args...))
}

// Start starts the link, as link.Conn.Start does.
func (s *Session) Start(wake func()) link.Traits {
	s.traits = s.conn.Start(wake)
	return s.traits
}

// SetQuiet says whether the Driver can do without Watcher.Wrote.
func (s *Session) SetQuiet(quiet bool) { s.quiet = quiet }

func (s *Session) wrote() {
	if !s.quiet {
		s.notifyDriver()
	}
}

func (s *Session) notifyDriver() {
	s.unflushed = true
	if !s.polling && s.state != closed {
		s.watcher.Wrote()
	}
}

// Flush sends what was written. The Driver may call it from Watcher.Wrote, in the middle
// of the engine's work, so it completes nothing. Nor does Arm.
func (s *Session) Flush() {
	if !s.unflushed || s.state == closed || s.absent() {
		return
	}
	if s.grantDue {
		s.grantAlong()
	}
	s.unflushed = false
	s.conn.Flush()
}

// Poll takes in what has arrived, sends what can leave, and reports whether
// anything moved. ready is passed to the link.
func (s *Session) Poll(ready bool) bool {
	if s.state == closed {
		return false
	}
	s.polling = true
	kept := len(s.backlog)
	moved, err := s.conn.Poll(s, ready)
	if s.absence != nil {
		s.rejoin() // the last Landing may have got nothing
	}
	if err == nil && (s.ackDue != 0 || s.full || s.retry || s.state != open || s.unsent.head != nil || s.closing != nil || s.streams != nil || s.copies != nil || s.peer.waiting != nil) {
		s.owed += len(s.backlog) - kept
		if s.owed > maxOwed {
			err = violation("it asks without reading the answers")
		}
		moved = s.pump() || moved
	}
	if s.absence != nil && err == nil {
		s.sendRefused()
		err = s.absence.failure
	}
	if err != nil {
		s.end(err)
		return true
	}
	s.polling = false
	if s.unflushed {
		s.Flush()
	}
	if s.state == lingering && len(s.backlog) == 0 && s.closing == nil && !s.overtakable() && s.conn.Reached(link.Arrived) {
		s.end(nil)
		return true
	}
	return moved
}

// pump writes whatever was waiting: answers, then requests, then bulk data. A long
// run of requests would then take all the room on a slow link, so once they are a
// quantum ahead, bulk data goes first.
func (s *Session) pump() (moved bool) {
	s.full, s.retry = false, false
	if s.closing != nil {
		moved = s.closeWindows(false)
	}
	if s.unsent.head != nil {
		moved = s.completeHandedOff() || moved
	}
	moved = s.sendBacklog() || moved
	s.acknowledge()
	if s.lead >= quantum && !s.full {
		moved = s.advance(&s.streams) || moved
	}
	moved = s.sendQueued() || moved
	if s.state == closing && s.peer.waiting == nil {
		s.abandon(s.peer.err) // no answer follows a Goodbye
		s.excuseNext(0)
		s.sendLast(&wire.Control{Kind: wire.KindGoodbye, Words: [3]uint64{s.received}})
		return true
	}
	moved = s.advance(&s.copies) || moved
	s.sendRefused()
	return !s.full && s.advance(&s.streams) || moved
}

func (s *Session) sendQueued() bool {
	// A request must not pass a Withdraw, which makes room for it at the peer.
	return (s.state == open || s.state == closing) && s.peer.waiting != nil && len(s.backlog) == 0 && s.startQueued()
}

func (s *Session) acknowledge() {
	if s.ackDue != 0 {
		s.control(wire.KindAck, 0, s.ackDue)
		s.ackDue = 0
	}
}

// Arm prepares for a time with no Poll, as link.Conn.Arm does.
func (s *Session) Arm() link.Wait {
	if s.state == closed {
		return link.Wait{After: link.Forever}
	}
	s.Flush()
	if s.absent() || s.copies != nil || s.retry || !s.full && s.streams != nil {
		return link.Wait{}
	}
	wait := s.conn.Arm(s.full) // which may itself send
	if op := s.unsent.first(); op != nil && s.handedOff(op.seq) {
		return link.Wait{}
	}
	if s.closing != nil {
		wait.After = min(wait.After, 100*time.Microsecond) // no event says that a window has closed
	}
	if s.state == lingering && !s.full && !s.overtakable() {
		wait.After = min(wait.After, 2*time.Millisecond) // no event says that a link has drained
	}
	return wait
}

func (s *Session) onFrame(frame []byte) error {
	if len(frame) == 0 {
		return violation("it sent an empty frame")
	}
	if s.noticing {
		s.heard()
	}
	kind := wire.Kind(frame[0])
	switch {
	case s.peer == nil:
		return s.onGreeting(kind, frame)
	case kind == wire.KindMessage:
		return s.onMessage(frame)
	case kind == wire.KindRTS:
		return s.onRTS(frame)
	case kind == wire.KindWrite || kind == wire.KindRead || kind == wire.KindAtomic:
		return s.onAccess(kind, frame)
	case kind.IsControl():
		return s.onControl(kind, frame)
	}
	return violation("it sent a frame of unknown kind %d", kind)
}

var errGoodbye = errors.New("it closed the connection")

func (s *Session) onControl(kind wire.Kind, frame []byte) error {
	var c wire.Control
	if err := c.Parse(kind, frame); err != nil {
		return err
	}
	s.unconfirmed = false
	word := c.Words[0]
	switch kind {
	case wire.KindReply:
		return s.onReply(word, wire.Status(c.Code), c.Payload)
	case wire.KindCTS:
		s.expected = c.Code == wire.Expected
		return s.onCTS(word, c.Words[1], c.Words[2])
	case wire.KindFIN:
		return s.onFIN(word)
	case wire.KindOffer:
		return s.onOffer(word, c.Payload)
	case wire.KindPulled:
		return s.onPulled(word, c.Code == wire.Declined)
	case wire.KindWithdraw:
		s.onWithdraw(word)
	case wire.KindAck:
		return s.onAck(word)
	case wire.KindSync:
		if s.state == open {
			s.ackDue = 0
			s.control(wire.KindAck, 0, s.received) // even of nothing, since it also shows life
		}
	case wire.KindCredit:
		return s.onCredit(word, c.Code == wire.Throttled)
	case wire.KindCreditRequest:
		return s.onCreditRequest(word)
	case wire.KindCreditRecall:
		s.onCreditRecall()
	case wire.KindCreditReturn:
		return s.onCreditReturn(word)
	case wire.KindRefill:
		return s.onRefill(wire.Class(c.Code), word)
	case wire.KindQuery:
		s.onQuery(wire.Space(c.Code), word)
	case wire.KindReady:
		s.onReady(wire.Space(c.Code), word, c.Words[1])
	case wire.KindMap:
		return s.onMap(&c)
	case wire.KindUnmap:
		return s.onUnmap(&c)
	case wire.KindGoodbye:
		s.completeUnsent(word) // its Goodbye may come before the link's news of them
		return errGoodbye
	case wire.KindVacated:
		s.peer.vacated = true
	default:
		if s.remote != s.engine.self { // an endpoint hears its own Welcome
			return violation("it greeted us twice")
		}
	}
	return nil
}

// reserve borrows room for a request.
func (s *Session) reserve(n int) []byte {
	frame := s.conn.Reserve(n)
	if frame == nil {
		s.full = true
	}
	return frame
}

// commit sends op's reserved request.
func (s *Session) commit(op *Op, cost int64) {
	s.conn.Commit()
	s.issue(op, cost)
}

// issue pays for op's request, gives it its sequence number, and takes op out of its flow.
func (s *Session) issue(op *Op, cost int64) {
	s.pay(op.class(), cost)
	s.sent++
	op.seq = s.sent
	op.place.leave()
	s.wrote()
}

// control sends a control frame of at most one word.
func (s *Session) control(kind wire.Kind, code uint8, word uint64) {
	s.send(&wire.Control{Kind: kind, Code: code, Words: [3]uint64{word}})
}

// send sends a control frame, or keeps it in the backlog. If an answer had to wait for
// room before the next frame was read, two peers with full links would deadlock.
func (s *Session) send(c *wire.Control) {
	if s.state >= lingering {
		return
	}
	size := c.Size()
	if len(s.backlog) == 0 {
		if frame := s.conn.Reserve(size); frame != nil {
			c.Put(frame)
			s.conn.Commit()
			s.wrote()
			return
		}
	}
	at := len(s.backlog) + 2
	s.backlog = slices.Grow(binary.LittleEndian.AppendUint16(s.backlog, uint16(size)), size)[:at+size]
	c.Put(s.backlog[at:])
	s.full = true
	s.wrote()
}

func (s *Session) sendBacklog() (moved bool) {
	rest := s.backlog
	for len(rest) > 0 {
		size := int(binary.LittleEndian.Uint16(rest))
		frame := s.reserve(size)
		if frame == nil {
			break
		}
		copy(frame, rest[2:2+size])
		s.conn.Commit()
		rest, moved, s.unflushed = rest[2+size:], true, true
	}
	if len(rest) == 0 && cap(s.backlog) <= 16<<10 {
		rest = s.backlog[:0]
	} else if len(rest) == 0 {
		rest = nil
	}
	s.backlog, s.owed = rest, min(s.owed, len(rest))
	return moved
}
