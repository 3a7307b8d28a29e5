package ofi

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/hook"
	"github.com/weft/weft/internal/progress"
)

// Endpoint is where operations are posted (struct fid_ep): an endpoint of any
// type, one context of a [ScalableEndpoint], or a shared receive context.
//
// A call that posts returns [EAGAIN] while too many operations are outstanding
// or too many completions unread. Any other error means that it was misused.
// What goes wrong later, such as the loss of the peer, is for [CQ.ReadErr].
type Endpoint struct {
	group *progress.Group // whose lock guards the rest
	lane  *lane
	quick quick
	// mask is what counts of an Addr: nothing, on a connected endpoint.
	mask Addr
	tx   transmitter
	rx   receiver

	domain *Domain
	info   *Info
	caps   Caps
	role   role
	state  endpointState
	port   *port   // nil unless the endpoint has an address of its own
	native carrier // nil unless the engine is not its protocol
	av     *AV
	eq     *EQ
	watch  hook.Object
	// closers run under the lock when Close begins.
	closers []func()

	scalable *ScalableEndpoint // that it is a context of
	stx      *SharedTx
	srx      *Endpoint
	members  []*Endpoint // of a shared receive context
	conn     connection
	cancels  cancelIndex
	joined   map[*Group]struct{} // nil until the first JoinCollective
}

type role uint8

const (
	roleWhole role = iota
	roleTx
	roleRx
	roleSharedRx
)

type endpointState uint8

const (
	disabled endpointState = iota
	enabled
	closed
)

// carrier is an endpoint's protocol where that is not the engine. Its methods
// are called under the endpoint's lock, apart from close.
type carrier interface {
	name() string
	move(name string) error // before enable
	enable() error
	// check refuses a send that the protocol cannot make.
	check(addr Addr, flags Flags) error
	// post takes a send or a receive, and ends it with op.Sink.Complete.
	post(op *engine.Op, addr Addr)
	// sender returns the number of the sender of the receive that is ending, and
	// its address if it has none.
	sender() (Addr, string)
	// cancel ends an operation with err, and reports whether there was one.
	cancel(context uint64, err error) bool
	close() error
}

var errEndpointClosed = fmt.Errorf("%w: the endpoint was closed", fault.Closed)

// OpenEndpoint opens an endpoint, which takes its address at once (fi_endpoint).
// info comes from [GetInfo], or from an [EventConnReq].
func (d *Domain) OpenEndpoint(info *Info) (*Endpoint, error) {
	const op = "endpoint"
	o, err := checkEndpointInfo(op, info)
	if err != nil {
		return nil, err
	}
	ep, err := d.newEndpoint(op, info, roleWhole, newLane(d, d.group, 0))
	if err != nil {
		return nil, err
	}
	switch {
	case info.request != nil:
		err = ep.adopt(info.request)
	case o.carry != nil:
		ep.native, err = o.carry(ep)
	default:
		ep.port, err = openPort(ep.info, 0, ep.lane.arrive)
	}
	if err != nil {
		ep.watch.Closed()
		d.life.release()
		return nil, wrapError(op, "", err)
	}
	return ep, nil
}

