//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"cmp"
	"unsafe"

	"github.com/weft/weft/ofi"
)

// counterOf returns nil for null.
func counterOf(op string, field **C.struct_fid_cntr) (*ofi.Counter, error) {
	fid := pointerAt(field)
	if fid == nil && !wild(field) {
		return nil, nil
	}
	c, err := lookUp[*counter](op, fid)
	if err != nil {
		return nil, err
	}
	return c.Counter, nil
}

// triggerOf reads the context of an operation, which with FI_TRIGGER is an fi_triggered_context.
func triggerOf(flags ofi.Flags, context *unsafe.Pointer) (t ofi.Trigger, err error) {
	if flags&ofi.FlagTrigger == 0 {
		return t, nil
	}
	c := pointerAt((**C.struct_fi_triggered_context)(unsafe.Pointer(context)))
	if c == nil || c.event_type != C.FI_TRIGGER_THRESHOLD {
		return t, refusal("trigger", ofi.EINVAL, "the context must be an fi_triggered_context with a threshold")
	}
	when := (*C.struct_fi_trigger_threshold)(unsafe.Pointer(&c.trigger))
	t.Threshold = uint64(when.threshold)
	t.Counter, err = counterOf("trigger", &when.cntr)
	return t, err
}

func (d *domain) queueWork(c *C.struct_fi_deferred_work) error {
	const op = "queue_work"
	operation := pointerAt((**byte)(unsafe.Pointer(&c.op)))
	if operation == nil {
		return refusal(op, ofi.EINVAL, "the work's operation is null")
	}
	w := &ofi.Work{Op: ofi.WorkOp(c.op_type), Trigger: ofi.Trigger{Threshold: uint64(c.threshold)}}
	var errs [3]error
	w.Trigger.Counter, errs[0] = counterOf(op, &c.triggering_cntr)
	w.Completion, errs[1] = counterOf(op, &c.completion_cntr)
	errs[2] = d.describe(w, unsafe.Pointer(operation))
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	name := numberOf(unsafe.Pointer(&c.context))
	w.Msg.Context, w.RMA.Context, w.Atomic.Context = name, name, name
	d.work.Store(uintptr(unsafe.Pointer(c)), w)
	return d.QueueWork(w)
}

// describe reads the structure that w.Op calls for.
func (d *domain) describe(w *ofi.Work, p unsafe.Pointer) (err error) {
	const op = "queue_work"
	var flags C.uint64_t
	r := new(room)
	switch w.Op {
	case ofi.WorkRecv, ofi.WorkSend:
		c := (*C.struct_fi_op_msg)(p)
		tagged := C.struct_fi_msg_tagged{msg_iov: pointerAt(&c.msg.msg_iov), desc: pointerAt(&c.msg.desc), iov_count: c.msg.iov_count, addr: c.msg.addr, data: c.msg.data}
		flags = c.flags
		w.Msg, err = d.messageOf(&tagged, ofi.Flags(flags), r)
	case ofi.WorkTRecv, ofi.WorkTSend:
		c := (*C.struct_fi_op_tagged)(p)
		flags = c.flags
		w.Msg, err = d.messageOf(&c.msg, ofi.Flags(flags), r)
	case ofi.WorkRead, ofi.WorkWrite:
		c := (*C.struct_fi_op_rma)(p)
		flags = c.flags
		w.RMA, err = d.accessOf(&c.msg, r)
	case ofi.WorkAtomic:
		c := (*C.struct_fi_op_atomic)(p)
		flags = c.flags
		w.Atomic, err = d.atomicOf(&c.msg, nil, nil, ofi.Flags(flags), r)
	case ofi.WorkFetchAtomic:
		c := (*C.struct_fi_op_fetch_atomic)(p)
		flags = c.flags
		w.Atomic, err = d.atomicOf(&c.msg, &c.fetch, nil, ofi.Flags(flags), r)
	case ofi.WorkCompareAtomic:
		c := (*C.struct_fi_op_compare_atomic)(p)
		flags = c.flags
		w.Atomic, err = d.atomicOf(&c.msg, &c.fetch, &c.compare, ofi.Flags(flags), r)
	case ofi.WorkCounterSet, ofi.WorkCounterAdd:
		c := (*C.struct_fi_op_cntr)(p)
		w.Value = uint64(c.value)
		w.Counter, err = counterOf(op, &c.cntr)
		return err
	default:
		return nil // QueueWork refuses it
	}
	e, missing := lookUp[*endpoint](op, pointerAt((**C.struct_fid_ep)(p))) // each of them starts with it
	direction := ofi.FlagTransmit
	if w.Op == ofi.WorkRecv || w.Op == ofi.WorkTRecv {
		direction = ofi.FlagRecv
	}
	if missing == nil {
		w.Endpoint, w.Flags = e.Endpoint, relevant(direction, ofi.Flags(flags))
		if w.Op == ofi.WorkRecv {
			w.Msg.Addr = e.untaggedSource(w.Msg.Addr)
		}
	}
	return cmp.Or(err, missing)
}

func (d *domain) flushWork(c *C.struct_fi_deferred_work) error {
	if c == nil {
		d.FlushWork(nil)
		d.work.Clear()
		return nil
	}
	on, err := counterOf("flush_work", &c.triggering_cntr)
	if err == nil {
		d.FlushWork(on)
	}
	return err
}
