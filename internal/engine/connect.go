package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// Two endpoints may dial each other at once. With two connections their messages
// could pass each other, so they must end with one. One endpoint therefore decides:
// it sends Welcome on the first connection and Refuse on any other.
//
// A handshake that succeeded at one end may still be dropped at the other, because the
// dial was cancelled, or the listener ran short of descriptors or evicted it. So the
// endpoint that does not decide speaks first: its Attached promises that it will take a
// Welcome, and the other decides only then. No Peer has a connection until both engines
// hold it, so one that ends sooner has carried nothing, and is dialled again.

type identity struct {
	id      link.ID
	context uint16
}

// Rejection is the error of a connection that the other application refused.
type Rejection struct{ Data []byte }

func (*Rejection) Error() string { return "connection refused: the peer rejected it" }
func (*Rejection) Unwrap() error { return fault.Refused }

var (
	errDuplicate = errors.New("it still holds an earlier connection to us")
	errReplaced  = errors.New("it connected again, or another process now has its address")
	errFull      = fmt.Errorf("%w: it has as many peers as its MaxPeers allows", fault.Refused)
)

// Attach takes over a connection. dialled is the Peer that it was dialled for,
// or nil if it came in. The endpoint with the lower identity decides, but of
// link.Connected endpoints the one that accepts does, at once, and sends data.
func (e *Engine) Attach(conn link.Conn, hello link.Hello, dialled *Peer, data []byte) {
	remote := identity{hello.ID, hello.From}
	if dialled != nil {
		remote.context = dialled.Context
	} else if e.closed != nil || e.vacated {
		conn.Close() // its dialler tries again, and may find a successor
		return
	}
	s := e.newSession(conn, dialled)
	if s == nil {
		return
	}
	s.hello, s.remote = &hello, remote
	s.hello.From = remote.context
	s.setTenant(true)
	if !s.count() {
		s.refuseFull()
		return
	}
	if e.revive && hello.Standing == link.Confirmed { // the last holder of the address would displace s, if it greeted later
		for _, other := range s.earlier(func(o *Session) bool {
			return o.hello.Standing == link.Confirmed && o.hello.Name == hello.Name && o.hello.ID != hello.ID
		}) {
			other.evict()
		}
	}
	switch order := cmp.Or(bytes.Compare(e.self.id[:], remote.id[:]), cmp.Compare(e.self.context, remote.context)); {
	case hello.Purpose == link.Connected && dialled != nil, hello.Purpose != link.Connected && s.gateway != nil:
		// The other end decides without waiting to hear from us.
	case hello.Purpose == link.Connected || order == 0:
		s.decide(data)
		return
	case order < 0:
		s.decides = true
	default:
		s.send(&wire.Control{Kind: wire.KindAttached})
	}
	e.greeting.push(&s.greeting, s)
	s.wrote()
}

// decide welcomes a connection that both engines hold, unless they have another.
func (s *Session) decide(data []byte) {
	e := s.engine
	if e.sessions[s.remote] != nil || e.closed != nil && !s.wasDialled() {
		s.sendLast(&wire.Control{Kind: wire.KindRefuse, Code: wire.Duplicate})
		s.redial(errDuplicate)
		return
	}
	polling := s.polling
	s.polling = true // so that the first credit leaves in one write with the Welcome
	e.welcomes++
	s.send(&wire.Control{Kind: wire.KindWelcome, Words: [3]uint64{e.welcomes}, Payload: data})
	s.unconfirmed = s.hello.Purpose != link.Connected
	s.adopt(nil)
	s.polling = polling
	s.wrote()
}

// HasRoomFor reports whether MaxPeers allows a connection with that endpoint.
func (e *Engine) HasRoomFor(id link.ID) bool {
	return e.maxPeers == 0 || e.commons.peers.Load() < int64(e.maxPeers) || e.instances[id] > 0 || id == e.self.id
}

// count gives s a place among MaxPeers, if there is one. It takes one before its first frame, since after
// an Attached it is too late to refuse. The sessions with one endpoint share a place.
func (s *Session) count() bool {
	e := s.engine
	if e.maxPeers == 0 || s.remote.id == e.self.id {
		return true
	}
	if e.instances[s.remote.id] == 0 && e.commons.peers.Add(1) > int64(e.maxPeers) {
		e.commons.peers.Add(-1)
		return false
	}
	s.counted = true
	e.instances[s.remote.id]++
	return true
}

// setTenant tells Config.Tenancy whether s keeps its remote endpoint in this engine.
func (s *Session) setTenant(tenant bool) {
	if tenancy := s.engine.tenancy; tenancy != nil && s.tenant != tenant {
		s.tenant = tenant
		tenancy(s.remote.id, tenant)
	}
}

