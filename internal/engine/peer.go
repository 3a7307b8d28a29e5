package engine

import (
	"sync/atomic"

	"github.com/weft/weft/internal/link"
)

// Peer is another endpoint. Operations may be posted to it before it has a
// connection.
type Peer struct {
	session  *Session // nil unless operations may start
	hooked   bool
	dialling bool
	vacated  bool
	gap      bool     // its messages were dropped, and no directed receive has been told
	waiting  *flowSet // the Ops that have yet to leave
	counts   Counts
	number   uint64 // its name in a Queue, which the contexts of one endpoint share
	err      error  // final
	alias    *Peer
	receives list[Op] // the indexed ones that are directed at it
	engine   *Engine
	last     *Session // the one that is open or still closing
	active   node[Peer]
	tally    *ways // nil until there is something to note

	// Name is the address that the Peer was made for.
	Name string
	// Context is the context there, in a scalable endpoint.
	Context uint16
	// Note and Handle are the Owner's own.
	Note   uint64
	Handle Handle
}

// Handle is an Owner's object for a Peer.
type Handle interface{ Peer() *Peer }

// Counts is what has passed between an endpoint and a Peer.
type Counts struct {
	Sent, SentBytes         uint64
	Received, ReceivedBytes uint64
	Reads, ReadBytes        uint64
	Writes, WrittenBytes    uint64
	Atomics                 uint64
	CreditStalls            uint64
}

// peerNumbers are unique in the process, because engines may share a Queue.
var peerNumbers atomic.Uint64

// NewPeer returns a Peer with no connection.
func (e *Engine) NewPeer(name string, context uint16) *Peer {
	return &Peer{engine: e, hooked: e.hook != nil, number: peerNumbers.Add(1), Name: name, Context: context}
}

// Sibling returns a Peer for another context of p's endpoint. A receive that is
// directed at either accepts the messages of both.
func (p *Peer) Sibling(context uint16) *Peer {
	sibling := p.engine.NewPeer(p.Name, context)
	sibling.number = p.number
	return sibling
}

// Engine returns the Engine that p belongs to.
func (p *Peer) Engine() *Engine { return p.engine }

// Resolve returns p, or the Peer that it was merged into.
func (p *Peer) Resolve() *Peer {
	for p.alias != nil {
		p = p.alias
	}
	return p
}

// Err returns why p can never be used again, or nil.
func (p *Peer) Err() error {
	if p.err == nil {
		return p.engine.closed // which knew only the peers that were active
	}
	return p.err
}

// Path returns the provider that p is connected by, or "".
func (p *Peer) Path() string {
	if p.session == nil {
		return ""
	}
	return p.session.traits.Path
}

// ID returns the incarnation that p is connected to, or zero.
func (p *Peer) ID() link.ID {
	if p.session == nil {
		return link.ID{}
	}
	return p.session.remote.id
}

// Conn returns p's connection, or nil, for its statistics alone.
func (p *Peer) Conn() link.Conn {
	if p.session == nil {
		return nil
	}
	return p.session.conn
}

// Counts returns p's running totals.
func (p *Peer) Counts() Counts { return p.counts }

func (p *Peer) count(kind Kind, n int64) {
	switch kind {
	case Read:
		p.counts.Reads++
		p.counts.ReadBytes += uint64(n)
	case Write:
		p.counts.Writes++
		p.counts.WrittenBytes += uint64(n)
	default:
		p.counts.Atomics++
	}
}

// Connect asks the Owner for a connection, unless p has one or has asked.
func (p *Peer) Connect() {
	if p.last != nil || p.dialling || p.Err() != nil {
		return
	}
	p.dialling = true
	p.activate()
	p.engine.owner.Dial(p, nil)
}

// Dialling reports whether p still waits for the connection that it asked for.
func (p *Peer) Dialling() bool { return p.dialling }

// Vacated reports whether the endpoint that p is connected to has stopped listening, so
// that its address may lead to another.
func (p *Peer) Vacated() bool { return p.vacated }

func (p *Peer) activate() {
	if p.active.list == nil {
		p.engine.peers.push(&p.active, p)
	}
}

// Close fails p's pending operations and all later ones with err. Completed and
// injected ones still leave; Owner.Lost follows when they have arrived, or on Fail.
func (p *Peer) Close(err error) {
	if p.err != nil {
		return
	}
	p.err = err
	s := p.session
	p.session = nil
	if s != nil {
		s.acknowledge()
		s.state = closing
		s.abandon(err)
		s.reschedule()
	}
	injected := false
	for _, op := range p.queued() {
		if op.Flags&(Inject|Matched) == Inject {
			injected = true
		} else {
			op.fail(err)
		}
	}
	p.waiting.unpark()
	p.failReceives(err)
	if s == nil && !injected {
		p.lose(err)
	}
}

// Fail drops p's connection, or gives up its dial, with err.
func (p *Peer) Fail(err error) {
	if p.last != nil {
		p.last.end(err)
	} else if p.dialling {
		p.lose(err)
	}
}

// lose ends all that waits on p, which has no session.
func (p *Peer) lose(err error) {
	if p.err == nil && !p.engine.revive {
		p.err = err
	}
	p.dialling = false
	p.active.leave()
	for _, op := range p.queued() {
		op.fail(err)
	}
	p.waiting = nil
	p.failReceives(err)
	p.engine.owner.Lost(p, err)
}

func (p *Peer) failReceives(err error) {
	p.engine.queue.indexAll()
	for op := p.receives.first(); op != nil; op = p.receives.first() {
		op.endReceive(err)
	}
	if consumer := p.engine.consumer; consumer != nil {
		consumer.Lost(p, err)
	}
}

// Drain takes in what has arrived from p, and so finds out whether it has gone.
func (p *Peer) Drain() {
	if p.last != nil {
		p.last.drain()
	}
}

// Merge ends p's dial. All that waits on p, and all that came from it, goes to into, which
// has a connection.
func (p *Peer) Merge(into *Peer) {
	p.alias, p.dialling = into, false
	into.gap = into.gap || p.gap
	p.active.leave()
	for _, op := range p.queued() {
		op.place.leave()
		op.Peer = into
		into.enqueue(op)
	}
	p.waiting = nil
	into.last.reschedule()
	p.engine.owner.Merged(p, into)
	q := p.engine.queue
	if p.counts.Received > 0 { // on an earlier connection
		for _, m := range q.claimAll(p, func(m *Message) bool { return m.From == p }) {
			q.offer(m)
		}
	}
	q.indexAll()
	for op := p.receives.first(); op != nil; op = p.receives.first() {
		op.unpost()
		op.queue.enter(op)
	}
}
