//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"unsafe"

	"github.com/weft/weft/internal/core"
)

// bypassed is the part of an endpoint or a completion queue that bypass.c may serve.
type bypassed struct {
	bypass  *core.Bypass // nil if there is none
	context *core.Context
	queue   *core.CQ
}

func (d *domain) openBypass() { d.bypass = core.Unwrap(d.Domain).(*core.Domain).OpenBypass() }

// joinBypass follows the publishing of an object, whose ofi half is inner.
func (h *handle) joinBypass(d *domain, inner any) {
	if d.bypass == nil {
		return
	}
	h.bypass = d.bypass
	var id uintptr
	switch o := core.Unwrap(inner).(type) {
	case *core.Context:
		h.context, id = o, o.ID()
	case *core.CQ:
		h.queue, id = o, o.ID()
	}
	C.weft_join_bypass((*C.struct_object)(unsafe.Pointer(h.fid)), (*C.struct_bypass_state)(unsafe.Pointer(d.bypass.State)), C.uintptr_t(id))
}

//export weftSettleBypass
func weftSettleBypass(p unsafe.Pointer) { (*handle)(p).bypass.Offer(nil) }
