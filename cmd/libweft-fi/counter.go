//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"unsafe"

	"github.com/weft/weft/ofi"
)

type counter struct {
	waiter
	*ofi.Counter
}

//export weftOpenCounter
func weftOpenCounter(p unsafe.Pointer, attr *C.struct_fi_cntr_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	const op = "cntr_open"
	if attr.events != C.FI_CNTR_EVENTS_COMP || attr.flags != 0 {
		return status(refusal(op, ofi.ENOSYS, "a counter counts completions, and takes no flags"))
	}
	inner, err := self[*domain](p).OpenCounter()
	if err != nil {
		return status(err)
	}
	c := &counter{Counter: inner}
	if err := c.setUp(op, inner, attr.wait_obj, pointerAt(&attr.wait_set)); err != nil {
		return status(err)
	}
	give(out, publish(c, C.FI_CLASS_CNTR, context))
	return 0
}

//export weftReadCounter
func weftReadCounter(p unsafe.Pointer, failures C.bool) C.uint64_t {
	if failures {
		return C.uint64_t(self[*counter](p).ReadErr())
	}
	return C.uint64_t(self[*counter](p).Read())
}

//export weftChangeCounter
func weftChangeCounter(p unsafe.Pointer, failures, add C.bool, value C.uint64_t) C.int {
	switch c, n := self[*counter](p), uint64(value); {
	case bool(failures && add):
		c.AddErr(n)
	case bool(failures):
		c.SetErr(n)
	case bool(add):
		c.Add(n)
	default:
		c.Set(n)
	}
	return 0
}

//export weftAwaitCounter
func weftAwaitCounter(p unsafe.Pointer, threshold C.uint64_t, timeout C.int) C.int {
	ctx, cancel := within(timeout)
	defer cancel()
	return status(self[*counter](p).Wait(ctx, uint64(threshold)))
}
