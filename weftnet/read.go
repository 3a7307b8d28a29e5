package weftnet

import (
	"io"
	"os"
)

type reader struct {
	half
	room    []byte // what is left of the buffer of a Read that waits
	unread  queue
	shared  int // see noteShared
	window  int
	allowed int // what the peer may still send
	owed    int // what was read, and not yet granted again
	steady  int // what was read since the window last grew
	grant   [grantSize]byte
}

// Read implements [net.Conn]. While it waits it polls the endpoint, so bytes go
// from the link straight to p.
func (c *Conn) Read(p []byte) (n int, err error) {
	r := &c.in
	r.turn.Lock()
	r.group.Lock()
	for gaveWay := false; n == 0 && err == nil && len(p) > 0; {
		switch {
		case r.expired:
			err = os.ErrDeadlineExceeded
		case r.unread.len > 0:
			n = r.unread.read(p)
		case r.err != nil:
			err = r.err
		case r.shared > 0 && !gaveWay:
			r.shared, gaveWay = r.shared-1, true
			r.group.GiveWay()
		default:
			r.room = p
			await(r.group, &r.waiter)
			n, r.room = len(p)-len(r.room), nil
		}
	}
	if r.owed += n; r.owed >= r.window/4 && r.err == nil {
		c.regrant()
	}
	r.group.Unlock()
	r.turn.Unlock()
	return n, c.failure("read", err)
}

// noteShared is told of any other call on the connection. If that comes while a
// Read waits, the reader is a goroutine that hands what it reads to others, as in
// net/http and gRPC. Its next few waits then let those run before it spins.
func (r *reader) noteShared() {
	if r.room != nil {
		r.shared = 16
	}
}

// take takes in the next bytes of the stream.
func (r *reader) take(data []byte) error {
	if r.allowed -= len(data); r.allowed < 0 || r.err != nil {
		return violation("it sent past its window, or after its end")
	}
	n := copy(r.room, data)
	if r.room = r.room[n:]; n < len(data) {
		r.unread.write(data[n:])
	}
	r.wake()
	return nil
}

func (r *reader) finished() bool { return r.err == io.EOF } //nolint:errorlint // it is never wrapped

// regrant gives back what was read. The window doubles for a reader that has
// been through twice its length, and has caught up.
func (c *Conn) regrant() {
	r := &c.in
	window := r.window
	if r.steady = min(r.steady+r.owed, 2*window); r.steady == 2*window && r.unread.len == 0 {
		window, r.steady = min(2*window, maxWindow), 0
	}
	c.widen(window)
}

// widen sets the window, and grants all that the peer is due.
func (c *Conn) widen(window int) {
	r := &c.in
	due := r.owed + window - r.window
	r.window, r.allowed, r.owed = window, r.allowed+due, 0
	r.grant = grantOf(due)
	c.control(kindGrant, r.grant[:])
}
