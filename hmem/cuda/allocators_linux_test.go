//go:build amd64 || arm64

package cuda_test

import (
	"fmt"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/testing/testprog"
)

const chunk = 2 << 20 // the unit of cuMemCreate

// fromPool allocates as cudaMallocAsync does.
func fromPool() (address uintptr) {
	defer enter()()
	cu("cuMemAllocAsync", uintptr(unsafe.Pointer(&address)), 2*chunk, 0)
	cu("cuCtxSynchronize")
	return address
}

// mapChunk maps new memory at an address of a reservation.
func mapChunk(at uintptr, shareable bool) {
	defer enter()()
	const pinned, onDevice, readWrite, byDescriptor = 1, 1, 3, 1
	properties, access := [8]int32{pinned, 0, onDevice}, [3]int32{onDevice, 0, readWrite}
	if shareable {
		properties[1] = byDescriptor
	}
	var handle uintptr
	cu("cuMemCreate", uintptr(unsafe.Pointer(&handle)), chunk, uintptr(unsafe.Pointer(&properties)), 0)
	cu("cuMemMap", at, chunk, 0, handle, 0)
	cu("cuMemSetAccess", at, chunk, uintptr(unsafe.Pointer(&access)), 1)
	cu("cuMemRelease", handle)
}

func replaceChunk(at uintptr) {
	leave := enter()
	cu("cuMemUnmap", at, chunk)
	leave()
	mapChunk(at, true)
}

// fromMappings allocates as PyTorch's expandable segments do: n mappings in the
// middle of a reserved range.
func fromMappings(n uintptr, shareable bool) (address uintptr) {
	defer enter()()
	cu("cuMemAddressReserve", uintptr(unsafe.Pointer(&address)), (n+2)*chunk, 0, 0, 0)
	for i := range n {
		mapChunk(address+(1+i)*chunk, shareable)
	}
	return address + chunk
}

