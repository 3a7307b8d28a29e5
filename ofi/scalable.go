package ofi

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/core"
)

// ScalableEndpoint is one address with several transmit and receive contexts
// (fi_scalable_ep). Contexts of different indexes share no lock and no
// connection, so they run in parallel. [RxAddr] names a peer's receive context.
// A directed receive accepts every transmit context of its source.
type ScalableEndpoint struct {
	life   lifetime
	domain *Domain
	info   *Info
	core   []*core.Endpoint // by the index of a context
	av     atomic.Pointer[AV]

	mu       sync.Mutex
	contexts map[contextName]*Endpoint
}

type contextName struct {
	role  core.Role
	index int
}

// OpenScalableEndpoint opens an endpoint with the numbers of contexts that
// info.EP gives (fi_scalable_ep). Its type is [EPRDM] or [EPDgram].
func (d *Domain) OpenScalableEndpoint(info *Info) (*ScalableEndpoint, error) {
	const op = "scalable_ep"
	o, err := checkEndpointInfo(op, info)
	if err != nil {
		return nil, err
	}
	info = info.Clone()
	info.Tx.TClass = cmp.Or(info.Tx.TClass, d.info.Domain.TClass)
	attr := &info.EP
	attr.TxCtxCnt, attr.RxCtxCnt = cmp.Or(attr.TxCtxCnt, 1), cmp.Or(attr.RxCtxCnt, 1)
	switch {
	case attr.Type == EPMsg || o.datagrams:
		return nil, errorf(op, EOPNOTSUPP, "provider %s has no scalable endpoints of type %v", o.name, attr.Type)
	case min(attr.TxCtxCnt, attr.RxCtxCnt) < 1 || max(attr.TxCtxCnt, attr.RxCtxCnt) > contextLimit:
		return nil, errorf(op, EINVAL, "%d transmit and %d receive contexts: want from 1 to %d of each", attr.TxCtxCnt, attr.RxCtxCnt, contextLimit)
	case len(attr.AuthKey) == 0:
		attr.AuthKey = d.info.Domain.AuthKey
	}
	if err := d.life.hold(op); err != nil {
		return nil, err
	}
	sep := &ScalableEndpoint{life: d.newLife("scalable endpoint"), domain: d, info: info, contexts: make(map[contextName]*Endpoint)}
	if sep.core, err = d.core.OpenEndpoints(connectConfig(info), max(attr.TxCtxCnt, attr.RxCtxCnt)); err != nil {
		sep.life.watch.Closed()
		d.life.release()
		return nil, wrapError(op, "", err)
	}
	return sep, nil
}

// Name returns the address that peers insert (fi_getname).
func (sep *ScalableEndpoint) Name() string { return sep.core[0].Name() }

// BindAV gives all the contexts their peers (fi_scalable_ep_bind).
func (sep *ScalableEndpoint) BindAV(av *AV) error {
	const op = "scalable_ep_bind"
	if err := sep.life.hold(op); err != nil {
		return err
	}
	defer sep.life.release()
	if err := av.hold(op, sep.domain); err != nil {
		return err
	}
	if !sep.av.CompareAndSwap(nil, av) {
		av.life.release()
		return boundError(op, "an address vector")
	}
	for _, e := range sep.core {
		av.serve(e, true)
	}
	return nil
}

// TxContext opens a transmit context, to be bound to a queue and enabled
// (fi_tx_context). A nil attr means that of the endpoint's Info.
func (sep *ScalableEndpoint) TxContext(index int, attr *TxAttr) (*Endpoint, error) {
	info := sep.info.Clone()
	if attr != nil {
		info.Tx = *attr
	}
	return sep.context("tx_context", info, contextName{core.Transmit, index}, info.EP.TxCtxCnt)
}

// RxContext is [ScalableEndpoint.TxContext] for a receive context (fi_rx_context).
func (sep *ScalableEndpoint) RxContext(index int, attr *RxAttr) (*Endpoint, error) {
	info := sep.info.Clone()
	if attr != nil {
		info.Rx = *attr
	}
	return sep.context("rx_context", info, contextName{core.Receive, index}, info.EP.RxCtxCnt)
}

func (sep *ScalableEndpoint) context(op string, info *Info, name contextName, count int) (*Endpoint, error) {
	if name.index < 0 || name.index >= count {
		return nil, errorf(op, EINVAL, "the index is %d, and the endpoint has %d such contexts", name.index, count)
	}
	if _, err := checkEndpointInfo(op, info); err != nil {
		return nil, err
	}
	sep.mu.Lock()
	defer sep.mu.Unlock()
	if ep := sep.contexts[name]; ep != nil && ep.state.Load() != closed {
		return nil, errorf(op, EBUSY, "context %d is open already", name.index)
	}
	if err := sep.life.hold(op); err != nil {
		return nil, err
	}
	ep, err := sep.domain.newEndpoint(op, info, name.role)
	if err != nil {
		sep.life.release()
		return nil, err
	}
	ep.core = sep.core[name.index].OpenContext(ep.config())
	ep.scalable, sep.contexts[name] = sep, ep
	return ep, nil
}

// Close closes the endpoint, after its contexts (fi_close). It waits as
// [Endpoint.Close] does.
func (sep *ScalableEndpoint) Close() error {
	if err := sep.life.end(); err != nil {
		return err
	}
	err := core.CloseEndpoints(sep.core...)
	if av := sep.av.Load(); av != nil {
		for _, e := range sep.core {
			av.serve(e, false)
		}
		av.life.release()
	}
	sep.domain.life.release()
	return outcome("close", err)
}
