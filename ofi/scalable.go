package ofi

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/link"
)

// ScalableEndpoint is one address with several transmit and receive contexts
// (fi_scalable_ep). Contexts of different indexes share no lock and no
// connection, so they run in parallel. [RxAddr] names a peer's receive context.
// A directed receive accepts every transmit context of its source.
type ScalableEndpoint struct {
	life   lifetime
	domain *Domain
	info   *Info
	port   *port
	lanes  []*lane
	av     atomic.Pointer[AV]

	mu       sync.Mutex
	contexts map[contextName]*Endpoint
}

type contextName struct {
	role  role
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
	attr := &info.EP
	attr.TxCtxCnt, attr.RxCtxCnt = cmp.Or(attr.TxCtxCnt, 1), cmp.Or(attr.RxCtxCnt, 1)
	switch {
	case attr.Type == EPMsg || o.carry != nil:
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
	if err := sep.open(); err != nil {
		sep.life.watch.Closed()
		d.life.release()
		return nil, wrapError(op, "", err)
	}
	return sep, nil
}

func (sep *ScalableEndpoint) open() (err error) {
	for i := range max(sep.info.EP.TxCtxCnt, sep.info.EP.RxCtxCnt) {
		g, err := sep.domain.groupFor(i)
		if err != nil {
			return err
		}
		sep.lanes = append(sep.lanes, newLane(sep.domain, g, i))
	}
	sep.port, err = openPort(sep.info, uint16(len(sep.lanes)-1), func(conn link.Conn, hello link.Hello) {
		sep.lanes[hello.To].arrive(conn, hello)
	})
	return err
}

// Name returns the address that peers insert (fi_getname).
func (sep *ScalableEndpoint) Name() string { return sep.port.Name() }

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
	for _, l := range sep.lanes {
		av.serve(l, true)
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
	return sep.context("tx_context", info, contextName{roleTx, index}, info.EP.TxCtxCnt)
}

// RxContext is [ScalableEndpoint.TxContext] for a receive context (fi_rx_context).
func (sep *ScalableEndpoint) RxContext(index int, attr *RxAttr) (*Endpoint, error) {
	info := sep.info.Clone()
	if attr != nil {
		info.Rx = *attr
	}
	return sep.context("rx_context", info, contextName{roleRx, index}, info.EP.RxCtxCnt)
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
	if ep := sep.contexts[name]; ep != nil && !ep.isClosed() {
		return nil, errorf(op, EBUSY, "context %d is open already", name.index)
	}
	if err := sep.life.hold(op); err != nil {
		return nil, err
	}
	ep, err := sep.domain.newEndpoint(op, info, name.role, sep.lanes[name.index])
	if err != nil {
		sep.life.release()
		return nil, err
	}
	ep.scalable, sep.contexts[name] = sep, ep
	return ep, nil
}

func (ep *Endpoint) isClosed() bool {
	ep.group.Lock()
	defer ep.group.Unlock()
	return ep.state == closed
}

// Close closes the endpoint, after its contexts (fi_close). It waits as
// [Endpoint.Close] does.
func (sep *ScalableEndpoint) Close() error {
	if err := sep.life.end(); err != nil {
		return err
	}
	errs := make([]error, len(sep.lanes))
	var lanes sync.WaitGroup
	for i, l := range sep.lanes {
		stop := func() {
			l.group.Lock()
			defer l.group.Unlock()
			errs[i] = l.stop(false)
		}
		if sep.domain.info.Domain.Threading == ThreadDomain {
			stop()
		} else {
			lanes.Go(stop) // so that their waits overlap
		}
	}
	lanes.Wait()
	errs = append(errs, sep.port.Close())
	if av := sep.av.Load(); av != nil {
		for _, l := range sep.lanes {
			av.serve(l, false)
		}
		av.life.release()
	}
	sep.domain.life.release()
	if err := errors.Join(errs...); err != nil {
		return wrapError("close", "", err)
	}
	return nil
}