func managed() (address uintptr) {
	defer enter()()
	cu("cuMemAllocManaged", uintptr(unsafe.Pointer(&address)), 2*chunk, 1)
	return address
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
	allocators := map[string]func() uintptr{"mappings": func() uintptr { return fromMappings(2, false) }, "managed": managed}
	if realGPU {
		allocators["pool"], allocators["context"] = fromPool, fromOwnContext
	}
	for name, allocate := range allocators {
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

func TestChunksAreSharedByDescriptor(t *testing.T) {
	const chunks = 18 // two groups
	data := noise(chunks*chunk, 0)
	parts := [][2]int64{{5, 100 << 10}, {chunk - 9, 3 * chunk}, {15*chunk + 1, 17 * chunk}, {0, chunks * chunk}, {7, 90 << 10}}
	twoProcesses(t, "shm", func(s *side) {
		b := fill(must(hmem.Wrap(fromMappings(chunks, true), chunks*chunk)), data)
		for _, part := range parts {
			check(s, s.peer.SendDevice(s.ctx, 1, b.Slice(part[0], part[1])))
		}
	}, func(s *side) {
		b := malloc(s, len(data))
		staged, imported, unmapped := func() int { return 0 }, func() int { return 16 + chunks }, func() int { return 16 + chunks }
		if !realGPU {
			staged, imported, unmapped = counter("cuMemcpyHtoDAsync_v2"), counter("cuMemImportFromShareableHandle"), counter("cuMemUnmap")
		}
		for _, part := range parts {
			n := must(s.peer.RecvDevice(s.ctx, 1, b))
			same(s, fmt.Sprint("part ", part), contents(b.Slice(0, int64(n))), data[part[0]:part[1]])
		}
		if staged() != 0 || imported() < 16+chunks {
			s.Errorf("%d pieces were staged, and %d chunks mapped", staged(), imported())
		}
		s.until("the idle mappings are closed", func() bool { return unmapped() == imported() })
	})
}

// Neither a peer's mapping nor an adapter's registration may outlast any chunk under it.
func TestAChunkThatIsReplacedIsNewMemory(t *testing.T) {
	twoProcesses(t, "shm", func(s *side) {
		address := fromMappings(2, true)
		old := fill(must(hmem.Wrap(address, 2*chunk)), noise(2*chunk, 0))
		check(s, s.peer.SendDevice(s.ctx, 1, old))
		replaceChunk(address + chunk)
		_, err := old.ReadAt(make([]byte, 8), chunk)
		mentions(s, err, "freed")
		fresh := fill(must(hmem.Wrap(address, 2*chunk)), noise(2*chunk, 1))
		_, before, _ := device.Span(old).Backing()
		if _, after, ok := device.Span(fresh).Backing(); after == before || !ok {
			s.Error("an adapter would be given the registration of the old pages")
		}
		check(s, s.peer.SendDevice(s.ctx, 1, fresh))
		_, err = hmem.Wrap(address, 2*chunk+1)
		mentions(s, err, "no device memory is mapped")
	}, func(s *side) {
		b := malloc(s, 2*chunk)
		for seed := range 2 {
			must(s.peer.RecvDevice(s.ctx, 1, b))
			same(s, fmt.Sprint("message ", seed), contents(b), noise(2*chunk, seed))
		}
	})
}

func TestManagedMemoryIsOnlyCopied(t *testing.T) {
	needDriver(t)
	if _, _, ok := device.Span(must(hmem.Wrap(managed(), chunk))).Backing(); ok {
		t.Error("it would be registered")
	}
}

func TestMemoryIsFreedOnlyOncePeersHaveUnmappedIt(t *testing.T) {
	needStandIn(t)
	freedInUse := func() (n int) {
		cu("standInFreedInUse", uintptr(unsafe.Pointer(&n)))
		return n
	}
	twoProcesses(t, "shm", func(s *side) {
		ours, theirs := must(hmem.Alloc(0, chunk)), must(hmem.Wrap(rawAlloc(chunk), chunk))
		check(s, s.peer.SendDevice(s.ctx, 1, ours))
		check(s, s.peer.SendDevice(s.ctx, 1, theirs))
		before, frees := freedInUse(), counter("cuMemFree_v2")
		check(s, ours.Free())
		mentions(s, s.peer.SendDevice(s.ctx, 1, ours.Slice(0, 8)), "freed")
		theirs.Unshare()
		rawFree(theirs.Address())

		exposed := rawAlloc(chunk)
		region := must(s.endpoint.ExposeDevice(must(hmem.Wrap(exposed, chunk)), both))
		s.tell(uint64(region.Key()))
		s.hear()
		check(s, region.Close())
		rawFree(exposed)

		// No time is long enough for a peer that is stopped.
		late := must(hmem.Wrap(rawAlloc(chunk), chunk))
		check(s, s.peer.SendDevice(s.ctx, 1, late))
		pid := s.peer.Identity().PID
		testprog.Stop(s, pid)
		if device.Span(late).TryUnshare() {
			s.Error("a peer that is stopped has unmapped it")
		}
		check(s, unix.Kill(pid, unix.SIGCONT))
		late.Unshare()
		rawFree(late.Address())

		s.until("all are freed", func() bool { return frees() >= 4 })
		if n := freedInUse() - before; n != 0 {
			s.Errorf("%d allocations were freed under a peer's mapping", n)
		}
	}, func(s *side) {
		b, opens := malloc(s, chunk), counter("cuIpcOpenMemHandle_v2")
		must(s.peer.RecvDevice(s.ctx, 1, b))
		must(s.peer.RecvDevice(s.ctx, 1, b))
		check(s, s.peer.ReadDevice(s.ctx, weft.Key(s.hear()), 0, b))
		s.tell(0)
		must(s.peer.RecvDevice(s.ctx, 1, b))
		if opens() != 4 {
			s.Errorf("%d of 4 allocations were mapped", opens())
		}
	})
}
