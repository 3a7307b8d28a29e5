package core

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/weft/weft/internal/connect/av"
	"github.com/weft/weft/internal/dgram"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
)

// Context is where operations are posted to an Endpoint, and says where their
// completions go. It is libfabric's fid_ep.
type Context struct {
	shard    *shard
	endpoint *Endpoint
	fast     fastPaths
	// mask is what counts of an Addr: nothing, on a connected endpoint.
	mask Addr
	tx   transmitter
	rx   receiver

	cfg      ContextConfig
	bound    Bindings
	defaults Defaults
	state    contextState

	members []*Context // of a shared receive context
	conn    connection
	cancels cancelIndex
	groups  map[*Membership]struct{} // nil until the first JoinGroup

	bypassable bool
	limits     BypassLimits
}

// Role says which part of an endpoint a Context is.
type Role uint8

// The roles.
const (
	Whole Role = iota
	Transmit
	Receive
	SharedReceive // it has a matching queue for other endpoints, and no peers
)

type contextState uint8

const (
	disabled contextState = iota
	enabled
	closed
)

// ContextConfig is what is fixed when a Context is opened.
type ContextConfig struct {
	Role    Role
	General General
	// TransmitSize and ReceiveSize bound the operations that are outstanding.
	TransmitSize, ReceiveSize int
	// Order is what each kind of operation waits for. Sends always follow sends.
	Order [Atomic + 1]Order

	Directed  bool // a receive's source counts
	Sources   bool // a completion names its sender
	Strangers bool // a message from outside the address vector is reported as a failure
	Contexts  bool // an Addr may name a context of a scalable endpoint
	MarksLast bool // a buffer for many messages is released in the completion of its last, if it can be

	Budget int64  // zero means the parameter
	Rights Rights // the most that peers may do here, whatever a region grants

	// Events makes the endpoint a connected one, and hears what happens to the
	// connection. It is called under the lock.
	Events func(ConnEvent)
}

// Order is what an operation waits for.
type Order struct{ Accesses, Sends bool }

// Bindings are the objects that a Context uses. Any may be nil.
type Bindings struct {
	AV *av.Table

	TransmitCQ, ReceiveCQ               *CQ
	SelectiveTransmit, SelectiveReceive bool // a success is reported only with FlagCompletion

	Sends, Reads, Writes                *Counter
	Receives, RemoteReads, RemoteWrites *Counter

	// Events is that of the event queue that hears of connections and joins.
	Events *WaitObject

	SharedTransmit *Load
	SharedReceive  *Context
}

// OpenContext returns a Context of e, to be bound and enabled.
func (e *Endpoint) OpenContext(cfg ContextConfig) *Context {
	c := &Context{shard: e.shard, endpoint: e, cfg: cfg}
	if cfg.Events == nil {
		c.mask = NoAddr
	}
	c.tx.context, c.tx.load = c, NewLoad(cfg.TransmitSize)
	c.rx.context, c.rx.size = c, cfg.ReceiveSize
	for kind, order := range cfg.Order {
		if order.Accesses {
			c.tx.order[kind] |= engine.AfterAccess
		}
		if order.Sends {
			c.tx.order[kind] |= engine.AfterSends
		}
	}
	return c
}

// OpenSharedReceive returns a Context whose receives other endpoints' messages
// match. It is enabled from the start.
func (d *Domain) OpenSharedReceive(cfg ContextConfig) *Context {
	c := d.newEndpoint(d.shard, 0).OpenContext(cfg)
	c.state = enabled
	return c
}

// Endpoint returns the endpoint that c belongs to.
func (c *Context) Endpoint() *Endpoint { return c.endpoint }

// Bind replaces c's bindings with ones that add to them.
func (c *Context) Bind(b Bindings) error {
	c.shard.Lock()
	defer c.shard.Unlock()
	if shared := b.SharedReceive; shared != c.bound.SharedReceive {
		if shared.state == closed {
			return closedError("shared receive context")
		}
		shared.members = append(shared.members, c)
	}
	old := c.bound
	c.bound = b
	c.watch(b, 1)
	c.watch(old, -1)
	c.tx.ring, c.tx.selective = b.TransmitCQ.ringFor(c.shard), b.SelectiveTransmit
	c.rx.ring, c.rx.selective = b.ReceiveCQ.ringFor(c.shard), b.SelectiveReceive
	c.tx.sends, c.tx.reads, c.tx.writes = b.Sends, b.Reads, b.Writes
	c.rx.receives, c.rx.remote = b.Receives, accessCounters{b.RemoteReads, b.RemoteWrites}
	if shared := b.SharedTransmit; shared != nil && shared != c.tx.load {
		shared.ops += c.tx.load.ops // which will end there
		shared.copied += c.tx.load.copied
		c.tx.load = shared
	}
	if c.state == enabled && c.endpoint.engine != nil && c.rx.remote != (accessCounters{}) {
		c.endpoint.engine.ReportAccesses()
	}
	c.chooseFastPaths()
	return nil
}

