//go:build amd64 || arm64

package cuda

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

var cuMemGetHandleForAddressRange = optional("cuMemGetHandleForAddressRange") // since CUDA 11.7

// DMABuf implements hmem.Exporter.
func (c *primary) DMABuf(address uintptr, size int64) (int, error) {
	const asDMABuf = 1
	var fd int32
	if err := c.call(cuMemGetHandleForAddressRange, uintptr(unsafe.Pointer(&fd)), address, uintptr(size), asDMABuf, 0); err != nil {
		return -1, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}
