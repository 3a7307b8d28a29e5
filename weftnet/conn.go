package weftnet

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// Conn is a [net.Conn] with half-close. Its errors are [*net.OpError]s, but for
// [io.EOF], which comes only after the other side's Close or CloseWrite. If its
// process ends instead, the error is [weft.ErrPeerLost], after all that had arrived.
type Conn struct {
	mux    *mux
	remote *remote
	name   name
	in     reader
	out    writer
	closed bool
}

var (
	errPeerClosed = fmt.Errorf("%w: the other side has closed the connection", syscall.EPIPE)
	errFinished   = fmt.Errorf("%w: CloseWrite was called", syscall.EPIPE)
)

func (m *mux) newConn(r *remote, n name) *Conn {
	c := &Conn{mux: m, remote: r, name: n}
	c.in.group, c.out.group = m.Group, m.Group
	r.conns[n] = c
	return c
}

// LocalAddr returns the address of this side's endpoint.
func (c *Conn) LocalAddr() net.Addr { return c.mux.addr }

// RemoteAddr returns the other endpoint's address, as [weft.Peer.Addr] does. That of
// a dialler is only its own word, so it must not decide what a client may do.
func (c *Conn) RemoteAddr() net.Addr { return addr(c.remote.peer.Name) }

func (c *Conn) failure(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // it is never wrapped
		return err
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (c *Conn) onFrame(k kind, payload []byte) error {
	switch k {
	case kindData:
		return c.in.take(payload)
	case kindGrant:
		if len(payload) < grantSize {
			return violation("its grant has %d bytes", len(payload))
		}
		n := binary.LittleEndian.Uint32(payload)
		if n > uint32(maxCredit-c.out.credit) {
			return violation("it granted %d bytes", n)
		}
		c.out.credit += int(n)
		c.out.wake()
	case kindFinish:
		c.in.stop(io.EOF)
	case kindClose:
		c.end(io.EOF, errPeerClosed)
	case kindRefuse:
		c.end(errRefused, errRefused)
	case kindFull:
		c.end(errFull, errFull)
	}
	return nil
}

// end takes note that no frame will pass either way.
func (c *Conn) end(readErr, writeErr error) {
	c.in.stop(readErr)
	c.out.stop(writeErr)
	c.mux.forget(c)
}

// control sends a frame, unless the connection has ended.
func (c *Conn) control(k kind, payload []byte) {
	if c.remote.conns[c.name] == c {
		c.remote.control(c.name.tag(k), payload)
	}
}

// change runs f under the lock, unless c is closed.
func (c *Conn) change(op string, f func()) error {
	c.mux.Group.Lock()
	defer c.mux.Group.Unlock()
	if c.closed {
		return c.failure(op, net.ErrClosed)
	}
	c.in.noteShared()
	f()
	return nil
}

// Close ends pending calls and drops what is unread. It does not wait: what was
// written still arrives, as long as the endpoint is open or closing.
func (c *Conn) Close() error { return c.change("close", func() { c.close(kindClose) }) }

func (c *Conn) close(farewell kind) {
	c.control(farewell, nil)
	c.end(net.ErrClosed, net.ErrClosed)
	c.closed, c.in.err, c.out.err = true, net.ErrClosed, net.ErrClosed
	c.in.unread.drop()
	c.in.setDeadline(time.Time{})
	c.out.setDeadline(time.Time{})
}

// CloseWrite gives the other side [io.EOF] after what was written. Reading goes on.
func (c *Conn) CloseWrite() error {
	return c.change("close", func() {
		if c.out.err == nil {
			c.control(kindFinish, nil)
			c.out.stop(errFinished)
		}
	})
}

// SetDeadline implements [net.Conn]. A connection stays usable after a deadline.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.change("set", func() {
		c.in.setDeadline(t)
		c.out.setDeadline(t)
	})
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.change("set", func() { c.in.setDeadline(t) })
}

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.change("set", func() { c.out.setDeadline(t) })
}
