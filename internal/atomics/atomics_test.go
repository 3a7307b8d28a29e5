package atomics

import (
	"bytes"
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"
)

// A formula is one of the manual's, in plain Go: the target's next value.
type formula[T number] func(addr, buf, compare T) T

func when[T number](test func(addr, buf, compare T) bool) formula[T] {
	return func(addr, buf, compare T) T {
		if test(addr, buf, compare) {
			return buf
		}
		return addr
	}
}

func logical[T number](test func(a, b bool) bool) formula[T] {
	return func(addr, buf, _ T) T {
		if test(addr != 0, buf != 0) {
			return 1
		}
		return 0
	}
}

func numberFormulas[T number]() map[Op]formula[T] {
	return map[Op]formula[T]{
		Sum:     func(a, b, _ T) T { return a + b },
		Prod:    func(a, b, _ T) T { return a * b },
		LOr:     logical[T](func(a, b bool) bool { return a || b }),
		LAnd:    logical[T](func(a, b bool) bool { return a && b }),
		LXor:    logical[T](func(a, b bool) bool { return a && !b || !a && b }),
		Read:    func(a, _, _ T) T { return a },
		Write:   func(_, b, _ T) T { return b },
		CSwap:   when(func(a, _, c T) bool { return c == a }),
		CSwapNE: when(func(a, _, c T) bool { return c != a }),
	}
}

func orderedFormulas[T ordered]() map[Op]formula[T] {
	f := numberFormulas[T]()
	f[Min] = when(func(a, b, _ T) bool { return b < a })
	f[Max] = when(func(a, b, _ T) bool { return b > a })
	f[CSwapLE] = when(func(a, _, c T) bool { return c <= a })
	f[CSwapLT] = when(func(a, _, c T) bool { return c < a })
	f[CSwapGE] = when(func(a, _, c T) bool { return c >= a })
	f[CSwapGT] = when(func(a, _, c T) bool { return c > a })
	return f
}

func checkInteger[T integer](t *testing.T, typ Type) {
	f := orderedFormulas[T]()
	f[BOr] = func(a, b, _ T) T { return a | b }
	f[BAnd] = func(a, b, _ T) T { return a & b }
	f[BXor] = func(a, b, _ T) T { return a ^ b }
	f[MSwap] = func(a, b, c T) T { return b&c | a&^c }
	top := T(1) << (8*typ.Size() - 1)
	check(t, typ, f, []T{0, 1, 2, 0x5a, top - 1, top, top + 3, ^T(0)})
}

func checkFloat[T float32 | float64](t *testing.T, typ Type) {
	check(t, typ, orderedFormulas[T](), []T{0, T(math.Copysign(0, -1)), 1, -2.5, 1e30, T(math.Inf(-1)), T(math.NaN())})
}

// encode returns values at an odd address.
func encode[T number](values []T) []byte {
	b, _ := binary.Append([]byte{0}, binary.LittleEndian, values)
	return b[1:]
}

func aligned(n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&make([]uint64, n/8+1)[0])), n)
}

func same[T number](a, b T) bool {
	return bytes.Equal(encode([]T{a}), encode([]T{b})) || a != a && b != b // NaN
}

