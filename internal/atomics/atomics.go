// Package atomics applies OFI's atomic operations to memory. Operations and
// datatypes are numbered as libfabric numbers them.
package atomics

import "strconv"

// Op is an operation: enum fi_op.
type Op uint8

// The operations. A comparing one tests "compare OP target".
const (
	Min Op = iota
	Max
	Sum
	Prod
	LOr
	LAnd
	BOr
	BAnd
	LXor
	BXor
	Read
	Write
	CSwap
	CSwapNE
	CSwapLE
	CSwapLT
	CSwapGE
	CSwapGT
	MSwap
)

var opNames = [...]string{
	"FI_MIN", "FI_MAX", "FI_SUM", "FI_PROD", "FI_LOR", "FI_LAND", "FI_BOR", "FI_BAND", "FI_LXOR", "FI_BXOR",
	"FI_ATOMIC_READ", "FI_ATOMIC_WRITE",
	"FI_CSWAP", "FI_CSWAP_NE", "FI_CSWAP_LE", "FI_CSWAP_LT", "FI_CSWAP_GE", "FI_CSWAP_GT", "FI_MSWAP",
}

// String returns libfabric's name for the operation.
func (op Op) String() string {
	if op > MSwap {
		return "operation " + strconv.Itoa(int(op))
	}
	return opNames[op]
}

// Compares reports whether the operation takes a compare buffer.
func (op Op) Compares() bool { return op >= CSwap && op <= MSwap }

// Writes reports whether the operation takes an operand and may change its target.
func (op Op) Writes() bool { return op != Read }

// Type is a datatype: enum fi_datatype, as far as Go has the type.
type Type uint8

// The datatypes.
const (
	Int8 Type = iota
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float32
	Float64
	Complex64
	Complex128
)

// The floats of 16 bits.
const (
	Float16 Type = 16 + iota
	BFloat16
)

var typeNames = [...]string{
	"FI_INT8", "FI_UINT8", "FI_INT16", "FI_UINT16", "FI_INT32", "FI_UINT32", "FI_INT64", "FI_UINT64",
	"FI_FLOAT", "FI_DOUBLE", "FI_FLOAT_COMPLEX", "FI_DOUBLE_COMPLEX", Float16: "FI_FLOAT16", BFloat16: "FI_BFLOAT16",
}

var sizes = [256]uint8{1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16, Float16: 2, BFloat16: 2}

// String returns libfabric's name for the datatype.
func (t Type) String() string {
	if int(t) >= len(typeNames) || typeNames[t] == "" {
		return "datatype " + strconv.Itoa(int(t))
	}
	return typeNames[t]
}

// Size returns the bytes in one element, or 0 for an unknown datatype.
func (t Type) Size() int { return int(sizes[t]) }

// Align returns the power of two that a target's address must be a multiple of.
// For Complex64 that is 8, which is more than Go and C guarantee.
func (t Type) Align() int { return max(1, min(t.Size(), 8)) }

// LockFree reports whether Apply uses the CPU's atomics alone. If not, it takes
// a lock of this process, and so must not run on another process's memory.
func (t Type) LockFree() bool { return t != Complex128 }

// Sets of operations, a bit for each.
const (
	integerOps = 1<<(MSwap+1) - 1
	floatOps   = integerOps &^ (1<<BOr | 1<<BAnd | 1<<BXor | 1<<MSwap)
	complexOps = floatOps &^ (1<<Min | 1<<Max | 1<<CSwapLE | 1<<CSwapLT | 1<<CSwapGE | 1<<CSwapGT)
)

var defined = [256]uint32{
	integerOps, integerOps, integerOps, integerOps, integerOps, integerOps, integerOps, integerOps,
	floatOps, floatOps, complexOps, complexOps, Float16: floatOps, BFloat16: floatOps,
}

// Valid reports whether op is defined on t: bitwise operations need an integer,
// and those that order need a real number. It takes any values.
func Valid(op Op, t Type) bool { return defined[t]>>op&1 != 0 }
