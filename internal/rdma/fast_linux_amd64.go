package rdma

import "unsafe"

// fastCall calls a function of the data path, which takes up to three arguments,
// returns an int and never blocks. Importing purego is what makes the runtime's
// threads ready for C.
type fastCall struct{ function, a, b, c uintptr }

func (f *fastCall) do(function, a, b, c uintptr) int32 {
	*f = fastCall{function, a, b, c}
	return onSystemStack(trampolineAddress, unsafe.Pointer(f))
}

var trampolineAddress uintptr
