package reduce

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/internal/atomics"
)

// operand returns random elements, with the awkward values of the type mixed in.
func operand(rng *rand.Rand, t atomics.Type, count int) []byte {
	v := Bytes(make([]uint64, 2*count+1))[t.Size()%8:][:count*t.Size()]
	for i := range v {
		v[i] = []byte{0, 0x80, 0xff, byte(rng.Uint32()), byte(rng.Uint32())}[rng.IntN(5)]
	}
	awkward := []float64{0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), 1, -1}
	for range count {
		switch x := awkward[rng.IntN(len(awkward))]; t {
		case atomics.Float32:
			copy(v[4*rng.IntN(count):], Bytes([]float32{float32(x)}))
		case atomics.Float64:
			copy(v[8*rng.IntN(count):], Bytes([]float64{x}))
		}
	}
	return v
}

// same compares bits, but for which NaN a NaN is.
func same(t atomics.Type, a, b []byte) bool {
	switch t {
	case atomics.Float32, atomics.Complex64:
		return sameFloats[float32](a, b)
	case atomics.Float64, atomics.Complex128:
		return sameFloats[float64](a, b)
	}
	return bytes.Equal(a, b)
}

func sameFloats[T float32 | float64](a, b []byte) bool {
	_, x, y := typed[T](a, a, b)
	return slices.EqualFunc(x, y, func(x, y T) bool {
		return math.IsNaN(float64(x)) && math.IsNaN(float64(y)) || math.Float64bits(float64(x)) == math.Float64bits(float64(y))
	})
}

func TestVectorCodeMatchesItsPortableTwin(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for typ := range types {
		for op := range ops {
			f := For(op, typ)
			if (f != nil) != atomics.Valid(op, typ) {
				t.Fatalf("%v on %v: defined is %v, unlike the atomic operation", op, typ, f != nil)
			}
			for count := 0; f != nil && count < 600; count += 1 + count/8 {
				a, b := operand(rng, typ, count+1), operand(rng, typ, count+1)
				n := count * typ.Size()
				for place := range 3 {
					buffers := [3][]byte{operand(rng, typ, count+1), slices.Clone(a), slices.Clone(b)}
					got := buffers[place]
					want := slices.Clone(got) // the last element must not change
					portable[typ][op](want[:n], a[:n], b[:n])
					f(got[:n], buffers[1][:n], buffers[2][:n])
					if !same(typ, got, want) {
						t.Fatalf("%v on %d of %v into buffer %d:\n got %x\nwant %x", op, count, typ, place, got, want)
					}
				}
			}
		}
	}
}

func TestEachOperationHasItsMeaning(t *testing.T) {
	a, b := []int16{6, 0, -3, 0}, []int16{3, 5, 0, 0}
	for op, want := range map[atomics.Op][]int16{
		atomics.Min: {3, 0, -3, 0}, atomics.Max: {6, 5, 0, 0}, atomics.Sum: {9, 5, -3, 0}, atomics.Prod: {18, 0, 0, 0},
		atomics.LOr: {1, 1, 1, 0}, atomics.LAnd: {1, 0, 0, 0}, atomics.LXor: {0, 1, 1, 0},
		atomics.BOr: {7, 5, -3, 0}, atomics.BAnd: {2, 0, 0, 0}, atomics.BXor: {5, 5, -3, 0},
	} {
		got := make([]int16, len(a))
		For(op, atomics.Int16)(Bytes(got), Bytes(a), Bytes(b))
		if !slices.Equal(got, want) {
			t.Errorf("%v gave %v, want %v", op, got, want)
		}
	}
	if For(atomics.CSwap, atomics.Int8) != nil || For(atomics.Sum, types) != nil {
		t.Error("an operation that is no reduction, or an unknown type, has a Func")
	}
}

// BenchmarkSum sets the reduction beside a copy of as many bytes.
func BenchmarkSum(b *testing.B) {
	for _, size := range []int{16 << 10, 1 << 20, 64 << 20} {
		x, y := bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{1}, size)
		for _, c := range []struct {
			name string
			f    Func
		}{
			{"copy", func(dst, _, src []byte) { copy(dst, src) }},
			{"vector", For(atomics.Sum, atomics.Float32)},
			{"portable", portable[atomics.Float32][atomics.Sum]},
		} {
			b.Run(fmt.Sprintf("%dKiB/%s", size>>10, c.name), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					c.f(x, x, y)
				}
			})
		}
	}
}
