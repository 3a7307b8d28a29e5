//go:build amd64 || arm64

package cuda_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testenv"
)

const ranks = 3

// onRanks runs f on each rank of a job within this process, and returns their errors.
func onRanks(t *testing.T, provider string, f func(ctx context.Context, g *weft.Group) error) (errs [ranks]error) {
	needDriver(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var addrs []string
	for range ranks {
		addrs = append(addrs, fmt.Sprint("127.0.0.1:", must(job.ReservePort())))
	}
	var waits []func() error
	for rank := range ranks {
		waits = append(waits, meanwhile(func() error {
			g, err := weft.Join(ctx, weft.JoinConfig{Config: weft.Config{Provider: provider, PeerTimeout: time.Minute}, Addrs: addrs, Rank: rank})
			if err != nil {
				return err
			}
			t.Cleanup(func() { g.Close() })
			return f(ctx, g)
		}))
	}
	for rank, wait := range waits {
		errs[rank] = wait()
	}
	return errs
}

func succeeds(t *testing.T, f func(ctx context.Context, g *weft.Group) error) {
	for _, provider := range []string{"shm", "tcp"} {
		errs := onRanks(t, provider, f)
		check(t, errors.Join(errs[:]...))
	}
}

func TestCollectivesMoveDeviceMemory(t *testing.T) {
	succeeds(t, func(ctx context.Context, g *weft.Group) error {
		for _, n := range []int{0, 5, 40<<10 + 3} {
			block := func(from, to int) []byte { return noise(n, ranks*from+to) }
			var sent, gathered, swapped []byte
			for rank := range ranks {
				sent, gathered, swapped = append(sent, block(g.Rank(), rank)...), append(gathered, block(rank, rank)...), append(swapped, block(rank, g.Rank())...)
			}
			in, out := fill(malloc(t, ranks*n), sent), malloc(t, ranks*n)
			err := weft.AlltoallDevice(ctx, g, in, out)
			same(t, "alltoall", contents(out), swapped)
			err = errors.Join(err, weft.AllgatherDevice(ctx, g, in.Slice(int64(g.Rank()*n), int64(g.Rank()*n+n)), in))
			same(t, "allgather in place", contents(in), gathered)
			err = errors.Join(err, weft.BroadcastDevice(ctx, g, fill(out, noise(ranks*n, g.Rank())), 1))
			same(t, "broadcast", contents(out), noise(ranks*n, 1))
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// inputs are a rank's elements: every triple of special values, and then random ones.
func inputs(rank int) (values []float32) {
	special := []float32{0, float32(math.Copysign(0, -1)), 1, 65504, 6e-8, float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN())}
	for i := range 512 {
		values = append(values, special[i>>(3*rank)&7])
	}
	random := rand.New(rand.NewPCG(uint64(rank), 0))
	for range ranks*401 - len(values) {
		values = append(values, float32(random.NormFloat64()))
	}
	return values
}

func reducesAsPlainCodeDoes[T weft.DeviceFloat](ctx context.Context, t *testing.T, g *weft.Group, of func(float32) T, value func(T) float32) (err error) {
	all := [ranks][]float32{inputs(0), inputs(1), inputs(2)}
	var ours []T
	for _, v := range all[g.Rank()] {
		ours = append(ours, of(v))
	}
	encoded := must(binary.Append(nil, binary.LittleEndian, ours))
	for op, combine := range [...]func(a, b, c float32) float32{
		func(a, b, c float32) float32 { return a + b + c },
		func(a, b, c float32) float32 { return a * b * c },
		func(a, b, c float32) float32 { return min(a, b, c) },
		func(a, b, c float32) float32 { return max(a, b, c) },
		func(a, b, c float32) float32 { return (a + b + c) / ranks },
	} {
		by := []weft.Op{weft.Sum, weft.Prod, weft.Min, weft.Max, weft.Avg}[op]
		whole, part := fill(malloc(t, len(encoded)), encoded), malloc(t, len(encoded)/ranks)
		err = errors.Join(err, weft.ReduceScatterDevice[T](ctx, g, whole, part, by), weft.AllreduceDevice[T](ctx, g, whole, whole, by))
		result, got := contents(whole), make([]T, len(ours))
		same(t, "reduce-scatter", contents(part), result[int64(g.Rank())*part.Len():][:part.Len()])
		must(binary.Decode(result, binary.LittleEndian, got))
		for i := range got {
			want := value(of(combine(value(of(all[0][i])), value(of(all[1][i])), value(of(all[2][i])))))
			if is := value(got[i]); math.Float32bits(is) != math.Float32bits(want) && !(math.IsNaN(float64(is)) && math.IsNaN(float64(want))) {
				return fmt.Errorf("%T, operation %d: element %d is %v, want %v", got[i], op, i, is, want)
			}
		}
	}
	return err
}

func TestADeviceReduces(t *testing.T) {
	succeeds(t, func(ctx context.Context, g *weft.Group) error {
		itself := func(f float32) float32 { return f }
		return errors.Join(
			reducesAsPlainCodeDoes(ctx, t, g, itself, itself),
			reducesAsPlainCodeDoes(ctx, t, g, weft.NewBFloat16, weft.BFloat16.Float32),
			reducesAsPlainCodeDoes(ctx, t, g, weft.NewFloat16, weft.Float16.Float32),
		)
	})
}

func TestLongAReductionLargerThanItsWorkspace(t *testing.T) {
	testenv.Long(t)
	const n = 33 << 20
	errs := onRanks(t, "shm", func(ctx context.Context, g *weft.Group) error {
		values := make([]float32, n/4)
		for i := range values {
			values[i] = float32(i%1000 + g.Rank())
		}
		b := fill(malloc(t, n), weft.BytesOf(values))
		err := weft.AllreduceDevice[float32](ctx, g, b, b, weft.Sum)
		for i := range values {
			values[i] = float32(ranks*(i%1000) + 3)
		}
		same(t, "the sum", contents(b), weft.BytesOf(values))
		return err
	})
	check(t, errors.Join(errs[:]...))
}

func TestACollectiveOnADeviceFailsOnEveryRank(t *testing.T) {
	for word, odd := range map[string]func(ctx context.Context, g *weft.Group, b hmem.Buffer) error{
		"another call": func(ctx context.Context, g *weft.Group, b hmem.Buffer) error {
			return weft.AllreduceDevice[weft.Float16](ctx, g, b, b, weft.Sum)
		},
		"overlap": func(ctx context.Context, g *weft.Group, b hmem.Buffer) error {
			return weft.AllreduceDevice[float32](ctx, g, b.Slice(0, 2048), b.Slice(4, 2052), weft.Sum)
		},
		"only by Sum": func(ctx context.Context, g *weft.Group, b hmem.Buffer) error {
			return weft.AllreduceDevice[float32](ctx, g, b, b, weft.Xor)
		},
		"freed": func(ctx context.Context, g *weft.Group, b hmem.Buffer) error {
			freed := must(hmem.Alloc(0, b.Len()))
			return errors.Join(freed.Free(), weft.AllreduceDevice[float32](ctx, g, b, freed, weft.Sum))
		},
	} {
		errs := onRanks(t, "shm", func(ctx context.Context, g *weft.Group) error {
			b := malloc(t, 4096)
			if g.Rank() == 1 {
				return odd(ctx, g, b)
			}
			return weft.AllreduceDevice[float32](ctx, g, b, b, weft.Sum)
		})
		mentions(t, errs[1], word)
		if slices.Contains(errs[:], nil) {
			t.Errorf("%s: the ranks got %v", word, errs)
		}
	}
}
