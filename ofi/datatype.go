package ofi

import (
	"unsafe"

	"github.com/weft/weft/internal/atomics"
)

// Datatype is the type of an atomic's or a collective's values (enum fi_datatype).
type Datatype uint32

// The values of [Datatype], which are libfabric's.
const (
	Int8       Datatype = iota // FI_INT8
	Uint8                      // FI_UINT8
	Int16                      // FI_INT16
	Uint16                     // FI_UINT16
	Int32                      // FI_INT32
	Uint32                     // FI_UINT32
	Int64                      // FI_INT64
	Uint64                     // FI_UINT64
	Float32                    // FI_FLOAT
	Float64                    // FI_DOUBLE
	Complex64                  // FI_FLOAT_COMPLEX, whose targets are aligned to 8 bytes
	Complex128                 // FI_DOUBLE_COMPLEX
)

// The floats of 16 bits, for collectives and [AtomicMsg]. They are combined as float32, and
// rounded once.
const (
	Float16  Datatype = 16 // FI_FLOAT16
	BFloat16 Datatype = 17 // FI_BFLOAT16
)

func (t Datatype) inner() atomics.Type { return atomics.Type(min(t, 255)) }

// String returns libfabric's name for the datatype.
func (t Datatype) String() string { return t.inner().String() }

// Size returns the bytes in one value, or 0 if Go has no such type.
func (t Datatype) Size() int { return t.inner().Size() }

// AtomicOp is what an atomic does to each value at its target (enum fi_op).
type AtomicOp uint32

// The values of [AtomicOp], which are libfabric's. From AtomicCSwap on they are
// for [CompareAtomic], and store the operand if "compare OP target" holds.
const (
	AtomicMin     AtomicOp = iota // FI_MIN
	AtomicMax                     // FI_MAX
	AtomicSum                     // FI_SUM
	AtomicProd                    // FI_PROD
	AtomicLOr                     // FI_LOR
	AtomicLAnd                    // FI_LAND
	AtomicBOr                     // FI_BOR
	AtomicBAnd                    // FI_BAND
	AtomicLXor                    // FI_LXOR
	AtomicBXor                    // FI_BXOR
	AtomicRead                    // FI_ATOMIC_READ: for FetchAtomic, with no operands
	AtomicWrite                   // FI_ATOMIC_WRITE
	AtomicCSwap                   // FI_CSWAP
	AtomicCSwapNE                 // FI_CSWAP_NE
	AtomicCSwapLE                 // FI_CSWAP_LE
	AtomicCSwapLT                 // FI_CSWAP_LT
	AtomicCSwapGE                 // FI_CSWAP_GE
	AtomicCSwapGT                 // FI_CSWAP_GT
	AtomicMSwap                   // FI_MSWAP: stores the operand's bits that compare has
)

func (op AtomicOp) inner() atomics.Op { return atomics.Op(min(op, 255)) }

// String returns libfabric's name for the operation.
func (op AtomicOp) String() string { return op.inner().String() }

// Number is the types that have a [Datatype].
type Number interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64 | complex64 | complex128
}

// DatatypeOf returns T's datatype.
func DatatypeOf[T Number]() Datatype {
	switch any((*T)(nil)).(type) {
	case *uint64:
		return Uint64
	case *int64:
		return Int64
	case *int8:
		return Int8
	case *uint8:
		return Uint8
	case *int16:
		return Int16
	case *uint16:
		return Uint16
	case *int32:
		return Int32
	case *uint32:
		return Uint32
	case *float32:
		return Float32
	case *float64:
		return Float64
	case *complex64:
		return Complex64
	}
	return Complex128
}

// Numeric is the types of [Number], and those that are defined from them.
type Numeric interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64 | ~complex64 | ~complex128
}

// BytesOf returns the memory of values, to register or to put in a vector. A
// number holds no pointer, so any bytes may be written there.
func BytesOf[T Numeric](values []T) []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one)))
}

// isWord reports whether T is an integer of 64 bits, in a way that the compiler can work out.
func isWord[T Number]() bool {
	one := T(1)
	return unsafe.Sizeof(one) == 8 && one/(one+one) == 0
}

// wordOf views a value whose type isWord.
func wordOf[T Number](v *T) *uint64 { return (*uint64)(unsafe.Pointer(v)) }
