package reduce

import (
	"fmt"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/fault"
)

// Op is a reduction. Its partial results are elements like its inputs, unless it is
// Wide. If it is Wide or Averages, the last of them must go through Finish.
type Op struct {
	Func Func // combines partial results
	// ID tells the standard operations apart, and is Custom for any other.
	ID uint8

	half   *half
	divide func(v []byte, by int)
}

// The IDs that follow those of the atomic operations.
const (
	average = uint8(ops) + 1
	// Custom is the ID of an operation of the user's, which need not commute.
	Custom = 15
)

func undefined(t *Type) error {
	return fmt.Errorf("%w: the operation is not defined on %s", fault.Invalid, t.Name)
}

// Standard returns a standard operation on a type.
func Standard(op atomics.Op, t *Type) (Op, error) {
	o, number := Op{ID: uint8(op) + 1}, t.Number
	switch bitwise := op == atomics.BAnd || op == atomics.BOr || op == atomics.BXor; {
	case t.Bool && bitwise:
		number = atomics.Uint8
	case t.half != nil && op <= atomics.Prod:
		o.half, number = t.half, atomics.Float32
	}
	o.Func = For(op, number)
	if o.Func == nil {
		return Op{}, undefined(t)
	}
	return o, nil
}

// Average returns the operation that sums, and divides by the number of operands.
func Average(t *Type) (Op, error) {
	o, err := Standard(atomics.Sum, t)
	switch t.Number {
	case atomics.Float32, atomics.Complex64, atomics.Float16, atomics.BFloat16:
		o.divide = divide32
	case atomics.Float64, atomics.Complex128:
		o.divide = divide64
	default:
		return Op{}, fmt.Errorf("%w: Avg takes floats", undefined(t))
	}
	o.ID = average
	return o, err
}

var divide32, divide64 = divider[float32](divideKernels()[0]), divider[float64](divideKernels()[1])

func divider[T float32 | float64](vector func(v *byte, n int, by float64)) func([]byte, int) {
	return func(v []byte, by int) {
		if n := len(v) &^ (stride - 1); n > 0 && vector != nil {
			vector(&v[0], n, float64(by))
			v = v[n:]
		}
		rest := View[T](v)
		for i := range rest {
			rest[i] /= T(by)
		}
	}
}

// Wide reports whether the elements have 16 bits, and partial results are float32.
func (o *Op) Wide() bool { return o.half != nil }

// Averages reports whether the result is divided by the number of operands.
func (o *Op) Averages() bool { return o.divide != nil }

// Partial returns the operation that takes partial results, and gives one.
func (o *Op) Partial() Op { return Op{Func: o.Func, ID: o.ID} }

// Widen makes partial results of the inputs of a Wide operation.
func (o *Op) Widen(dst, src []byte) { o.half.widenAll(dst, src) }

// Finish makes results of partial results, which it may change, and which stand for
// count operands. Unless the operation is Wide, dst is partial.
func (o *Op) Finish(dst, partial []byte, count int) {
	if o.divide != nil {
		o.divide(partial, count)
	}
	if o.half != nil {
		o.half.narrowAll(dst, partial)
	}
}

// FoldRoom is how much room Fold can use. It stays in the first-level cache.
const FoldRoom = 8 << 10

// Fold combines inputs from first to last, and sets dst to the finished result. They
// are at least as long as dst, which may be one of them. room is a whole number of
// elements, and is used only if there are more than two operands.
func (o *Op) Fold(dst []byte, operands [][]byte, room []byte) {
	last := len(operands) - 1
	switch {
	case o.half != nil && o.divide != nil:
		o.half.foldAll(atomics.Sum, dst, operands, float32(len(operands)))
		return
	case o.half != nil:
		o.half.foldAll(atomics.Op(o.ID-1), dst, operands, 1)
		return
	case last == 0:
		copy(dst, operands[0])
	case last == 1:
		o.Func(dst, operands[0][:len(dst)], operands[1][:len(dst)])
	default:
		for from := 0; from < len(dst); from += len(room) {
			to := min(from+len(room), len(dst))
			sum := operands[0][from:to]
			for _, next := range operands[1:last] {
				o.Func(room[:to-from], sum, next[from:to])
				sum = room[:to-from]
			}
			o.Func(dst[from:to], sum, operands[last][from:to])
		}
	}
	if o.divide != nil {
		o.divide(dst, len(operands))
	}
}
