//go:build (amd64 || arm64) && !purego

package reduce

import (
	"golang.org/x/sys/cpu"

	"github.com/weft/weft/internal/atomics"
)

// kernels returns the vector code for each type and operation. Neither AVX2 nor
// NEON multiplies 64-bit integers or complex numbers.
func kernels() (table [types][ops]kernel) {
	if !hasVectors {
		return table
	}
	for t, k := range [types][4]kernel{
		atomics.Int8:       {minS8, maxS8, add8, mul8},
		atomics.Uint8:      {minU8, maxU8, add8, mul8},
		atomics.Int16:      {minS16, maxS16, add16, mul16},
		atomics.Uint16:     {minU16, maxU16, add16, mul16},
		atomics.Int32:      {minS32, maxS32, add32, mul32},
		atomics.Uint32:     {minU32, maxU32, add32, mul32},
		atomics.Int64:      {minS64, maxS64, add64, nil},
		atomics.Uint64:     {minU64, maxU64, add64, nil},
		atomics.Float32:    {minF32, maxF32, addF32, mulF32},
		atomics.Float64:    {minF64, maxF64, addF64, mulF64},
		atomics.Complex64:  {nil, nil, addF32, nil},
		atomics.Complex128: {nil, nil, addF64, nil},
	} {
		row := &table[t]
		row[atomics.Min], row[atomics.Max], row[atomics.Sum], row[atomics.Prod] = k[0], k[1], k[2], k[3]
		if atomics.Type(t) <= atomics.Uint64 {
			row[atomics.BOr], row[atomics.BAnd], row[atomics.BXor] = bitOr, bitAnd, bitXor
		}
	}
	return table
}

func bitOr(dst, a, b *byte, n int)
func bitAnd(dst, a, b *byte, n int)
func bitXor(dst, a, b *byte, n int)
func add8(dst, a, b *byte, n int)
func add16(dst, a, b *byte, n int)
func add32(dst, a, b *byte, n int)
func add64(dst, a, b *byte, n int)
func mul8(dst, a, b *byte, n int)
func mul16(dst, a, b *byte, n int)
func mul32(dst, a, b *byte, n int)
func minS8(dst, a, b *byte, n int)
func minS16(dst, a, b *byte, n int)
func minS32(dst, a, b *byte, n int)
func minS64(dst, a, b *byte, n int)
func minU8(dst, a, b *byte, n int)
func minU16(dst, a, b *byte, n int)
func minU32(dst, a, b *byte, n int)
func minU64(dst, a, b *byte, n int)
func maxS8(dst, a, b *byte, n int)
func maxS16(dst, a, b *byte, n int)
func maxS32(dst, a, b *byte, n int)
func maxS64(dst, a, b *byte, n int)
func maxU8(dst, a, b *byte, n int)
func maxU16(dst, a, b *byte, n int)
func maxU32(dst, a, b *byte, n int)
func maxU64(dst, a, b *byte, n int)
func addF32(dst, a, b *byte, n int)
func addF64(dst, a, b *byte, n int)
func mulF32(dst, a, b *byte, n int)
func mulF64(dst, a, b *byte, n int)
func minF32(dst, a, b *byte, n int)
func minF64(dst, a, b *byte, n int)
func maxF32(dst, a, b *byte, n int)
func maxF64(dst, a, b *byte, n int)

// x/sys/cpu does not report F16C, but every processor that has AVX2 has that too.
var hasVectors = !cpu.X86.HasSSE2 || cpu.X86.HasAVX2

func bfloat16Kernels() (k halfKernels) {
	if hasVectors {
		k.widen, k.narrow = widenB16, narrowB16
		k.fold[atomics.Min], k.fold[atomics.Max], k.fold[atomics.Sum], k.fold[atomics.Prod] = minB16, maxB16, addB16, mulB16
	}
	return k
}

func float16Kernels() (k halfKernels) {
	if hasVectors {
		k.widen, k.narrow = widenF16, narrowF16
		k.fold[atomics.Min], k.fold[atomics.Max], k.fold[atomics.Sum], k.fold[atomics.Prod] = minF16, maxF16, addF16, mulF16
	}
	return k
}

// divideKernels returns the code that divides float32 and float64 in place.
func divideKernels() (k [2]func(v *byte, n int, by float64)) {
	if hasVectors {
		k[0], k[1] = divideF32, divideF64
	}
	return k
}

func divideF32(v *byte, n int, by float64)
func divideF64(v *byte, n int, by float64)
func widenB16(dst, src *byte, n int)
func widenF16(dst, src *byte, n int)
func narrowB16(dst, src *byte, n int)
func narrowF16(dst, src *byte, n int)
func minB16(dst *byte, operands *[]byte, count, n int, divisor float32)
func maxB16(dst *byte, operands *[]byte, count, n int, divisor float32)
func addB16(dst *byte, operands *[]byte, count, n int, divisor float32)
func mulB16(dst *byte, operands *[]byte, count, n int, divisor float32)
func minF16(dst *byte, operands *[]byte, count, n int, divisor float32)
func maxF16(dst *byte, operands *[]byte, count, n int, divisor float32)
func addF16(dst *byte, operands *[]byte, count, n int, divisor float32)
func mulF16(dst *byte, operands *[]byte, count, n int, divisor float32)