// uncount frees the place of a session that is over, or only has its last frames to send.
func (s *Session) uncount() {
	if !s.counted {
		return
	}
	s.counted = false
	instances := s.engine.instances
	instances[s.remote.id]--
	if instances[s.remote.id] == 0 {
		delete(instances, s.remote.id)
		s.engine.commons.peers.Add(-1)
	}
}

func (s *Session) refuseFull() {
	s.sendLast(&wire.Control{Kind: wire.KindRefuse, Code: wire.Full})
	if s.wasDialled() {
		s.dialler.lose(fmt.Errorf("%w: this endpoint has the %d peers that its MaxPeers allows", fault.Refused, s.engine.maxPeers))
	}
	s.dialler = nil
}

// Vacate tells each peer that the endpoint has given up its address. From then on the
// engine takes only the connections that it dials.
func (e *Engine) Vacate() {
	if e.vacated {
		return
	}
	e.vacated = true
	for _, p := range e.Peers() {
		if p.session != nil {
			p.session.control(wire.KindVacated, 0, 0)
		}
	}
}

// Reject refuses an incoming connection, with data for the dialler's Rejection.
func (e *Engine) Reject(conn link.Conn, data []byte) {
	if s := e.newSession(conn, nil); s != nil {
		s.sendLast(&wire.Control{Kind: wire.KindRefuse, Code: wire.Rejected, Payload: data})
	}
}

func (e *Engine) newSession(conn link.Conn, dialled *Peer) *Session {
	s := &Session{conn: conn, engine: e, state: greeting, dialler: dialled}
	var err error
	s.watcher, err = e.driver.Watch(s)
	if err != nil {
		conn.Close()
		if s.wasDialled() {
			dialled.lose(lost(err))
		}
		return nil
	}
	s.direct, _ = conn.(link.Direct)
	s.sharer, _ = conn.(link.Sharer)
	s.gateway, _ = conn.(link.Gateway)
	s.eagerLimit = min(e.eagerLimit, s.traits.MaxFrame-128)
	s.eager, s.credit, s.granted, s.window = s.eagerLimit, wire.MinCredit, wire.MinCredit, firstWindow
	e.attached.push(&s.attached, s)
	return s
}

// earlier lists the chosen sessions that came before s and still wait for the peer's first frame.
func (s *Session) earlier(chosen func(*Session) bool) (list []*Session) {
	for n := s.engine.greeting.head; n != nil && n.item != s; n = n.next {
		if chosen(n.item) {
			list = append(list, n.item)
		}
	}
	return list
}

// wasDialled reports whether a Peer still waits for this connection.
func (s *Session) wasDialled() bool { return s.dialler != nil && s.dialler.dialling }

// redial serves a Peer whose connection was turned away, with the one that its endpoint
// has already or with another dial.
func (s *Session) redial(cause error) {
	if s.wasDialled() {
		if other := s.engine.sessions[s.remote]; other != nil && other.state == open && errors.Is(cause, errDuplicate) {
			s.dialler.Merge(other.peer)
		} else {
			s.engine.owner.Dial(s.dialler, lost(cause))
		}
	}
	s.dialler = nil
}

// onGreeting takes the peer's first frame.
func (s *Session) onGreeting(kind wire.Kind, frame []byte) error {
	if s.state != greeting {
		return nil
	}
	want := wire.KindWelcome
	if s.decides {
		want = wire.KindAttached
	}
	if kind != want && kind != wire.KindRefuse {
		return violation("it sent a frame of kind %d before its greeting", kind)
	}
	var c wire.Control
	if err := c.Parse(kind, frame); err != nil {
		return err
	}
	switch {
	case len(c.Payload) > link.MaxData:
		return violation("its greeting has %d bytes of data", len(c.Payload))
	case kind == wire.KindAttached:
		s.decide(nil)
		return nil
	case kind == wire.KindRefuse && c.Code == wire.Duplicate:
		return errDuplicate
	case kind == wire.KindRefuse && c.Code == wire.Full:
		return errFull
	case kind == wire.KindRefuse:
		return &Rejection{Data: slices.Clone(c.Payload)}
	}
	// An earlier connection may hold an earlier Welcome, and the messages after it.
	for _, other := range s.earlier(func(other *Session) bool { return other.remote == s.remote }) {
		other.drain()
	}
	current := s.engine.sessions[s.remote]
	s.welcome = c.Words[0]
	if current != nil && current.welcome > s.welcome {
		return errDuplicate // this Welcome was slow to arrive, and the peer has long left it
	}
	current.evict()
	s.adopt(slices.Clone(c.Payload))
	return nil
}

// evict ends a session that the peer has left, after taking in what it had sent.
func (s *Session) evict() {
	if s != nil {
		s.drain()
		s.end(errReplaced)
	}
}

// drain takes in what has arrived, without waiting for the Driver to poll.
func (s *Session) drain() {
	s.draining = true
	for i := 0; i < 1<<16 && s.Poll(true); i++ {
		continue
	}
	s.draining = false
	s.reschedule()
}

