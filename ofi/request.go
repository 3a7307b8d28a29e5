package ofi

import (
	"errors"
	"math"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	device "github.com/weft/weft/internal/hmem"
)

// request is any call that posts, in one form.
type request struct {
	core.Operation
	trigger    Trigger
	mismatched bool // its Devices do not go with its other buffers

	// These are an atomic's, as the caller gave them.
	form     atomicForm
	op       AtomicOp
	datatype Datatype
}

func (r *request) setBuffers(iov [][]byte, onDevice hmem.Buffer) {
	switch {
	case onDevice.Len() > 0:
		r.Buffer, r.Vector = device.Span(onDevice).Buffer(), iov
	case len(iov) == 1:
		r.Buffer.Bytes = iov[0]
	default:
		r.Vector = iov
	}
}

func (r *request) flags() Flags { return Flags(r.Flags) }

func (r *request) errorf(code Errno, format string, args ...any) error {
	return errorf(r.Name(), code, format, args...)
}

const (
	anyCallFlags = FlagCompletion | FlagMore | FlagTrigger
	levelFlags   = FlagInjectComplete | FlagTransmitComplete | FlagDeliveryComplete | FlagMatchComplete
	peekFlags    = FlagPeek | FlagClaim | FlagDiscard
)

func allowedFlags(kind core.Kind) Flags {
	switch kind {
	case core.Recv:
		return anyCallFlags | FlagMultiRecv | peekFlags
	case core.Read:
		return anyCallFlags | levelFlags | FlagFence
	case core.Send:
		return anyCallFlags | levelFlags | FlagFence | FlagInject | FlagRemoteCQData | FlagMulticast
	}
	return anyCallFlags | levelFlags | FlagFence | FlagInject | FlagRemoteCQData
}

// defaultFlags returns those of a call that takes none.
func (ep *Endpoint) defaultFlags(kind core.Kind) core.Flags {
	if kind == core.Recv {
		return core.Flags(ep.rxFlags.Load())
	}
	return core.Flags(Flags(ep.txFlags.Load()) & allowedFlags(kind))
}

func (ep *Endpoint) withDefaults(r request) request {
	r.Flags |= ep.defaultFlags(r.Kind)
	return r
}

// injected returns r as the inject calls post it.
func injected(r request) request {
	r.Flags, r.Silent = r.Flags|core.FlagInject, true
	return r
}

// postWithDefaults is post for the calls that take no flags.
func (ep *Endpoint) postWithDefaults(r *request) error {
	r.Flags |= ep.defaultFlags(r.Kind)
	return ep.post(r)
}

// postInjected is post for the inject calls.
func (ep *Endpoint) postInjected(r *request) error {
	*r = injected(*r)
	return ep.post(r)
}

// general is an Endpoint as core.General.
type general Endpoint

func (g *general) Message(kind core.Kind, space core.Space, buf []byte, addr core.Addr, tag, ignore, context uint64) error {
	r := messageRequest(kind, space, buf, Addr(addr), tag, ignore, context)
	return (*Endpoint)(g).postWithDefaults(&r)
}

func (g *general) Inject(space core.Space, buf []byte, dest core.Addr, tag uint64) error {
	r := messageRequest(core.Send, space, buf, Addr(dest), tag, 0, 0)
	return (*Endpoint)(g).postInjected(&r)
}

func (g *general) Access(kind core.Kind, buf []byte, addr core.Addr, address, key, context uint64) error {
	r := accessRequest(kind, buf, Addr(addr), address, key, context)
	return (*Endpoint)(g).postWithDefaults(&r)
}

// post checks and submits r.
func (ep *Endpoint) post(r *request) (err error) {
	if err = ep.check(r); err != nil {
		return err
	}
	if r.Buffer.Indirect != nil && (r.flags()&FlagInject != 0 || ep.datagrams) {
		r.Buffer.AwaitFree() // these cannot wait later, except under the lock
	}
	if r.flags()&FlagTrigger != 0 {
		if r.Trigger, err = ep.domain.triggerOf(r.Name(), r.trigger); err != nil {
			return err
		}
	}
	switch err := ep.core.Submit(&r.Operation); {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrAgain): // which may be frequent, so the name is not looked up
		return EAGAIN
	default:
		return wrapError(r.Name(), "", err)
	}
}

func missingCap(op string, caps Caps) error {
	return errorf(op, EOPNOTSUPP, "this needs %v, which the endpoint was opened without", caps)
}

func (ep *Endpoint) checkEnabled(op string) error {
	switch ep.state.Load() {
	case closed:
		return closedError(op, "endpoint")
	case disabled:
		return errorf(op, EOPBADSTATE, "the endpoint is not enabled")
	}
	return nil
}