func checkEndpointInfo(op string, info *Info) (offerer, error) {
	if info == nil {
		return offerer{}, nilError(op, "Info")
	}
	o, err := offererOf(op, info)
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

func (d *Domain) newEndpoint(op string, info *Info, r role, l *lane) (*Endpoint, error) {
	if err := d.life.hold(op); err != nil {
		return nil, err
	}
	info = info.Clone()
	if len(info.EP.AuthKey) == 0 {
		info.EP.AuthKey = d.info.Domain.AuthKey
	}
	ep := &Endpoint{group: l.group, lane: l, domain: d, info: info, role: r, caps: capsOf(info), watch: d.hooks.Opened("endpoint")}
	if info.EP.Type != EPMsg {
		ep.mask = AddrUnspec
	}
	switch r {
	case roleTx:
		ep.caps &^= rxOnlyCaps
	case roleRx, roleSharedRx:
		ep.caps &^= txOnlyCaps
	}
	ep.tx.side = side{ep: ep, flags: info.Tx.OpFlags, size: cmp.Or(max(info.Tx.Size, 0), defaultQueueSize)}
	ep.rx.side = side{ep: ep, flags: info.Rx.OpFlags, size: cmp.Or(max(info.Rx.Size, 0), defaultQueueSize)}
	ep.tx.load, ep.rx.least = new(load), defaultMinMultiRecv
	ep.tx.keepOrder(info.Tx.MsgOrder)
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
	ep.group.Lock()
	defer ep.group.Unlock()
	if ep.native != nil {
		return ep.native.name()
	}
	if t := ep.transport(); t != nil {
		return t.Name()
	}
	return ""
}

// SetName moves an endpoint that is not yet enabled to another address (fi_setname).
func (ep *Endpoint) SetName(name string) error {
	const op = "setname"
	ep.group.Lock()
	old, err := ep.port, ep.checkDisabled(op)
	if err == nil && ep.native != nil {
		defer ep.group.Unlock()
		if err := ep.native.move(name); err != nil {
			return wrapError(op, "", err)
		}
		return nil
	}
	if err == nil && old == nil {
		err = errorf(op, EOPNOTSUPP, "this endpoint cannot change its address")
	}
	if err == nil {
		ep.port, err = old.move(op, ep.info, name)
	}
	moved := ep.port != old
	ep.group.Unlock()
	if moved {
		_ = old.Close() // it has served nobody
	}
	return err
}

func (ep *Endpoint) checkDisabled(op string) error {
	switch ep.state {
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
	ep.group.Lock()
	defer ep.group.Unlock()
	return ep.enable("enable")
}

func (ep *Endpoint) enable(op string) error {
	if ep.state == enabled {
		return nil
	}
	if err := cmp.Or(ep.checkDisabled(op), ep.checkBindings(op)); err != nil {
		return err
	}
	if ep.native != nil {
		if err := ep.native.enable(); err != nil {
			return wrapError(op, "", err)
		}
	}
	ep.state = enabled
	ep.tune()
	if ep.native == nil && ep.role != roleSharedRx {
		ep.lane.start(ep)
	}
	return nil
}

func (ep *Endpoint) checkBindings(op string) error {
	whole, connected := ep.role == roleWhole, ep.info.EP.Type == EPMsg
	switch {
	case ep.role == roleSharedRx:
	case connected && ep.eq == nil:
		return errorf(op, ENOEQ, "a connected endpoint needs an event queue: call BindEQ")
	case !connected && ep.vector() == nil:
		return errorf(op, ENOAV, "the endpoint needs an address vector: call BindAV")
	case whole && ep.info.EP.TxCtxCnt == SharedContext && ep.stx == nil:
		return errorf(op, EOPBADSTATE, "the endpoint was opened for a shared transmit context: call BindSharedTx")
	case whole && ep.info.EP.RxCtxCnt == SharedContext && ep.srx == nil:
		return errorf(op, EOPBADSTATE, "the endpoint was opened for a shared receive context: call BindSharedRx")
	case ep.caps&(CapSend|CapRead|CapWrite) != 0 && ep.tx.cq == nil && cmp.Or(ep.tx.sends, ep.tx.reads, ep.tx.writes) == nil:
		return errorf(op, ENOCQ, "the endpoint can transmit, and has nowhere to report it: call BindCQ with FI_TRANSMIT")
	case ep.caps&CapRecv != 0 && !ep.rx.reports() && (ep.srx == nil || !ep.srx.rx.reports()):
		return errorf(op, ENOCQ, "the endpoint can receive, and has nowhere to report it: call BindCQ with FI_RECV")
	}
	return nil
}

// vector returns the address vector that the endpoint uses, or nil.
func (ep *Endpoint) vector() *AV {
	if ep.scalable != nil {
		return ep.scalable.av.Load()
	}
	return ep.av
}

// OpFlags returns the flags of the calls that take none, for the direction
// FlagTransmit or else for receives (FI_GETOPSFLAG).
func (ep *Endpoint) OpFlags(direction Flags) Flags {
	ep.group.Lock()
	defer ep.group.Unlock()
	if direction&FlagTransmit != 0 {
		return ep.tx.flags
	}
	return ep.rx.flags
}

// SetOpFlags replaces them. flags has either FlagTransmit or FlagRecv (FI_SETOPSFLAG).
func (ep *Endpoint) SetOpFlags(flags Flags) error {
	const op = "control"
	s, allowed := &ep.tx.side, txOpFlags
	switch flags & (FlagTransmit | FlagRecv) {
	case FlagTransmit:
	case FlagRecv:
		s, allowed = &ep.rx.side, rxOpFlags
	default:
		return errorf(op, EINVAL, "the flags must have either FI_TRANSMIT or FI_RECV")
	}
	flags &^= FlagTransmit | FlagRecv
	if err := checkFlags(op, flags, allowed); err != nil {
		return err
	}
	ep.group.Lock()
	defer ep.group.Unlock()
	s.flags = flags
	ep.tune()
	return nil
}

const defaultMinMultiRecv = 64

// MinMultiRecv returns the room below which a buffer that was posted with
// FlagMultiRecv is released (FI_OPT_MIN_MULTI_RECV). It starts at 64.
func (ep *Endpoint) MinMultiRecv() int {
	ep.group.Lock()
	defer ep.group.Unlock()
	return ep.rx.least
}

// SetMinMultiRecv sets it, for buffers that are posted later.
func (ep *Endpoint) SetMinMultiRecv(n int) error {
	if n < 0 {
		return errorf("setopt", EINVAL, "the size %d is negative", n)
	}
	ep.group.Lock()
	defer ep.group.Unlock()
	ep.rx.least = n
	return nil
}

// Close closes the endpoint (fi_close). Outstanding operations are dropped with
// no completion, and their buffers are free. It then waits at most the peer
// timeout for completed and injected sends to arrive. If some may not have, it
// fails with [ECONNRESET], and the endpoint is closed all the same.
func (ep *Endpoint) Close() error {
	ep.group.Lock()
	if err := ep.checkClosable(); err != nil {
		ep.group.Unlock()
		return err
	}
	ep.state = closed
	ep.tune()
	for _, f := range ep.closers {
		f()
	}
	ep.domain.work.drop(func(w *work) bool { return w.ep == ep })
	err := ep.lane.leave(ep)
	ep.group.Unlock()

	if ep.native != nil {
		err = errors.Join(err, ep.native.close())
	}
	if ep.port != nil {
		err = errors.Join(err, ep.port.Close())
	}
	if conn := ep.conn.request.take(); conn != nil {
		conn.Close()
	}
	ep.unbind()
	ep.watch.Closed()
	ep.domain.life.release()
	if err != nil {
		return wrapError("close", "", err)
	}
	return nil
}

func (ep *Endpoint) checkClosable() error {
	switch {
	case ep.state == closed:
		return closedError("close", "endpoint")
	case len(ep.members) > 0:
		return errorf("close", EBUSY, "the shared receive context is still bound to %d endpoints", len(ep.members))
	}
	return nil
}
