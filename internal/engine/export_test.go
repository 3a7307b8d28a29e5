package engine

import "fmt"

// Fetching returns the announced message that a receive is taking, or nil.
func (op *Op) Fetching() *Message {
	if op.Kind != Recv || op.state != landing && op.state != pulling {
		return nil
	}
	return op.message
}

// Queued reports whether op has yet to leave.
func (op *Op) Queued() bool { return op.state == queued }

// Promised returns the credit that peers have and may still spend.
func (e *Engine) Promised() (n int64) {
	for _, s := range e.sessions {
		n += s.granted
	}
	return n
}

// Leftovers reports what an engine with nothing to do should not be holding.
func (e *Engine) Leftovers() error {
	var charged int64
	for _, s := range e.attached.appendTo(nil) {
		charged += s.charged
		counts := [...]int{
			int(s.state), int(s.held), len(s.backlog), len(s.pending), s.requests, s.abandoned, s.streamed,
			len(s.announced), len(s.serving), len(s.landings),
			len(s.unacked.appendTo(nil)), len(s.streams.appendTo(nil)), len(s.copies.appendTo(nil)),
		}
		if counts != [len(counts)]int{} {
			return fmt.Errorf("an idle session has counts %v", counts)
		}
	}
	if b := e.budget; b.held != 0 || b.charged != charged || len(e.sessions) != len(e.attached.appendTo(nil)) {
		return fmt.Errorf("an idle engine holds %d, and has charged %d for %d granted", b.held, b.charged, charged)
	}
	if q := e.queue; q.waiting != [4]int{} || q.indexed != [spaces]int{} || q.kept != 0 || q.fresh.head != nil || q.bare.head != q.bare.tail || len(q.posted.items())+len(q.unexpected.items()) != 0 {
		return fmt.Errorf("an idle queue counts %v receives", q.waiting)
	}
	return nil
}
