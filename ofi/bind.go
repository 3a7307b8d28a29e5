package ofi

import (
	"slices"

	"github.com/weft/weft/internal/progress"
)

const bindOp = "ep_bind"

// binding runs f under the lock, if the endpoint can still be bound.
func (ep *Endpoint) binding(f func() error) error {
	ep.group.Lock()
	defer ep.group.Unlock()
	// A shared receive context is enabled from the start.
	if ep.role != roleSharedRx || ep.state == closed {
		if err := ep.checkDisabled(bindOp); err != nil {
			return err
		}
	}
	return f()
}

func boundError(op, what string) error { return errorf(op, EINVAL, "%s is already bound", what) }

// BindAV gives the endpoint its peers (fi_ep_bind). Like every binding, it comes
// before [Endpoint.Enable], and lasts until the endpoint is closed.
func (ep *Endpoint) BindAV(av *AV) error {
	if err := av.hold(bindOp, ep.domain); err != nil {
		return err
	}
	err := ep.binding(func() error {
		switch {
		case ep.scalable != nil && ep.vector() == av: // as every context is already
			av.life.release()
		case ep.scalable != nil:
			return errorf(bindOp, EINVAL, "a context has the address vector of its scalable endpoint")
		case ep.av != nil:
			return boundError(bindOp, "an address vector")
		default:
			ep.av = av
		}
		return nil
	})
	if err != nil {
		av.life.release()
	} else if ep.scalable == nil {
		av.serve(ep.lane, true)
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
	var sides []*side
	if flags&FlagTransmit != 0 {
		sides = append(sides, &ep.tx.side)
	}
	if flags&FlagRecv != 0 {
		sides = append(sides, &ep.rx.side)
	}
	return ep.binding(func() error {
		switch {
		case len(sides) == 0:
			return errorf(bindOp, EBADFLAGS, "a completion queue needs FI_TRANSMIT, FI_RECV or both")
		case slices.ContainsFunc(sides, func(s *side) bool { return s.cq != nil }):
			return boundError(bindOp, "a completion queue for that direction")
		}
		for _, s := range sides {
			if err := cq.life.hold(bindOp); err != nil {
				return err
			}
			s.cq, s.feed, s.selective = cq, cq.feedFor(ep.group), flags&FlagSelectiveCompletion != 0
		}
		return nil
	})
}

func (ep *Endpoint) counters() map[Flags]**Counter {
	return map[Flags]**Counter{
		FlagSend: &ep.tx.sends, FlagRead: &ep.tx.reads, FlagWrite: &ep.tx.writes,
		FlagRecv: &ep.rx.receives, FlagRemoteRead: &ep.rx.remote.reads, FlagRemoteWrite: &ep.rx.remote.writes,
	}
}

// BindCounter has c count the operations that flags name: FlagSend, FlagRecv,
// FlagRead, FlagWrite, and with [CapRMAEvent] FlagRemoteRead and FlagRemoteWrite
// (fi_ep_bind). An atomic that fetches counts as a read, and any other as a write.
func (ep *Endpoint) BindCounter(c *Counter, flags Flags) error {
	if err := checkFlags(bindOp, flags, accessFlags&^FlagCollective); err != nil {
		return err
	}
	if flags&(FlagRemoteRead|FlagRemoteWrite) != 0 && ep.caps&CapRMAEvent == 0 {
		return missingCap(bindOp, CapRMAEvent)
	}
	return ep.binding(func() error { return bindCounter(bindOp, c, ep.domain, ep.group, flags, ep.counters()) })
}

// bindCounter puts c in each of the places that flags name, or in none.
func bindCounter(op string, c *Counter, d *Domain, g *progress.Group, flags Flags, places map[Flags]**Counter) error {
	if flags == 0 {
		return errorf(op, EBADFLAGS, "the flags name nothing to count")
	}
	for flag, at := range places {
		if flags&flag != 0 && *at != nil {
			return boundError(op, "a counter for "+flag.String())
		}
	}
	for flag, at := range places {
		if flags&flag != 0 {
			if err := c.hold(op, d, g); err != nil { // only the first can fail
				return err
			}
			*at = c
		}
	}
	return nil
}

// BindEQ has eq take the events of the endpoint's connection (fi_ep_bind). Only
// an endpoint of type [EPMsg] has any.
func (ep *Endpoint) BindEQ(eq *EQ) error {
	return ep.binding(func() error {
		if ep.eq != nil {
			return boundError(bindOp, "an event queue")
		}
		if err := eq.hold(bindOp); err != nil {
			return err
		}
		if ep.eq = eq; ep.info.EP.Type == EPMsg {
			ep.group.Share() // an EQ is read from any goroutine
			eq.bell.watch(ep.group, 1)
		}
		return nil
	})
}

// unbind lets go of all that a closed endpoint was bound to.
func (ep *Endpoint) unbind() {
	if ep.av != nil {
		ep.av.serve(ep.lane, false)
		ep.av.life.release()
	}
	for _, cq := range []*CQ{ep.tx.cq, ep.rx.cq} {
		if cq != nil {
			cq.life.release()
		}
	}
	for _, c := range ep.counters() {
		(*c).release(ep.group)
	}
	if ep.eq != nil {
		if ep.info.EP.Type == EPMsg || ep.joined != nil {
			ep.eq.bell.watch(ep.group, -1)
		}
		ep.eq.life.release()
	}
	if ep.stx != nil {
		ep.stx.life.release()
	}
	if ep.scalable != nil {
		ep.scalable.life.release()
	}
}
