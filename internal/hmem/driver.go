// Package hmem moves bytes to, from and between devices whose memory the CPU
// cannot touch. A vendor's Driver supplies the few calls that they all have.
// Staging, sharing between processes and the trial are written once, here.
package hmem

import (
	"errors"
	"fmt"
	"sync"
)

// Driver is one vendor's library. All methods of a Driver and its Devices are
// safe from any goroutine.
type Driver interface {
	// Name is the vendor's name for the library, such as "CUDA".
	Name() string
	// Load loads the library, and says why it cannot. It is called once, first.
	Load() error
	// Devices lists the ordinals, with those that the process already uses first. Each
	// of the two runs starts at the ordinal from, counted round the devices.
	Devices(from int) ([]int, error)
	// Locate returns the allocation that holds address, or one of no Size.
	Locate(address uintptr) (Allocation, error)
	// Describe does not open the device. What it cannot learn, it leaves empty.
	Describe(ordinal int) Description
	Open(ordinal int) (Device, error)
}

// Description tells of a device.
type Description struct {
	Model string // with the driver's version, for people
	BusID string // its PCI address, as sysfs spells it
}

// Allocation is a run of device memory as it was allocated, or reserved.
type Allocation struct {
	Device int
	Base   uintptr
	Size   int64
	ID     uint64 // differs from that of every earlier allocation of the process

	// Virtual says that the program or a pool maps chunks of memory into the run, and may
	// replace them. Block then tells the chunk at the address from all others, or is 0.
	Virtual bool
	Block   uint64
	// Managed memory moves between the host and devices, so it can only be copied.
	Managed bool
}

// Device is an open device.
type Device interface {
	Alloc(size int64) (uintptr, error)
	Free(base uintptr) error
	// Adopt readies an allocation for Queues: what the application has copied
	// there by calls that look synchronous is complete when they return.
	Adopt(base uintptr)
	// Maps reports whether the Device's kernels reach address. Copies also reach the memory
	// of other devices and contexts, where a kernel would fault and end the program's context.
	Maps(address uintptr) bool
	// Pin allocates host memory that Queues reach while the CPU goes on.
	Pin(size int) ([]byte, error)
	Unpin(pinned []byte)
	NewQueue() (Queue, error)
	// Chunk returns the part of a Virtual allocation that was mapped together with address.
	Chunk(address uintptr) (base uintptr, size int64, err error)

	LoadKernels() error
	NewEvent() (Event, error)
	// Hold makes later work on a stream of the program's wait until a word of pinned
	// memory has counted up to value.
	Hold(stream, word uintptr, value uint32) error
	// ShowRemoteWrites makes what adapters have written visible to kernels that were launched
	// before then. A later launch does that by itself.
	ShowRemoteWrites()

	// Export names an allocation to other processes on this host.
	Export(base uintptr) (Handle, error)
	// Import maps another process's allocation, of which it gives Base and Size.
	Import(h Handle) (Allocation, error)
	Unmap(base uintptr)

	// AllocChunks allocates as PyTorch can, in two chunks that are never freed. It is for self-tests.
	AllocChunks(size int64) (uintptr, error)
	// ExportChunk returns a new descriptor for the chunk that starts at base.
	ExportChunk(base uintptr) (fd int, err error)
	// ImportChunks maps another process's chunks one after another, to be read.
	ImportChunks(files []File) (base uintptr, unmap func(), err error)
	Close()
}

// File is a chunk, as it passes between processes.
type File struct {
	Fd   int
	Size int64
}

// Event is a point in a stream of the program's.
type Event interface {
	// Record moves the Event behind all that the stream has been given so far.
	Record(stream uintptr) error
	// Reached reports whether the device has done that work. It does not wait.
	Reached() (bool, error)
}

// Handle is a Driver's name for an allocation. CUDA's, ROCm's and Level Zero's
// all have this size.
type Handle [64]byte

