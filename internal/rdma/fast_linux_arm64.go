package rdma

import "github.com/ebitengine/purego"

// fastCall calls a function of the data path, which takes up to three arguments
// and returns an int. Reusing the arguments' array spares an allocation.
type fastCall [3]uintptr

func (f *fastCall) do(function, a, b, c uintptr) int32 {
	*f = fastCall{a, b, c}
	result, _, _ := purego.SyscallN(function, f[:]...)
	return int32(result)
}
