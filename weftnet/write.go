package weftnet

import (
	"os"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

type writer struct {
	half
	credit int  // what the peer has room for
	queued bool // a piece waits in the engine
}

// Write implements [net.Conn]. It waits only while the link is full, or the other
// side has a whole window unread. The bytes that it counts are on their way,
// even if it fails.
func (c *Conn) Write(p []byte) (n int, err error) {
	w := &c.out
	w.turn.Lock()
	w.group.Lock()
	c.in.noteShared()
	for err == nil {
		if w.expired {
			err = os.ErrDeadlineExceeded
		} else if err = w.err; err == nil && n < len(p) {
			n += c.writeSome(p[n:])
		}
		if n == len(p) {
			break
		}
	}
	w.group.Unlock()
	w.turn.Unlock()
	return n, c.failure("write", err)
}

// writeSome sends the start of p, or waits for a change and returns 0.
func (c *Conn) writeSome(p []byte) int {
	w, peer, tag := &c.out, c.remote.peer, c.name.tag(kindData)
	if w.credit == 0 || w.queued {
		await(w.group, &w.waiter)
		return 0
	}
	p = p[:min(len(p), w.credit)]
	n := min(len(p), max(peer.EagerLimit(), engine.MaxInject))
	if !peer.TrySend(wire.Stream, tag, p[:n]) {
		// The engine keeps a copy of a short piece, whose leaving says that there is room again.
		n, w.queued = min(n, engine.MaxInject), true
		c.remote.inject(tag, p[:n], w)
	}
	w.credit -= n
	return n
}

// Complete implements engine.Sink.
func (w *writer) Complete(op *engine.Op) {
	if w.queued = false; op.Err != nil {
		w.stop(inNetTerms(op.Err))
	}
	op.Free()
	w.wake()
}
