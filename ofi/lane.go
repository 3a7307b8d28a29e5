package ofi

import (
	"slices"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/node"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/wire"
)

// lane is an engine and the peers that it knows: that of an endpoint, or of the
// two contexts of a scalable endpoint that have one index. The group's lock guards it.
type lane struct {
	peers []*engine.Peer // by Addr, for those that were used
	pool  engine.Pool
	queue *engine.Queue
	posts uint64 // counts the Ops that were posted

	domain  *Domain
	group   *progress.Group
	index   uint16
	node    *node.Node // nil until something is enabled
	av      *AV
	rx      *Endpoint // that reports peers' accesses, once it is enabled
	stopped bool

	further  map[Addr]*engine.Peer // as peers, for an Addr that names a context
	waiting  []arrival             // connections that came before there was a node
	early    engine.Completions    // accesses that came before there was an rx
	departed []*engine.Peer        // lost strangers whose messages wait
	sweepAt  int
}

type arrival struct {
	conn  link.Conn
	hello link.Hello
}

// maxWaiting bounds the connections that wait for the application to act.
const maxWaiting = 4096

func newLane(d *Domain, g *progress.Group, index int) *lane {
	return &lane{domain: d, group: g, index: uint16(index), queue: engine.NewQueue(), further: make(map[Addr]*engine.Peer)}
}

// contact is what a lane keeps with each Peer.
type contact struct {
	peer    *engine.Peer
	lane    *lane
	aliases []string // other addresses that turned out to lead to it
	number  Addr
	version uint32 // of the address vector, when number was found
}

func (c *contact) Peer() *engine.Peer { return c.peer }

func (l *lane) contactOf(p *engine.Peer) *contact {
	c, ok := p.Handle.(*contact)
	if !ok {
		c = &contact{peer: p, lane: l}
		p.Handle = c
	}
	return c
}

// start makes the lane serve ep, which has just been enabled.
func (l *lane) start(ep *Endpoint) {
	if l.node == nil {
		l.open(ep)
	}
	if ep.role == roleTx {
		return
	}
	l.node.Engine.Deny(ep.denied()) // a transmit context may have opened the lane
	if l.rx = ep; ep.rx.remote != (regionCounters{}) {
		l.node.Engine.ReportAccesses()
	}
	for op := l.early.Pop(); op != nil; op = l.early.Pop() {
		l.remote(op)
	}
}

func (l *lane) open(ep *Endpoint) {
	connected := ep.info.EP.Type == EPMsg
	budget := param.Budget.Get()
	if n := ep.info.Rx.TotalBufferedRecv; n > 0 {
		budget = int64(n)
	}
	if ep.srx != nil {
		l.queue = ep.srx.lane.queue
	}
	cfg := node.Config{
		Transport: ep.transport(), Group: l.group,
		Engine: engine.Config{
			Context: l.index, Queue: l.queue, Regions: &l.domain.regions, Hook: l.domain.hooks.Engine(),
			Budget: budget, EagerLimit: int(param.EagerLimit.Get()), Revive: !connected,
			Denied: ep.denied(),
		},
		Connected: func(p *engine.Peer, _ []byte) { l.contactOf(p) },
		Merged:    l.merged, Lost: l.lost, Remote: l.remote,
	}
	if connected {
		cfg.Connected, cfg.Lost = ep.connected, ep.disconnected
	} else {
		l.av = ep.vector()
	}
	l.node = node.New(cfg)
	for _, a := range l.waiting {
		l.accept(a)
	}
	l.waiting = nil
}

// denied returns the rights that peers lack at the endpoint.
func (ep *Endpoint) denied() engine.Rights {
	return (engine.RightRead | engine.RightWrite) &^ rightsOf(Flags(capsOf(ep.info)))
}

// arrive takes a connection that came in. It needs no lock.
func (l *lane) arrive(conn link.Conn, hello link.Hello) {
	if !l.group.Post(func() { l.accept(arrival{conn, hello}) }) {
		conn.Close()
	}
}

func (l *lane) accept(a arrival) {
	switch {
	case l.stopped || l.node == nil && len(l.waiting) >= maxWaiting:
		a.conn.Close()
	case l.node == nil:
		l.waiting = append(l.waiting, a)
	case a.hello.Purpose == link.Connected: // this is no passive endpoint
		l.node.Engine.Reject(a.conn, nil)
	default:
		l.node.Accept(a.conn, a.hello, nil)
	}
}

// known returns the Peer at addr if the lane has it at hand, or else nil.
func (l *lane) known(addr Addr) *engine.Peer {
	if addr < Addr(len(l.peers)) {
		return l.peers[addr]
	}
	return nil
}

