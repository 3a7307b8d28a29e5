package ofi

import (
	"errors"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

const peekFlags = FlagPeek | FlagClaim | FlagDiscard

func (ep *Endpoint) checkReceive(r *request) error {
	peeks := r.flags & peekFlags
	switch {
	case ep.srx != nil:
		return r.errorf(EOPNOTSUPP, "the endpoint uses a shared receive context: post receives to that")
	case r.flags&FlagMultiRecv != 0 && len(r.iov) > 0:
		return r.errorf(EINVAL, "FI_MULTI_RECV takes one buffer, not %d", len(r.iov))
	case peeks == 0:
	case ep.native != nil:
		return r.errorf(EOPNOTSUPP, "this endpoint keeps no message to peek at")
	case peeks == FlagDiscard || peeks == peekFlags:
		return r.errorf(EBADFLAGS, "FI_DISCARD goes with either FI_PEEK or FI_CLAIM")
	case r.flags&(FlagMultiRecv|FlagTrigger) != 0:
		return r.errorf(EBADFLAGS, "%v does not go with %v", peeks, r.flags&(FlagMultiRecv|FlagTrigger))
	case peeks == FlagPeek|FlagClaim && ep.rx.claims[r.context] != nil:
		return r.errorf(EINVAL, "context %#x has claimed a message already", r.context)
	case peeks&FlagPeek == 0 && ep.rx.claims[r.context] == nil:
		return r.errorf(EINVAL, "context %#x has claimed no message: use FI_PEEK with FI_CLAIM first", r.context)
	}
	return nil
}

func (ep *Endpoint) startReceive(r *request, from *engine.Peer, w *work) error {
	rx := &ep.rx
	if r.flags&(FlagPeek|FlagDiscard) != 0 {
		rx.peek(r, from)
		return nil
	}
	op := ep.newOp(r, 0, rx)
	if w != nil {
		op.Sink = &joint{sink: rx, left: 1, work: w}
	}
	if op.Peer, op.Ignore, op.Buffer = from, r.ignore, r.buf; len(r.iov) > 0 {
		op.SetVector(r.iov)
	}
	if r.flags&FlagMultiRecv != 0 {
		op.Flags, op.Note, op.Extend().Least = engine.Multi, op.Note|noteMulti, int64(rx.least)
	}
	if r.flags&FlagClaim != 0 {
		op.Extend().Claimed = rx.claims[r.context]
		delete(rx.claims, r.context)
	}
	rx.pending++
	if ep.native != nil {
		ep.native.post(op, r.addr)
	} else {
		ep.lane.queue.Post(op)
	}
	return nil
}

var errNoMessage = errors.New("no such message has arrived")

// peek completes a receive that takes no bytes.
func (r *receiver) peek(req *request, from *engine.Peer) {
	m := r.claims[req.context]
	if req.flags&FlagPeek != 0 {
		m = r.ep.lane.queue.Peek(req.space, from, req.tag, req.ignore)
	} else {
		delete(r.claims, req.context)
	}
	entry := CQEntry{Context: req.context, Flags: req.completes(), Tag: req.tag, Source: AddrNotAvail}
	if m == nil {
		r.reporter(nil).fail(CQErrEntry{CQEntry: entry}, "", nil, &Error{Op: req.name(), Code: ENOMSG, Err: errNoMessage})
		return
	}
	to := r.reporter(m.From)
	entry.Len, entry.Tag, entry.Data = int(m.Len), m.Tag, m.Data
	if m.Flags&wire.HasData != 0 {
		entry.Flags |= FlagRemoteCQData
	}
	if to.ep.caps&CapSource != 0 {
		entry.Source = to.ep.lane.source(m.From)
	}
	if req.flags&FlagDiscard != 0 {
		m.Discard()
	} else if req.flags&FlagClaim != 0 {
		m.Claim()
		r.keepClaim(req.context, m)
	}
	if to.tells(noteAsked) { // the entry is the whole point
		to.feed.add(entry)
	}
}

func (r *receiver) keepClaim(context uint64, m *engine.Message) {
	if r.claims == nil {
		r.claims = make(map[uint64]*engine.Message)
	}
	r.claims[context] = m
}

func (r *receiver) dropClaims() {
	for context, m := range r.claims {
		delete(r.claims, context)
		m.Discard()
	}
}
