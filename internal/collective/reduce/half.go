package reduce

import (
	"encoding/binary"

	"github.com/weft/weft/internal/atomics"
)

// A float of 16 bits has 8 or 11 bits of precision, so rounding after each rank's
// operand would soon lose the small ones altogether. Operands are therefore widened
// to float32, combined as that, and rounded once.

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
	bfloat16 = half{atomics.BFloat16Value, atomics.BFloat16Bits, bfloat16Kernels()}
	float16  = half{atomics.Float16Value, atomics.Float16Bits, float16Kernels()}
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
