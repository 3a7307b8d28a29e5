package hmem

import (
	"errors"

	"github.com/weft/weft/internal/mem"
)

// Exporter is a Device that can give its memory to a network adapter as a dma-buf.
type Exporter interface {
	// DMABuf returns a new descriptor for a run of whole host pages.
	DMABuf(address uintptr, size int64) (fd int, err error)
}

// Resident returns the Span that b is a view of, unless it is other memory, or is scattered, busy or freed.
func Resident(b mem.Buffer) (Span, bool) {
	v, ok := b.Indirect.(*view)
	if !ok || v.ranges != nil || !v.reachable() {
		return Span{}, false
	}
	return v.Span, true
}

// BusID returns the PCI address of the device that holds b, and whether one does.
func BusID(b mem.Buffer) (string, bool) {
	v, ok := b.Indirect.(*view)
	if !ok || v.in == nil {
		return "", false
	}
	return v.in.device.busID, true
}

// DMABuf returns a new dma-buf that holds s, and the offset of s in it.
func (s Span) DMABuf(pageSize int) (fd int, off int64, err error) {
	e, ok := s.in.device.Device.(Exporter)
	if !ok {
		return -1, 0, errors.New("the driver exports no dma-buf")
	}
	page := int64(pageSize)
	off = int64(s.address) % page
	fd, err = e.DMABuf(s.address-uintptr(off), (off+s.size+page-1)/page*page)
	return fd, off, err
}
