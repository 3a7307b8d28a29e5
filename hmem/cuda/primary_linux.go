//go:build amd64 || arm64

package cuda

import (
	"cmp"
	"runtime"
	"unsafe"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
)

// primary is a device's primary context, which the CUDA runtime and the
// frameworks above it also use.
type primary struct {
	ordinal int
	device  uintptr // CUdevice
	context uintptr // CUcontext
	kernels kernels
}

// relax keeps the goroutine on its thread, and lets that thread make any call, until the
// function that it returns. While the program captures a graph on some other thread, an
// allocation or a synchronization would otherwise fail, and ruin the capture.
func relax() (restore func()) {
	runtime.LockOSThread()
	mode := int32(captureRelaxed)
	err := cuExchangeCaptureMode.call(uintptr(unsafe.Pointer(&mode)))
	return func() {
		if err == nil {
			_ = cuExchangeCaptureMode.call(uintptr(unsafe.Pointer(&mode))) // it has just worked
		}
		runtime.UnlockOSThread()
	}
}

// within runs calls in the context. A context is current on a thread, and goroutines
// move between threads, so it is pushed for just that long. That also leaves alone
// whatever the application has made current.
func (c *primary) within(calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cuCtxPushCurrent.call(c.context); err != nil {
		return err
	}
	restore := relax()
	err := calls()
	restore()
	var popped uintptr
	return cmp.Or(err, cuCtxPopCurrent.call(uintptr(unsafe.Pointer(&popped))))
}

// call calls f in the context.
//
//go:uintptrescapes
func (c *primary) call(f *function, args ...uintptr) error {
	return c.within(func() error { return f.call(args...) })
}

func (c *primary) Alloc(size int64) (uintptr, error) {
	var base uintptr
	err := c.call(cuMemAlloc, uintptr(unsafe.Pointer(&base)), uintptr(size))
	return base, err
}

func (c *primary) Free(base uintptr) error { return c.call(cuMemFree, base) }

// Adopt matters because cuMemcpy and cuMemset may otherwise return early.
func (c *primary) Adopt(base uintptr) {
	on := uint32(1)
	_ = c.call(cuPointerSetAttribute, uintptr(unsafe.Pointer(&on)), attributeSyncMemops, base) // not all memory has the attribute
}

func (c *primary) Maps(address uintptr) bool {
	var inKernels uintptr
	return c.call(cuPointerGetAttribute, uintptr(unsafe.Pointer(&inKernels)), attributeDevicePointer, address) == nil && inKernels == address
}

func (c *primary) Pin(size int) ([]byte, error) {
	var start *byte
	if err := c.call(cuMemHostAlloc, uintptr(unsafe.Pointer(&start)), uintptr(size), hostAllocPortable); err != nil {
		return nil, err
	}
	return unsafe.Slice(start, size), nil
}

func (c *primary) Export(base uintptr) (hmem.Handle, error) {
	var h hmem.Handle
	err := c.call(cuIpcGetMemHandle, uintptr(unsafe.Pointer(&h)), base)
	return h, err
}

func (c *primary) Import(h hmem.Handle) (hmem.Allocation, error) {
	address, err := c.openHandle(&h)
	if err != nil {
		return hmem.Allocation{}, err
	}
	base, size, err := c.Chunk(address)
	if err != nil {
		c.Unmap(address)
		return hmem.Allocation{}, err
	}
	return hmem.Allocation{Base: address, Size: size - int64(address-base)}, nil
}

// NewQueue asks for the highest priority, so that a transfer's kernels do not wait for all
// of the model's. The driver takes a number beyond its range for the nearest that it has.
func (c *primary) NewQueue() (hmem.Queue, error) {
	s, highest := &stream{in: c}, -100
	if err := c.call(cuStreamCreate, uintptr(unsafe.Pointer(&s.handle)), streamNonBlocking, uintptr(highest)); err != nil {
		return nil, err
	}
	return s, nil
}

// Giving something back fails only in a context that is broken, and then the next
// operation reports it.

func (c *primary) Unpin(pinned []byte) { _ = c.call(cuMemFreeHost, mem.Address(pinned)) }
func (c *primary) Unmap(base uintptr)  { _ = c.call(cuIpcCloseMemHandle, base) }
func (c *primary) Close()              { _ = cuDevicePrimaryCtxRelease.call(c.device) }
func (s *stream) Close()               { _ = s.in.call(cuStreamDestroy, s.handle) }

// stream uses the copies that name their direction: cuMemcpyAsync would take an
// address that is no longer a device's for the host's, and crash.
type stream struct {
	in     *primary
	handle uintptr // CUstream
}

func (s *stream) Upload(dst uintptr, src []byte) error {
	return s.in.call(cuMemcpyHtoDAsync, dst, uintptr(unsafe.Pointer(unsafe.SliceData(src))), uintptr(len(src)), s.handle)
}

func (s *stream) Download(dst []byte, src uintptr) error {
	return s.in.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(unsafe.SliceData(dst))), src, uintptr(len(dst)), s.handle)
}

func (s *stream) Copy(dst, src uintptr, n int64) error {
	return s.in.call(cuMemcpyDtoDAsync, dst, src, uintptr(n), s.handle)
}

func (s *stream) Wait() error { return s.in.call(cuStreamSynchronize, s.handle) }
