package ofi

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/hook"
)

// Endpoint is where operations are posted (struct fid_ep): an endpoint of any
// type, one context of a [ScalableEndpoint], or a shared receive context.
//
// A call that posts returns [EAGAIN] while too many operations are outstanding
// or too many completions unread. Any other error means that it was misused.
// What goes wrong later, such as the loss of the peer, is for [CQ.ReadErr].
type Endpoint struct {
	core *core.Context

	domain    *Domain
	info      *Info
	caps      Caps
	role      core.Role
	datagrams bool              // it sends bare datagrams
	scalable  *ScalableEndpoint // that it is a context of
	watch     hook.Object

	// The calls that post read these, and take no mutex.
	state            atomic.Uint32
	txFlags, rxFlags atomic.Uint64 // of the calls that take none

	// The calls that set the endpoint up hold mu. Once it is enabled, its
	// address vector and shared receive context do not change.
	mu           sync.Mutex
	bound        bindings
	minMultiRecv int
}

// The states of an Endpoint.
const (
	disabled = iota
	enabled
	closed
)

// OpenEndpoint opens an endpoint, which takes its address at once (fi_endpoint).
// info comes from [GetInfo], or from an [EventConnReq].
func (d *Domain) OpenEndpoint(info *Info) (*Endpoint, error) {
	const op = "endpoint"
	p, err := checkEndpointInfo(op, info)
	if err != nil {
		return nil, err
	}
	ep, err := d.newEndpoint(op, info, core.Whole)
	if err != nil {
		return nil, err
	}
	ep.datagrams = p.datagrams
	inner, err := ep.open()
	if err != nil {
		ep.watch.Closed()
		d.life.release()
		return nil, wrapError(op, "", err)
	}
	ep.core = inner.OpenContext(ep.config())
	return ep, nil
}

// open takes the endpoint's address.
func (ep *Endpoint) open() (*core.Endpoint, error) {
	switch d := ep.domain.core; {
	case ep.info.request != nil:
		return d.OpenForRequest(ep.info.request)
	case ep.datagrams:
		return ep.openDatagrams()
	default:
		endpoints, err := d.OpenEndpoints(connectConfig(ep.info), 1)
		if err != nil {
			return nil, err
		}
		return endpoints[0], nil
	}
}

func checkEndpointInfo(op string, info *Info) (provider, error) {
	if info == nil {
		return provider{}, nilError(op, "Info")
	}
	o, err := providerOf(op, info)
	if err != nil {
		return o, err
	}
	if !o.has(info.EP.Type) {
		return o, errorf(op, EINVAL, "provider %s has no endpoints of type %v", o.name, info.EP.Type)
	}
	if extra := info.Caps &^ o.offerFor(info.EP.Type, info).Caps; extra != 0 {
		return o, errorf(op, EINVAL, "provider %s does not offer %v", o.name, extra)
	}
	if err := checkFlags(op, info.Tx.OpFlags, txOpFlags); err != nil {
		return o, err
	}
	return o, checkFlags(op, info.Rx.OpFlags, rxOpFlags)
}

// newEndpoint returns an Endpoint that lacks its core.
func (d *Domain) newEndpoint(op string, info *Info, role core.Role) (*Endpoint, error) {
	if err := d.life.hold(op); err != nil {
		return nil, err
	}
	info = info.Clone()
	if len(info.EP.AuthKey) == 0 {
		info.EP.AuthKey = d.info.Domain.AuthKey
	}
	info.Tx.TClass = cmp.Or(info.Tx.TClass, d.info.Domain.TClass)
	ep := &Endpoint{domain: d, info: info, role: role, caps: capsOf(info), minMultiRecv: defaultMinMultiRecv, watch: d.core.Hooks().Opened("endpoint")}
	switch role {
	case core.Transmit:
		ep.caps &^= rxOnlyCaps
	case core.Receive, core.SharedReceive:
		ep.caps &^= txOnlyCaps
	}
	ep.txFlags.Store(uint64(info.Tx.OpFlags))
	ep.rxFlags.Store(uint64(info.Rx.OpFlags))
	return ep, nil
}

// capsOf returns what an endpoint may do: its capabilities, less those that a
// context's attributes leave out.
func capsOf(info *Info) Caps {
	caps := withSides(info.Caps)
	if info.Tx.Caps != 0 {
		caps &^= (CapSend | CapRead | CapWrite) &^ withSides(info.Tx.Caps)
	}
	if info.Rx.Caps != 0 {
		caps &^= (CapRecv | CapRemoteRead | CapRemoteWrite) &^ withSides(info.Rx.Caps)
	}
	return caps
}

// Name returns the address that peers insert, or connect to (fi_getname).
func (ep *Endpoint) Name() string {
	return ep.core.Endpoint().Name()
}

// SetName moves an endpoint that is not yet enabled to another address (fi_setname).
func (ep *Endpoint) SetName(name string) error {
	const op = "setname"
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch err := ep.checkDisabled(op); {
	case err != nil:
		return err
	case ep.datagrams:
		return outcome(op, ep.moveDatagrams(name))
	case ep.role != core.Whole || ep.info.request != nil:
		return errorf(op, EOPNOTSUPP, "this endpoint cannot change its address")
	}
	return outcome(op, ep.core.Endpoint().Move(name))
}

func (ep *Endpoint) checkDisabled(op string) error {
	switch ep.state.Load() {
	case closed:
		return closedError(op, "endpoint")
	case enabled:
		return errorf(op, EOPBADSTATE, "the endpoint is already enabled")
	}
	return nil
}

