package atomics

import "math"

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type ordered interface{ integer | float32 | float64 }

type number interface {
	ordered | complex64 | complex128
}

// combine returns the bits of a lock-free element after op, from the bits of
// the element, the operand and the compare value. Bits above the element's size
// are unspecified.
func combine(op Op, t Type, old, arg, cmp uint64) uint64 {
	switch op {
	case Read:
		return old
	case Write:
		return arg
	case BOr:
		return old | arg
	case BAnd:
		return old & arg
	case BXor:
		return old ^ arg
	case MSwap:
		return arg&cmp | old&^cmp
	}
	switch t {
	case Int8:
		return onInteger[int8](op, old, arg, cmp)
	case Int16:
		return onInteger[int16](op, old, arg, cmp)
	case Int32:
		return onInteger[int32](op, old, arg, cmp)
	case Int64:
		return onInteger[int64](op, old, arg, cmp)
	case Float16:
		return onHalf(op, Float16Value, Float16Bits, old, arg, cmp)
	case BFloat16:
		return onHalf(op, BFloat16Value, BFloat16Bits, old, arg, cmp)
	case Float32:
		return uint64(math.Float32bits(onOrdered(op, toFloat32(old), toFloat32(arg), toFloat32(cmp))))
	case Float64:
		from := math.Float64frombits
		return math.Float64bits(onOrdered(op, from(old), from(arg), from(cmp)))
	case Complex64:
		c := onNumber(op, toComplex64(old), toComplex64(arg), toComplex64(cmp))
		return uint64(math.Float32bits(real(c))) | uint64(math.Float32bits(imag(c)))<<32
	}
	return onOrdered(op, old, arg, cmp) // unsigned values arrive zero-extended
}

func toFloat32(bits uint64) float32 { return math.Float32frombits(uint32(bits)) }

func toComplex64(bits uint64) complex64 { return complex(toFloat32(bits), toFloat32(bits>>32)) }

func onInteger[T integer](op Op, old, arg, cmp uint64) uint64 {
	return uint64(onOrdered(op, T(old), T(arg), T(cmp)))
}

func onOrdered[T ordered](op Op, old, arg, cmp T) T {
	switch op {
	case Min:
		return pick(arg < old, arg, old)
	case Max:
		return pick(arg > old, arg, old)
	case CSwapLE:
		return pick(cmp <= old, arg, old)
	case CSwapLT:
		return pick(cmp < old, arg, old)
	case CSwapGE:
		return pick(cmp >= old, arg, old)
	case CSwapGT:
		return pick(cmp > old, arg, old)
	}
	return onNumber(op, old, arg, cmp)
}

func onNumber[T number](op Op, old, arg, cmp T) T {
	switch op {
	case Sum:
		return old + arg
	case Prod:
		return old * arg
	case LOr:
		return pick[T](old != 0 || arg != 0, 1, 0)
	case LAnd:
		return pick[T](old != 0 && arg != 0, 1, 0)
	case LXor:
		return pick[T]((old != 0) != (arg != 0), 1, 0)
	case Write:
		return arg
	case CSwap:
		return pick(cmp == old, arg, old)
	case CSwapNE:
		return pick(cmp != old, arg, old)
	}
	return old
}

func pick[T number](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
