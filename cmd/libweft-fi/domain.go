//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/weft/weft/ofi"
)

type fabric struct {
	handle
	*ofi.Fabric
}

func (f *fabric) close() error { return f.Close() }

// version returns the one that the application asked for.
func (f *fabric) version() C.uint32_t {
	return (*C.struct_fid_fabric)(unsafe.Pointer(f.fid)).api_version
}

func (f *fabric) old() bool { return f.version() < version15 }

//export weftFabric
func weftFabric(attr *C.struct_fi_fabric_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	info, err := infoOf("fabric", nil)
	if err != nil {
		return status(err)
	}
	info.Fabric.Name = C.GoString(attr.name)
	f, err := ofi.OpenFabric(info)
	if err == nil {
		give(out, publish(&fabric{Fabric: f}, C.FI_CLASS_FABRIC, context))
	}
	return status(err)
}

type domain struct {
	handle
	*ofi.Domain
	fabric *fabric
	info   *ofi.Info
	eq     *eventQueue // for the endpoints that are bound to none
	work   sync.Map    // from the application's fi_deferred_work to its latest *ofi.Work
}

func (d *domain) close() error { return d.Close() }

//export weftOpenDomain
func weftOpenDomain(p unsafe.Pointer, c *C.struct_fi_info, out **C.struct_fid, context C.uintptr_t) C.int {
	d := &domain{fabric: self[*fabric](p)}
	var err error
	if d.info, err = infoOf("domain", c); err != nil {
		return status(err)
	}
	if d.Domain, err = d.fabric.OpenDomain(d.info); err == nil {
		give(out, publish(d, C.FI_CLASS_DOMAIN, context))
	}
	return status(err)
}

func (d *domain) bind(other object, flags ofi.Flags) error {
	eq, ok := other.(*eventQueue)
	switch {
	case !ok:
		return d.handle.bind(other, flags)
	case flags != 0:
		return refusal("domain_bind", ofi.ENOSYS, "registration ends at once, and raises no event")
	}
	d.eq = eq
	return nil
}

func (d *domain) control(command C.int, arg unsafe.Pointer) error {
	switch command {
	case C.FI_QUEUE_WORK:
		return d.queueWork((*C.struct_fi_deferred_work)(arg))
	case C.FI_CANCEL_WORK:
		w, _ := d.work.LoadAndDelete(uintptr(arg))
		if w == nil {
			return refusal("cancel_work", ofi.ENOENT, "that work is not waiting")
		}
		return d.CancelWork(w.(*ofi.Work))
	case C.FI_FLUSH_WORK:
		return d.flushWork((*C.struct_fi_deferred_work)(arg))
	case C.FI_MAP_RAW_MR:
		raw := (*C.struct_fi_mr_map_raw)(arg)
		if raw.key_size < keySize {
			return refusal("mr_map_raw", ofi.EINVAL, "a key has %d bytes, not %d", keySize, raw.key_size)
		}
		*raw.key = C.uint64_t(binary.LittleEndian.Uint64(bytesAt(unsafe.Pointer(raw.raw_key), keySize)))
		return nil
	case C.FI_UNMAP_KEY:
		return nil
	}
	return d.handle.control(command, arg)
}

//export weftQueryAtomic
func weftQueryAtomic(p unsafe.Pointer, datatype, op C.uint, flags C.uint64_t, attr *C.struct_fi_atomic_attr) C.int {
	d, ok := self[object](p).(*domain)
	if !ok {
		d = self[*endpoint](p).domain
	}
	count, err := d.QueryAtomic(ofi.Datatype(datatype), ofi.AtomicOp(op), ofi.Flags(flags))
	if err == nil && attr != nil {
		attr.count, attr.size = C.size_t(count), C.size_t(ofi.Datatype(datatype).Size())
	}
	return status(err)
}

const keySize = 8

type region struct {
	handle
	*ofi.MR
}

func (r *region) close() error { return r.Close() }

//export weftRegister
func weftRegister(p unsafe.Pointer, iov *C.struct_iovec, attr *C.struct_fi_mr_attr, flags C.uint64_t, out **C.struct_fid) C.int {
	const op = "mr_reg"
	d := self[*domain](p)
	switch other := flags &^ (C.FI_RMA_EVENT | C.FI_HMEM_HOST_ALLOC); {
	case other != 0:
		return status(refusal(op, ofi.EBADFLAGS, "the flags %#x are not supported", other))
	case attr.offset != 0:
		return status(refusal(op, ofi.EINVAL, "the offset is reserved, and must be 0"))
	case !d.fabric.old() && attr.auth_key_size != 0:
		return status(refusal(op, ofi.EINVAL, "a region has the key of its domain, and none of its own"))
	}
	parts, err := vector(op, nil, iov, attr.iov_count, 1)
	if err != nil {
		return status(err)
	}
	mr, err := d.RegisterAttr(ofi.MRAttr{IOV: parts, Access: ofi.Flags(attr.access), Key: uint64(attr.requested_key)})
	if err == nil {
		fid := publish(&region{MR: mr}, C.FI_CLASS_MR, C.uintptr_t(contextAt(&attr.context)))
		(*C.struct_fid_mr)(unsafe.Pointer(fid)).key = C.uint64_t(mr.Key())
		give(out, fid)
	}
	return status(err)
}

func (r *region) bind(other object, flags ofi.Flags) error {
	switch o := other.(type) {
	case *counter:
		return r.BindCounter(o.Counter, flags)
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
		if raw.base_addr != nil {
			*raw.base_addr = C.uint64_t(r.Base())
		}
		return putSized("mr_raw_attr", binary.LittleEndian.AppendUint64(nil, r.Key()), unsafe.Pointer(raw.raw_key), raw.key_size)
	}
	return r.handle.control(command, arg)
}