// Enable readies an endpoint, once all is bound to it (fi_enable). It needs a
// queue or a counter for each direction that it has, and an address vector or,
// if its type is [EPMsg], an event queue.
func (ep *Endpoint) Enable() error {
	return ep.enable("enable")
}

func (ep *Endpoint) enable(op string) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state.Load() == enabled {
		return nil
	}
	if err := cmp.Or(ep.checkDisabled(op), ep.checkBindings(op)); err != nil {
		return err
	}
	if ep.scalable != nil {
		ep.bound.av = ep.scalable.av.Load()
	}
	ep.setDefaults()
	err := ep.core.Bind(ep.bound.inner())
	if err == nil {
		err = ep.core.Enable()
	}
	if err == nil {
		ep.state.Store(enabled)
	}
	return outcome(op, err)
}

func (ep *Endpoint) checkBindings(op string) error {
	b, whole, connected := &ep.bound, ep.role == core.Whole, ep.info.EP.Type == EPMsg
	switch {
	case connected && b.eq == nil:
		return errorf(op, ENOEQ, "a connected endpoint needs an event queue: call BindEQ")
	case !connected && ep.vector() == nil:
		return errorf(op, ENOAV, "the endpoint needs an address vector: call BindAV")
	case whole && ep.info.EP.TxCtxCnt == SharedContext && b.stx == nil:
		return errorf(op, EOPBADSTATE, "the endpoint was opened for a shared transmit context: call BindSharedTx")
	case whole && ep.info.EP.RxCtxCnt == SharedContext && b.srx == nil:
		return errorf(op, EOPBADSTATE, "the endpoint was opened for a shared receive context: call BindSharedRx")
	case ep.caps&(CapSend|CapRead|CapWrite) != 0 && b.tx.cq == nil && cmp.Or(b.counters[FlagSend], b.counters[FlagRead], b.counters[FlagWrite]) == nil:
		return errorf(op, ENOCQ, "the endpoint can transmit, and has nowhere to report it: call BindCQ with FI_TRANSMIT")
	case ep.caps&CapRecv != 0 && !ep.core.ReportsReceives() && (b.srx == nil || !b.srx.core.ReportsReceives()):
		return errorf(op, ENOCQ, "the endpoint can receive, and has nowhere to report it: call BindCQ with FI_RECV")
	}
	return nil
}

// vector returns the address vector that the endpoint uses, or nil.
func (ep *Endpoint) vector() *AV {
	if ep.scalable != nil {
		return ep.scalable.av.Load()
	}
	return ep.bound.av
}

// OpFlags returns the flags of the calls that take none, for the direction
// FlagTransmit or else for receives (FI_GETOPSFLAG).
func (ep *Endpoint) OpFlags(direction Flags) Flags {
	if direction&FlagTransmit != 0 {
		return Flags(ep.txFlags.Load())
	}
	return Flags(ep.rxFlags.Load())
}

// SetOpFlags replaces them. flags has either FlagTransmit or FlagRecv (FI_SETOPSFLAG).
func (ep *Endpoint) SetOpFlags(flags Flags) error {
	const op = "control"
	defaults, allowed := &ep.txFlags, txOpFlags
	switch flags & (FlagTransmit | FlagRecv) {
	case FlagTransmit:
	case FlagRecv:
		defaults, allowed = &ep.rxFlags, rxOpFlags
	default:
		return errorf(op, EINVAL, "the flags must have either FI_TRANSMIT or FI_RECV")
	}
	flags &^= FlagTransmit | FlagRecv
	if err := checkFlags(op, flags, allowed); err != nil {
		return err
	}
	ep.mu.Lock()
	defer ep.mu.Unlock()
	defaults.Store(uint64(flags))
	ep.setDefaults()
	return nil
}

const defaultMinMultiRecv = 64

// MinMultiRecv returns the room below which a buffer that was posted with
// FlagMultiRecv is released (FI_OPT_MIN_MULTI_RECV). It starts at 64.
func (ep *Endpoint) MinMultiRecv() int {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.minMultiRecv
}

// SetMinMultiRecv sets it, for buffers that are posted later.
func (ep *Endpoint) SetMinMultiRecv(n int) error {
	if n < 0 {
		return errorf("setopt", EINVAL, "the size %d is negative", n)
	}
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.minMultiRecv = n
	ep.setDefaults()
	return nil
}

// Close closes the endpoint (fi_close). Outstanding operations are dropped with
// no completion, and their buffers are free. It then waits at most the peer
// timeout for completed and injected sends to arrive. If some may not have, it
// fails with [ECONNRESET], and the endpoint is closed all the same.
func (ep *Endpoint) Close() error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state.Load() == closed {
		return closedError("close", "endpoint")
	}
	err := ep.core.Close()
	if !errors.Is(err, core.ErrBusy) {
		ep.state.Store(closed)
		ep.unbind()
		ep.watch.Closed()
		ep.domain.life.release()
	}
	return outcome("close", err)
}

// Path returns the provider that carries the endpoint's operations to a peer, such
// as "shm" or "tcp". It is empty while there is no connection: one is made by the
// first operation. libfabric has no such call.
func (ep *Endpoint) Path(peer Addr) string {
	if ep.datagrams {
		return ep.info.Fabric.ProvName
	}
	return ep.core.Path(core.Addr(peer))
}

// Cancel ends an outstanding operation that has that context, with [ECANCELED] in
// its queue (fi_cancel). If there is none, as when it has just completed, Cancel
// fails with [ENOENT]. A cancelled receive consumes no message, and a cancelled
// send arrives whole or never. A cancelled write or atomic may have happened.
func (ep *Endpoint) Cancel(context uint64) error { return outcome("cancel", ep.core.Cancel(context)) }
