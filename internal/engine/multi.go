package engine

// carve gives a message of n bytes the next part of a Multi receive's buffer. It
// returns no part if the message would fit a fresh buffer better, and reports
// whether the receive takes more.
func (op *Op) carve(s *Session, a account, n int64) (part *Op, open bool) {
	rest := op.Buffer.Len() - op.Extend().off
	if n > rest && op.off > 0 {
		op.endReceive(nil)
		return nil, false
	}
	n = min(n, rest)
	part = op.pool.Get().Extend()
	part.Kind, part.Space, part.Note, part.Context, part.Sink = Recv, op.Space, op.Note, op.Context, op.Sink
	part.Buffer, _ = op.Buffer.Part(op.off, n) // a Multi receive is never a vector
	part.Address, part.parent = uint64(op.off), op
	// One Multi receive can make any number of completions, which would pile up if the
	// program did not read them. So each holds its sender's credit until it is freed.
	part.charge(s, a)
	op.parts++
	op.off += n
	if rest-n < max(op.Least, 1) {
		op.endReceive(nil)
		return part, false
	}
	return part, true
}

// endReceive completes a receive with err. A Multi receive's completion gives its buffer
// back, so it waits for the messages that are still landing there.
func (op *Op) endReceive(err error) {
	if op.state == posted {
		op.unpost()
	}
	if !op.extended {
		op.complete(err)
		return
	}
	if op.parts > 0 {
		op.state, op.Err = draining, err
		return
	}
	parent := op.parent
	op.complete(err)
	if parent != nil {
		parent.partEnded()
	}
}

func (op *Op) partEnded() {
	op.parts--
	if op.parts == 0 && op.state == draining {
		op.complete(op.Err)
	}
}

// Releases returns the Multi receive that ends well as soon as op, one of its messages, has
// completed. It returns nil if there is none. It is for op's Sink.
func (op *Op) Releases() *Op {
	if whole := op.parent; whole != nil && whole.state == draining && whole.parts == 1 && whole.Err == nil {
		return whole
	}
	return nil
}
