package engine

import (
	"slices"

	"github.com/weft/weft/internal/link"
)

// On a link.Direct, the side that has a transfer's bytes opens a window on them, and
// the other copies them out. The memory is not the program's again until the window has
// closed, which may take an adapter microseconds and a peer that is stopped much longer.
// Nothing may wait under the lock, so the operation's completion waits instead.

// closingWindow is a window that the peer may still reach.
type closingWindow struct {
	window link.Window // nil once it has closed
	op     *Op         // to complete then, or nil
	next   *closingWindow
}

// expose returns a remote key for op's bytes, valid until the next call, or nothing. header
// is the size of the frame to carry it, or 0. An adapter's window is dear, so it is
// opened only if that frame has room.
func (s *Session) expose(op *Op, header int) (rkey []byte) {
	if !s.absent() && (header == 0 || !s.traits.RDMA || s.conn.Reserve(header+link.MaxRKey) != nil) {
		rkey, op.Extend().window = s.direct.Expose(s.engine.rkey[:0], op.Buffer, link.Terms{Access: op.Kind != Send, MayFault: op.Kind == RemoteRead && op.mayFault()})
	}
	return rkey
}

func (op *Op) takeWindow() (w link.Window) {
	if op.Extra != nil {
		w, op.window = op.window, nil
	}
	return w
}

// closeWindow closes w, which may be nil, and reports whether that is done. If not, it
// later completes op, unless that is nil, with op.Err.
func (s *Session) closeWindow(w link.Window, abrupt bool, op *Op) bool {
	if w == nil {
		return true
	}
	s.awaitPiece()
	if w.Close(abrupt) {
		return true
	}
	if op != nil {
		op.state = releasing
	}
	s.closing = &closingWindow{w, op, s.closing}
	s.wrote()
	return false
}

// closeWindows goes on closing, and reports whether any window has closed. last says
// that the connection ends, so that nothing can be waited for.
func (s *Session) closeWindows(last bool) (moved bool) {
	var ended []*Op
	for at := &s.closing; *at != nil; {
		c := *at
		if c.window != nil && !c.window.Close(last) && !last {
			at = &c.next
			continue
		}
		c.window, *at, moved = nil, c.next, true
		if c.op != nil {
			ended = append(ended, c.op)
		}
	}
	for _, op := range slices.Backward(ended) {
		op.complete(op.Err)
	}
	return moved
}

// hurry completes a releasing op at once, if an abrupt close allows it.
func (s *Session) hurry(op *Op) {
	s.awaitPiece()
	for c := s.closing; c != nil; c = c.next {
		if c.op == op && c.window.Close(true) {
			c.window, c.op = nil, nil
			op.complete(op.Err)
			s.reschedule()
			return
		}
	}
}

// WindowsClosed returns a test of whether the windows that are closing now have closed.
// Until then a peer may read the memory of a region that was revoked.
func (e *Engine) WindowsClosed() func() bool {
	var open []*closingWindow
	for n := e.attached.head; n != nil; n = n.next {
		for c := n.item.closing; c != nil; c = c.next {
			open = append(open, c)
		}
	}
	return func() bool {
		return !slices.ContainsFunc(open, func(c *closingWindow) bool { return c.window != nil })
	}
}

// whenCopied returns the link.Copy.Done of op.
func (op *Op) whenCopied() func(ok bool) {
	if op.done == nil {
		op.done = op.copyEnded
	}
	return op.done
}

func (op *Op) copyEnded(ok bool) {
	op.stop = nil
	switch s := op.session; {
	case op.leased:
		s.leaseEnded(op, ok)
	case ok:
		s.pulled(op, op.end)
	default:
		s.pulled(op, 0)
	}
}

// stopCopy ends an adapter's hold on op's buffer.
func (op *Op) stopCopy() {
	if op.stop != nil {
		op.stop()
		op.stop = nil
	}
}
