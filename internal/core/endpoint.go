package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/av"
	"github.com/weft/weft/internal/dgram"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mux"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/progress"
)

// Endpoint is an engine, its matching queue and its peers, at an address. The two
// contexts of a scalable endpoint that have one index share one. One that came from
// Open has another for each further shard: see spread.go.
type Endpoint struct {
	shard    *shard
	numbered []*engine.Peer // by Addr, for those that were used
	pool     engine.Pool
	queue    *engine.Queue
	posts    uint64   // counts the operations that contexts have posted
	spare    *Request // those that blocking calls have finished with

	spread    *spread // nil unless it came from Open
	domain    *Domain
	index     uint16
	port      *port           // nil unless it has an address of its own
	node      *connect.Node   // what it connects by, once it has started
	engine    *engine.Engine  // nil until it has started
	datagrams *dgram.Endpoint // in place of the engine
	request   *ConnRequest    // that it was opened from, or nil
	streams   *mux.Mux
	reconnect bool // a lost peer is dialled again, so an address always means the same Peer
	blocking  bool // it came from Open, and will have no Context

	peers   peerTable
	ranks   rankTable
	numbers numbering
	past    pastStats
	workers workers

	receiver *Context           // that reports peers' accesses, once it is enabled
	early    engine.Completions // the accesses that came before that
	waiting  []arrival          // the connections that came before it started

	stopping bool // it takes no new work
	stopped  bool // it has no connections left
	drained  progress.Waiter
	closer   sync.Once
	onClose  func()
}

// maxWaiting bounds the connections that wait for the application to act.
const maxWaiting = 4096

// Config describes an endpoint that has a Domain to itself.
type Config struct {
	Connect    connect.Config // but for Accept
	Budget     int64          // zero means the parameter
	PeerBudget int64
	Hooks      string
	// OneShard keeps all its peers together, as a Group needs.
	OneShard bool
}

// Open starts an endpoint that makes progress by itself.
func Open(cfg Config) (*Endpoint, error) {
	d, err := OpenDomain(DomainConfig{Mode: Auto, Hooks: cfg.Hooks, Logger: cfg.Connect.Logger})
	if err != nil {
		return nil, connect.NameLimit(err)
	}
	e := d.newEndpoint(d.shard, 0)
	sp := newSpread(e, cfg.OneShard || d.hooks.Engine() != nil) // a hook wraps each Op's Sink, as a wildcard does
	sp.config = engine.Config{Budget: cfg.Budget, PeerBudget: cfg.PeerBudget, Tenancy: sp.hold, Unlocked: true}
	opened := make(chan struct{})
	defer close(opened)
	e.port, err = openPort(cfg.Connect, func(a arrival) {
		<-opened
		sp.accept(a)
	})
	if err != nil {
		_ = d.Close() // the cause matters more
		return nil, err
	}
	e.shard.Lock()
	defer e.shard.Unlock()
	e.start(e.port.node.Load(), sp.config)
	e.blocking, e.streams = true, mux.New(e.engine, &e.shard.Poller)
	return e, nil
}

func (d *Domain) newEndpoint(s *shard, index int) *Endpoint {
	return &Endpoint{domain: d, shard: s, index: uint16(index), queue: engine.NewQueue()}
}

// OpenEndpoints returns n endpoints at one address, as the contexts of a scalable
// endpoint are. Each starts when a Context of it is enabled.
func (d *Domain) OpenEndpoints(cfg connect.Config, n int) ([]*Endpoint, error) {
	endpoints := make([]*Endpoint, n)
	for i := range endpoints {
		s, err := d.shardFor(i)
		if err != nil {
			return nil, err
		}
		endpoints[i] = d.newEndpoint(s, i)
	}
	cfg.LastContext = uint16(n - 1)
	p, err := openPort(cfg, func(a arrival) {
		e := endpoints[a.hello.To]
		a.post(e.shard, e.accept)
	})
	if err != nil {
		return nil, err
	}
	for _, e := range endpoints {
		e.port = p
	}
	return endpoints, nil
}

// OpenDatagrams returns an endpoint of bare datagrams, as dgram.Open does.
func (d *Domain) OpenDatagrams(local netip.AddrPort, iface string) (e *Endpoint, err error) {
	e = d.newEndpoint(d.shard, 0)
	e.datagrams, err = dgram.Open(local, iface)
	return e, err
}

// start gives the endpoint its engine. It fills in most of cfg.
func (e *Endpoint) start(node *connect.Node, cfg engine.Config) { e.startWith(node, cfg, engine.New) }

func (e *Endpoint) startWith(node *connect.Node, cfg engine.Config, newEngine func(engine.Config) *engine.Engine) {
	d := e.domain
	e.node, e.reconnect, e.peers = node, cfg.Revive, newPeerTable()
	cfg.ID, cfg.Context, cfg.Driver, cfg.Owner = node.ID(), e.index, e.shard, (*owner)(e)
	cfg.Queue, cfg.Regions, cfg.Hook = e.queue, &d.regions, d.hooks.Engine()
	cfg.Budget, cfg.EagerLimit = cmp.Or(cfg.Budget, param.Budget.Get()), int(param.EagerLimit.Get())
	cfg.MaxPeers = node.Config().MaxPeers
	cfg.StartTimer, cfg.OnDrop = e.engineTimer(), e.onDrop()
	cfg.OnDetour = e.onDetour()
	e.engine = newEngine(cfg)
	d.regions.Serve(e.engine, func(r *engine.Region) {
		e.shard.Lock()
		defer e.shard.Unlock()
		e.engine.Revoke(r)
		e.awaitWindows()
	})
	for _, a := range e.waiting {
		e.accept(a)
	}
	e.waiting = nil
}

