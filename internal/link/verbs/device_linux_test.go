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
// of the second.
type gpus struct {
	hmem.Driver
	memory [2][]byte
}

type gpu struct{ hmem.Device }

func (gpus) Load() error                   { return nil }
func (gpus) Open(int) (hmem.Device, error) { return gpu{}, nil }
func (gpu) BusID() string                  { return "" }
func (gpu) Adopt(uintptr)                  {}

func (g gpus) Locate(address uintptr) (hmem.Allocation, error) {
	for i, m := range g.memory {
		if address-mem.Address(m) < uintptr(len(m)) {
			return hmem.Allocation{Device: i, Base: mem.Address(m), Size: int64(len(m)), ID: uint64(i)}, nil
		}
	}
	return hmem.Allocation{}, nil
}

var devices gpus

func init() {
	for i, protection := range []int{unix.PROT_READ | unix.PROT_WRITE, unix.PROT_NONE} {
		devices.memory[i], _ = unix.Mmap(-1, 0, 2*minWindow, protection, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	}
	hmem.Register(hmem.CUDA, devices)
}

func TestDeviceMemoryIsRegisteredWhereATrialSucceeds(t *testing.T) {
	p := newPair(t, false)
	onDevice := func(ordinal int, off int) mem.Buffer {
		span, err := hmem.Wrap(mem.Address(devices.memory[ordinal][off:]), minWindow)
		check(t, err)
		return span.Buffer()
	}
	want := random(minWindow).Bytes
	copy(devices.memory[0], want)
	rkey, opened := p.expose(onDevice(0, 0), link.Terms{})
	defer p.close(opened)
	if !p.move(onDevice(0, minWindow), rkey, 0, false) || !bytes.Equal(devices.memory[0][minWindow:], want) {
		t.Error("the bytes did not go from device to device")
	}
	if _, opened := p.target.Expose(nil, onDevice(1, 0), link.Terms{}); opened != nil || p.move(onDevice(1, 0), rkey, 0, false) {
		t.Error("memory that fails the trial was not left to staging")
	}
}
