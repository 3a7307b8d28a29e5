package weft_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/testing/reference"
	"github.com/weft/weft/internal/testing/testenv"
)

// runCase makes a rank's call of a reference case, through the typed API.
func runCase(ctx context.Context, g *weft.Group, c *reference.Case) error {
	var words [][]uint64
	for _, b := range c.Buffers[g.Rank()] {
		words = append(words, unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/8))
	}
	in, out := words[schedule.In], words[schedule.Out]
	parts := words[schedule.Parts:]
	inParts, outParts := parts[:len(parts)/2], parts[len(parts)/2:]
	op := weft.Op(weft.Sum)
	if c.Ordered {
		op = weft.OpFunc[uint64](reference.Compose)
	}
	switch c.Kind {
	case schedule.Broadcast:
		return weft.Broadcast(ctx, g, out, c.Root)
	case schedule.Reduce:
		return weft.Reduce(ctx, g, in, out, op, c.Root)
	case schedule.Allreduce:
		return weft.Allreduce(ctx, g, in, out, op)
	case schedule.Gather:
		return weft.Gather(ctx, g, in, out, c.Root)
	case schedule.Gatherv:
		return weft.Gatherv(ctx, g, in, outParts, c.Root)
	case schedule.Scatter:
		return weft.Scatter(ctx, g, in, out, c.Root)
	case schedule.Scatterv:
		return weft.Scatterv(ctx, g, inParts, out, c.Root)
	case schedule.Allgather:
		return weft.Allgather(ctx, g, in, out)
	case schedule.Allgatherv:
		return weft.Allgatherv(ctx, g, in, outParts)
	case schedule.Alltoall:
		return weft.Alltoall(ctx, g, in, out)
	case schedule.Alltoallv:
		return weft.Alltoallv(ctx, g, inParts, outParts)
	case schedule.ReduceScatter:
		return weft.ReduceScatter(ctx, g, in, out, op)
	case schedule.ReduceScatterv:
		return weft.ReduceScatterv(ctx, g, inParts, out, op)
	case schedule.Scan:
		return weft.Scan(ctx, g, in, out, op)
	case schedule.Exscan:
		return weft.Exscan(ctx, g, in, out, op)
	}
	return weft.Barrier(ctx, g)
}

func TestEveryCollectiveMatchesTheReference(t *testing.T) {
	for _, provider := range providersForBulk() {
		for _, size := range []int{1, 2, 3, 9} {
			if size == 1 && provider != providers()[0] { // one rank uses no link
				continue
			}
			t.Run(fmt.Sprint(provider, "/", size), func(t *testing.T) {
				groups := joinAll(t, size, weft.JoinConfig{Config: weft.Config{Provider: provider}})
				for _, kind := range reference.Kinds() {
					for i, count := range []int{0, 3, 3, 700, 140_001 / size / size, 140_001 / size / size} {
						c := reference.New(reference.Params{Kind: kind, Size: size, Root: i % size, Count: count, InPlace: i%2 == 0, Ordered: i%3 == 1})
						onRanks(t, groups, func(ctx context.Context, _ int, g *weft.Group) error { return runCase(ctx, g, c) })
						check(t, c.Check())
					}
				}
			})
		}
	}
}

func TestInputAndOutputMayOverlapInAnyWay(t *testing.T) {
	const n = 5000
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		v := make([]int, n+1)
		for i := range v {
			v[i] = i * rank
		}
		err := weft.Allreduce(ctx, g, v[:n], v[1:], weft.Sum)
		for i := 0; i < n && err == nil; i++ {
			if v[i+1] != 3*i {
				err = fmt.Errorf("element %d is %d", i, v[i+1])
			}
		}
		return err
	})
}