// check runs every operation on every triple of values, as one vector and one by one.
func check[T number](t *testing.T, typ Type, formulas map[Op]formula[T], values []T) {
	var addr, buf, cmp []T
	for _, a := range values {
		for _, b := range values {
			for _, c := range values {
				addr, buf, cmp = append(addr, a), append(buf, b), append(cmp, c)
			}
		}
	}
	before, operand, compare := encode(addr), encode(buf), encode(cmp)
	for code := range 256 {
		op := Op(code)
		want := formulas[op]
		if Valid(op, typ) != (want != nil) {
			t.Fatalf("Valid(%v, %v) = %v", op, typ, want == nil)
		}
		if want == nil {
			continue
		}
		for _, step := range []int{len(before), typ.Size()} {
			target, result := aligned(len(before)), make([]byte, len(before)+1)[1:]
			copy(target, before)
			for at := 0; at < len(target); at += step {
				Apply(op, typ, target[at:at+step], operand[at:at+step], compare[at:at+step], result[at:at+step])
			}
			if !bytes.Equal(result, before) {
				t.Fatalf("%v on %v did not fetch the old values", op, typ)
			}
			got := make([]T, len(addr))
			if _, err := binary.Decode(target, binary.LittleEndian, got); err != nil {
				t.Fatal(err)
			}
			for i := range got {
				if w := want(addr[i], buf[i], cmp[i]); !same(got[i], w) {
					t.Fatalf("%v on %v %v with %v and %v = %v, want %v", op, typ, addr[i], buf[i], cmp[i], got[i], w)
				}
			}
		}
	}
}

func TestEveryOperationFollowsTheManual(t *testing.T) {
	checkInteger[int8](t, Int8)
	checkInteger[uint8](t, Uint8)
	checkInteger[int16](t, Int16)
	checkInteger[uint16](t, Uint16)
	checkInteger[int32](t, Int32)
	checkInteger[uint32](t, Uint32)
	checkInteger[int64](t, Int64)
	checkInteger[uint64](t, Uint64)
	checkFloat[float32](t, Float32)
	checkFloat[float64](t, Float64)
	check(t, Complex64, numberFormulas[complex64](), []complex64{0, 1, 1i, 2 - 3i, 2 + 3i})
	check(t, Complex128, numberFormulas[complex128](), []complex128{0, 1, 1i, 2 - 3i, 2 + 3i})
}

func TestUnknownDatatypesAreInvalid(t *testing.T) {
	for typ := Complex128 + 1; typ != 0; typ++ {
		if typ == Float16 || typ == BFloat16 {
			continue
		}
		if Valid(Write, typ) || typ.Size() != 0 || typ.Align() != 1 {
			t.Fatalf("%v is taken for a datatype", typ)
		}
	}
}

func TestResultMayBeTheOperand(t *testing.T) {
	for typ := Int8; typ <= Complex128; typ++ {
		target, buf := aligned(typ.Size()), make([]byte, typ.Size())
		target[0], buf[0] = 1, 2
		Apply(Write, typ, target, buf, nil, buf)
		if target[0] != 2 || buf[0] != 1 {
			t.Errorf("%v: swapping 1 for 2 left %d and fetched %d", typ, target[0], buf[0])
		}
	}
}

func TestNoUpdateIsLostBesideSyncAtomic(t *testing.T) {
	const rounds = 20000
	memory := aligned(32)
	var wg sync.WaitGroup
	repeat := func(step func()) {
		wg.Go(func() {
			for range rounds {
				step()
			}
		})
	}
	one16, oneWide, one64 := encode([]uint16{1}), encode([]complex128{1 + 1i}), encode([]uint64{1})
	repeat(func() { atomic.AddUint64((*uint64)(unsafe.Pointer(&memory[0])), 1) })
	repeat(func() { Apply(Sum, Uint64, memory[:8], one64, nil, nil) })
	for _, half := range [][]byte{memory[8:10], memory[10:12]} {
		repeat(func() { Apply(Sum, Uint16, half, one16, nil, nil) })
		repeat(func() { Apply(Sum, Complex128, memory[16:], oneWide, nil, nil) })
	}
	wg.Wait()
	if load(memory[:8]) != 2*rounds || load(memory[8:16]) != rounds<<16|rounds || loadComplex(memory[16:]) != 2*rounds*(1+1i) {
		t.Fatalf("updates were lost: % x", memory)
	}
}

func BenchmarkFetchAdd(b *testing.B) {
	target, one, old := aligned(8), encode([]uint64{1}), make([]byte, 8)
	for b.Loop() {
		Apply(Sum, Uint64, target, one, nil, old)
	}
}
