// Package reduce combines vectors element by element, at the speed of memory.
// Its unsafe casts rely on each slice holding whole elements of a type that has
// no pointers, as aligned as Go would place them.
package reduce

import (
	"unsafe"

	"github.com/weft/weft/internal/atomics"
)

// Func sets dst[i] = a[i] op b[i]. The three are equally long, and dst may be
// a or b. Min and Max of floats are Go's: a NaN wins, and -0 is below +0.
type Func func(dst, a, b []byte)

const (
	ops   = atomics.BXor + 1
	types = atomics.Complex128 + 1
)

// kernel is a Func in vector instructions, for n > 0 bytes in whole strides.
type kernel func(dst, a, b *byte, n int)

// stride is the bytes that one turn of a kernel's loop takes.
const stride = 64

var portable = [types][ops]Func{
	integers[int8](), integers[uint8](), integers[int16](), integers[uint16](),
	integers[int32](), integers[uint32](), integers[int64](), integers[uint64](),
	reals[float32](), reals[float64](), numbers[complex64](), numbers[complex128](),
}

var fastest = func() [types][ops]Func {
	table := portable
	for t, row := range kernels() {
		for op, k := range row {
			if k != nil {
				table[t][op] = vectorized(k, table[t][op])
			}
		}
	}
	return table
}()

// For returns the Func for an operation on a type, or nil if there is none.
func For(op atomics.Op, t atomics.Type) Func {
	if op >= ops || t >= types {
		return nil
	}
	return fastest[t][op]
}

func vectorized(k kernel, tail Func) Func {
	return func(dst, a, b []byte) {
		n := len(dst) &^ (stride - 1)
		if n > 0 {
			_, _ = a[n-1], b[n-1]
			k(&dst[0], &a[0], &b[0], n)
		}
		if n < len(dst) {
			tail(dst[n:], a[n:], b[n:])
		}
	}
}

// Of returns the Func that applies f to each pair of elements.
func Of[T any](f func(a, b T) T) Func {
	return func(dst, a, b []byte) {
		d, x, y := typed[T](dst, a, b)
		for i := range d {
			d[i] = f(x[i], y[i])
		}
	}
}

// Bytes returns the memory of s.
func Bytes[T any](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// OfSlices returns the Func that hands f whole runs of elements.
func OfSlices[T any](f func(dst, a, b []T)) Func {
	return func(dst, a, b []byte) { f(typed[T](dst, a, b)) }
}

// View returns the whole elements in b.
func View[T any](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

func typed[T any](dst, a, b []byte) (d, x, y []T) {
	d = View[T](dst)
	return d, View[T](a)[:len(d)], View[T](b)[:len(d)]
}

// Address returns where s starts, to tell whether slices overlap.
func Address(s []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }
