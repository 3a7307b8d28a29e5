//go:build amd64 || arm64

package cuda

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/hmem"
)

var (
	cuMemRetainAllocationHandle    = declare("cuMemRetainAllocationHandle")
	cuMemCreate                    = declare("cuMemCreate")
	cuMemRelease                   = declare("cuMemRelease")
	cuMemExportToShareableHandle   = declare("cuMemExportToShareableHandle")
	cuMemImportFromShareableHandle = declare("cuMemImportFromShareableHandle")
	cuMemAddressReserve            = declare("cuMemAddressReserve")
	cuMemAddressFree               = declare("cuMemAddressFree")
	cuMemMap                       = declare("cuMemMap")
	cuMemUnmap                     = declare("cuMemUnmap")
	cuMemSetAccess                 = declare("cuMemSetAccess")
)

const (
	handleIsDescriptor = 1
	locationDevice     = 1
	accessRead         = 1
	accessReadWrite    = 3
	allocationPinned   = 1
)

func (c *primary) Chunk(address uintptr) (base uintptr, size int64, err error) {
	err = c.call(cuMemGetAddressRange, uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), address)
	return base, size, err
}

// AllocChunks takes a size that is twice a multiple of the device's granularity.
func (c *primary) AllocChunks(size int64) (uintptr, error) {
	var base, handle uintptr
	half := uintptr(size / 2)
	properties := [8]int32{allocationPinned, handleIsDescriptor, locationDevice, int32(c.ordinal), 6: 1 << 8} // the last lets adapters reach it
	err := c.call(cuMemAddressReserve, uintptr(unsafe.Pointer(&base)), 2*half, 0, 0, 0)
	for at := base; err == nil && at < base+2*half; at += half {
		create := func() error {
			return c.call(cuMemCreate, uintptr(unsafe.Pointer(&handle)), half, uintptr(unsafe.Pointer(&properties)), 0)
		}
		if create() != nil {
			properties[6] = 0
			err = create()
		}
		if err == nil {
			err = c.call(cuMemMap, at, half, 0, handle, 0)
		}
	}
	if err != nil {
		return 0, err
	}
	return base, c.allow(base, 2*half, accessReadWrite)
}

func (c *primary) allow(base, size uintptr, rights int32) error {
	access := [...]int32{locationDevice, int32(c.ordinal), rights}
	return c.call(cuMemSetAccess, base, size, uintptr(unsafe.Pointer(&access)), 1)
}

// ExportChunk fails unless the chunk's cuMemCreate asked for a handle of this type.
func (c *primary) ExportChunk(base uintptr) (int, error) {
	var handle uintptr
	var fd int32
	if err := c.call(cuMemRetainAllocationHandle, uintptr(unsafe.Pointer(&handle)), base); err != nil {
		return -1, err
	}
	defer c.call(cuMemRelease, handle) //nolint:errcheck // it was just retained
	if err := c.call(cuMemExportToShareableHandle, uintptr(unsafe.Pointer(&fd)), handle, handleIsDescriptor, 0); err != nil {
		return -1, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}

func (c *primary) ImportChunks(files []hmem.File) (uintptr, func(), error) {
	var base, total uintptr
	for _, f := range files {
		total += uintptr(f.Size)
	}
	if err := c.call(cuMemAddressReserve, uintptr(unsafe.Pointer(&base)), total, 0, 0, 0); err != nil {
		return 0, nil, err
	}
	var mapped []uintptr // their sizes
	unmap := func() {
		at := base
		for _, size := range mapped {
			_ = c.call(cuMemUnmap, at, size)
			at += size
		}
		_ = c.call(cuMemAddressFree, base, total)
	}
	at := base
	for _, f := range files {
		if err := c.mapFile(at, f); err != nil {
			unmap()
			return 0, nil, err
		}
		mapped, at = append(mapped, uintptr(f.Size)), at+uintptr(f.Size)
	}
	if err := c.allow(base, total, accessRead); err != nil {
		unmap()
		return 0, nil, err
	}
	return base, unmap, nil
}

func (c *primary) mapFile(at uintptr, f hmem.File) error {
	var handle uintptr
	if err := c.call(cuMemImportFromShareableHandle, uintptr(unsafe.Pointer(&handle)), uintptr(f.Fd), handleIsDescriptor); err != nil {
		return err
	}
	defer c.call(cuMemRelease, handle) //nolint:errcheck // the mapping has a reference of its own
	return c.call(cuMemMap, at, uintptr(f.Size), 0, handle, 0)
}
