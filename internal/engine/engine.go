package engine

import (
	"cmp"
	"slices"

	"github.com/weft/weft/internal/link"
)

// Config describes an Engine.
type Config struct {
	ID      link.ID
	Context uint16 // which context of a scalable endpoint this is
	Driver  Driver
	Owner   Owner
	Queue   *Queue   // where messages are matched
	Regions *Regions // what peers may reach

	// Budget bounds what unexpected messages hold; zero means DefaultBudget.
	Budget int64
	// PeerBudget bounds one peer's part of it; zero means five eighths.
	PeerBudget int64
	// EagerLimit is the longest message that is sent without a rendezvous.
	// Zero, or more than a link's frames hold, means as much as they hold.
	EagerLimit int
	// MaxPeers bounds the other endpoints that are connected at once. Zero is no bound.
	MaxPeers int
	// Unlocked says that the Driver is a Releaser, and that Peer.Drain is never called.
	Unlocked bool
	// Revive lets a lost Peer connect again, to whoever then has its address.
	Revive bool
	// Denied are the rights that peers lack here, whatever a region grants.
	Denied Rights
	// Events reports every access to Owner.Remote.
	Events bool
	// Hook, if set, sees every operation, and serves the Queue too unless it has one.
	Hook Hook
	// StartTimer asks for one call of Engine.Tick, after TickInterval.
	StartTimer func()
	// OnDrop, if set, hears that messages of a lost peer were dropped. It runs as an Owner's methods do.
	OnDrop func(p *Peer, dropped Dropped)
	// OnDetour, if set, hears once for each peer of each reason for a slower way. It runs as OnDrop does.
	OnDetour func(p *Peer, reason string, unforeseen bool)
	// Tenancy, if set, hears when a session with an endpoint begins, and when it has ended and
	// its last message has gone. Meanwhile that endpoint's connections must come to this engine.
	Tenancy func(id link.ID, begins bool)
}

// Hook watches operations. With one set, no operation takes a path without an Op.
type Hook interface {
	// Posted sees an Op before it starts. To see it end, it wraps the Op's Sink.
	Posted(op *Op)
}

// DefaultBudget is the Budget of an endpoint that sets none.
const DefaultBudget = 64 << 20

// Driver polls sessions.
type Driver interface {
	// Watch calls s.Start, and from then on s.Poll, s.Flush and s.Arm.
	Watch(s *Session) (Watcher, error)
}

// Watcher is a Driver's hold on one session.
type Watcher interface {
	// Wrote says that the session needs a Flush, and then a Poll or an Arm.
	// It may Flush and Arm, but not Poll.
	Wrote()
	// Forget says that the session's Conn is about to close.
	Forget()
}

// Owner is the endpoint that an Engine works for. Its methods run inside the
// engine, and must not post, cancel or attach.
type Owner interface {
	// Dial asks for a connection to p, to be answered later by Attach or
	// Peer.Fail. again is nil, or why the last one was turned away.
	Dial(p *Peer, again error)
	// Admit returns the Peer for an endpoint that has connected to us. If that
	// Peer has a connection to another incarnation, it loses it.
	Admit(hello link.Hello) *Peer
	// Connected reports that p has a connection, and the data of its Welcome.
	Connected(p *Peer, proved *link.Identity, data []byte)
	// Merged reports that from turned out to be the endpoint that into reaches.
	// What was posted to from has moved, and from.Resolve returns into.
	Merged(from, into *Peer)
	// Lost reports that p's connection, or the attempt at one, has ended. All
	// that was pending on it has completed.
	Lost(p *Peer, err error)
	// Remote reports a peer's access that carried Data or must be counted. The
	// Owner frees op; until then the peer's credit for it is held.
	Remote(op *Op)
}

