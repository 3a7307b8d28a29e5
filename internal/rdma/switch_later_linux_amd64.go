//go:build go1.27

package rdma

import "unsafe"

// onSystemStack calls a C function as cgo does, by a name that the runtime keeps for good.
//
//go:linkname onSystemStack runtime.cgocall
func onSystemStack(function uintptr, argument unsafe.Pointer) int32
