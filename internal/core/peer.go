package core

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/progress"
)

// Peer is one instance of a remote endpoint: the same pointer however it was reached.
type Peer struct {
	endpoint *Endpoint
	inner    *engine.Peer

	// These are set when it connects, unless the endpoint reconnects.
	path     string
	identity *link.Identity
	conn     link.Conn // for its statistics alone
	done     chan struct{}

	ended  bool          // done is closed
	errors atomic.Uint64 // a receive from anyone counts its own in the shard that posted it
	drops  *drops        // nil until the first Drop

	aliases  []string // other addresses that turned out to lead to it
	claims   string   // the address that it states and is not known by, if it has a claim
	instance link.ID  // the last one that it was connected to
	number   Addr
	source   Addr   // as Endpoint.source
	version  uint32 // of the address vector, when number was found
}

// handle is a Peer as the engine holds it.
type handle Peer

func (h *handle) Peer() *engine.Peer { return h.inner }

// peerOf returns the Peer that was made for p, or nil. p may be nil.
func peerOf(p *engine.Peer) *Peer {
	if p == nil {
		return nil
	}
	h, _ := p.Handle.(*handle)
	return (*Peer)(h)
}

// adopt returns the Peer for p, which it makes if there is none.
func (e *Endpoint) adopt(p *engine.Peer) *Peer {
	if p.Handle == nil {
		p.Handle = &handle{endpoint: e, inner: p}
	}
	return peerOf(p)
}

func (p *Peer) engine() *engine.Peer {
	if p == nil {
		return nil
	}
	return p.inner
}

// peerTable is an endpoint's peers by address, and what waits on each.
type peerTable struct {
	named      map[string][]*engine.Peer       // one for each context
	aliases    map[*engine.Peer][]*engine.Peer // the names that go when a Peer does
	claims     map[string]*claim
	dials      map[*engine.Peer]*dial
	connecting map[*engine.Peer][]*progress.Waiter
	lingering  map[*engine.Peer]*time.Timer // closed, and still delivering
	carried    *engine.Peer                 // its dial has a connection already: see redirection
}

func newPeerTable() peerTable {
	return peerTable{
		named: make(map[string][]*engine.Peer), aliases: make(map[*engine.Peer][]*engine.Peer),
		dials: make(map[*engine.Peer]*dial), connecting: make(map[*engine.Peer][]*progress.Waiter),
		lingering: make(map[*engine.Peer]*time.Timer), claims: make(map[string]*claim),
	}
}

func (t *peerTable) find(name string, context uint16) *engine.Peer {
	for _, p := range t.named[name] {
		if p.Context == context {
			return p
		}
	}
	return nil
}

// forget drops the name of a peer that has no connection and no further use.
func (t *peerTable) forget(p *engine.Peer) {
	if rest := slices.DeleteFunc(t.named[p.Name], func(other *engine.Peer) bool { return other == p }); len(rest) > 0 {
		t.named[p.Name] = rest
	} else {
		delete(t.named, p.Name)
	}
}

// peerAt returns the peer for a context at an address. It is dialled on first use.
func (e *Endpoint) peerAt(name string, context uint16) *engine.Peer {
	t := &e.peers
	p := t.find(name, context)
	if p != nil {
		if p.Resolve().Err() == nil {
			return p.Resolve()
		}
		t.forget(p)
	}
	if others := t.named[name]; len(others) > 0 {
		p = others[0].Sibling(context)
	} else {
		p = e.engine.NewPeer(name, context)
	}
	t.named[name] = append(t.named[name], p)
	return p
}

// Connect returns the peer at addr, once it has a connection.
func (e *Endpoint) Connect(ctx context.Context, addr string) (*Peer, error) {
	if err := connect.CheckAddress(addr); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var redirected *redirection
	for e = e.knowing(addr); ; e = redirected.to {
		peer, err := e.connect(ctx, addr, redirected)
		if !errors.As(err, &redirected) {
			return peer, err
		}
	}
}