// check refuses a request that is wrong whatever the load.
func (ep *Endpoint) check(r *request) error {
	if ep.state.Load() != enabled {
		if err := ep.checkEnabled(r.Name()); err != nil {
			return err
		}
	}
	return ep.checkArguments(r)
}

// lengthLimit returns the most bytes that r may act on. It is the only rule that
// depends on a plain call's length, so that setDefaults can hand it to core.
func (ep *Endpoint) lengthLimit(r *request) int64 {
	limit := int64(math.MaxInt64)
	if r.Kind != core.Recv && ep.info.EP.MaxMsgSize > 0 {
		limit = ep.info.EP.MaxMsgSize
	}
	if r.flags()&FlagInject != 0 {
		limit = min(limit, injectSize)
	}
	return limit
}

func (ep *Endpoint) checkArguments(r *request) error {
	// These flags, and those of a completion, have the bits of the capabilities that they need.
	flags := r.flags()
	need := Caps(Flags(r.Completes()) | flags&(FlagMultiRecv|FlagTrigger|FlagFence|FlagMulticast))
	if r.Buffer.Indirect != nil || r.Atomic.Into != nil {
		need |= CapHMEM
	}
	switch n := r.Len(); {
	case flags&^allowedFlags(r.Kind) != 0:
		return checkFlags(r.Name(), flags, allowedFlags(r.Kind))
	case need&^ep.caps != 0:
		return missingCap(r.Name(), need&^ep.caps)
	case len(r.Vector) > iovLimit || len(r.Ranges) > iovLimit:
		return r.errorf(EINVAL, "a vector has %d entries, and the limit is %d", max(len(r.Vector), len(r.Ranges)), iovLimit)
	case r.Buffer.Indirect != nil && len(r.Vector) > 0:
		return r.errorf(EINVAL, "both IOV and Device are set")
	case r.mismatched:
		return r.errorf(EINVAL, "Devices needs as many entries as IOV, and no Device; with FI_MULTI_RECV it must be empty")
	case n > ep.lengthLimit(r) && flags&FlagInject != 0:
		return r.errorf(EMSGSIZE, "%d bytes cannot be injected: the limit is %d", n, ep.lengthLimit(r))
	case n > ep.lengthLimit(r):
		return r.errorf(EMSGSIZE, "%d bytes are more than the endpoint's limit of %d", n, ep.lengthLimit(r))
	case r.Kind == core.Recv:
		return ep.checkReceive(r)
	case ep.datagrams && flags&notInDatagrams != 0:
		return r.errorf(EOPNOTSUPP, "a bare datagram has no completion data and no acknowledgement, which %v needs", flags&notInDatagrams)
	case r.Kind == core.Atomic:
		if err := r.checkAtomic(); err != nil {
			return err
		}
	}
	if r.Ranges != nil {
		return r.checkRanges()
	}
	return nil
}

func (ep *Endpoint) checkReceive(r *request) error {
	switch flags, peeks := r.flags(), r.flags()&peekFlags; {
	case ep.bound.srx != nil:
		return r.errorf(EOPNOTSUPP, "the endpoint uses a shared receive context: post receives to that")
	case flags&FlagMultiRecv != 0 && len(r.Vector) > 0:
		return r.errorf(EINVAL, "FI_MULTI_RECV takes one buffer, not %d", len(r.Vector))
	case peeks == 0:
	case ep.datagrams:
		return r.errorf(EOPNOTSUPP, "this endpoint keeps no message to peek at")
	case peeks == FlagDiscard || peeks == peekFlags:
		return r.errorf(EBADFLAGS, "FI_DISCARD goes with either FI_PEEK or FI_CLAIM")
	case flags&(FlagMultiRecv|FlagTrigger) != 0:
		return r.errorf(EBADFLAGS, "%v does not go with %v", peeks, flags&(FlagMultiRecv|FlagTrigger))
	}
	return nil
}

func (r *request) checkRanges() error {
	left := r.Len()
	for _, part := range r.Ranges {
		if part.Len < 0 || r.Kind == core.Atomic && part.Len%r.datatype.Size() != 0 {
			return r.errorf(EINVAL, "a remote range has a length of %d", part.Len)
		}
		left -= min(int64(part.Len), left)
	}
	if left > 0 || len(r.Ranges) == 0 {
		return r.errorf(EINVAL, "the %d remote ranges hold %d bytes, and the local buffers %d", len(r.Ranges), r.Len()-left, r.Len())
	}
	return nil
}