// adopt makes a welcomed connection some Peer's.
func (s *Session) adopt(data []byte) {
	e, p := s.engine, s.dialler
	if !s.wasDialled() {
		p = e.owner.Admit(*s.hello)
		if p.last != nil {
			p.last.evict()
			p = e.owner.Admit(*s.hello)
		}
	}
	s.greeting.leave()
	proved := s.hello.Identity
	p.noteProvider(s.hello.Detour)
	s.peer, s.dialler, s.hello = p, nil, nil
	p.last, p.dialling, p.vacated = s, false, false
	p.activate()
	e.sessions[s.remote] = s
	p.err = p.Err()
	if p.err == nil {
		s.state, p.session = open, s
		s.replenish()
		if e.vacated {
			s.control(wire.KindVacated, 0, 0)
		}
		e.owner.Connected(p, proved, data)
	} else {
		s.state = closing
		s.abandon(p.err)
	}
	s.reschedule()
}

// sendLast sends the session's last frame.
func (s *Session) sendLast(last *wire.Control) {
	s.send(last)
	s.state = lingering
	s.greeting.leave()
	s.uncount()
	s.reschedule()
}

// overtakable reports whether the peer may not have read our Welcome yet. If we closed
// this session and welcomed another, the peer could read the two in the wrong order, and
// drop the new connection for the old. So such a session stays, and thereby refuses
// others, until the peer has answered or hung up.
func (s *Session) overtakable() bool {
	return s.unconfirmed && s.received == 0 && s.engine.closed == nil
}

// abandon ends all that is in flight on the session, which is no longer open.
func (s *Session) abandon(err error) {
	s.uncount()
	if s.gateway != nil {
		s.gateway.Leave()
	}
	for _, op := range s.started() {
		s.withdraw(op, err)
	}
	for _, op := range inOrder(s.serving) {
		delete(s.serving, op.seq)
		s.closeWindow(op.takeWindow(), op.offered, nil)
		_ = op.halt(nil) // nobody is left to tell
		op.Free()
	}
	var receives []*Op
	for _, m := range s.inbound.inOrder() {
		if op := m.forget(err); op != nil {
			receives = append(receives, op)
		}
	}
	s.heard() // nothing is left to stall a receive
	slices.SortFunc(receives, bySeq)
	for _, op := range receives {
		op.queue.enter(op)
	}
	for r := range s.lent {
		s.endLease(r)
	}
	s.dropBuffers()
	for key := range s.mapped {
		s.unmap(key)
	}
}

func lost(cause error) error {
	switch {
	case cause == nil:
		return fault.Closed
	case errors.Is(cause, fault.PeerLost) || errors.Is(cause, fault.Refused):
		return cause
	case errors.Is(cause, io.EOF):
		return fmt.Errorf("%w: its process ended, or dropped the connection", fault.PeerLost)
	}
	return fmt.Errorf("%w: %w", fault.PeerLost, cause)
}

// end closes the connection. Messages that arrived whole can still be received.
func (s *Session) end(cause error) {
	if s.state == closed {
		return
	}
	if s.absent() { // its poller is inside the link
		s.absence.failure = cmp.Or(cause, fault.Closed)
		return
	}
	e, p, err := s.engine, s.peer, lost(cause)
	s.state = closed
	s.attached.leave()
	s.greeting.leave()
	s.uncount()
	if p != nil {
		if s.unsent.head != nil {
			s.completeHandedOff()
		}
		if cause != nil && !Orderly(cause) {
			err = s.noteUnconfirmed(err)
		}
		p.session = nil
		s.abandon(err)
		delete(e.sessions, s.remote)
		s.granted = 0
		s.recharge()
		s.starvedEntry.leave()
		s.budgetEntry.leave()
	}
	s.closeWindows(true)
	s.watcher.Forget()
	s.conn.Close()
	s.conn, s.direct, s.sharer, s.gateway, s.watcher, s.backlog = nil, nil, nil, nil, nil, nil
	s.leases, s.streams, s.copies, s.absence = nil, nil, nil, nil
	switch {
	case p != nil:
		p.last = nil
		p.lose(err)
		s.depart()
		e.budget.freed()
	case !s.wasDialled():
	case cause == nil || errors.Is(cause, fault.Refused) || errors.Is(cause, fault.Protocol):
		s.dialler.lose(err)
	default:
		s.redial(cause)
	}
	if !s.departed() {
		s.setTenant(false)
	}
}

// Orderly reports whether the error of a lost Peer says that it closed on purpose.
func Orderly(err error) bool { return errors.Is(err, errGoodbye) }

// Duplicate reports whether a dial was turned away because the two endpoints have a
// connection already: one that is about to be welcomed, or whose end the peer has yet to see.
func Duplicate(err error) bool { return errors.Is(err, errDuplicate) }
