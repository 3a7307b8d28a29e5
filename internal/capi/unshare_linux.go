//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"context"
	"fmt"

	"github.com/weft/weft/internal/hmem"
)

//export capiUnshare
func capiUnshare(t *C.capi_thread, memory *C.struct_weft_buffer, timeout C.int) C.int {
	var b buffer
	if err := b.set(memory); err != nil || !b.onDevice() {
		return report(t, err)
	}
	return report(t, newTask().start(timeout, func(ctx context.Context) error {
		if !hmem.Span(b.device).UnshareUntil(ctx.Done()) {
			return fmt.Errorf("unshare: a peer on this host may still have the device memory mapped: %w", ctx.Err())
		}
		return nil
	}).finish(t))
}
