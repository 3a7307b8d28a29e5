//go:build amd64 || arm64

package cuda

import (
	"cmp"
	_ "embed"
	"unsafe"

	"github.com/weft/weft/internal/hmem"
)

//go:embed kernels.ptx
var kernelText string

var (
	cuModuleLoadData    = declare("cuModuleLoadData")
	cuModuleGetFunction = declare("cuModuleGetFunction")
	cuLaunchKernel      = declare("cuLaunchKernel")
	cuMemcpyBatchAsync  = optional("cuMemcpyBatchAsync") // since CUDA 12.8
)

const blockThreads = 256

// kernels are the CUfunctions of a context.
type kernels struct{ copy, reduce uintptr }

func cString(s string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(s), 0)[0]) }

func (c *primary) LoadKernels() error {
	var module uintptr
	if err := c.call(cuModuleLoadData, uintptr(unsafe.Pointer(&module)), uintptr(cString(kernelText))); err != nil {
		return err
	}
	return cmp.Or(
		c.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&c.kernels.copy)), module, uintptr(cString("weft_copy"))),
		c.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&c.kernels.reduce)), module, uintptr(cString("weft_reduce"))),
	)
}

// arguments is a kernel's parameters, and the list of pointers to them that the driver
// takes. It points only into itself, so it all stays alive together.
type arguments struct {
	values   [9]uint64 // a narrower one is read from the low bytes
	pointers [9]unsafe.Pointer
}

func (s *stream) launch(kernel uintptr, blocks int64, values ...uint64) error {
	a := new(arguments)
	for i, value := range values {
		a.values[i], a.pointers[i] = value, unsafe.Pointer(&a.values[i])
	}
	return s.in.call(cuLaunchKernel, kernel, uintptr(blocks), 1, 1, blockThreads, 1, 1, 0, s.handle, uintptr(unsafe.Pointer(&a.pointers)), 0)
}

func (s *stream) CopyByKernel(moves []hmem.Move) error {
	return s.launch(s.in.kernels.copy, int64(len(moves)), uint64(uintptr(unsafe.Pointer(&moves[0]))))
}

func (s *stream) Reduce(r hmem.Reduction) error {
	return s.launch(s.in.kernels.reduce, (r.Count+blockThreads-1)/blockThreads, uint64(r.Dst), uint64(r.First), uint64(r.Stride), uint64(r.OwnAt),
		uint64(r.Count), uint64(r.Inputs), uint64(r.Own), uint64(r.Type), uint64(r.Op))
}

func (s *stream) CopyEach(moves []hmem.Move, way hmem.Way) error {
	if len(moves) == 0 {
		return nil
	}
	f := [...]*function{hmem.Within: cuMemcpyDtoDAsync, hmem.Up: cuMemcpyHtoDAsync, hmem.Down: cuMemcpyDtoHAsync}[way]
	return s.in.within(func() error {
		for _, m := range moves {
			if err := f.call(m.Dst, m.Src, uintptr(m.Len), s.handle); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *stream) CopyBatch(moves []hmem.Move) error {
	const inStreamOrder = 1
	n := len(moves)
	columns := make([]uintptr, 3*n)
	for i, m := range moves {
		columns[i], columns[n+i], columns[2*n+i] = m.Dst, m.Src, uintptr(m.Len)
	}
	attributes := [6]int32{inStreamOrder} // a CUmemcpyAttributes
	var appliesFrom, failed uintptr
	return s.in.call(cuMemcpyBatchAsync, uintptr(unsafe.Pointer(&columns[0])), uintptr(unsafe.Pointer(&columns[n])), uintptr(unsafe.Pointer(&columns[2*n])), uintptr(n),
		uintptr(unsafe.Pointer(&attributes)), uintptr(unsafe.Pointer(&appliesFrom)), 1, uintptr(unsafe.Pointer(&failed)), s.handle)
}
