package mux

import (
	"fmt"
	"net"
	"syscall"
)

// Of the connections that wait to be accepted, the first few are answered, so
// their diallers go on and may write. The rest are held up in Dial, and cost little.
const (
	answeredBacklog = 1 << 10
	maxBacklog      = 64 << 10
)

// Listener holds the connections that peers have dialled.
type Listener struct {
	mux     *Mux
	changed func()
	backlog []*Conn
	err     error
}

// Listen returns the one Listener. It calls changed when Accept has something to return.
func (m *Mux) Listen(changed func()) (*Listener, error) {
	switch {
	case m.listener != nil:
		return nil, fmt.Errorf("%w: the endpoint has a listener", syscall.EADDRINUSE)
	case m.err != nil:
		return nil, m.err
	}
	l := &Listener{mux: m, changed: changed}
	m.listener = l
	m.start()
	return l, l.err
}

func (l *Listener) add(c *Conn) {
	l.backlog = append(l.backlog, c)
	if len(l.backlog) <= answeredBacklog {
		l.greet(c)
	}
	l.changed()
}

func (l *Listener) greet(c *Conn) {
	c.in.window, c.in.allowed = backlogWindow, backlogWindow
	l.mux.answer(c.remote, c.name, kindGrant)
}

// Accept returns the oldest connection, or nil if there is none yet.
func (l *Listener) Accept() (*Conn, error) {
	if len(l.backlog) == 0 {
		return nil, l.err
	}
	c := l.backlog[0]
	l.backlog[0], l.backlog = nil, l.backlog[1:]
	if len(l.backlog) >= answeredBacklog {
		l.greet(l.backlog[answeredBacklog-1])
	}
	c.in.widen(firstWindow)
	c.consumed(0)
	return c, nil
}

// Close refuses the connections that have not been accepted.
func (l *Listener) Close() error {
	if l.err != nil {
		return l.err
	}
	for _, c := range l.backlog {
		c.close(kindRefuse)
	}
	l.close(net.ErrClosed)
	return nil
}

func (l *Listener) close(err error) {
	l.err, l.backlog, l.mux.listener = err, nil, nil
	l.changed()
}
