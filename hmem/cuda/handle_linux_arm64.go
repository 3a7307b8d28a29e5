package cuda

import (
	"unsafe"

	"github.com/weft/weft/internal/hmem"
)

// openHandle calls cuIpcOpenMemHandle(&address, *h, flags). The AArch64 ABI passes
// a struct of this size as a pointer to a copy.
func (c *primary) openHandle(h *hmem.Handle) (uintptr, error) {
	var address uintptr
	argument := *h
	err := c.call(cuIpcOpenMemHandle, uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&argument)), lazyEnablePeerAccess)
	return address, err
}
