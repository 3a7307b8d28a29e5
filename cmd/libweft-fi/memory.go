//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"math/bits"
	"unsafe"

	"github.com/weft/weft/ofi"
)

// A program may pass any address and any length. Go's runtime dies of a slice that wraps round
// the address space, and of a pointer into the first page. So buffers come from C as numbers,
// and become slices only here.
const (
	firstPage    = 4096
	addressSpace = 1 << 56 // the most that a process has, with five levels of page tables
)

func fits(address, size uint64) bool {
	return address >= firstPage && size <= addressSpace && address+size >= address
}

// sliceAt needs a buffer that fits.
func sliceAt(address, size uint64) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

// bufferAt returns count values of unit bytes each. If there are none, the address may be anything.
func bufferAt(op string, address, count uint64, unit int) ([]byte, error) {
	high, size := bits.Mul64(count, uint64(unit))
	switch {
	case high == 0 && fits(address, size):
		return sliceAt(address, size), nil
	case high == 0 && size == 0:
		return nil, nil
	}
	return nil, refusal(op, ofi.EINVAL, "no buffer can have %d values of %d bytes at address %#x", count, unit, address)
}

// bytesAt returns the room for a result, which C has checked. A size past all memory is cut short.
func bytesAt(p unsafe.Pointer, size C.size_t) []byte {
	if p == nil {
		return nil
	}
	return unsafe.Slice((*byte)(p), min(uint64(size), addressSpace, -numberOf(p)))
}

// pointerAt returns a pointer that lies in a structure of C's, or nil if it can lead nowhere.
// Such a field may have been left unset, so it is not loaded as a pointer until it is checked.
func pointerAt[P ~*T, T any](field *P) *T {
	if !fits(*(*uint64)(unsafe.Pointer(field)), firstPage) {
		return nil
	}
	return *field
}

// wild reports whether such a field is neither null nor a pointer that can lead anywhere.
func wild[P ~*T, T any](field *P) bool {
	return *(*uintptr)(unsafe.Pointer(field)) != 0 && pointerAt(field) == nil
}

// wildBytes is wild for a void pointer.
func wildBytes(field *unsafe.Pointer) bool { return wild((**byte)(unsafe.Pointer(field))) }

// longList is far above ofi's limit, and keeps a wild count from being allocated.
const longList = 1 << 16

// listAt returns the array that a field of C's points to.
func listAt[T, F any](op string, field **F, count C.size_t) ([]T, error) {
	address := *(*uint64)(unsafe.Pointer(field))
	switch {
	case count == 0:
		return nil, nil
	case count > longList || !fits(address, uint64(count)*uint64(unsafe.Sizeof(*new(T)))):
		return nil, refusal(op, ofi.EINVAL, "a list of %d entries is null, or too long", count)
	}
	return unsafe.Slice(*(**T)(unsafe.Pointer(field)), count), nil
}

// extent is a struct iovec or fi_ioc.
type extent struct{ address, count uint64 }

// vector appends the buffers of a list of iovecs or, with the size of a value, of fi_iocs.
func vector[T C.struct_iovec | C.struct_fi_ioc](op string, parts [][]byte, field **T, count C.size_t, unit int) ([][]byte, error) {
	list, err := listAt[extent](op, field, count)
	total := 0
	for _, v := range list {
		part, err := bufferAt(op, v.address, v.count, unit)
		if err != nil {
			return nil, err
		}
		total += len(part)
		if total > addressSpace {
			return nil, refusal(op, ofi.EINVAL, "the buffers of a list are longer than all memory")
		}
		parts = append(parts, part)
	}
	return parts, err
}

// ranges is vector for the peer's memory.
func ranges[T C.struct_fi_rma_iov | C.struct_fi_rma_ioc](op string, parts []ofi.RMAIOV, field **T, count C.size_t, unit int) ([]ofi.RMAIOV, error) {
	list, err := listAt[C.struct_fi_rma_iov](op, field, count)
	for _, v := range list {
		// A range may be longer than the local buffers.
		parts = append(parts, ofi.RMAIOV{Addr: uint64(v.addr), Len: int(min(v.len, addressSpace)) * unit, Key: uint64(v.key)})
	}
	return parts, err
}

//export weftBadArgument
func weftBadArgument(call, condition *C.char) C.int {
	return status(refusal(C.GoString(call), ofi.EINVAL, "a pointer is null or a count too large: want %s", C.GoString(condition)))
}
