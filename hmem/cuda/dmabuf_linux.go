//go:build amd64 || arm64

package cuda

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// It is not declared, since a driver may lack it.
var cuMemGetHandleForAddressRange = &function{name: "cuMemGetHandleForAddressRange"}

// DMABuf implements hmem.Exporter.
func (c *primary) DMABuf(address uintptr, size int64) (int, error) {
	const asDMABuf = 1
	if cuMemGetHandleForAddressRange.address == 0 {
		return -1, errors.New("it needs a driver for CUDA 11.7 or later")
	}
	var fd int32
	if err := c.call(cuMemGetHandleForAddressRange, uintptr(unsafe.Pointer(&fd)), address, uintptr(size), asDMABuf, 0); err != nil {
		return -1, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}
