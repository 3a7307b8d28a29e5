package ofi

import (
	"context"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	device "github.com/weft/weft/internal/hmem"
)

// offerFor is offer, with CapHMEM once a trial has shown that device memory works.
// The trial starts the device's driver, so it runs only if the hints ask.
func (o provider) offerFor(t EPType, hints *Info) *Info {
	offer := o.offer(t)
	if (hints.Caps|hints.Tx.Caps|hints.Rx.Caps)&CapHMEM != 0 && hmem.Check() == nil {
		offer.Caps |= CapHMEM
		offer.spreadCaps()
	}
	return offer
}

func (d *Domain) registerDevice(attr MRAttr) (*MR, error) {
	const op = "mr_reg"
	switch {
	case d.info.Caps&CapHMEM == 0:
		return nil, errorf(op, EOPNOTSUPP, "device memory needs FI_HMEM, which the domain was opened without")
	case len(attr.IOV) > 0:
		return nil, errorf(op, EINVAL, "both IOV and Device are set")
	}
	if err := device.Span(attr.Device).Await(context.Background()); err != nil {
		return nil, wrapError(op, "", err)
	}
	return d.register(op, core.RegionConfig{Key: attr.Key, Device: (*device.Span)(&attr.Device)}, attr.Access)
}