func TestElementsOfEveryKind(t *testing.T) {
	type celsius float32
	type located struct {
		Value float64
		Rank  int16
	}
	lowest := weft.OpFunc[located](func(a, b located) located {
		if b.Value < a.Value {
			return b
		}
		return a
	})
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		warm, all, product := []celsius{celsius(rank)}, []bool{true, rank != 1}, []complex128{1i}
		where, text, numbers := []located{{float64(-min(rank, 1)), int16(rank)}}, make([]byte, 2), make([]float64, 1)
		in, out := make([]weft.Block, 3), make([]weft.Block, 3)
		in[(rank+1)%3], out[(rank+2)%3] = weft.BlockOf([]byte("hi")), weft.BlockOf(text)
		in[(rank+2)%3], out[(rank+1)%3] = weft.BlockOf([]float64{2.5}), weft.BlockOf(numbers)
		err := errors.Join(weft.Allreduce(ctx, g, warm, warm, weft.Max), weft.Allreduce(ctx, g, all, all, weft.And),
			weft.Allreduce(ctx, g, product, product, weft.Prod), weft.Allreduce(ctx, g, where, where, lowest), weft.Alltoallw(ctx, g, in, out))
		if got := fmt.Sprint(warm, all, imag(product[0]), where, []string{string(text)}, numbers); got != "[2] [true false] -1 [{-1 1}] [hi] [2.5]" {
			err = errors.Join(err, errors.New(got))
		}
		return err
	})
}

func TestSumsHaveTheSameBitsOnEveryRankAndRun(t *testing.T) {
	const ranks, count = 6, 20_000
	for _, algorithm := range schedule.Algorithms(schedule.Allreduce) {
		groups := joinAll(t, ranks, weft.JoinConfig{Algorithms: "allreduce * * " + algorithm})
		if table := strings.Fields(groups[0].Algorithms()); table[slices.Index(table, "allreduce")+3] != algorithm {
			t.Fatalf("%s is not first in %v", algorithm, table)
		}
		var results [3][ranks][]float32
		onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) (err error) {
			rng, in := rand.New(rand.NewPCG(1, uint64(rank))), make([]float32, count)
			for i := range in {
				in[i] = float32(math.Ldexp(rng.NormFloat64(), rng.IntN(20)))
			}
			for run := range results {
				results[run][rank] = make([]float32, count)
				err = errors.Join(err, weft.Allreduce(ctx, g, in, results[run][rank], weft.Sum))
			}
			return err
		})
		for run := range results {
			for rank, sums := range results[run] {
				if !slices.Equal(reduce.Bytes(sums), reduce.Bytes(results[0][0])) {
					t.Errorf("%s: rank %d differs in run %d", algorithm, rank, run)
				}
			}
		}
	}
}

func TestARootThatRunsAheadLosesNothing(t *testing.T) {
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		for i := range 2000 {
			v := []int{i - rank}
			if err := weft.Broadcast(ctx, g, v, 0); err != nil || v[0] != i {
				return fmt.Errorf("call %d gave %d: %w", i, v[0], err)
			}
		}
		return nil
	})
}

func TestLongSixGibibytesArriveWhole(t *testing.T) {
	testenv.Long(t)
	const count = 805_306_368
	defer debug.FreeOSMemory()
	vectors := [2][]float64{make([]float64, count), make([]float64, count)}
	fill := func(v []float64, first int) {
		for i := range v {
			v[i] = float64(first + i)
		}
	}
	verify := func(v []float64, first int) error {
		for i, x := range v {
			if x != float64(first+i) {
				return fmt.Errorf("element %d is %v", i, x)
			}
		}
		return nil
	}
	for _, provider := range providers() {
		t.Run(provider, func(t *testing.T) {
			groups := joinAll(t, 2, weft.JoinConfig{Config: weft.Config{Provider: provider}})
			onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
				v := vectors[rank]
				fill(v, 1+rank*count)
				if err := errors.Join(weft.Broadcast(ctx, g, v, 0), verify(v, 1)); err != nil {
					return fmt.Errorf("broadcast: %w", err)
				}
				// The root's block is in place; the other's is 3 GiB, at an offset of 3 GiB.
				in := v[:count/2]
				if fill(in, 7+rank*count/2); rank == 1 {
					return weft.Gather(ctx, g, in, nil, 0)
				}
				return errors.Join(weft.Gather(ctx, g, in, v, 0), verify(v, 7))
			})
			onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
				if rank == 1 { // all 6 GiB from one rank
					fill(vectors[1], 9)
					return weft.Gatherv(ctx, g, vectors[1], nil, 0)
				}
				return errors.Join(weft.Gatherv(ctx, g, nil, [][]float64{nil, vectors[0]}, 0), verify(vectors[0], 9))
			})
		})
	}
}
