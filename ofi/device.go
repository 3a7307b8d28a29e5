package ofi

import (
	"context"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	device "github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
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
	case len(attr.IOV) > 0 || attr.Device.Len() > 0 && len(attr.Devices) > 0:
		return nil, errorf(op, EINVAL, "only one of IOV, Device and Devices may be set")
	case len(attr.Devices) > iovLimit:
		return nil, errorf(op, EINVAL, "the vector has %d entries, and the limit is %d", len(attr.Devices), iovLimit)
	}
	cfg := core.RegionConfig{Key: attr.Key, Base: attr.Offset, Atomics: attr.DeviceAtomics}
	for _, part := range append([]hmem.Buffer{attr.Device}, attr.Devices...) {
		if part.Len() == 0 {
			continue
		}
		if err := device.Span(part).Await(context.Background()); err != nil {
			return nil, wrapError(op, "", err)
		}
		cfg.Devices = append(cfg.Devices, device.Span(part))
	}
	switch len(cfg.Devices) {
	case 0:
		cfg.Parts = [][]byte{nil}
	case 1:
		cfg.Device, cfg.Devices = &cfg.Devices[0], nil
	}
	return d.register(op, cfg, attr.Access)
}

// readyBuffer returns b as the buffer of one operation, once its stream has done with it.
func readyBuffer(b hmem.Buffer) mem.Buffer {
	buffer := device.Span(b).Buffer()
	buffer.AwaitFree()
	return buffer
}

// mixIn makes r's buffer a vector of which some entries are on devices.
func (r *request) mixIn(iov [][]byte, devices []hmem.Buffer) {
	r.mismatched = len(devices) != len(iov) || r.Buffer.Indirect != nil || r.flags()&FlagMultiRecv != 0
	switch {
	case r.mismatched || len(iov) > iovLimit: // check refuses both
	case len(iov) == 1 && devices[0].Len() > 0:
		r.Buffer = device.Span(devices[0]).Buffer()
	case len(iov) > 1:
		parts := make([]mem.Buffer, len(iov))
		for i, b := range devices {
			if b.Len() > 0 {
				parts[i] = readyBuffer(b)
			} else {
				parts[i].Bytes = iov[i]
			}
		}
		r.Buffer, r.Vector = mem.Buffer{Indirect: mem.NewChain(parts)}, nil
	}
}