// knowing returns the shard that has a peer at addr, or else e. The caller holds no lock.
func (e *Endpoint) knowing(addr string) *Endpoint {
	for _, member := range e.shards()[1:] {
		member.shard.Lock()
		known := member.peers.find(addr, 0) != nil
		member.shard.Unlock()
		if known {
			return member
		}
	}
	return e
}

// connect is Connect in one shard. redirected may be nil.
func (e *Endpoint) connect(ctx context.Context, addr string, redirected *redirection) (*Peer, error) {
	e.shard.Lock()
	defer e.shard.Unlock()
	if !e.stopping {
		e.shard.awaitRound(ctx) // the last holder of the address may just have gone
	}
	var p *engine.Peer
	if !e.stopping {
		if last := e.peers.find(addr, 0); last != nil && last.Resolve().Vacated() {
			e.peers.forget(last)
		}
		p = e.peerAt(addr, 0)
	}
	if redirected != nil {
		e.carry(redirected, p)
	}
	if p == nil {
		return nil, errEndpointClosed
	}
	p.Connect()
	if p.Dialling() {
		if err := e.awaitDial(ctx, p); err != nil {
			return nil, err
		}
	}
	if peer := peerOf(p.Resolve()); peer != nil {
		return peer, nil
	}
	return nil, p.Resolve().Err()
}

// awaitDial waits for p's dial to end. The last caller to give up ends the dial.
func (e *Endpoint) awaitDial(ctx context.Context, p *engine.Peer) error {
	err := e.outlastDial(ctx, p)
	if err != nil && len(e.peers.connecting[p]) == 0 {
		p.Fail(err)
	}
	return err
}

func (e *Endpoint) wakeConnecting(p *engine.Peer) {
	for _, w := range e.peers.connecting[p] {
		e.shard.Duty.Wake(w)
	}
	delete(e.peers.connecting, p)
}

// Endpoint returns the endpoint that p is a peer of, which came from Open.
func (p *Peer) Endpoint() *Endpoint { return p.endpoint.spread.first }

// Name returns the address that p was dialled at, or that it says it has.
func (p *Peer) Name() string { return p.inner.Name }

// Identity returns what was proved of p when it connected.
func (p *Peer) Identity() link.Identity {
	if p.identity != nil {
		return *p.identity
	}
	return link.Identity{UID: os.Geteuid(), PID: os.Getpid()} // the endpoint itself
}

// Path returns the provider that p connected by.
func (p *Peer) Path() string { return p.path }

// ID returns the instance that p is connected to, or zero once it is lost.
func (p *Peer) ID() link.ID {
	p.endpoint.shard.Lock()
	defer p.endpoint.shard.Unlock()
	return p.inner.ID()
}

// Vacated reports whether p has said that it no longer listens at its address.
func (p *Peer) Vacated() bool {
	p.endpoint.shard.Lock()
	defer p.endpoint.shard.Unlock()
	return p.inner.Vacated()
}

// Done returns a channel that is closed when p is lost or closed.
func (p *Peer) Done() <-chan struct{} { return p.done }

// Err returns nil until Done is closed, and then why it was.
func (p *Peer) Err() error {
	p.endpoint.shard.Lock()
	defer p.endpoint.shard.Unlock()
	return p.inner.Err()
}

// Close fails p's pending requests, frees its unread messages, and returns at once.
func (p *Peer) Close() {
	p.endpoint.shard.Lock()
	defer p.endpoint.shard.Unlock()
	p.close(errPeerClosed)
}

func (p *Peer) close(err error) {
	p.endpoint.closePeer(p.inner, err)
	p.inner.Discard()
	p.end()
}

func (p *Peer) end() {
	if !p.ended {
		p.ended = true
		close(p.done)
	}
}

// closePeer closes p with err. What had completed has the peer timeout to arrive.
func (e *Endpoint) closePeer(p *engine.Peer, err error) {
	if p.Err() != nil {
		return
	}
	e.peers.lingering[p] = time.AfterFunc(e.peerTimeout(), func() { e.shard.Post(func() { p.Fail(err) }) })
	p.Close(err)
}
