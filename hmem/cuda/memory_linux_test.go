//go:build amd64 || arm64

package cuda_test

import (
	"errors"
	"io"
	"runtime/debug"
	"strings"
	"testing"
	"testing/iotest"
	"unsafe"

	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
)

func mentions(tb testing.TB, err error, words ...string) {
	tb.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			tb.Errorf("the error is %q, which does not mention %q", err, word)
		}
	}
}

func TestTheCPUCannotTouchDeviceMemory(t *testing.T) {
	needDriver(t)
	address := malloc(t, 4096).Address()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() == nil {
			t.Error("the load did not fault, so no other test shows that Weft makes none")
		}
	}()
	t.Log(**(**byte)(unsafe.Pointer(&address)))
}

func TestBufferReadsAndWrites(t *testing.T) {
	needDriver(t)
	data := noise(3<<20+5, 0)
	b := must(hmem.Alloc(0, int64(len(data))))
	must(b.WriteAt(data, 0))
	same(t, "written", contents(b), data)
	back := make([]byte, len(data))
	if n, err := b.ReadAt(back, 3); n != len(data)-3 || !errors.Is(err, io.EOF) {
		t.Errorf("reading past the end gave %d, %v", n, err)
	}
	same(t, "read", back[:len(data)-3], data[3:])
	check(t, iotest.TestReader(io.NewSectionReader(b.Slice(7, 300), 0, 293), data[7:300]))
	_, err := b.WriteAt(data, 1)
	mentions(t, err, "offset 1")

	check(t, b.Free())
	again := must(hmem.Alloc(0, b.Len())) // most likely at the same address
	_, err = b.WriteAt(data, 0)
	mentions(t, err, "freed")
	mentions(t, b.Free(), "freed")
	check(t, again.Free())
}

func TestBadBuffersAreRefused(t *testing.T) {
	needDriver(t)
	b := malloc(t, 1<<20)
	_, err := hmem.Wrap(b.Address()+1, b.Len())
	mentions(t, err, "1048575 bytes")
	_, err = hmem.Wrap(uintptr(unsafe.Pointer(&noise(64, 0)[0])), 64)
	mentions(t, err, "not in a device's memory")
	_, err = hmem.Wrap(b.Address(), -1)
	mentions(t, err, "-1")
	_, err = hmem.Alloc(0, 1<<50)
	mentions(t, err, "cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY")
	_, err = hmem.Alloc(999, 1)
	mentions(t, err, "device 999")
	mentions(t, b.Free(), "whoever allocated it")
}

func TestTheCallersContextStaysCurrent(t *testing.T) {
	needStandIn(t)
	other := must(hmem.Alloc(1, 64))
	defer enter()()
	must(other.WriteAt(noise(64, 0), 0))
	check(t, other.Free())
	var current uintptr
	if cu("cuCtxGetCurrent", uintptr(unsafe.Pointer(&current))); current != primaryContext() {
		t.Errorf("the thread's context is %#x, and was %#x", current, primaryContext())
	}
}

func TestTheTrialLeavesNoContext(t *testing.T) {
	if needDriver(t); !alone(t) {
		return
	}
	check(t, hmem.Check())
	var flags, active int32
	if cu("cuDevicePrimaryCtxGetState", 0, uintptr(unsafe.Pointer(&flags)), uintptr(unsafe.Pointer(&active))); active != 0 {
		t.Error("device 0 is still in use")
	}
}

func TestARankRunsTheTrialOnItsOwnDevice(t *testing.T) {
	needStandIn(t)
	if !alone(t, "LOCAL_RANK=3") {
		return
	}
	check(t, hmem.Check())
	var made [2]int
	for i := range made {
		cu("standInContexts", uintptr(i), uintptr(unsafe.Pointer(&made[i])))
	}
	if made != [2]int{0, 1} {
		t.Errorf("the devices had %v contexts", made)
	}
}

// A sandbox may tell each end of a socket that the other is its own process.
func TestAnotherProcessIsNotTakenForThisOne(t *testing.T) {
	needDriver(t)
	src, dst := device.Span(malloc(t, 1<<20)).Buffer(), device.Span(malloc(t, 1<<20)).Buffer()
	link := &device.Courier{Check: func() {}}
	rkey, _ := device.Offer(nil, src, link)
	if _, ok := device.Open(dst, 1<<20, rkey, true, link); !ok {
		t.Fatal("the process cannot reach its own memory")
	}
	rkey[1]++ // the exporter's number
	if _, ok := device.Open(dst, 1<<20, rkey, true, link); ok {
		t.Error("another process's address was used here")
	}
}
