//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/ofi"
)

const keySize = 8

type region struct {
	handle
	*ofi.MR
	domain  *domain
	devices []hmem.Buffer
	skipped uint64 // the bytes of the first page that were asked for
}

func (r *region) descriptor() uint64 { return numberOf(unsafe.Pointer(r.fid)) }

func (r *region) close() error {
	r.domain.deviceRegions.Delete(r.descriptor())
	return r.Close()
}

const (
	flagDMABuf = 1 << 40 // FI_MR_DMABUF
	// These say nothing that Weft needs to know.
	harmlessRegionFlags = C.FI_RMA_EVENT | C.FI_HMEM_HOST_ALLOC | C.FI_HMEM_DEVICE_ONLY
	remoteAccess        = ofi.FlagRemoteRead | ofi.FlagRemoteWrite
)

//export weftRegister
func weftRegister(p unsafe.Pointer, iov C.uintptr_t, c *C.struct_fi_mr_attr, flags C.uint64_t, out **C.struct_fid) C.int {
	const op = "mr_reg"
	d := self[*domain](p)
	switch other := flags &^ (harmlessRegionFlags | flagDMABuf); {
	case other != 0:
		return status(refusal(op, ofi.EBADFLAGS, "the flags %#x are not supported", other))
	case c.offset != 0:
		return status(refusal(op, ofi.EINVAL, "the offset is reserved, and must be 0"))
	case !d.fabric.old() && c.auth_key_size != 0 && !d.hasKey(c):
		return status(refusal(op, ofi.EINVAL, "a region has the key of its domain, and none of its own"))
	}
	r, attr := &region{domain: d}, ofi.MRAttr{Access: ofi.Flags(c.access) & remoteAccess, Key: uint64(c.requested_key)}
	extents, err := extentsOf((**C.char)(unsafe.Pointer(&iov)), c.iov_count, flags&flagDMABuf != 0)
	if err == nil {
		err = cover(&attr, extents)
	}
	if err == nil {
		iface := C.enum_fi_hmem_iface(C.FI_HMEM_SYSTEM)
		if d.fabric.version() >= version110 && flags&C.FI_HMEM_HOST_ALLOC == 0 { // an older program's structure lacks it
			iface = c.iface
		}
		err = d.placeRegion(&attr, iface)
	}
	if err == nil {
		r.MR, err = d.RegisterAttr(attr)
	}
	if err != nil {
		return status(err)
	}
	r.devices, r.skipped = attr.Devices, attr.Offset
	mr := (*C.struct_fid_mr)(unsafe.Pointer(publish(r, C.FI_CLASS_MR, C.uintptr_t(contextAt(&c.context)))))
	mr.key = C.uint64_t(r.Key())
	if r.devices != nil {
		setPointer(&mr.mem_desc, r.descriptor())
		d.deviceRegions.Store(r.descriptor(), r)
	}
	give(out, r.fid)
	return 0
}

// hasKey reports whether a region's auth_key is the domain's.
func (d *domain) hasKey(c *C.struct_fi_mr_attr) bool {
	key := pointerAt(&c.auth_key)
	return key != nil && bytes.Equal(bytesAt(unsafe.Pointer(key), c.auth_key_size), d.info.Domain.AuthKey)
}

// extentsOf reads a region's list. A dma-buf is found by its address, and Weft exports its own
// for an adapter, so the program may close the descriptor at once.
func extentsOf(field **C.char, count C.size_t, dmabufs bool) ([]extent, error) {
	const op = "mr_reg"
	if !dmabufs {
		return listAt[extent](op, field, count)
	}
	list, err := listAt[C.struct_dmabuf](op, field, count)
	var extents []extent
	for _, b := range list {
		if b.base_addr == 0 {
			return nil, refusal(op, ofi.EINVAL, "a dma-buf needs its base_addr")
		}
		extents = append(extents, extent{uint64(b.base_addr) + uint64(b.offset), uint64(b.len)})
	}
	return extents, err
}

// cover sets a region's buffers. Without FI_MR_ALLOCATED one may be any range of addresses, and MPI
// and OpenSHMEM ask for them all. The first page and what lies past the address space are never
// mapped, so they are left out, and an access to any other hole fails as the memory faults.
func cover(attr *ofi.MRAttr, extents []extent) error {
	for _, e := range extents {
		var part []byte
		switch start := max(e.address, firstPage); {
		case e.count == 0:
		case fits(e.address, e.count) && (len(extents) == 1 || e.count <= addressSpace/longList):
			part = sliceAt(e.address, e.count)
		case len(extents) > 1 || e.address >= addressSpace || e.count <= start-e.address:
			return refusal("mr_reg", ofi.EINVAL, "no buffer can have %d bytes at address %#x", e.count, e.address)
		default:
			attr.Offset, attr.Sparse = start-e.address, true
			part = sliceAt(start, min(e.count-attr.Offset, addressSpace-start))
		}
		attr.IOV = append(attr.IOV, part)
	}
	return nil
}

func (r *region) bind(other object, flags ofi.Flags) error {
	switch o := other.(type) {
	case *counter:
		return r.BindCounter(o.Counter, flags&remoteAccess)
	case *endpoint: // it serves every endpoint of its domain already
		return nil
	}
	return r.handle.bind(other, flags)
}

func (r *region) control(command C.int, arg unsafe.Pointer) error {
	switch command {
	case C.FI_ENABLE, C.FI_REFRESH: // it is live from the start, and pins no pages
		return nil
	case C.FI_GET_RAW_MR:
		raw := (*C.struct_fi_mr_raw_attr)(arg)
		size := pointerAt(&raw.key_size)
		if size == nil {
			return refusal("mr_raw_attr", ofi.EINVAL, "key_size is null")
		}
		if base := pointerAt(&raw.base_addr); base != nil {
			*base = C.uint64_t(r.Base() - r.skipped)
		}
		return putSized("mr_raw_attr", binary.LittleEndian.AppendUint64(nil, r.Key()), unsafe.Pointer(pointerAt(&raw.raw_key)), size)
	}
	return r.handle.control(command, arg)
}
