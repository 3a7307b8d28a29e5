package weftnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/engine"
)

var (
	errRefused = fmt.Errorf("%w: that endpoint has no listener, or has closed it", syscall.ECONNREFUSED)
	errFull    = fmt.Errorf("%w: %d connections wait to be accepted there", syscall.ECONNREFUSED, maxBacklog)
)

// Dial connects from e to the listener of the endpoint at address, which is as
// for [weft.Endpoint.Connect]. If that endpoint has yet to start, or to call
// [Listen] for the first time, Dial waits for e's PeerTimeout. Once it has
// returned, ctx has no effect on the connection, which is of type [*Conn].
func Dial(ctx context.Context, e *weft.Endpoint, address string) (net.Conn, error) {
	m := muxOf(e, func(*mux) {})
	m.Group.Unlock()
	var c *Conn
	p, err := m.Connect(ctx, address)
	if err == nil {
		c, err = m.dial(ctx, p)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = timeoutError{err}
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: addr(address), Err: inNetTerms(err)}
	}
	return c, nil
}

// timeoutError is for [net.OpError.Timeout], which does not unwrap.
type timeoutError struct{ error }

func (timeoutError) Timeout() bool   { return true }
func (e timeoutError) Unwrap() error { return e.error }

func (m *mux) dial(ctx context.Context, p *engine.Peer) (*Conn, error) {
	patient, cancel := context.WithTimeout(ctx, m.PeerTimeout)
	defer cancel()
	m.Group.Lock()
	defer m.Group.Unlock()
	if err := p.Err(); err != nil {
		return nil, err
	}
	m.dials += nameStep
	c := m.newConn(m.remote(p), m.dials|dialled)
	c.in.window, c.in.allowed = firstWindow, firstWindow
	c.remote.control(c.name.tag(kindOpen), nil)
	var err error
	for c.out.credit == 0 && c.out.err == nil && err == nil {
		err = m.Group.Wait(patient, &c.out.waiter)
	}
	switch {
	case c.out.credit > 0 || c.in.finished():
		return c, nil // even if the other side has said its piece and closed
	case err == nil:
		err = c.out.err
	case ctx.Err() == nil:
		err = fmt.Errorf("the endpoint is there, but no listener answered within %v: %w", m.PeerTimeout, err)
	}
	c.close(kindClose)
	return nil, err
}
