package mux

import (
	"fmt"
	"syscall"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/wire"
)

// Mux sorts an engine's stream frames among its connections.
type Mux struct {
	engine   *engine.Engine
	poller   *progress.Poller
	remotes  map[*engine.Peer]*remote
	recent   *Conn // the last to get a frame, while it is in its remote
	listener *Listener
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

// New returns the Mux of an engine. Frames wait in the engine until the first
// Listen or Dial, so that a dialler that is early is not refused.
func New(e *engine.Engine, poller *progress.Poller) *Mux {
	return &Mux{engine: e, poller: poller, remotes: make(map[*engine.Peer]*remote)}
}

func (m *Mux) start() {
	if m.engine.Consumer() == nil {
		m.engine.SetConsumer(m)
	}
}

func (m *Mux) remote(p *engine.Peer) *remote {
	r := m.remotes[p]
	if r == nil {
		r = &remote{peer: p, conns: make(map[name]*Conn)}
		m.remotes[p] = r
	}
	return r
}

// forget drops a connection's later frames.
func (m *Mux) forget(c *Conn) {
	if c.remote.conns[c.name] == c {
		delete(c.remote.conns, c.name)
	}
	if m.recent == c {
		m.recent = nil
	}
}

// Message implements engine.Consumer.
func (m *Mux) Message(from *engine.Peer, tag uint64, payload []byte) error {
	n, k := split(tag)
	if k == kindOpen {
		return m.onOpen(m.remote(from), n)
	}
	c := m.recent
	if c == nil || c.name != n || c.remote.peer != from {
		c = m.remote(from).conns[n]
		if c == nil {
			return nil // it was closed here
		}
		m.recent = c
	}
	return c.onFrame(k, payload)
}

var (
	errRefused = fmt.Errorf("%w: that endpoint has no listener, or has closed it", syscall.ECONNREFUSED)
	errFull    = fmt.Errorf("%w: %d connections wait to be accepted there", syscall.ECONNREFUSED, maxBacklog)
)

func (m *Mux) onOpen(r *remote, n name) error {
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

func (m *Mux) answer(to *remote, n name, k kind) {
	m.answers = append(m.answers, answer{to, n, k})
	if len(m.answers) == 1 {
		m.poller.Defer(m)
	}
}

// Run implements progress.Task.
func (m *Mux) Run() {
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
	r.inject(tag, payload, 0, r)
}

// inject queues a copy of a frame, of at most engine.MaxInject bytes. It leaves
// in its turn, even if the endpoint is closed first.
func (r *remote) inject(tag uint64, payload []byte, flags engine.Flags, left engine.Sink) {
	op := r.peer.Engine().Pool.Get()
	op.Kind, op.Space, op.Flags = engine.Send, wire.Stream, flags|engine.Inject
	op.Tag, op.Buffer.Bytes, op.Sink = tag, payload, left
	r.peer.Post(op)
}

// Complete implements engine.Sink.
func (r *remote) Complete(op *engine.Op) {
	r.unsent--
	op.Free()
}

// Lost implements engine.Consumer.
func (m *Mux) Lost(p *engine.Peer, err error) {
	if r := m.remotes[p]; r != nil {
		for _, c := range r.conns {
			c.end(err, err)
		}
		delete(m.remotes, p)
	}
}

// Closed implements engine.Consumer.
func (m *Mux) Closed(err error) {
	m.err = err
	if m.listener != nil {
		m.listener.close(err)
	}
}
