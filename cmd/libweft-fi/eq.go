//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"unsafe"

	"github.com/weft/weft/ofi"
)

type eventQueue struct {
	waiter
	*ofi.EQ
	fabric   *fabric
	failures failures

	reading sync.Mutex // makes one step of a peek and the read that follows
}

func (eq *eventQueue) close() error { return eq.failures.freeUnless(eq.waiter.close()) }

//export weftOpenEQ
func weftOpenEQ(p unsafe.Pointer, attr *C.struct_fi_eq_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	f := self[*fabric](p)
	inner, err := f.OpenEQ(ofi.EQAttr{Size: int(attr.size)})
	if err != nil {
		return status(err)
	}
	eq := &eventQueue{EQ: inner, fabric: f}
	eq.failures.lends = f.old()
	if err := eq.setUp("eq_open", inner, attr.wait_obj, pointerAt(&attr.wait_set)); err != nil {
		return status(err)
	}
	give(out, publish(eq, C.FI_CLASS_EQ, context))
	return 0
}

//export weftWriteEQ
func weftWriteEQ(p unsafe.Pointer, kind C.uint32_t, buf unsafe.Pointer, size C.size_t) C.ssize_t {
	const longestEvent = 1 << 20
	if size > longestEvent {
		return C.ssize_t(status(refusal("eq_write", ofi.EMSGSIZE, "an event has at most %d bytes", longestEvent)))
	}
	if err := self[*eventQueue](p).Write(ofi.Event{Kind: ofi.EventKind(kind), Data: slices.Clone(bytesAt(buf, size))}); err != nil {
		return C.ssize_t(status(err))
	}
	return C.ssize_t(size)
}

//export weftReadEQ
func weftReadEQ(p unsafe.Pointer, kind *C.uint32_t, buf unsafe.Pointer, size C.size_t, timeout C.int, flags C.uint64_t) C.ssize_t {
	eq := self[*eventQueue](p)
	read := func() C.ssize_t { return eq.read(kind, bytesAt(buf, size), flags&C.FI_PEEK != 0) }
	n := read()
	if n != -C.FI_EAGAIN || timeout == 0 {
		return n
	}
	ctx, cancel := within(timeout)
	defer cancel()
	for ; n == -C.FI_EAGAIN; n = read() {
		if err := eq.await(ctx); err != nil {
			return waitStatus(err)
		}
	}
	return n
}

// await waits for an event, and leaves it in the queue.
func (eq *eventQueue) await(ctx context.Context) error {
	set, err := eq.fabric.OpenWaitSet()
	if err != nil {
		return err
	}
	defer set.Close()
	if err := set.Add(eq.EQ); err != nil {
		return err
	}
	defer set.Remove(eq.EQ) //nolint:errcheck // it is a member
	return set.Wait(ctx)
}

// subjectOf returns what an event of Weft's is about, or nil if that has been closed.
func subjectOf(event ofi.Event) *handle {
	h, _ := subjects.Load(event.Endpoint)
	if event.Passive != nil {
		h, _ = subjects.Load(event.Passive)
	} else if event.Kind == ofi.EventJoinComplete {
		h, _ = subjects.Load(event.Context)
	}
	subject, _ := h.(*handle)
	return subject
}

// read leaves an event in the queue if buf is too short for it.
func (eq *eventQueue) read(kind *C.uint32_t, buf []byte, keep bool) C.ssize_t {
	const head = C.sizeof_struct_fi_eq_cm_entry
	eq.reading.Lock()
	defer eq.reading.Unlock()
	for {
		event, err := eq.Peek()
		if err != nil {
			return C.ssize_t(status(err))
		}
		var n int
		subject := subjectOf(event)
		switch {
		case event.Endpoint == nil && event.Passive == nil: // the application wrote it
			n = copy(buf, event.Data)
		case subject == nil:
			_, _ = eq.Read()
			continue
		case len(buf) < head:
			return -C.FI_ETOOSMALL
		case event.Kind == ofi.EventJoinComplete:
			n = copy(buf, ofi.BytesOf([]uint64{numberOf(unsafe.Pointer(subject.fid)), contextAt(&subject.fid.context), 0}))
		default:
			entry := (*C.struct_fi_eq_cm_entry)(unsafe.Pointer(&buf[0]))
			var info *C.struct_fi_info
			if pep, ok := subject.owner.(*passive); ok {
				info = newInfo(event.Info)
				info.handle = pep.requestFor(event.Info).fid
				info.fabric_attr.prov_name = C.CString(cmp.Or(currentAlias().name, "weft"))
				info.fabric_attr.prov_version = C.uint32_t(C.WEFT_VERSION)
				info.fabric_attr.api_version = eq.fabric.version()
			}
			give(&entry.fid, subject.fid)
			give(&entry.info, info)
			n = head + copy(buf[head:], event.Data)
		}
		*kind = C.uint32_t(event.Kind)
		if !keep {
			_, _ = eq.Read()
		}
		return C.ssize_t(n)
	}
}

//export weftReadEQError
func weftReadEQError(p unsafe.Pointer, c *C.struct_fi_eq_err_entry) C.ssize_t {
	eq := self[*eventQueue](p)
	eq.reading.Lock()
	defer eq.reading.Unlock()
	event, err := eq.ReadErr()
	if err != nil {
		return C.ssize_t(status(err))
	}
	var fid C.fid_t
	var context uint64
	if subject := subjectOf(event); subject != nil {
		fid, context = subject.fid, contextAt(&subject.fid.context)
	}
	give(&c.fid, fid)
	setPointer(&c.context, context)
	c.data, c.err, c.prov_errno = 0, C.int(ofi.ErrnoOf(event.Err)), eq.failures.keep(event.Err)
	eq.failures.putData(event.Data, &c.err_data, &c.err_data_size)
	return C.sizeof_struct_fi_eq_err_entry
}
