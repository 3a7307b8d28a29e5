package ofi

import (
	"cmp"

	"github.com/weft/weft/internal/core"
)

// SharedTx is a transmit context that endpoints share, and with it one limit on
// what is outstanding (struct fid_stx). Operations are still posted to the endpoints.
type SharedTx struct {
	life   lifetime
	domain *Domain
	load   *core.Load
}

// OpenSharedTx opens a shared transmit context (fi_stx_context). attr may be nil.
func (d *Domain) OpenSharedTx(attr *TxAttr) (*SharedTx, error) {
	if err := d.life.hold("stx_context"); err != nil {
		return nil, err
	}
	load := core.NewLoad(queueSize(cmp.Or(attr, &d.info.Tx).Size))
	return &SharedTx{life: d.newLife("shared transmit context"), domain: d, load: load}, nil
}

// Close closes the context, after its endpoints (fi_close).
func (stx *SharedTx) Close() error {
	if err := stx.life.end(); err != nil {
		return err
	}
	stx.domain.life.release()
	return nil
}

// OpenSharedRx opens a receive context that endpoints share, ready for receives
// (fi_srx_context). Each completes at the endpoint where its message arrives, or
// at the context's own queue if that has none. attr may be nil.
func (d *Domain) OpenSharedRx(attr *RxAttr) (*Endpoint, error) {
	const op = "srx_context"
	info := d.info.Clone()
	info.request = nil
	if attr != nil {
		info.Rx = *attr
		info.Caps |= attr.Caps
	}
	if err := checkFlags(op, info.Rx.OpFlags, rxOpFlags); err != nil {
		return nil, err
	}
	srx, err := d.newEndpoint(op, info, core.SharedReceive)
	if err == nil {
		srx.core = d.core.OpenSharedReceive(srx.config())
		srx.state.Store(enabled)
		srx.setDefaults()
	}
	return srx, err
}

func (ep *Endpoint) checkShares(kind string, d *Domain, bound bool) error {
	switch {
	case ep.role != core.Whole || ep.datagrams:
		return errorf(bindOp, EOPNOTSUPP, "this endpoint cannot use a %s", kind)
	case bound:
		return boundError(bindOp, "a "+kind)
	}
	return ep.domain.owns(bindOp, kind, d)
}

// BindSharedTx makes the endpoint transmit through stx (fi_ep_bind).
func (ep *Endpoint) BindSharedTx(stx *SharedTx) error {
	const kind = "shared transmit context"
	if stx == nil {
		return nilError(bindOp, kind)
	}
	return ep.bindAnyTime(func(b *bindings) error {
		if err := ep.checkShares(kind, stx.domain, b.stx != nil); err != nil {
			return err
		}
		if err := stx.life.hold(bindOp); err != nil {
			return err
		}
		b.stx = stx
		return nil
	})
}

// BindSharedRx makes the endpoint's messages match the receives of srx, a result
// of [Domain.OpenSharedRx] (fi_ep_bind).
func (ep *Endpoint) BindSharedRx(srx *Endpoint) error {
	const kind = "shared receive context"
	if srx == nil || srx.role != core.SharedReceive {
		return errorf(bindOp, EINVAL, "that is not a %s", kind)
	}
	return ep.bind(func(b *bindings) error {
		if err := ep.checkShares(kind, srx.domain, b.srx != nil); err != nil {
			return err
		}
		b.srx = srx
		return nil
	})
}
