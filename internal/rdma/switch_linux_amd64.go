//go:build !go1.27

package rdma

import "unsafe"

// onSystemStack calls a C function without telling the scheduler, as RawSyscall
// does a system call. It is the runtime's asmcgocall, which no release promises to
// keep, so it serves only those that it was tested with.
//
//go:noescape
func onSystemStack(function uintptr, argument unsafe.Pointer) int32
