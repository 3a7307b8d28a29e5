package cuda

import (
	"encoding/binary"
	"unsafe"

	"github.com/weft/weft/internal/hmem"
)

// openHandle calls cuIpcOpenMemHandle(&address, *h, flags). The System V ABI puts
// a struct of this size on the stack, where the arguments after the sixth go, and
// gives its register to the next argument.
func (c *primary) openHandle(h *hmem.Handle) (uintptr, error) {
	var address uintptr
	w := func(i int) uintptr { return uintptr(binary.LittleEndian.Uint64(h[8*i:])) }
	err := c.call(cuIpcOpenMemHandle, uintptr(unsafe.Pointer(&address)), lazyEnablePeerAccess, 0, 0, 0, 0,
		w(0), w(1), w(2), w(3), w(4), w(5), w(6), w(7))
	return address, err
}
