package pincache

import (
	"unsafe"

	"github.com/weft/weft/internal/mem"
)

// The runtime keeps this function's name and signature for packages like this one.
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOff uintptr) (base uintptr, span unsafe.Pointer, index uintptr)

// OnHeap reports whether b, which is not empty, is part of an object of Go's heap.
func OnHeap(b []byte) bool { return heapBase(b) != 0 }

// heapBase returns the start of that object, or 0.
func heapBase(b []byte) uintptr {
	base, _, _ := findObject(mem.Address(b), 0, 0)
	return base
}
