//go:build amd64 || arm64

package verbs

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// gpus is a driver with two devices that can copy nothing. An adapter can register
// the memory of the first, as it would through a peer-memory client, and not that
// of the second. The third allocation is a large one of the first device's.
type gpus struct {
	hmem.Driver
	memory [3][]byte
}

type gpu struct{ hmem.Device }

func (gpus) Load() error                   { return nil }
func (gpus) Open(int) (hmem.Device, error) { return gpu{}, nil }
func (gpus) Describe(int) hmem.Description { return hmem.Description{} }
func (gpu) Adopt(uintptr)                  {}
func (gpu) Maps(uintptr) bool              { return true }

// DMABuf refuses the second allocation.
func (gpu) DMABuf(address uintptr, _ int64) (int, error) {
	if a, _ := devices.Locate(address); a.ID == 1 {
		return -1, unix.EINVAL
	}
	return unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
}

func (g gpus) Locate(address uintptr) (hmem.Allocation, error) {
	for i, m := range g.memory {
		if address-mem.Address(m) < uintptr(len(m)) {
			return hmem.Allocation{Device: i % 2, Base: mem.Address(m), Size: int64(len(m)), ID: uint64(i)}, nil
		}
	}
	return hmem.Allocation{}, nil
}

var devices gpus

func init() {
	for i, protection := range []int{unix.PROT_READ | unix.PROT_WRITE, unix.PROT_NONE} {
		devices.memory[i], _ = unix.Mmap(-1, 0, 2*minWindow, protection, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	}
	devices.memory[2], _ = unix.Mmap(-1, 0, 1<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	hmem.Register(hmem.CUDA, devices)
}

func onDevice(allocation, off, n int) mem.Buffer {
	span, err := hmem.Wrap(mem.Address(devices.memory[allocation][off:]), int64(n))
	if err != nil {
		panic(err)
	}
	return span.On(hmem.Ready).Buffer()
}

func TestDeviceMemoryIsRegisteredWhereTheAdapterTakesIt(t *testing.T) {
	p := newPair(t, false)
	onDevice := func(ordinal, off int) mem.Buffer { return onDevice(ordinal, off, minWindow) }
	want := random(minWindow).Bytes
	copy(devices.memory[0], want)
	rkey, opened := p.expose(onDevice(0, 0), link.Terms{})
	defer p.close(opened)
	if !p.move(onDevice(0, minWindow), rkey, 0, false) || !bytes.Equal(devices.memory[0][minWindow:], want) {
		t.Error("the bytes did not go from device to device")
	}
	if _, opened := p.target.Expose(nil, onDevice(1, 0), link.Terms{}); opened != nil || p.move(onDevice(1, 0), rkey, 0, false) {
		t.Error("memory that is refused was not left to staging")
	}
}

// This is how a dma-buf is leased on every adapter.
func TestDeviceMemoryIsLeasedWithoutWindows(t *testing.T) {
	p, data, got := newPair(t, true), random(minWindow), zeros(minWindow)
	rkey, opened := p.expose(onDevice(0, 0, minWindow), link.Terms{Standing: true, Writable: true})
	if !p.move(data, rkey, 0, true) || !p.move(got, rkey, 0, false) || !bytes.Equal(got.Bytes, data.Bytes) {
		t.Error("the bytes did not go there and back")
	}
	p.close(opened)
	if p.target.targetQP != nil || p.move(got, rkey, 0, false) {
		t.Error("the remote key outlived its lease")
	}
	p.framesPass()
}
