package weft

import (
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/collective/reduce"
)

// Op combines the elements of a reduction: one of the constants, an [OpFunc] or a [SliceFunc].
type Op interface{ isOp() }

type standardOp atomics.Op

// The standard operations, which use the processor's vector instructions. Min
// and Max are Go's: a NaN wins. And, Or and Xor take integers, bit by bit, and bools.
//
// Avg takes floats, and divides their sum by the number of ranks that it covers.
//
// Sum, Prod, Min and Max refuse an integer type that has a Float32 method, as other
// packages' half-precision types do. Pass those through [AsBFloat16] or [AsFloat16].
const (
	Sum  = standardOp(atomics.Sum)
	Prod = standardOp(atomics.Prod)
	Min  = standardOp(atomics.Min)
	Max  = standardOp(atomics.Max)
	Avg  = standardOp(255)
	And  = standardOp(atomics.BAnd)
	Or   = standardOp(atomics.BOr)
	Xor  = standardOp(atomics.BXor)
)

// OpFunc is an operation of your own. It must be associative, but need not
// commute: a comes from lower ranks than b. It may run on any goroutine, beside the
// endpoint's other work, and must not block or use the endpoint. If it panics, the collective fails.
type OpFunc[T any] func(a, b T) T

// SliceFunc is an [OpFunc] that takes runs of elements, which spares a call for each.
// It sets dst[i] to a[i] combined with b[i]. The three are equally long, and dst may be
// a or b. It must write nothing but dst, and keep none of them.
type SliceFunc[T any] func(dst, a, b []T)

func (standardOp) isOp()   {}
func (SliceFunc[T]) isOp() {}
func (OpFunc[T]) isOp()    {}

func resolve[T any](op Op, elem *reduce.Type) (reduce.Op, error) {
	switch op := op.(type) {
	case standardOp:
		if op == Avg {
			return reduce.Average(elem)
		}
		return reduce.StandardFor[T](atomics.Op(op), elem)
	case SliceFunc[T]:
		if op != nil {
			return reduce.Op{Func: reduce.OfSlices(op), ID: reduce.Custom}, nil
		}
	case OpFunc[T]:
		if op != nil {
			return reduce.Op{Func: reduce.Of(op), ID: reduce.Custom}, nil
		}
	}
	return reduce.Op{}, invalid("the operation is nil, or is not for elements of type %T", *new(T))
}
