package ofi

import (
	"slices"

	"github.com/weft/weft/internal/core"
)

const bindOp = "ep_bind"

// bindings are the objects that an endpoint uses.
type bindings struct {
	av       *AV
	eq       *EQ
	tx, rx   queueBinding
	counters counterSet
	stx      *SharedTx
	srx      *Endpoint
}

type queueBinding struct {
	cq        *CQ
	selective bool
}

func (b *bindings) inner() core.Bindings {
	count := func(what Flags) *core.Counter { return b.counters[what].inner() }
	inner := core.Bindings{
		TransmitCQ: b.tx.cq.inner(), SelectiveTransmit: b.tx.selective, ReceiveCQ: b.rx.cq.inner(), SelectiveReceive: b.rx.selective,
		Sends: count(FlagSend), Reads: count(FlagRead), Writes: count(FlagWrite),
		Receives: count(FlagRecv), RemoteReads: count(FlagRemoteRead), RemoteWrites: count(FlagRemoteWrite),
	}
	if b.av != nil {
		inner.AV = b.av.table
	}
	if b.eq != nil {
		inner.Events = &b.eq.wait
	}
	if b.stx != nil {
		inner.SharedTransmit = b.stx.load
	}
	if b.srx != nil {
		inner.SharedReceive = b.srx.core
	}
	return inner
}

// bind is bindAnyTime for what an endpoint needs in order to start.
func (ep *Endpoint) bind(add func(*bindings) error) error {
	return ep.bindAnyTime(func(b *bindings) error {
		if ep.role != core.SharedReceive { // which is enabled from the start
			if err := ep.checkDisabled(bindOp); err != nil {
				return err
			}
		}
		return add(b)
	})
}

// bindAnyTime has add add to the endpoint's bindings, unless it is closed.
func (ep *Endpoint) bindAnyTime(add func(*bindings) error) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state.Load() == closed {
		return closedError(bindOp, "endpoint")
	}
	if err := add(&ep.bound); err != nil {
		return err
	}
	err := ep.core.Bind(ep.bound.inner())
	if err != nil { // the shared receive context that was just added is closed
		ep.bound.srx = nil
	}
	return outcome(bindOp, err)
}

func boundError(op, what string) error { return errorf(op, EINVAL, "%s is already bound", what) }

// BindAV gives the endpoint its peers (fi_ep_bind). It comes before [Endpoint.Enable], as
// does a shared receive context. All else may also come later. Every binding lasts until the
// endpoint is closed.
func (ep *Endpoint) BindAV(av *AV) error {
	if err := av.hold(bindOp, ep.domain); err != nil {
		return err
	}
	err := ep.bind(func(b *bindings) error {
		switch {
		case ep.scalable != nil && ep.vector() == av: // as every context is already
			av.life.release()
		case ep.scalable != nil:
			return errorf(bindOp, EINVAL, "a context has the address vector of its scalable endpoint")
		case b.av != nil:
			return boundError(bindOp, "an address vector")
		default:
			b.av = av
		}
		return nil
	})
	if err != nil {
		av.life.release()
	} else if ep.scalable == nil {
		av.serve(ep.core.Endpoint(), true)
	}
	return err
}

// BindCQ has cq take the completions of FlagTransmit, FlagRecv or both
// (fi_ep_bind). With FlagSelectiveCompletion, an operation that succeeds leaves
// an entry only if it has FlagCompletion.
func (ep *Endpoint) BindCQ(cq *CQ, flags Flags) error {
	if cq == nil {
		return nilError(bindOp, "completion queue")
	}
	if err := checkFlags(bindOp, flags, FlagTransmit|FlagRecv|FlagSelectiveCompletion); err != nil {
		return err
	}
	if err := ep.domain.owns(bindOp, "completion queue", cq.domain); err != nil {
		return err
	}
	var queues []*queueBinding
	if flags&FlagTransmit != 0 {
		queues = append(queues, &ep.bound.tx)
	}
	if flags&FlagRecv != 0 {
		queues = append(queues, &ep.bound.rx)
	}
	return ep.bindAnyTime(func(b *bindings) error {
		switch {
		case len(queues) == 0:
			return errorf(bindOp, EBADFLAGS, "a completion queue needs FI_TRANSMIT, FI_RECV or both")
		case slices.ContainsFunc(queues, func(s *queueBinding) bool { return s.cq != nil }):
			return boundError(bindOp, "a completion queue for that direction")
		}
		for _, s := range queues {
			if err := cq.life.hold(bindOp); err != nil {
				return err
			}
			*s = queueBinding{cq, flags&FlagSelectiveCompletion != 0}
		}
		return nil
	})
}

// BindCounter has c count the operations that flags name: FlagSend, FlagRecv,
// FlagRead, FlagWrite, and with [CapRMAEvent] FlagRemoteRead and FlagRemoteWrite
// (fi_ep_bind). An atomic that fetches counts as a read, and any other as a write.
// A counter that is bound late counts the operations that complete from then on.
func (ep *Endpoint) BindCounter(c *Counter, flags Flags) error {
	if err := checkFlags(bindOp, flags, accessFlags&^FlagCollective); err != nil {
		return err
	}
	if flags&(FlagRemoteRead|FlagRemoteWrite) != 0 && ep.caps&CapRMAEvent == 0 {
		return missingCap(bindOp, CapRMAEvent)
	}
	return ep.bindAnyTime(func(b *bindings) error {
		if b.counters == nil {
			b.counters = counterSet{}
		}
		return b.counters.bind(bindOp, ep.domain, c, flags)
	})
}

// BindEQ has eq take the events of the endpoint's connection (fi_ep_bind). Only
// an endpoint of type [EPMsg] has any.
func (ep *Endpoint) BindEQ(eq *EQ) error {
	return ep.bindAnyTime(func(b *bindings) error {
		if b.eq != nil {
			return boundError(bindOp, "an event queue")
		}
		if err := eq.hold(bindOp); err != nil {
			return err
		}
		b.eq = eq
		return nil
	})
}

// unbind lets go of all that a closed endpoint was bound to.
func (ep *Endpoint) unbind() {
	b := &ep.bound
	if ep.scalable != nil {
		ep.scalable.life.release()
	} else if b.av != nil {
		b.av.serve(ep.core.Endpoint(), false)
		b.av.life.release()
	}
	for _, cq := range []*CQ{b.tx.cq, b.rx.cq} {
		if cq != nil {
			cq.life.release()
		}
	}
	b.counters.release()
	if b.eq != nil {
		b.eq.life.release()
	}
	if b.stx != nil {
		b.stx.life.release()
	}
}