// Queue runs copies in order, and waits for no other work of the device. It
// serves one goroutine at a time. Host memory that it is given lies outside
// any stack, and is left alone until Wait.
type Queue interface {
	Upload(dst uintptr, src []byte) error
	Download(dst []byte, src uintptr) error
	Copy(dst, src uintptr, n int64) error
	// CopyEach makes a call of each move, and CopyBatch one of them all, for which the
	// host's memory is pinned. CopyByKernel is given a list that is itself pinned. The
	// last two and Reduce may fail for want of a later driver, or of LoadKernels.
	CopyEach(moves []Move, way Way) error
	CopyBatch(moves []Move) error
	CopyByKernel(moves []Move) error
	Reduce(Reduction) error
	// Wait returns once all copies are complete, and visible to kernels.
	Wait() error
	Close()
}

// Move is one of several copies, which happen in any order. A kernel reads it as three words.
type Move struct {
	Dst, Src uintptr
	Len      int64
}

// Way says which side of a Move is the host's.
type Way uint8

// The ways.
const (
	Within Way = iota // neither
	Up
	Down
)

// Kind identifies a Driver between processes. Its values are libfabric's fi_hmem_iface.
type Kind uint8

// CUDA is the Kind of NVIDIA's driver.
const CUDA Kind = 1

// ErrNoDriver is the reason in a program that imports no driver.
var ErrNoDriver = errors.New(`this program has no driver for device memory: import _ "github.com/weft/weft/hmem/cuda"`)

// vendor is a registered Driver.
type vendor struct {
	Driver
	kind  Kind
	load  func() error
	trial func() (string, error)

	mu      sync.Mutex
	devices map[int]*device // open until the process ends
}

var vendors []*vendor

// Register adds a Driver. It is for init functions.
func Register(kind Kind, d Driver) {
	v := &vendor{Driver: d, kind: kind, load: sync.OnceValue(d.Load), devices: make(map[int]*device)}
	v.trial = sync.OnceValues(v.try)
	vendors = append(vendors, v)
}

// first returns what the first vendor that succeeds returns, or why each failed.
func first[T any](try func(*vendor) (T, error)) (none T, err error) {
	if len(vendors) == 0 {
		return none, ErrNoDriver
	}
	var reasons []error
	for _, v := range vendors {
		err = v.load()
		if err == nil {
			var result T
			result, err = try(v)
			if err == nil {
				return result, nil
			}
		}
		reasons = append(reasons, fmt.Errorf("%s: %w", v.Name(), err))
	}
	return none, errors.Join(reasons...)
}

func (v *vendor) device(ordinal int) (*device, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if d := v.devices[ordinal]; d != nil {
		return d, nil
	}
	opened, err := v.Open(ordinal)
	if err != nil {
		return nil, fmt.Errorf("opening device %d: %w", ordinal, err)
	}
	d := &device{Device: opened, vendor: v, ordinal: ordinal, busID: v.Describe(ordinal).BusID}
	v.devices[ordinal] = d
	return d, nil
}

// deviceInUse returns a device of that kind that is open already, or nil.
// Opening one takes hundreds of megabytes of it, which no peer should cause.
func deviceInUse(kind Kind) (lowest *device) {
	for _, v := range vendors {
		if v.kind != kind || !v.mu.TryLock() { // its holder may take a second to open one
			continue
		}
		for _, d := range v.devices {
			if lowest == nil || d.ordinal < lowest.ordinal {
				lowest = d
			}
		}
		v.mu.Unlock()
	}
	return lowest
}

// BusIDs returns the PCI addresses of the devices whose memory the process has named.
func BusIDs() (ids []string) {
	for _, d := range openDevices() {
		ids = append(ids, d.busID)
	}
	return ids
}

func openDevices() (all []*device) {
	for _, v := range vendors {
		v.mu.Lock()
		for _, d := range v.devices {
			all = append(all, d)
		}
		v.mu.Unlock()
	}
	return all
}
