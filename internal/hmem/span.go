package hmem

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
)

// Span is a run of bytes within one allocation. The zero value is empty.
type Span struct {
	in      *allocation
	address uintptr
	size    int64
	stream  uintptr // that operations are ordered after, or Ready
}

type allocation struct {
	Allocation
	device  *device
	chunks  []chunk // of a Virtual one: those under the bytes that were wrapped, in order
	ours    bool    // Alloc made it
	foreign bool    // it is of a context that Weft's kernels do not reach
	freed   atomic.Bool
}

var errFreed = fmt.Errorf("%w: the device memory has been freed", fault.Invalid)

// Wrap returns the size bytes of device memory at address.
func Wrap(address uintptr, size int64) (Span, error) {
	if size < 0 {
		return Span{}, fmt.Errorf("%w: a size of %d", fault.Invalid, size)
	}
	if size == 0 {
		return Span{}, nil
	}
	return first(func(v *vendor) (Span, error) { return v.wrap(address, size) })
}

func (v *vendor) wrap(address uintptr, size int64) (Span, error) {
	a, err := v.Locate(address)
	if err != nil {
		return Span{}, err
	}
	if a.Size == 0 {
		return Span{}, fmt.Errorf("%w: address %#x is not in a device's memory", fault.Invalid, address)
	}
	if room := a.Size - int64(address-a.Base); size > room {
		return Span{}, fmt.Errorf("%w: the allocation has %d bytes from address %#x, not %d", fault.Invalid, room, address, size)
	}
	d, err := v.device(a.Device)
	if err != nil {
		return Span{}, err
	}
	s := Span{in: &allocation{Allocation: a, device: d}, address: address, size: size}
	if a.Virtual {
		s.in.chunks, err = d.chunksOf(address, size)
	} else {
		d.Adopt(a.Base)
		s.in.foreign = !a.Managed && !d.Maps(a.Base)
	}
	if err != nil {
		return Span{}, err
	}
	return s, nil
}

// Alloc allocates size bytes on the device with that ordinal.
func Alloc(ordinal int, size int64) (Span, error) {
	if size < 0 || ordinal < 0 {
		return Span{}, fmt.Errorf("%w: %d bytes on device %d", fault.Invalid, size, ordinal)
	}
	return first(func(v *vendor) (Span, error) {
		d, err := v.device(ordinal)
		if err != nil || size == 0 {
			return Span{}, err
		}
		return d.alloc(size)
	})
}

func (d *device) alloc(size int64) (Span, error) {
	base, err := d.Alloc(size)
	if err != nil {
		return Span{}, fmt.Errorf("allocating %d bytes on device %d: %w", size, d.ordinal, err)
	}
	s, err := d.vendor.wrap(base, size)
	if err != nil {
		return Span{}, errors.Join(err, d.Free(base))
	}
	s.in.ours = true
	return s, nil
}

// Free frees the allocation that s lies in, which Alloc made.
func (s Span) Free() error {
	if s.in == nil {
		return nil
	}
	if !s.in.ours {
		return fmt.Errorf("%w: the device memory belongs to whoever allocated it", fault.Invalid)
	}
	if err := s.check(); err != nil {
		return err
	}
	if s.in.freed.Swap(true) {
		return errFreed
	}
	d := s.in.device
	if s.TryUnshare() {
		return d.Free(s.in.Base)
	}
	go func() {
		s.Unshare()
		_ = d.Free(s.in.Base) // it fails only in a broken context, which the next operation reports
	}()
	return nil
}

// check fails once any of s is freed, even if other memory has its address.
func (s Span) check() error {
	a := s.in
	switch {
	case a.freed.Load():
		return errFreed
	case !a.Virtual:
		return a.device.vendor.still(chunk{base: a.Base, id: a.ID})
	}
	first, end := s.touched()
	for _, c := range a.chunks[first:end] {
		if err := a.device.vendor.still(c); err != nil {
			return err
		}
	}
	return nil
}

// Address returns where s starts on its device.
func (s Span) Address() uintptr { return s.address }

// Len returns the length in bytes.
func (s Span) Len() int64 { return s.size }

// Cut returns the n bytes at off, which lie within s.
func (s Span) Cut(off, n int64) Span { return Span{s.in, s.address + uintptr(off), n, s.stream} }

// Memory returns a view of s for one access of a peer's, which waits for no stream.
func (s Span) Memory() mem.Memory { return &view{Span: s} }

// Buffer returns s as the buffer of one operation, which is ordered after the work that
// its stream has been given so far.
func (s Span) Buffer() mem.Buffer { return mem.Buffer{Indirect: &view{Span: s, after: s.mark()}} }