// Engine is the protocol of one endpoint.
type Engine struct {
	Pool Pool

	queue      *Queue
	regions    *Regions
	driver     Driver
	releaser   Releaser // the Driver, if Config.Unlocked is set
	owner      Owner
	hook       Hook
	consumer   Consumer
	self       identity
	eagerLimit int
	revive     bool
	events     bool
	denied     Rights
	maxPeers   int
	vacated    bool // it takes no connection that comes in
	closed     error

	undelivered Undelivered

	startTimer func()
	onDrop     func(*Peer, Dropped)
	onDetour   func(*Peer, string, bool)
	tenancy    func(link.ID, bool)
	ticking    bool
	awaited    []*Session // those that have revocable receives, or lately had

	commons   *commons
	budget    budget
	sessions  map[identity]*Session // those that were welcomed
	attached  list[Session]         // all
	greeting  list[Session]         // those that wait for the peer's first frame
	instances map[link.ID]int       // the sessions with each endpoint that counts towards maxPeers
	peers     list[Peer]            // those that are dialling or connected
	welcomes  uint64                // how many it has sent
	spare     []byte
	rkey      [link.MaxRKey]byte
}

// New returns an Engine with no peers.
func New(cfg Config) *Engine {
	if cfg.Queue.hook == nil && cfg.Hook != nil {
		cfg.Queue.forbidBare()
		cfg.Queue.hook = cfg.Hook
	}
	c := new(commons)
	e := &Engine{
		commons: c, tenancy: cfg.Tenancy,
		queue: cfg.Queue, regions: cfg.Regions, driver: cfg.Driver, owner: cfg.Owner,
		self: identity{cfg.ID, cfg.Context}, eagerLimit: cmp.Or(cfg.EagerLimit, link.MaxFrame),
		revive: cfg.Revive, events: cfg.Events, denied: cfg.Denied, hook: cfg.Hook,
		budget: newBudget(c, cmp.Or(cfg.Budget, DefaultBudget), cfg.PeerBudget), startTimer: cfg.StartTimer, onDrop: cfg.OnDrop, onDetour: cfg.OnDetour,
		sessions: make(map[identity]*Session), instances: make(map[link.ID]int), maxPeers: cfg.MaxPeers,
	}
	c.engines.Store(&[]*Engine{e})
	if cfg.Unlocked {
		e.releaser = cfg.Driver.(Releaser)
	}
	return e
}

// ReportAccesses sets Config.Events, for peers that have mapped nothing yet.
func (e *Engine) ReportAccesses() { e.events = true }

// Deny sets Config.Denied, for peers that have mapped nothing yet.
func (e *Engine) Deny(rights Rights) { e.denied = rights }

// Held returns what unexpected messages and unread events hold of the budget.
func (e *Engine) Held() int64 { return e.budget.held }

// Peers lists the peers that are connected or being dialled.
func (e *Engine) Peers() []*Peer { return e.peers.appendTo(nil) }

// Pending lists the Ops in flight, apart from receives that wait for a match.
func (e *Engine) Pending() (ops []*Op) {
	for _, p := range e.Peers() {
		if s := p.session; s != nil {
			ops = append(ops, s.started()...)
			for _, m := range s.inbound.inOrder() {
				if m.receive != nil && !m.prefetching {
					ops = append(ops, m.receive)
				}
			}
		}
		ops = append(ops, p.queued()...)
	}
	return ops
}

// started lists the sends and accesses that have left the queue, oldest first.
func (s *Session) started() []*Op {
	ops := s.unsent.appendTo(s.unacked.appendTo(s.pending.inOrder()))
	slices.SortFunc(ops, bySeq)
	for _, op := range s.copies.list() {
		if op.state == copying {
			ops = append(ops, op)
		}
	}
	return s.leased.appendTo(ops)
}

// Close closes every peer with err, and takes no new ones. The caller closes
// the Queue if it is not shared, and polls until Drained or a timeout.
func (e *Engine) Close(err error) {
	e.closed = err
	for _, p := range e.Peers() {
		p.Close(err)
		p.last.reschedule() // one that was closed earlier may now have less to wait for
	}
	if e.consumer != nil {
		e.consumer.Closed(err)
	}
}

// Drained reports whether a closed Engine has nothing left to deliver.
func (e *Engine) Drained() bool { return e.peers.head == nil }

// Abort drops every connection of a closed Engine at once.
func (e *Engine) Abort() {
	for _, p := range e.Peers() {
		p.Fail(e.closed)
	}
	for _, s := range e.attached.appendTo(nil) {
		s.end(nil)
	}
}
