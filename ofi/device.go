package ofi

import (
	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/engine"
	device "github.com/weft/weft/internal/hmem"
)

// offerFor is offer, with CapHMEM once a trial has shown that device memory works.
// The trial starts the device's driver, so it runs only if the hints ask.
func (o offerer) offerFor(t EPType, hints *Info) *Info {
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
	region := &engine.Region{Key: attr.Key, Device: device.Span(attr.Device).Memory}
	if d.namesByAddress() {
		region.Base = uint64(attr.Device.Address())
	}
	return d.register(op, region, attr.Access)
}
