package weft

import (
	"fmt"
	"reflect"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/ofi"
)

// BytesOf returns the memory of values, to send, receive into or expose. It does
// not copy. The numbers travel in this machine's byte order.
func BytesOf[T ofi.Numeric](values []T) []byte { return ofi.BytesOf(values) }

// SliceOf is the reverse of [BytesOf], as for the memory of an [Endpoint.Alloc]. It does
// not copy, and leaves out a last part of a value. It panics if b is not aligned for T.
func SliceOf[T ofi.Numeric](b []byte) []T {
	if t := reflect.TypeFor[T](); len(b) > 0 && reduce.Address(b)%uintptr(t.Align()) != 0 {
		panic(fmt.Sprintf("weft: SliceOf: the bytes are not aligned to %d, as %v needs", t.Align(), t))
	}
	return reduce.View[T](b)
}
