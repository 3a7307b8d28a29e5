package reduce

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/internal/atomics"
)

// A float of 16 bits has 8 or 11 bits of precision, so rounding after each rank's
// operand would soon lose the small ones altogether. Operands are therefore widened
// to float32, combined as that, and rounded once.

// BFloat16Bits rounds f to the nearest bfloat16, and a tie to the even one.
func BFloat16Bits(f float32) uint16 {
	b := math.Float32bits(f)
	if f != f {
		return uint16(b>>16) | 0x40 // rounding could carry a NaN's payload away
	}
	return uint16((b + 0x7fff + b>>16&1) >> 16)
}

// BFloat16Value returns the number that a bfloat16's bits stand for.
func BFloat16Value(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// rebias is the difference between the exponent biases of float32 and float16, in place.
const rebias = (127 - 15) << 23

// Float16Bits rounds f to the nearest IEEE 754 binary16, and a tie to the even one.
func Float16Bits(f float32) uint16 {
	b := math.Float32bits(f)
	sign, b := uint16(b>>16)&0x8000, b&^(1<<31)
	switch magnitude := math.Float32frombits(b); {
	case f != f:
		return sign | 0x7e00 | uint16(b>>13)&0x3ff
	case magnitude >= 65520:
		return sign | 0x7c00
	case magnitude < 0x1p-14:
		// The last bit of a float32 near 0.5 is worth as much as that of a subnormal, so the addition rounds.
		return sign | uint16(math.Float32bits(magnitude+0.5))
	}
	return sign | uint16((b-rebias+0xfff+b>>13&1)>>13)
}

// Float16Value returns the number that a binary16's bits stand for.
func Float16Value(bits uint16) float32 {
	sign, rest := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + rebias))
}

// half is a format of 16 bits.
type half struct {
	value func(uint16) float32
	bits  func(float32) uint16
	halfKernels
}

// halfKernels is a format's vector code, if there is any. n > 0 counts the bytes of
// the 16-bit side, in whole strides.
type halfKernels struct {
	widen, narrow func(dst, src *byte, n int)
	// fold is indexed by Min, Max, Sum and Prod. It divides the result unless divisor is 1.
	fold [atomics.Prod + 1]func(dst *byte, operands *[]byte, count, n int, divisor float32)
}

var (
	bfloat16 = half{BFloat16Value, BFloat16Bits, bfloat16Kernels()}
	float16  = half{Float16Value, Float16Bits, float16Kernels()}
)

// inVectors returns how many of n bytes the kernels take.
func (h *half) inVectors(n int) int {
	if h.widen == nil {
		return 0
	}
	return n &^ (stride - 1)
}

func (h *half) load(b []byte, at int) float32 { return h.value(binary.NativeEndian.Uint16(b[at:])) }

func (h *half) store(b []byte, at int, f float32) { binary.NativeEndian.PutUint16(b[at:], h.bits(f)) }

func (h *half) widenAll(dst, src []byte) {
	n, wide := h.inVectors(len(src)), View[float32](dst[:2*len(src)])
	if n > 0 {
		h.widen(&dst[0], &src[0], n)
	}
	for ; n < len(src); n += 2 {
		wide[n/2] = h.load(src, n)
	}
}

func (h *half) narrowAll(dst, src []byte) {
	n, wide := h.inVectors(len(dst)), View[float32](src[:2*len(dst)])
	if n > 0 {
		h.narrow(&dst[0], &src[0], n)
	}
	for ; n < len(dst); n += 2 {
		h.store(dst, n, wide[n/2])
	}
}

func (h *half) foldAll(op atomics.Op, dst []byte, operands [][]byte, divisor float32) {
	n := h.inVectors(len(dst))
	if n > 0 {
		for _, operand := range operands {
			_ = operand[n-1]
		}
		h.fold[op](&dst[0], &operands[0], len(operands), n, divisor)
	}
	for ; n < len(dst); n += 2 {
		x := h.load(operands[0], n)
		for _, operand := range operands[1:] {
			switch y := h.load(operand, n); op {
			case atomics.Min:
				x = min(x, y)
			case atomics.Max:
				x = max(x, y)
			case atomics.Sum:
				x += y
			default:
				x *= y
			}
		}
		h.store(dst, n, x/divisor)
	}
}
