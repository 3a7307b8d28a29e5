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
	stated ofi.Caps    // see statedCaps
	eq     *eventQueue // for the endpoints that are bound to none
	work   sync.Map    // from the application's fi_deferred_work to its latest *ofi.Work

	deviceRegions sync.Map // from a descriptor, as a uint64, to its *region
	closedEarly   sync.Map // the *ofi.SharedTx that the program has closed while in use
}

func (d *domain) close() error {
	for shared := range d.closedEarly.Range {
		if shared.(*ofi.SharedTx).Close() == nil {
			d.closedEarly.Delete(shared)
		}
	}
	return d.Close()
}

//export weftOpenDomain
func weftOpenDomain(p unsafe.Pointer, c *C.struct_fi_info, out **C.struct_fid, context C.uintptr_t) C.int {
	d := &domain{fabric: self[*fabric](p)}
	var err error
	if d.info, err = infoOf("domain", c); err != nil {
		return status(err)
	}
	d.info.Caps, d.stated = tolerant(d.info), statedCaps(c)
	if d.info.Domain.DataProgress == progressUnified {
		d.info.Domain.DataProgress = ofi.ProgressManual
	}
	if d.Domain, err = d.fabric.OpenDomain(d.info); err == nil {
		d.openBypass()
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
		if raw.key_size < keySize || pointerAt(&raw.raw_key) == nil || pointerAt(&raw.key) == nil {
			return refusal("mr_map_raw", ofi.EINVAL, "a key is null, or has not %d bytes but %d", keySize, raw.key_size)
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
	if err := checkAtomicFlags("query_atomic", ofi.Flags(flags)); err != nil {
		return status(err)
	}
	count, err := d.QueryAtomic(ofi.Datatype(datatype), ofi.AtomicOp(op), ofi.Flags(flags))
	if err == nil && attr != nil {
		attr.count, attr.size = C.size_t(count), C.size_t(ofi.Datatype(datatype).Size())
	}
	return status(err)
}
