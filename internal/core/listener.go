package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// Listener holds requests for a connection until the application answers them. It
// is libfabric's passive endpoint.
type Listener struct {
	endpoint *Endpoint // which has the port, and delivers rejections

	mu       sync.Mutex
	notify   func(*ConnRequest) // nil until it listens
	closed   bool
	backlog  int
	requests map[*ConnRequest]struct{} // those with no answer and no endpoint
}

// ConnRequest is a connection that waits for the application's answer.
type ConnRequest struct {
	listener *Listener // whose mutex guards conn
	node     *connect.Node
	hello    link.Hello
	conn     link.Conn // nil once it is answered
}

var errAnswered = fault.Errorf(ErrState, "the request has been answered already")

// OpenListener takes the address that cfg gives.
func OpenListener(cfg connect.Config) (*Listener, error) {
	d, err := newDomain(DomainConfig{Mode: Auto}, nil)
	if err != nil {
		return nil, err
	}
	e := d.newEndpoint(d.shard, 0)
	l := &Listener{endpoint: e, backlog: maxWaiting, requests: make(map[*ConnRequest]struct{})}
	e.shard.Lock() // a request may come in before there is an engine
	e.port, err = openPort(cfg, func(a arrival) { a.post(e.shard, l.arrive) })
	if err == nil {
		e.start(e.port.node.Load(), engine.Config{})
	}
	e.shard.Unlock()
	if err != nil {
		_ = d.Close() // the cause matters more
		return nil, err
	}
	return l, nil
}

// arrive keeps a request, which is reported once l listens.
func (l *Listener) arrive(a arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e := l.endpoint; {
	case l.closed || e.engine == nil:
		a.conn.Close()
	case len(l.requests) >= l.backlog:
		e.engine.Reject(a.conn, nil)
	default:
		r := &ConnRequest{listener: l, node: e.port.node.Load(), hello: a.hello, conn: a.conn}
		l.requests[r] = struct{}{}
		if l.notify != nil {
			l.notify(r)
		}
	}
}

// Name returns the address that peers connect to.
func (l *Listener) Name() string { return l.endpoint.Name() }

// Move gives another address to a Listener that does not listen yet.
func (l *Listener) Move(name string) error { return l.endpoint.Move(name) }

// SetBacklog sets how many requests may wait before further ones are rejected.
func (l *Listener) SetBacklog(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backlog = n
}

// Listen hands notify each request that waits, and each later one, under the lock.
func (l *Listener) Listen(notify func(*ConnRequest)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notify = notify
	for r := range l.requests {
		notify(r)
	}
}

// Close rejects the requests that have no endpoint yet.
func (l *Listener) Close() error {
	l.mu.Lock()
	l.closed = true
	requests := slices.Collect(maps.Keys(l.requests))
	l.mu.Unlock()
	e := l.endpoint
	e.shard.Lock()
	for _, r := range requests {
		if conn := r.take(); conn != nil {
			e.engine.Reject(conn, nil)
		}
	}
	e.shard.pollAll()
	e.shard.Unlock()
	return errors.Join(CloseEndpoints(e), e.domain.Close())
}

// Listener returns the one that r came to.
func (r *ConnRequest) Listener() *Listener { return r.listener }

// Names returns the addresses of this end and of the other.
func (r *ConnRequest) Names() (local, remote string) { return r.node.Name(), r.hello.Name }

// Data returns what the other end gave to Connect.
func (r *ConnRequest) Data() []byte { return r.hello.Data }

// Reject refuses r, with data for the other end.
func (r *ConnRequest) Reject(data []byte) error {
	e := r.listener.endpoint
	e.shard.Lock()
	defer e.shard.Unlock()
	conn := r.take()
	if conn == nil {
		return errAnswered
	}
	if e.stopped { // r has outlived its Listener
		return conn.Close()
	}
	e.engine.Reject(conn, data)
	return nil
}

// take returns the connection to the one caller that may answer. r may be nil.
func (r *ConnRequest) take() link.Conn {
	if r == nil {
		return nil
	}
	r.listener.mu.Lock()
	defer r.listener.mu.Unlock()
	conn := r.conn
	r.conn = nil
	delete(r.listener.requests, r)
	return conn
}

// OpenForRequest returns the endpoint that is to accept r. The request then
// outlives its Listener.
func (d *Domain) OpenForRequest(r *ConnRequest) (*Endpoint, error) {
	r.listener.mu.Lock()
	defer r.listener.mu.Unlock()
	if _, waits := r.listener.requests[r]; !waits {
		return nil, fmt.Errorf("%w: the connection request has been answered, or has an endpoint", fault.Invalid)
	}
	delete(r.listener.requests, r)
	e := d.newEndpoint(d.shard, 0)
	e.request, e.node = r, r.node
	return e, nil
}