// peer returns the Peer at an address of the vector.
func (l *lane) peer(op string, addr Addr) (*engine.Peer, error) {
	p := l.known(addr)
	if p == nil {
		p = l.further[addr]
	}
	if p != nil && p.Resolve() == p {
		return p, nil
	}
	name, err := l.av.lookup(op, addr)
	if err != nil {
		return nil, err
	}
	_, context := l.av.split(addr)
	p = l.node.Peer(name, context)
	switch {
	case l.av.attr.Name != "": // another process may give the number away
	case context != 0:
		l.further[addr] = p
	default:
		if n := int(addr) + 1; n > len(l.peers) {
			l.peers = slices.Grow(l.peers, n-len(l.peers))[:n]
		}
		l.peers[addr] = p
	}
	return p, nil
}

// forget drops what the lane has at hand for addresses that were removed. The
// caller does not hold the lock.
func (l *lane) forget(addrs []Addr) {
	l.group.Lock()
	defer l.group.Unlock()
	if l.av == nil {
		return
	}
	for _, addr := range addrs {
		index, _ := l.av.split(addr)
		if p := l.known(index); p != nil {
			l.peers[index] = nil
			l.lost(p, nil)
		}
	}
	clear(l.further)
}

// source returns p's number in the address vector, or AddrNotAvail.
func (l *lane) source(p *engine.Peer) Addr {
	if l.av == nil {
		return AddrNotAvail
	}
	c, version := l.contactOf(p), l.av.table.version.Load()
	if c.version != version || l.av.attr.Name != "" {
		c.number, c.version = l.av.table.number(p.Name), version
		for i := 0; i < len(c.aliases) && c.number == AddrNotAvail; i++ {
			c.number = l.av.table.number(c.aliases[i])
		}
	}
	return c.number
}

func (l *lane) merged(from, into *engine.Peer) {
	c := l.contactOf(into)
	c.aliases, c.version = append(c.aliases, from.Name), 0
}

// lost lets go of peers that have no connection, no number and no message
// waiting, so that those who come and go leave nothing behind.
func (l *lane) lost(p *engine.Peer, _ error) {
	if l.release(p) {
		return
	}
	if l.departed = append(l.departed, p); len(l.departed) > l.sweepAt {
		seen := make(map[*engine.Peer]bool)
		l.departed = slices.DeleteFunc(l.departed, func(p *engine.Peer) bool {
			twice := seen[p]
			seen[p] = true
			return twice || l.release(p)
		})
		l.sweepAt = 2 * len(l.departed)
	}
}

// release forgets p if it can, and returns false if only its messages prevent that.
func (l *lane) release(p *engine.Peer) bool {
	if p.Path() != "" || p.Dialling() || l.source(p) != AddrNotAvail {
		return true
	}
	for _, space := range [...]wire.Space{wire.Tagged, wire.Untagged, wire.Collective} {
		if l.queue.Peek(space, p, 0, anyTag) != nil {
			return false
		}
	}
	l.node.Forget(p)
	return true
}

const anyTag = 1<<64 - 1

// remote reports a peer's access.
func (l *lane) remote(op *engine.Op) {
	switch {
	case l.rx != nil:
		l.rx.rx.accessed(op)
	case op.Flags&engine.HasData != 0: // its sender's credit bounds these
		l.early.Push(op)
	default: // only its region counts it
		op.Region.Note.Complete(op)
		op.Free()
	}
}

// leave ends what ep, which is closed, has outstanding. It may let go of the lock.
func (l *lane) leave(ep *Endpoint) error {
	ep.rx.dropClaims()
	switch {
	case ep.srx != nil:
		ep.srx.members = slices.DeleteFunc(ep.srx.members, func(member *Endpoint) bool { return member == ep })
	case ep.scalable != nil:
		for _, op := range ep.inFlight() {
			if ep.posted(op) && !injected(op) || isPart(op) && ep.role == roleRx {
				op.Cancel(errEndpointClosed)
			}
		}
		ep.rx.dropClaims() // those of the receives just cancelled
		return nil
	}
	return l.stop(ep.srx != nil)
}

func (l *lane) stop(sharesQueue bool) error {
	l.stopped, l.peers = true, nil
	for _, a := range l.waiting {
		a.conn.Close()
	}
	l.waiting = nil
	if !sharesQueue {
		l.queue.Close(errEndpointClosed)
	}
	if l.node == nil {
		return nil
	}
	l.queue.Drop(l.node.Engine)
	return l.node.Close(errEndpointClosed)
}
