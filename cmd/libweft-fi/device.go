//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"slices"
	"unsafe"

	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/ofi"
)

// C names device memory by a plain pointer, which the CPU must not follow. Under FI_MR_HMEM such
// a buffer comes with the descriptor of its region, and the host's regions have none. Otherwise
// the driver is asked about each buffer.

func (d *domain) hasDevices() bool { return d.info.Caps&ofi.CapHMEM != 0 }

func (d *domain) findsDevices() bool {
	return d.hasDevices() && d.info.Domain.MRMode&ofi.MRHMEM == 0
}

// locate returns b as a device's memory, or nothing if it is the host's. libfabric orders an
// operation after no stream, and a kernel that waits for the transfer may be running on any.
func locate(op string, b []byte) (hmem.Buffer, error) {
	if len(b) == 0 || !device.Holds(mem.Address(b)) {
		return hmem.Buffer{}, nil
	}
	found, err := hmem.Wrap(mem.Address(b), int64(len(b)))
	if err != nil {
		return found, refusal(op, ofi.EINVAL, "%w", err)
	}
	return found.Ready(), nil
}

// cut returns b as a part of the region's device memory, if it is one.
func (r *region) cut(b []byte) (hmem.Buffer, bool) {
	for _, whole := range r.devices {
		off := int64(mem.Address(b) - whole.Address())
		if off >= 0 && off <= whole.Len()-int64(len(b)) {
			return whole.Slice(off, off+int64(len(b))), true
		}
	}
	return hmem.Buffer{}, false
}

// devicesOf returns ofi.Msg.Devices for a vector and its descriptors, which is nil if all are the host's.
func (d *domain) devicesOf(op string, iov [][]byte, field **unsafe.Pointer) (devices []hmem.Buffer, err error) {
	if !d.hasDevices() {
		return nil, nil
	}
	descriptors, _ := listAt[uint64](op, field, C.size_t(len(iov))) // the list may be null
	for i, b := range iov {
		var found hmem.Buffer
		described, known := descriptors != nil && descriptors[i] != 0, false
		if described {
			if r, ok := d.deviceRegions.Load(descriptors[i]); ok {
				found, known = r.(*region).cut(b)
			}
		}
		if !known && (described || d.findsDevices()) {
			found, err = locate(op, b)
		}
		if err != nil {
			return nil, err
		}
		if found.Len() > 0 {
			if devices == nil {
				devices = make([]hmem.Buffer, len(iov))
			}
			devices[i] = found
		}
	}
	return devices, nil
}

// longestCopied is the most that an inject or an atomic takes.
const longestCopied = 4096

// toHost replaces the entries of a short vector that are on a device with copies.
func (d *domain) toHost(op string, iov [][]byte, field **unsafe.Pointer) error {
	devices, err := d.devicesOf(op, iov, field)
	for i, b := range devices {
		switch {
		case b.Len() > longestCopied:
			return refusal(op, ofi.EMSGSIZE, "%d bytes are more than the %d that this call takes", b.Len(), longestCopied)
		case b.Len() > 0:
			iov[i] = make([]byte, b.Len())
			if _, err := b.ReadAt(iov[i], 0); err != nil {
				return refusal(op, ofi.EIO, "%w", err)
			}
		}
	}
	return err
}

// placeAtomic deals with an atomic's buffers that are on a device.
func (d *domain) placeAtomic(m *ofi.AtomicMsg, c *C.struct_fi_msg_atomic, fetch *C.struct_fi_msg_fetch, compare *C.struct_fi_msg_compare) error {
	const op = "atomic"
	err := d.toHost(op, m.IOV, &c.desc)
	if err == nil && compare != nil {
		err = d.toHost(op, m.Compare, &compare.desc)
	}
	if err != nil || fetch == nil {
		return err
	}
	results, err := d.devicesOf(op, m.Result, &fetch.desc)
	if len(results) > 1 {
		return refusal(op, ofi.EINVAL, "results on a device take one buffer, not %d", len(results))
	}
	if results != nil {
		m.DeviceResult = results[0]
	}
	return err
}

// placeRegion moves a region's buffers to attr.Devices if they are on a device.
func (d *domain) placeRegion(attr *ofi.MRAttr, iface C.enum_fi_hmem_iface) error {
	const op = "mr_reg"
	switch {
	case !d.hasDevices(): // so the interface is ignored, and may be anything
		if iface == C.FI_HMEM_CUDA && len(attr.IOV) > 0 && device.Holds(mem.Address(attr.IOV[0])) {
			return refusal(op, ofi.EOPNOTSUPP, "device memory needs FI_HMEM, which the domain was opened without")
		}
		return nil
	case iface != C.FI_HMEM_SYSTEM && iface != C.FI_HMEM_CUDA:
		return refusal(op, ofi.ENOSYS, "interface %d is not supported: only FI_HMEM_CUDA is", iface)
	case attr.Sparse:
		return nil
	}
	parts := slices.DeleteFunc(slices.Clone(attr.IOV), func(b []byte) bool { return len(b) == 0 })
	for _, b := range parts {
		found, err := locate(op, b)
		if err != nil {
			return err
		}
		if found.Len() > 0 {
			attr.Devices = append(attr.Devices, found)
		}
	}
	if len(attr.Devices) < len(parts) && (len(attr.Devices) > 0 || iface == C.FI_HMEM_CUDA) {
		return refusal(op, ofi.EINVAL, "%d of the region's %d buffers are not in a device's memory", len(parts)-len(attr.Devices), len(parts))
	}
	if attr.Devices != nil {
		attr.IOV, attr.DeviceAtomics = nil, true
	}
	return nil
}
