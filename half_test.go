package weft_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft"
)

// reducesOnce checks each call that reduces. Rank 0 gives so large a number that any other
// rank's would vanish if it were added alone and the sum were rounded.
func reducesOnce[T comparable](ctx context.Context, g *weft.Group, of func(float32) T, large float32, count int) error {
	rank, size := g.Rank(), g.Size()
	operand := func(rank, i int) float32 { return []float32{large, 1}[min(rank, 1)] * float32(int(1)<<(i%3)) }
	for _, op := range []weft.Op{weft.Sum, weft.Avg, weft.Max} {
		in, out := make([]T, count*size), make([]T, count*size)
		for i := range in {
			in[i] = of(operand(rank, i))
		}
		verify := func(name string, err error, got []T, first, ranks int) error {
			for i := 0; err == nil && ranks > 0 && i < len(got); i++ {
				want := operand(0, first+i)
				if op != weft.Max {
					want += float32(ranks-1) * operand(1, first+i)
				}
				if op == weft.Avg {
					want /= float32(ranks)
				}
				if got[i] != of(want) {
					err = fmt.Errorf("%s of %d %T with operation %v: element %d is %v, want %v", name, len(in), got[i], op, i, got[i], of(want))
				}
			}
			clear(out)
			return err
		}
		parts, inPlace := append(slices.Collect(slices.Chunk(in, count))[:size-1], nil), slices.Clone(in)
		err := errors.Join(
			verify("Allreduce", weft.Allreduce(ctx, g, in, out, op), out, 0, size),
			verify("Allreduce in place", weft.Allreduce(ctx, g, inPlace, inPlace, op), inPlace, 0, size),
			verify("Reduce", weft.Reduce(ctx, g, in, out, op, size-1), out, 0, (rank+1)/size*size),
			verify("ReduceScatter", weft.ReduceScatter(ctx, g, in, out[:count], op), out[:count], rank*count, size),
			verify("ReduceScatterv", weft.ReduceScatterv(ctx, g, parts, out[:len(parts[rank])], op), out[:len(parts[rank])], rank*count, size),
			verify("Scan", weft.Scan(ctx, g, in, out, op), out, 0, rank+1),
			verify("Exscan", weft.Exscan(ctx, g, in, out, op), out, 0, rank))
		if err != nil {
			return err
		}
	}
	return nil
}

func TestHalvesAndAveragesAreRoundedOnce(t *testing.T) {
	for _, provider := range providersForBulk() {
		for size, counts := range map[int][]int{1: {70}, 2: {1, 140_003}, 5: {1, 70, 2500}} {
			onRanks(t, joinAll(t, size, weft.JoinConfig{Config: weft.Config{Provider: provider}}), func(ctx context.Context, _ int, g *weft.Group) (err error) {
				for _, count := range counts {
					err = errors.Join(err, reducesOnce(ctx, g, weft.NewBFloat16, 256, count))
					if count < 100_000 {
						err = errors.Join(err, reducesOnce(ctx, g, weft.NewFloat16, 2048, count), reducesOnce(ctx, g, func(f float32) float32 { return f }, 256, count))
					}
				}
				return err
			})
		}
	}
}

func TestOtherPackagesHalvesAreReducedWithoutACopy(t *testing.T) {
	onRanks(t, joinAll(t, 2, weft.JoinConfig{}), func(ctx context.Context, _ int, g *weft.Group) error {
		theirs, large := []bfloat16{bfloat16Of(1.5)}, []weft.Float16{weft.NewFloat16(60000)}
		err := errors.Join(weft.Allreduce(ctx, g, weft.AsBFloat16(theirs), weft.AsBFloat16(theirs), weft.Sum), weft.Allreduce(ctx, g, large, large, weft.Avg))
		if got := fmt.Sprint(theirs[0].Float32(), large, weft.SliceOf[weft.BFloat16](weft.BytesOf(theirs))); got != "3 [60000] [3]" {
			err = errors.Join(err, errors.New("got "+got))
		}
		return err
	})
}

func TestTheTwoHalvesAreDifferentTypes(t *testing.T) {
	onRanks(t, joinAll(t, 2, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) (err error) {
		if bits := []uint16{1}; rank == 0 {
			err = weft.Allreduce(ctx, g, weft.AsBFloat16(bits), weft.AsBFloat16(bits), weft.Sum)
		} else {
			err = weft.Allreduce(ctx, g, weft.AsFloat16(bits), weft.AsFloat16(bits), weft.Sum)
		}
		if !errors.Is(err, weft.ErrMismatch) {
			return fmt.Errorf("got: %w", err)
		}
		return nil
	})
}

func TestAvgRefusesIntegers(t *testing.T) {
	g := must(weft.Join(t.Context(), weft.JoinConfig{}))
	defer g.Close()
	if err := weft.Allreduce(t.Context(), g, []int{1}, []int{1}, weft.Avg); err == nil || !strings.Contains(err.Error(), "Avg takes floats") {
		t.Errorf("got %v", err)
	}
}

func TestAnOperationOnSlicesKeepsTheOrderOfRanks(t *testing.T) {
	const count = 50_000
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		calls, v := 0, slices.Repeat([][2]int{{rank + 1, 10}}, count) // digits, and the power of ten above them
		err := weft.Allreduce(ctx, g, v, v, weft.SliceFunc[[2]int](func(dst, a, b [][2]int) {
			calls++
			for i := range dst {
				dst[i] = [2]int{a[i][0]*b[i][1] + b[i][0], a[i][1] * b[i][1]}
			}
		}))
		if err == nil && (len(slices.Compact(v)) != 1 || v[0][0] != 123 || calls > count/100) {
			err = fmt.Errorf("got %v in %d calls", v[0], calls)
		}
		return err
	})
}
