//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/ofi"
)

type completionQueue struct {
	waiter
	*ofi.CQ
	entrySize uintptr // each format is the start of the next
	format    ofi.AddrFormat
	failures  failures
	hasSource bool // the application's error entries end in src_addr
}

func (cq *completionQueue) close() error {
	return cq.failures.freeUnless(cq.waiter.close())
}

var entrySizes = []uintptr{
	C.FI_CQ_FORMAT_UNSPEC:  C.sizeof_struct_fi_cq_entry,
	C.FI_CQ_FORMAT_CONTEXT: C.sizeof_struct_fi_cq_entry,
	C.FI_CQ_FORMAT_MSG:     C.sizeof_struct_fi_cq_msg_entry,
	C.FI_CQ_FORMAT_DATA:    C.sizeof_struct_fi_cq_data_entry,
	C.FI_CQ_FORMAT_TAGGED:  C.sizeof_struct_fi_cq_tagged_entry,
}

//export weftOpenCQ
func weftOpenCQ(p unsafe.Pointer, attr *C.struct_fi_cq_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	const op = "cq_open"
	if int(attr.format) >= len(entrySizes) {
		return status(refusal(op, ofi.EINVAL, "%d is no format", attr.format))
	}
	if other := attr.flags &^ C.FI_AFFINITY; other != 0 {
		return status(refusal(op, ofi.EINVAL, "the flags %#x are not supported", other))
	}
	d := self[*domain](p)
	inner, err := d.OpenCQ(ofi.CQAttr{Size: int(attr.size)})
	if err != nil {
		return status(err)
	}
	cq := &completionQueue{CQ: inner, entrySize: entrySizes[attr.format], format: d.info.AddrFormat}
	cq.failures.lends, cq.hasSource = d.fabric.old(), d.fabric.version() >= 1<<16|20
	if err := cq.setUp(op, inner, attr.wait_obj, pointerAt(&attr.wait_set)); err != nil {
		return status(err)
	}
	if attr.format == C.FI_CQ_FORMAT_UNSPEC { // otherwise the attributes may be constant
		attr.format = C.FI_CQ_FORMAT_CONTEXT
	}
	give(out, publish(cq, C.FI_CLASS_CQ, context))
	(*C.struct_object)(unsafe.Pointer(cq.fid)).entry_size = C.size_t(cq.entrySize)
	cq.joinBypass(d, inner)
	return 0
}

// readBatch trades the stack that each poll clears against calls for a long queue.
const readBatch = 8

//export weftReadCQ
func weftReadCQ(p, buf unsafe.Pointer, count C.size_t, sources *C.fi_addr_t) C.ssize_t {
	cq := (*completionQueue)(p)
	cq.bypass.Await(cq.queue)
	n := cq.read(buf, int(count), sources)
	cq.bypass.Offer(nil)
	return n
}

func (cq *completionQueue) read(buf unsafe.Pointer, count int, sources *C.fi_addr_t) C.ssize_t {
	var batch [readBatch]ofi.CQEntry
	for done := 0; ; {
		n, err := cq.Read(batch[:min(count-done, readBatch)])
		if err != nil && done == 0 {
			return C.ssize_t(status(err))
		}
		for i := range n {
			cq.put(&batch[i], buf, sources, done+i)
		}
		done += n
		if n < readBatch || done == count {
			return C.ssize_t(done)
		}
	}
}

func (cq *completionQueue) put(e *ofi.CQEntry, buf unsafe.Pointer, sources *C.fi_addr_t, index int) {
	putEntry(e, unsafe.Add(buf, uintptr(index)*cq.entrySize), cq.entrySize)
	if sources != nil {
		unsafe.Slice(sources, index+1)[index] = C.fi_addr_t(e.Source)
	}
}

func putEntry(e *ofi.CQEntry, at unsafe.Pointer, size uintptr) {
	c := (*C.struct_fi_cq_tagged_entry)(at)
	setPointer(&c.op_context, e.Context)
	if size >= C.sizeof_struct_fi_cq_msg_entry {
		c.flags, c.len = C.uint64_t(e.Flags), C.size_t(e.Len)
	}
	if size >= C.sizeof_struct_fi_cq_data_entry {
		setPointer(&c.buf, numberOf(unsafe.Pointer(unsafe.SliceData(e.Buf))))
		c.data = C.uint64_t(e.Data)
	}
	if size >= C.sizeof_struct_fi_cq_tagged_entry {
		c.tag = C.uint64_t(e.Tag)
	}
}

//export weftAwaitCQ
func weftAwaitCQ(p, buf unsafe.Pointer, count C.size_t, sources *C.fi_addr_t, timeout C.int) C.ssize_t {
	cq := self[*completionQueue](p)
	if n := cq.read(buf, int(count), sources); n != -C.FI_EAGAIN || timeout == 0 {
		return n
	}
	ctx, cancel := within(timeout)
	defer cancel()
	var batch [readBatch]ofi.CQEntry
	n, err := cq.SRead(ctx, batch[:min(count, readBatch)])
	if err != nil {
		return waitStatus(err)
	}
	for i := range n {
		cq.put(&batch[i], buf, sources, i)
	}
	return C.ssize_t(n)
}

// waitStatus is status for a queue, where a wait that ends empty is FI_EAGAIN.
func waitStatus(err error) C.ssize_t {
	if errors.Is(err, ofi.ETIMEDOUT) || errors.Is(err, ofi.EINTR) {
		return -C.FI_EAGAIN
	}
	return C.ssize_t(status(err))
}

//export weftSignalCQ
func weftSignalCQ(p unsafe.Pointer) C.int {
	self[*completionQueue](p).Signal()
	return 0
}

//export weftReadCQError
func weftReadCQError(p unsafe.Pointer, c *C.struct_fi_cq_err_entry) C.ssize_t {
	cq := self[*completionQueue](p)
	e, err := cq.ReadErr()
	if err != nil {
		return C.ssize_t(status(err))
	}
	putEntry(&e.CQEntry, unsafe.Pointer(c), C.sizeof_struct_fi_cq_tagged_entry)
	code := ofi.ErrnoOf(e.Err)
	c.olen, c.err, c.prov_errno = C.size_t(e.Overflow), C.int(code), cq.failures.keep(e.Err)
	var sender []byte
	if failure, ok := errors.AsType[*ofi.Error](e.Err); ok && code == ofi.EADDRNOTAVAIL {
		sender = encode(cq.format, failure.Peer)
	}
	cq.failures.putData(sender, &c.err_data, &c.err_data_size)
	if cq.hasSource { // which the headers of libfabric 1.17 lack
		*(*ofi.Addr)(unsafe.Add(unsafe.Pointer(&c.err_data_size), C.sizeof_size_t)) = e.Source
	}
	return 1
}