// Name returns the address that peers connect to, or "" if there is none.
func (e *Endpoint) Name() string {
	if e.port != nil {
		return e.port.name()
	}
	e.shard.Lock()
	defer e.shard.Unlock()
	switch {
	case e.datagrams != nil:
		return e.datagrams.Name()
	case e.node != nil:
		return e.node.Name()
	}
	return ""
}

// Move gives another address to an endpoint that has one to itself, and has not started.
func (e *Endpoint) Move(name string) error { return e.port.move(name) }

// MoveDatagrams is Move for an endpoint of bare datagrams.
func (e *Endpoint) MoveDatagrams(local netip.AddrPort) error {
	e.shard.Lock()
	defer e.shard.Unlock()
	return e.datagrams.Bind(local)
}

// StopListening frees the address of an endpoint that came from Open, and tells its peers.
func (e *Endpoint) StopListening() error {
	closed := false
	e.spread.withAll(func() {
		closed = e.stopping
		for _, member := range e.shards() {
			if !closed && e.node.Bound().IsValid() {
				member.engine.Vacate()
			}
		}
	})
	if closed {
		return errEndpointClosed
	}
	return e.node.StopListening()
}

// Node returns the identity and the settings that a started endpoint connects by.
func (e *Endpoint) Node() *connect.Node { return e.node }

// Domain returns the endpoint's Domain.
func (e *Endpoint) Domain() *Domain { return e.domain }

func (e *Endpoint) peerTimeout() time.Duration { return e.node.Config().PeerTimeout }

// Close closes an endpoint that came from Open, and its Domain. It fails pending
// requests, and waits at most the peer timeout for completed sends to arrive.
func (e *Endpoint) Close() (err error) {
	e.closer.Do(func() {
		if e.onClose != nil {
			defer e.onClose()
		}
		e.domain.revokeMappings()
		e.spread.withAll(func() {
			for _, member := range e.shards() {
				member.stopping = true
			}
		})
		err = CloseEndpoints(e.shards()...)
		err = cmp.Or(err, e.domain.Close())
	})
	return err
}

// OnClose has f run at the end of Close. It is called once, before the endpoint is shared.
func (e *Endpoint) OnClose(f func()) { e.onClose = f }

// CloseEndpoints closes the result of an OpenEndpoints, whose contexts are closed.
// It waits as Endpoint.Close does.
func CloseEndpoints(endpoints ...*Endpoint) error {
	errs := make([]error, len(endpoints))
	var all sync.WaitGroup
	for i, e := range endpoints {
		stop := func() {
			e.shard.Lock()
			defer e.shard.Unlock()
			e.queue.Close(errEndpointClosed)
			errs[i] = e.stop()
		}
		if e.domain.cfg.Serial || len(endpoints) == 1 {
			stop()
		} else {
			all.Go(stop) // so that their waits overlap
		}
	}
	all.Wait()
	return errors.Join(append(errs, endpoints[0].port.close())...)
}

// stop fails all that is pending, apart from receives for anyone, which are the
// queue's. It then waits at most the peer timeout for what had completed to arrive,
// and releases the lock meanwhile.
func (e *Endpoint) stop() (late error) {
	e.stopping, e.numbered = true, nil
	for _, a := range e.waiting {
		a.conn.Close()
	}
	e.waiting = nil
	if e.datagrams != nil {
		return e.datagrams.Close(errEndpointClosed)
	}
	if e.engine == nil {
		return nil
	}
	e.queue.Drop(e.engine)
	for p := range e.peers.connecting {
		e.wakeConnecting(p)
	}
	e.ranks.endDials()
	e.engine.Close(errEndpointClosed)
	ctx, cancel := context.WithTimeout(context.Background(), e.peerTimeout())
	defer cancel()
	for !e.engine.Drained() && e.shard.wait(ctx, &e.drained) == nil {
		continue
	}
	if peers := e.engine.Peers(); len(peers) > 0 {
		late = fmt.Errorf("%w: %d peers, such as %q, did not take the last messages within %v",
			fault.PeerLost, len(peers), peers[0].Name, e.peerTimeout())
	} else if u := e.engine.Undelivered(); u.Sends > 0 {
		late = fault.Errorf(fault.PeerLost, "%d completed sends to %d peers may not have arrived; the first is %q: %v", u.Sends, u.Peers, u.Name, u.Err)
	}
	e.shard.pollUntil(func() bool { return !e.shard.Suspended() })
	e.stopped = true
	e.engine.Abort()
	e.shard.RunTasks() // a batch may be between two steps, and nobody polls again
	e.domain.regions.Serve(e.engine, nil)
	return late
}

// Addr is a peer's number in an address vector.
type Addr = av.Addr

// NoAddr is no peer's number. As the source of a receive, it means anyone.
const NoAddr = av.None
