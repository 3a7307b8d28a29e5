package engine

// A buffer on a device may be busy: a kernel that was launched before the operation is
// still using it. Touching it then would wait for the kernel, under the lock. So a send or
// an access stays at the head of its flow, as it would for want of credit, which keeps the
// order. A receive is matched as usual, and then keeps its message claimed.

// Mailer is a Driver that takes work from any goroutine. Without one, a busy buffer
// is waited for where it is touched.
type Mailer interface {
	// Post has f run under the lock, unless it returns false.
	Post(f func()) bool
}

// whenFree has f run under the lock once op's busy buffer is free, and reports whether it will.
func (e *Engine) whenFree(op *Op, f func()) bool {
	mailer, ok := e.driver.(Mailer)
	if ok {
		op.Buffer.WhenFree(func() { mailer.Post(f) })
	}
	return ok
}

// putOff reports whether op, whose buffer is busy, waits in its flow.
func (s *Session) putOff(op *Op) bool {
	if p := s.peer; !op.Extend().waitsForBuffer {
		op.waitsForBuffer = s.engine.whenFree(op, func() { p.Resolve().session.reschedule() })
	}
	return op.waitsForBuffer
}

// heldMessage is a message that waits for the buffer of its receive.
type heldMessage struct{ *Message }

// holdFor reports whether m waits for the busy buffer of op, which has matched it.
func (m *Message) holdFor(op *Op) bool {
	q, h := m.queue(), &heldMessage{m}
	if !m.session.engine.whenFree(op, func() { q.resume(op, h) }) {
		return false
	}
	op.Extend().state, op.queue = holding, q
	put(&q.held, op, h)
	return true
}

// resume goes on with op, unless it was cancelled and is by now another operation.
func (q *Queue) resume(op *Op, h *heldMessage) {
	if q.held[op] != h {
		return
	}
	delete(q.held, op)
	op.state = idle
	if h.gone == nil {
		h.deliver(op)
		return
	}
	h.receive = op
	if h.forget(h.gone) != nil {
		q.enter(op)
	}
}

// cancelHeld gives the message back to whoever had claimed it, or else to its queue.
func (op *Op) cancelHeld(err error) {
	m, claimed := op.queue.held[op], op.Claimed != nil
	delete(op.queue.held, op)
	op.endReceive(err)
	if !claimed {
		m.Unclaim()
	}
}
