//go:build amd64 || arm64

package cuda_test

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/weft/weft/hmem"
)

const chunk = 2 << 20 // the unit of cuMemCreate

// fromPool allocates as cudaMallocAsync does.
func fromPool() (address uintptr) {
	defer enter()()
	cu("cuMemAllocAsync", uintptr(unsafe.Pointer(&address)), 2*chunk, 0)
	cu("cuCtxSynchronize")
	return address
}

// fromMappings allocates as PyTorch's expandable segments do: two mappings in the
// middle of a reserved range.
func fromMappings() (address uintptr) {
	defer enter()()
	const pinned, onDevice, readWrite = 1, 1, 3
	properties, access := [8]int32{pinned, 0, onDevice}, [3]int32{onDevice, 0, readWrite}
	cu("cuMemAddressReserve", uintptr(unsafe.Pointer(&address)), 4*chunk, 0, 0, 0)
	for at := address + chunk; at < address+3*chunk; at += chunk {
		var handle uintptr
		cu("cuMemCreate", uintptr(unsafe.Pointer(&handle)), chunk, uintptr(unsafe.Pointer(&properties)), 0)
		cu("cuMemMap", at, chunk, 0, handle, 0)
		cu("cuMemSetAccess", at, chunk, uintptr(unsafe.Pointer(&access)), 1)
	}
	return address + chunk
}

// fromOwnContext allocates in a context that is not the primary one.
func fromOwnContext() (address uintptr) {
	primaryContext()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var context uintptr
	cu("cuCtxCreate_v2", uintptr(unsafe.Pointer(&context)), 0, 0)
	cu("cuMemAlloc_v2", uintptr(unsafe.Pointer(&address)), 2*chunk)
	cu("cuCtxPopCurrent_v2", uintptr(unsafe.Pointer(&context)))
	return address
}

func TestOtherAllocators(t *testing.T) {
	if !realGPU {
		t.Skip("the stand-in has only cuMemAlloc")
	}
	for name, allocate := range map[string]func() uintptr{"pool": fromPool, "mappings": fromMappings, "context": fromOwnContext} {
		t.Run(name, func(t *testing.T) {
			data := noise(2*chunk, 0)
			twoProcesses(t, "shm", func(s *side) {
				b := must(hmem.Wrap(allocate(), 2*chunk))
				must(b.WriteAt(data, 0))
				check(s, s.peer.SendDevice(s.ctx, 1, b))
			}, func(s *side) {
				b, got := must(hmem.Wrap(allocate(), 2*chunk)), make([]byte, 2*chunk)
				must(s.peer.RecvDevice(s.ctx, 1, b))
				must(b.ReadAt(got, 0))
				same(s, "received", got, data)
			})
		})
	}
}
