package weftnet

import (
	"errors"
	"fmt"
	"net"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/backstage"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

// mux is an endpoint's engine.Tap: it sorts frames among the connections. All of
// this package's state is under the endpoint's lock.
type mux struct {
	*backstage.Endpoint
	addr     addr
	remotes  map[*engine.Peer]*remote
	recent   *Conn // the last to get a frame, while it is in its remote
	listener *listener
	dials    name
	answers  []answer // what the engine's callbacks could not send themselves
	err      error    // the endpoint is closed
}

// remote is the connections with one peer.
type remote struct {
	peer   *engine.Peer
	conns  map[name]*Conn
	unsent int // control frames that wait for room
}

// answer is a reply to an open.
type answer struct {
	to   *remote
	name name
	kind kind
}

// maxUnsent bounds the answers kept for a peer that dials and does not read.
const maxUnsent = 2 * maxBacklog

// muxOf returns e's mux, with the lock held. prepare sees a new one before the
// frames that have been waiting for it do.
func muxOf(e *weft.Endpoint, prepare func(*mux)) *mux {
	inside := backstage.Of(e)
	inside.Group.Lock()
	m, ok := inside.Engine.Tap().(*mux)
	if !ok {
		m = &mux{Endpoint: inside, addr: addr(e.Addr()), remotes: make(map[*engine.Peer]*remote)}
	}
	if prepare(m); !ok {
		inside.Engine.SetTap(m)
	}
	return m
}

func (m *mux) remote(p *engine.Peer) *remote {
	r := m.remotes[p]
	if r == nil {
		r = &remote{peer: p, conns: make(map[name]*Conn)}
		m.remotes[p] = r
	}
	return r
}

// forget drops a connection's later frames.
func (m *mux) forget(c *Conn) {
	if c.remote.conns[c.name] == c {
		delete(c.remote.conns, c.name)
	}
	if m.recent == c {
		m.recent = nil
	}
}

// Message implements engine.Tap.
func (m *mux) Message(from *engine.Peer, tag uint64, payload []byte) error {
	n, k := split(tag)
	if k == kindOpen {
		return m.onOpen(m.remote(from), n)
	}
	c := m.recent
	if c == nil || c.name != n || c.remote.peer != from {
		if c = m.remote(from).conns[n]; c == nil {
			return nil // it was closed here
		}
		m.recent = c
	}
	return c.onFrame(k, payload)
}

func (m *mux) onOpen(r *remote, n name) error {
	switch l := m.listener; {
	case n&dialled != 0 || r.conns[n] != nil:
		return violation("it opened connection %#x, which is not its to open", n)
	case r.unsent > maxUnsent:
		return violation("it dials without reading the answers")
	case l == nil:
		m.answer(r, n, kindRefuse)
	case len(l.backlog) >= maxBacklog:
		m.answer(r, n, kindFull)
	default:
		c := m.newConn(r, n)
		c.out.credit = firstWindow
		l.add(c)
	}
	return nil
}

func (m *mux) answer(to *remote, n name, k kind) {
	if m.answers = append(m.answers, answer{to, n, k}); len(m.answers) == 1 {
		m.Group.Defer(m)
	}
}

// Run implements progress.Task.
func (m *mux) Run() {
	window := grantOf(backlogWindow)
	for _, a := range m.answers {
		if a.kind == kindGrant {
			a.to.control(a.name.tag(a.kind), window[:])
		} else {
			a.to.control(a.name.tag(a.kind), nil)
		}
	}
	clear(m.answers)
	m.answers = m.answers[:0]
}

// control sends a frame that never waits. If it fails, Lost is called.
func (r *remote) control(tag uint64, payload []byte) {
	r.unsent++
	r.inject(tag, payload, r)
}

// inject queues a copy of a frame, of at most engine.MaxInject bytes. It leaves
// in its turn, even if the endpoint is closed first.
func (r *remote) inject(tag uint64, payload []byte, left engine.Sink) {
	op := r.peer.Engine().Pool.Get()
	op.Kind, op.Space, op.Flags = engine.Send, wire.Stream, engine.Inject
	op.Tag, op.Buffer.Bytes, op.Sink = tag, payload, left
	r.peer.Post(op)
}

// Complete implements engine.Sink.
func (r *remote) Complete(op *engine.Op) {
	r.unsent--
	op.Free()
}

// Lost implements engine.Tap.
func (m *mux) Lost(p *engine.Peer, err error) {
	if r := m.remotes[p]; r != nil {
		for _, c := range r.conns {
			c.end(inNetTerms(err), inNetTerms(err))
		}
		delete(m.remotes, p)
	}
}

// Closed implements engine.Tap.
func (m *mux) Closed(err error) {
	if m.err = inNetTerms(err); m.listener != nil {
		m.listener.close(m.err)
	}
}

// inNetTerms makes a closing on this side a net.ErrClosed, which is what ends a
// server's loop.
func inNetTerms(err error) error {
	if errors.Is(err, fault.Closed) {
		return fmt.Errorf("%w: %w", net.ErrClosed, err)
	}
	return err
}

// addr is an endpoint's address.
type addr string

const network = "weft"

func (addr) Network() string  { return network }
func (a addr) String() string { return string(a) }
