//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"sync"
	"unsafe"

	"github.com/weft/weft/ofi"
)

// pollable is a queue, a counter or a wait set of package ofi.
type pollable interface {
	FD() (uintptr, error)
	TryWait() error
	Close() error
}

// waiter is the handle of an object that has a wait object.
type waiter struct {
	handle
	inner pollable
	kind  C.enum_fi_wait_obj
	set   *waitSet // with FI_WAIT_SET
}

func (w *waiter) asWaiter() *waiter { return w }

type hasWaiter interface{ asWaiter() *waiter }

// setUp closes inner if it fails.
func (w *waiter) setUp(op string, inner pollable, kind C.enum_fi_wait_obj, set *C.struct_fid_wait) (err error) {
	w.inner, w.kind = inner, kind
	switch kind {
	case C.FI_WAIT_NONE, C.FI_WAIT_UNSPEC, C.FI_WAIT_FD, C.FI_WAIT_YIELD, C.FI_WAIT_POLLFD:
	case C.FI_WAIT_SET:
		if w.set, err = lookUp[*waitSet](op, set); err == nil {
			err = w.set.add(w)
		}
	default:
		err = refusal(op, ofi.ENOSYS, "wait object %d is not supported: use FI_WAIT_FD", kind)
	}
	if err != nil {
		inner.Close()
	}
	return err
}

func (w *waiter) close() error {
	if w.set == nil {
		return w.inner.Close()
	}
	_ = w.set.remove(w) // setUp added it
	err := w.inner.Close()
	if err != nil {
		_ = w.set.add(w)
	}
	return err
}

func (w *waiter) control(command C.int, arg unsafe.Pointer) error {
	switch {
	case command != C.FI_GETWAIT && command != C.FI_GETWAITOBJ:
		return w.handle.control(command, arg)
	case w.set != nil:
		return w.set.control(command, arg)
	case w.kind == C.FI_WAIT_NONE:
		return refusal("getwait", ofi.ENODATA, "it was opened with FI_WAIT_NONE")
	case command == C.FI_GETWAITOBJ:
		if *(*C.enum_fi_wait_obj)(arg) = w.kind; w.kind == C.FI_WAIT_UNSPEC {
			*(*C.enum_fi_wait_obj)(arg) = C.FI_WAIT_FD
		}
		return nil
	}
	fd, err := w.inner.FD()
	if err != nil {
		return err
	}
	if w.kind != C.FI_WAIT_POLLFD {
		*(*C.int)(arg) = C.int(fd)
		return nil
	}
	list := (*C.struct_fi_wait_pollfd)(arg)
	room := list.nfds
	list.change_index, list.nfds = 1, 1
	if room == 0 || pointerAt(&list.fd) == nil {
		return ofi.ETOOSMALL
	}
	*list.fd = C.struct_pollfd{fd: C.int(fd), events: C.POLLIN}
	return nil
}

//export weftTryWait
func weftTryWait(fids **C.struct_fid, count C.int) C.int {
	list := unsafe.Slice(fids, max(count, 0))
	for i := range list {
		o, err := lookUp[hasWaiter]("trywait", pointerAt(&list[i]))
		if err != nil {
			return status(err)
		}
		w := o.asWaiter()
		if w.set != nil {
			w = &w.set.waiter
		}
		if err := w.inner.TryWait(); err != nil {
			return status(err)
		}
	}
	return 0
}

// waitSet is a wait set or a poll set.
type waitSet struct {
	waiter
	*ofi.WaitSet
	members sync.Map // from ofi.Waitable to *waiter
}

func (s *waitSet) add(w *waiter) error {
	member, _ := w.inner.(ofi.Waitable)
	err := s.Add(member)
	if err == nil {
		s.members.Store(member, w)
	}
	return err
}

func (s *waitSet) remove(w *waiter) error {
	member, _ := w.inner.(ofi.Waitable)
	s.members.Delete(member)
	return s.Remove(member)
}

func (f *fabric) openSet(class C.size_t, kind C.enum_fi_wait_obj, out **C.struct_fid) C.int {
	inner, err := f.OpenWaitSet()
	if err != nil {
		return status(err)
	}
	s := &waitSet{WaitSet: inner}
	if err := s.setUp("wait_open", inner, kind, nil); err != nil {
		return status(err)
	}
	give(out, publish(s, class, 0))
	return 0
}

//export weftOpenWaitSet
func weftOpenWaitSet(p unsafe.Pointer, attr *C.struct_fi_wait_attr, out **C.struct_fid) C.int {
	return self[*fabric](p).openSet(C.FI_CLASS_WAIT, attr.wait_obj, out)
}

//export weftOpenPollSet
func weftOpenPollSet(p unsafe.Pointer, out **C.struct_fid) C.int {
	return self[*domain](p).fabric.openSet(C.FI_CLASS_POLL, C.FI_WAIT_NONE, out)
}

//export weftWait
func weftWait(p unsafe.Pointer, timeout C.int) C.int {
	ctx, cancel := within(timeout)
	defer cancel()
	return status(self[*waitSet](p).Wait(ctx))
}

//export weftPoll
func weftPoll(p unsafe.Pointer, contexts *unsafe.Pointer, count C.int) (n C.int) {
	s := self[*waitSet](p)
	for _, ready := range s.Poll(nil) {
		if w, ok := s.members.Load(ready); ok && n < count {
			setPointer(&unsafe.Slice(contexts, count)[n], contextAt(&w.(*waiter).fid.context))
			n++
		}
	}
	return n
}

//export weftChangePollSet
func weftChangePollSet(p unsafe.Pointer, fid *C.struct_fid, add C.bool) C.int {
	o, err := lookUp[hasWaiter]("poll_add", fid)
	switch {
	case err != nil:
		return status(err)
	case bool(add):
		return status(self[*waitSet](p).add(o.asWaiter()))
	}
	return status(self[*waitSet](p).remove(o.asWaiter()))
}
