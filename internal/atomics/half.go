package atomics

import "math"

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

// onHalf is combine for a float of 16 bits, which is widened to float32 and rounded once.
func onHalf(op Op, value func(uint16) float32, bits func(float32) uint16, old, arg, cmp uint64) uint64 {
	return uint64(bits(onOrdered(op, value(uint16(old)), value(uint16(arg)), value(uint16(cmp)))))
}
