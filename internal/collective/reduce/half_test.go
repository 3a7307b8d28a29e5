package reduce

import (
	"math"
	"slices"
	"sort"
	"testing"

	"github.com/weft/weft/internal/atomics"
)

// format is a plain reference for a float of 16 bits with that many bits of fraction.
type format struct {
	*Type
	fraction int
}

var formats = []format{{BFloat16, 7}, {Float16, 10}}

func (f format) infinity() uint16 { return 0x7fff &^ (1<<f.fraction - 1) }

// magnitude takes infinity for the next power of two, as rounding does.
func (f format) magnitude(bits uint16) float64 {
	exponent, digits := int(bits>>f.fraction), int(bits&(1<<f.fraction-1))
	if exponent > 0 {
		digits += 1 << f.fraction
	}
	return math.Ldexp(float64(digits), max(exponent, 1)-(1<<(14-f.fraction)-1)-f.fraction)
}

func (f format) value(bits uint16) float32 {
	x := f.magnitude(bits & 0x7fff)
	if bits&0x7fff >= f.infinity() {
		x = map[bool]float64{true: math.Inf(1), false: math.NaN()}[bits&0x7fff == f.infinity()]
	}
	return float32(math.Copysign(x, 0.5-float64(bits>>15)))
}

func (f format) nearest(x float32) uint16 {
	size := math.Abs(float64(x))
	bits := uint16(sort.Search(int(f.infinity()), func(i int) bool { return f.magnitude(uint16(i)) >= size }))
	if middle := (f.magnitude(bits-1) + f.magnitude(bits)) / 2; bits > 0 && (size < middle || size == middle && bits&1 == 1) {
		bits--
	}
	return bits | uint16(math.Float32bits(x)>>31<<15)
}

func (f format) rounds(x float32, to uint16) bool {
	if x != x {
		return to&0x7fff > f.infinity()
	}
	return to == f.nearest(x)
}

func TestEveryHalfConvertsAndEveryTieRoundsToEven(t *testing.T) {
	for _, f := range formats {
		op, _ := Standard(atomics.Sum, f.Type)
		all, wide := make([]uint16, 1<<16+3), make([]float32, 1<<16+3)
		for i := range all {
			all[i] = uint16(i)
		}
		op.Widen(Bytes(wide), Bytes(all))
		for i, bits := range all {
			if want := []float32{f.value(bits), f.value(bits)}; !sameFloats[float32](Bytes([]float32{wide[i], f.half.value(bits)}), Bytes(want)) {
				t.Fatalf("%s %#x is %v and %v, want %v", f.Name, bits, wide[i], f.half.value(bits), want[0])
			}
		}
		for bits := range f.infinity() {
			tie := float32((f.magnitude(bits) + f.magnitude(bits+1)) / 2)
			wide = append(wide, tie, -math.Nextafter32(tie, 0), math.Nextafter32(tie, math.MaxFloat32))
		}
		narrow := make([]uint16, len(wide))
		op.Finish(Bytes(narrow), Bytes(wide), 1)
		for i, x := range wide {
			if !f.rounds(x, narrow[i]) || x == x && f.half.bits(x) != narrow[i] {
				t.Fatalf("%v as %s is %#x and %#x, want %#x", x, f.Name, narrow[i], f.half.bits(x), f.nearest(x))
			}
		}
		if nan := math.Float32frombits(0x7f800001); !f.rounds(nan, f.half.bits(nan)) {
			t.Errorf("a NaN with a small payload became %s %#x", f.Name, f.half.bits(nan))
		}
	}
}

func TestEveryPairOfSpecialHalvesMatchesTheReference(t *testing.T) {
	for _, f := range formats {
		one, normal, inf := f.nearest(1), uint16(1)<<f.fraction, f.infinity()
		var special, a, b []uint16
		for _, bits := range []uint16{0, 1, 2, 3, normal - 1, normal, normal + 1, one - uint16(f.fraction+1)*normal, one - normal, one - 1, one, one + 1,
			f.nearest(3), inf - normal, inf - 2, inf - 1, inf, inf + 1, inf + normal/2, 0x7fff} {
			special = append(special, bits, bits|0x8000)
		}
		for _, x := range special {
			a, b = append(a, slices.Repeat([]uint16{x}, len(special))...), append(b, special...)
		}
		for id, plain := range []func(x, y float32) float32{
			atomics.Min: func(x, y float32) float32 { return min(x, y) }, atomics.Max: func(x, y float32) float32 { return max(x, y) },
			atomics.Sum: func(x, y float32) float32 { return x + y }, atomics.Prod: func(x, y float32) float32 { return x * y },
			func(x, y float32) float32 { return (x + y) / 2 },
		} {
			op, _ := Average(f.Type)
			if id <= int(atomics.Prod) {
				op, _ = Standard(atomics.Op(id), f.Type)
			}
			folded, single, paired := slices.Clone(b), make([]uint16, len(a)), make([]uint16, len(a))
			op.Fold(Bytes(folded), [][]byte{Bytes(a), Bytes(folded)}, nil)
			x, y := make([]byte, 4*len(a)), make([]byte, 4*len(a))
			op.Widen(x, Bytes(a))
			op.Widen(y, Bytes(b))
			op.Func(x, x, y)
			op.Finish(Bytes(paired), x, 2)
			for i := range a {
				op.Fold(Bytes(single[i:i+1]), [][]byte{Bytes(a[i:]), Bytes(b[i:])}, nil) // too short for vector code
				if want := plain(f.value(a[i]), f.value(b[i])); !f.rounds(want, folded[i]) || !f.rounds(want, single[i]) || !f.rounds(want, paired[i]) {
					t.Fatalf("operation %d on %s %#x and %#x gave %#x, %#x and %#x, want %v", id, f.Name, a[i], b[i], folded[i], single[i], paired[i], want)
				}
			}
		}
	}
}

func TestAFoldMayWriteOverAnyOperand(t *testing.T) {
	op, _ := Average(Number(atomics.Float64))
	for count := 1; count <= 5; count++ {
		for place := range count {
			var operands [][]byte
			for i := range count {
				operands = append(operands, Bytes(slices.Repeat([]float64{float64(i + 1)}, 37)))
			}
			op.Fold(operands[place], operands, Bytes(make([]float64, 10)))
			if got := slices.Compact(View[float64](operands[place])); len(got) != 1 || got[0] != float64(count+1)/2 {
				t.Errorf("the mean of 1 to %d, in place of operand %d, is %v", count, place, got)
			}
		}
	}
}