// watch tells the bound objects whether c's shard must be polled for them to change.
func (c *Context) watch(b Bindings, delta int) {
	for _, counter := range [...]*Counter{b.Sends, b.Reads, b.Writes, b.Receives, b.RemoteReads, b.RemoteWrites} {
		counter.watch(c.shard, delta)
	}
	if b.Events != nil && (c.cfg.Events != nil || c.groups != nil) {
		c.shard.share() // an event queue is read from any goroutine
		b.Events.watch(c.shard, delta)
	}
}

// ReportsReceives reports whether c has a queue or a counter for its receives.
func (c *Context) ReportsReceives() bool {
	c.shard.Lock()
	defer c.shard.Unlock()
	return c.rx.reports()
}

// Enable starts a Context whose bindings are complete.
func (c *Context) Enable() error {
	c.shard.Lock()
	defer c.shard.Unlock()
	e := c.endpoint
	if e.datagrams == nil {
		c.startEngine()
	} else if err := e.datagrams.Enable(dgram.Config{
		AV: c.bound.AV, Pool: &e.pool, Watch: c.shard.watch, Hook: e.domain.hooks.Engine(), Parts: &c.rx,
		Sources: c.cfg.Sources, Strangers: c.cfg.Strangers,
	}); err != nil {
		return err
	}
	c.state = enabled
	c.chooseFastPaths()
	return nil
}

func (c *Context) startEngine() {
	e, denied := c.endpoint, (RightRead|RightWrite)&^c.cfg.Rights
	if e.engine == nil {
		if shared := c.bound.SharedReceive; shared != nil {
			e.queue = shared.endpoint.queue
		}
		if c.cfg.Events == nil {
			e.numbers = numbering{av: c.bound.AV, further: make(map[Addr]*engine.Peer)}
		}
		if e.port != nil {
			e.node = e.port.node.Load()
		}
		e.start(e.node, engine.Config{Budget: c.cfg.Budget, Revive: c.cfg.Events == nil, Denied: denied})
	}
	if c.cfg.Role == Transmit {
		return
	}
	e.receiver = c
	e.engine.Deny(denied) // a transmit context may have started the endpoint
	if c.rx.remote != (accessCounters{}) {
		e.engine.ReportAccesses()
	}
	for op := e.early.Pop(); op != nil; op = e.early.Pop() {
		c.rx.accessed(op)
	}
}

// Path returns the provider that carries operations to a peer, or "" while there
// is no connection.
func (c *Context) Path(addr Addr) string {
	c.shard.Lock()
	defer c.shard.Unlock()
	p := c.conn.peer
	if c.state == enabled && c.endpoint.numbers.av != nil {
		p, _ = c.endpoint.lookup(addr)
	}
	if p == nil {
		return ""
	}
	return p.Resolve().Path()
}

// Close drops what is outstanding, with no completion. If c is a whole endpoint it
// then closes that, and waits as Endpoint.Close does. Whatever the error, c is
// closed unless it is ErrBusy.
func (c *Context) Close() error {
	c.shard.Lock()
	if len(c.members) > 0 {
		c.shard.Unlock()
		return fault.Errorf(ErrBusy, "the shared receive context is still bound to %d endpoints", len(c.members))
	}
	err := c.stop()
	c.watch(c.bound, -1)
	c.shard.Unlock()
	if port := c.endpoint.port; port != nil && c.cfg.Role == Whole {
		err = errors.Join(err, port.close())
	}
	if request := c.endpoint.request; request != nil {
		_ = request.Reject(nil) // unless it has been answered
	}
	return err
}

// stop may release the lock.
func (c *Context) stop() error {
	e := c.endpoint
	c.state = closed
	c.chooseFastPaths()
	for m := range c.groups {
		m.leave()
	}
	e.domain.deferred.drop(func(w *deferred) bool { return w.context == c })
	c.rx.dropClaims()
	switch shared := c.bound.SharedReceive; {
	case shared != nil:
		shared.members = slices.DeleteFunc(shared.members, func(member *Context) bool { return member == c })
	case c.cfg.Role == Transmit || c.cfg.Role == Receive: // the endpoint lives on
		for _, op := range c.inFlight() {
			if c.posted(op) && !injected(op) || isPart(op) && c.cfg.Role == Receive {
				op.Cancel(errEndpointClosed)
			}
		}
		c.rx.dropClaims() // those of the receives just cancelled
		e.awaitWindows()
		return nil
	default:
		e.queue.Close(errEndpointClosed)
	}
	return e.stop()
}

// JoinMulticast joins an endpoint of bare datagrams to a group, as dgram's Join does.
func (c *Context) JoinMulticast(group netip.AddrPort, send, receive bool) (addr Addr, leave func() error, err error) {
	c.shard.Lock()
	defer c.shard.Unlock()
	if c.state == closed {
		return 0, nil, errContextClosed
	}
	addr, unlocked, err := c.endpoint.datagrams.Join(group, send, receive)
	return addr, func() error {
		c.shard.Lock()
		defer c.shard.Unlock()
		return unlocked()
	}, err
}
