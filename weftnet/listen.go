package weftnet

import (
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/weft/weft"
)

// Of the connections that wait to be accepted, the first few are answered, so
// their diallers go on and may write. The rest are held up in Dial, and cost little.
const (
	answeredBacklog = 1 << 10
	maxBacklog      = 64 << 10
)

type listener struct {
	mux *mux
	// changed wakes Accept, which does not poll: a caller that waits in the
	// endpoint would have every Read that returns hand the polling on.
	changed sync.Cond
	backlog []*Conn
	err     error
}

// Listen returns a listener for the connections that peers [Dial] to e. An
// endpoint has one listener at a time. Closing it leaves open the connections
// that it has accepted, and e. They are of type [*Conn].
func Listen(e *weft.Endpoint) (net.Listener, error) {
	l := new(listener)
	m := muxOf(e, func(m *mux) {
		if l.mux, l.err = m, m.err; m.listener != nil {
			l.err = fmt.Errorf("%w: the endpoint has a listener", syscall.EADDRINUSE)
		}
		if l.err == nil {
			m.listener, l.changed.L = l, m.Group
		}
	})
	defer m.Group.Unlock()
	if l.err != nil {
		return nil, l.failure("listen", l.err)
	}
	return l, nil
}

func (l *listener) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Addr: l.mux.addr, Err: err}
}

func (l *listener) Addr() net.Addr { return l.mux.addr }

func (l *listener) add(c *Conn) {
	if l.backlog = append(l.backlog, c); len(l.backlog) <= answeredBacklog {
		l.greet(c)
	}
	l.changed.Signal()
}

func (l *listener) greet(c *Conn) {
	c.in.window, c.in.allowed = backlogWindow, backlogWindow
	l.mux.answer(c.remote, c.name, kindGrant)
}

func (l *listener) Accept() (net.Conn, error) {
	l.mux.Group.Lock()
	defer l.mux.Group.Unlock()
	for len(l.backlog) == 0 && l.err == nil {
		l.changed.Wait()
	}
	if l.err != nil {
		return nil, l.failure("accept", l.err)
	}
	c := l.backlog[0]
	if l.backlog[0], l.backlog = nil, l.backlog[1:]; len(l.backlog) >= answeredBacklog {
		l.greet(l.backlog[answeredBacklog-1])
	}
	c.widen(firstWindow)
	return c, nil
}

func (l *listener) Close() error {
	l.mux.Group.Lock()
	defer l.mux.Group.Unlock()
	if l.err != nil {
		return l.failure("close", l.err)
	}
	for _, c := range l.backlog {
		c.close(kindRefuse)
	}
	l.close(net.ErrClosed)
	return nil
}

func (l *listener) close(err error) {
	l.err, l.backlog, l.mux.listener = err, nil, nil
	l.changed.Broadcast()
}
