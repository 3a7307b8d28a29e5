package weft

import (
	"strconv"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/collective/reduce"
)

// BFloat16 holds the bits of a bfloat16, which are the high half of a float32's.
// Reductions combine it as float32 and round once, however many ranks there are.
// A type that is defined from it is a plain integer again: pass that through [AsBFloat16].
type BFloat16 uint16

// Float16 holds the bits of an IEEE 754 binary16. Reductions treat it as they do [BFloat16].
type Float16 uint16

// NewBFloat16 rounds f to the nearest BFloat16, and a tie to the even one.
func NewBFloat16(f float32) BFloat16 { return BFloat16(atomics.BFloat16Bits(f)) }

// NewFloat16 rounds f to the nearest Float16, and a tie to the even one. From 65,520 up that is infinity.
func NewFloat16(f float32) Float16 { return Float16(atomics.Float16Bits(f)) }

// Float32 returns the value, which is exact.
func (b BFloat16) Float32() float32 { return atomics.BFloat16Value(uint16(b)) }

// Float32 returns the value, which is exact.
func (h Float16) Float32() float32 { return atomics.Float16Value(uint16(h)) }

// String formats the value as a float32.
func (b BFloat16) String() string { return strconv.FormatFloat(float64(b.Float32()), 'g', -1, 32) }

// String formats the value as a float32.
func (h Float16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }

// AsBFloat16 returns the memory of another package's bfloat16 values, or of their bits. It does not copy.
func AsBFloat16[T ~uint16 | ~int16](s []T) []BFloat16 { return reduce.View[BFloat16](reduce.Bytes(s)) }

// AsFloat16 returns the memory of another package's float16 values, or of their bits. It does not copy.
func AsFloat16[T ~uint16 | ~int16](s []T) []Float16 { return reduce.View[Float16](reduce.Bytes(s)) }

// elementType describes T for a collective.
func elementType[T any]() (*reduce.Type, error) {
	switch any((*T)(nil)).(type) {
	case *BFloat16:
		return reduce.BFloat16, nil
	case *Float16:
		return reduce.Float16, nil
	}
	return reduce.TypeOf[T]()
}
