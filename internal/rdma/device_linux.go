//go:build amd64 || arm64

package rdma

import (
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Device is an adapter, with the one protection domain that this process has on
// it. It stays open, and is safe from any goroutine.
type Device struct {
	Name string
	// IWARP says that a receive must be posted before its message is sent, and
	// that the target of a read needs RemoteWrite.
	IWARP bool
	// Windows says that it has memory windows that belong to one queue pair.
	Windows bool
	// LooseWindows says that it holds a peer to the bounds of the registration under a
	// window, and not to the window's own, as Soft-RoCE does.
	LooseWindows bool
	// SharedDepth is how many receives a shared queue can hold: 0 if it has none.
	SharedDepth int

	context *ibvContext
	pd      uintptr
	// How many reads may be outstanding, each way.
	responder, initiator uint8
	async                asyncEvents
}

var devices struct {
	sync.Mutex
	byContext map[*ibvContext]*Device
}

// deviceOf returns the Device of a context, which librdmacm opened and never closes.
func deviceOf(context *ibvContext) (*Device, error) {
	if context == nil {
		return nil, errors.New("no RDMA device has that address")
	}
	devices.Lock()
	defer devices.Unlock()
	if d := devices.byContext[context]; d != nil {
		return d, nil
	}
	var attr ibvDeviceAttr
	if err := queryDevice.do(addressOf(context), uintptr(unsafe.Pointer(&attr))); err != nil {
		return nil, err
	}
	pd, err := allocPD.make(addressOf(context))
	if err != nil {
		return nil, err
	}
	const mostReads = 16
	d := &Device{
		Name: unix.ByteSliceToString(context.device.name[:]), IWARP: context.device.transport == transportIWARP,
		LooseWindows: attr.vendor == vendorSoftRoCE, context: context, pd: pd,
		responder: uint8(min(attr.maxResponder, mostReads)), initiator: uint8(min(attr.maxInitiator, mostReads)),
	}
	// Broadcom's kernel driver claims windows that its library cannot make.
	if attr.capFlags&capWindows != 0 && context.allocMW != 0 {
		if w, err := d.NewWindow(); err == nil {
			w.Close()
			d.Windows = true
		}
	}
	d.async.silent = d.LooseWindows
	d.async.usable = unix.SetNonblock(int(context.asyncFd), true) == nil
	if attr.maxSRQ > 0 {
		d.SharedDepth = int(attr.maxSRQWR)
	}
	if devices.byContext == nil {
		devices.byContext = make(map[*ibvContext]*Device)
	}
	devices.byContext[context] = d
	return d, nil
}

// Memory is a registration. The pages under it stay in place until Close.
type Memory struct {
	LocalKey, RemoteKey uint32
	handle              uintptr
}

func registered(handle uintptr, err error) (*Memory, error) {
	if err != nil {
		return nil, err
	}
	mr := at[ibvMR](handle)
	return &Memory{mr.lkey, mr.rkey, handle}, nil
}

// Register registers n > 0 bytes of the host's memory, or of a device's whose
// driver is a peer-memory client. The caller keeps Go memory pinned.
func (d *Device) Register(address uintptr, n int64, access Access) (*Memory, error) {
	if regMRWithOptions.address == 0 {
		return registered(regMR.make(d.pd, address, uintptr(n), uintptr(access&^Relaxed)))
	}
	return registered(regMRWithOptions.make(d.pd, address, uintptr(n), address, uintptr(access)))
}

// RegisterDMABuf registers n bytes at off in a dma-buf, to be named by address. Linux
// refuses to make it Bindable.
func (d *Device) RegisterDMABuf(fd int, off int64, address uintptr, n int64, access Access) (*Memory, error) {
	if regDMABufMR.address == 0 {
		return nil, errors.New("dma-buf needs rdma-core 34 or later")
	}
	return registered(regDMABufMR.make(d.pd, uintptr(off), uintptr(n), address, uintptr(fd), uintptr(access)))
}

// Deregister ends a registration. No Window may be bound to it.
func (*Device) Deregister(m *Memory) { deregMR.free(m.handle) }

// Slab is registered memory outside Go's heap, for the adapter to read and write.
type Slab struct {
	Bytes  []byte
	memory *Memory
}

// NewSlab returns a Slab of n bytes.
func (d *Device) NewSlab(n int) (*Slab, error) {
	b, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(b, unix.MADV_DONTFORK) // a child has no use for it
	m, err := d.Register(addressOf(&b[0]), int64(n), LocalWrite|Relaxed)
	if err != nil {
		_ = unix.Munmap(b) // it was just mapped
		return nil, err
	}
	return &Slab{b, m}, nil
}

// SinkAccess is what the target of a read needs.
func (d *Device) SinkAccess() Access {
	if d.IWARP {
		return LocalWrite | RemoteWrite
	}
	return LocalWrite
}

// Span returns the n bytes at off.
func (s *Slab) Span(off, n int) Span {
	return Span{addressOf(&s.Bytes[off]), uint32(n), s.memory.LocalKey}
}

// Close frees the Slab.
func (s *Slab) Close() {
	deregMR.free(s.memory.handle)
	_ = unix.Munmap(s.Bytes) // it is mapped
}

// Window is a memory window of type 2. While bound it opens part of a Memory to
// the peer of one queue pair, and to nobody else.
type Window struct {
	Key    uint32 // of the latest binding
	handle uintptr
	device *Device
}

// MaxWindow is the most that one Window opens, on every adapter.
const MaxWindow = 1 << 31

// NewWindow returns a Window that is not bound.
func (d *Device) NewWindow() (*Window, error) {
	const type2 = 2
	handle, err := (&function{"ibv_alloc_mw", d.context.allocMW}).make(d.pd, type2)
	if err != nil {
		return nil, err
	}
	return &Window{at[ibvMW](handle).rkey, handle, d}, nil
}

// Close frees the Window, bound or not.
func (w *Window) Close() { (&function{address: w.device.context.deallocMW}).free(w.handle) }
