package rdma

import "unsafe"

// fastCall calls a function of the data path, which takes up to three arguments
// and returns an int. It costs what cgo does, a third of purego.SyscallN. Importing
// purego is what makes the runtime ready for it.
type fastCall struct{ function, a, b, c uintptr }

func (f *fastCall) do(function, a, b, c uintptr) int32 {
	*f = fastCall{function, a, b, c}
	return cgocall(trampolineAddress, unsafe.Pointer(f))
}

var trampolineAddress uintptr

//go:linkname cgocall runtime.cgocall
func cgocall(function uintptr, argument unsafe.Pointer) int32
