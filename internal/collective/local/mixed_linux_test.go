package local_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/collective/local"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/job"
)

// joinPlaced joins ranks that take themselves to be on the given hosts.
func joinPlaced(t *testing.T, hosts string, cfg weft.JoinConfig) []*weft.Group {
	defer func(was func() string) { job.Place = was }(job.Place)
	places := make(chan string)
	job.Place = func() string { return <-places }
	cfg.Addrs = addresses(t, len(hosts))
	groups, errs := make([]*weft.Group, len(hosts)), make([]error, len(hosts))
	var all sync.WaitGroup
	for rank := range hosts {
		mine := cfg
		mine.Rank = rank
		all.Go(func() { groups[rank], errs[rank] = weft.Join(t.Context(), mine) })
		places <- hosts[rank : rank+1]
	}
	all.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, g := range groups {
			_ = g.Close()
		}
	})
	return groups
}

func onRanks(t *testing.T, groups []*weft.Group, f func(g *weft.Group) error) {
	var all sync.WaitGroup
	for rank, g := range groups {
		all.Go(func() {
			if err := f(g); err != nil {
				t.Errorf("rank %d: %v", rank, err)
				_ = g.Close() // or the others would wait for it
			}
		})
	}
	all.Wait()
}

// reduction is an operation, the inputs to try it on, and its result for one element of some ranks' inputs.
type reduction[T comparable] struct {
	op     weft.Op
	input  func(rank, i int) T
	result func(inputs []T) T
}

// try makes a call that rng chooses, as it does on every rank. It makes it twice, since a repeated one may take a shortcut.
func (r reduction[T]) try(ctx context.Context, g *weft.Group, rng *rand.Rand, shared []byte) error {
	rank, size, elem := g.Rank(), g.Size(), len(reduce.Bytes(make([]T, 1)))
	kind, root, n := rng.IntN(8), rng.IntN(size), rng.IntN(1<<rng.IntN(18))/elem
	ins, outs := n, n
	switch kind {
	case 4:
		ins = size * n
	case 5:
		outs = size * n
	case 6:
		ins, outs = size*n, size*n
	}
	memory := reduce.View[T](shared)
	if private := rng.IntN(3 * size); private == rank || private >= 2*size {
		memory = make([]T, ins+outs)
	}
	in, out := memory[:ins], memory[ins:][:outs]
	if rng.IntN(2) == 0 {
		out = memory[:outs]
	}
	over := func(ranks, offset int) func(int) T {
		inputs := make([]T, ranks)
		return func(i int) T {
			for rank := range inputs {
				inputs[rank] = r.input(rank, offset+i)
			}
			return r.result(inputs)
		}
	}
	for range 2 {
		for i := range in {
			in[i] = r.input(rank, i)
		}
		var err error
		want, checked := over(size, 0), true
		switch kind {
		case 0:
			err = weft.Allreduce(ctx, g, in, out, r.op)
		case 1:
			err, checked = weft.Reduce(ctx, g, in, out, r.op, root), rank == root
		case 2:
			err, want = weft.Scan(ctx, g, in, out, r.op), over(rank+1, 0)
		case 3:
			err, want, checked = weft.Exscan(ctx, g, in, out, r.op), over(rank, 0), rank > 0
		case 4:
			err, want = weft.ReduceScatter(ctx, g, in, out, r.op), over(size, rank*n)
		case 5:
			err, want = weft.Allgather(ctx, g, in, out), func(i int) T { return r.input(i/n, i%n) }
		case 6:
			err, want = weft.Alltoall(ctx, g, in, out), func(i int) T { return r.input(i/n, rank*n+i%n) }
		default:
			err = weft.StartAllreduce(g, in, out, r.op).Wait(ctx)
		}
		for i := 0; i < outs && checked && err == nil; i++ {
			if out[i] != want(i) {
				err = fmt.Errorf("element %d is %v, want %v", i, out[i], want(i))
			}
		}
		if err != nil {
			return fmt.Errorf("call %d, on %d of %T with root %d: %w", kind, n, *new(T), root, err)
		}
	}
	return nil
}

// The plans, the rounds and the arithmetic are each tested alone. This is where they meet.
func TestSeededCallsOfEachTypeInEachPlacement(t *testing.T) {
	defer func(was func() uint64) { local.Cache = was }(local.Cache)
	var turn atomic.Uint64
	local.Cache = func() uint64 { return turn.Add(1) % 2 }
	number := func(rank, i int) float32 { return float32((i*7 + rank*rank*31) % 251) }
	means := reduction[float32]{weft.Avg, number, func(inputs []float32) (sum float32) {
		for _, x := range inputs {
			sum += x
		}
		return sum / float32(len(inputs))
	}}
	halves := reduction[weft.BFloat16]{weft.Avg, func(rank, i int) weft.BFloat16 { return weft.NewBFloat16(number(rank, i)) }, func(inputs []weft.BFloat16) weft.BFloat16 {
		var sum float32
		for _, x := range inputs {
			sum += x.Float32()
		}
		return weft.NewBFloat16(sum / float32(len(inputs)))
	}}
	compose := func(a, b [3]uint32) [3]uint32 { return [3]uint32{a[0] * b[0], a[1]*b[0] + b[1], a[2] + b[2]} } // it does not commute
	own := reduction[[3]uint32]{
		weft.SliceFunc[[3]uint32](func(dst, a, b [][3]uint32) {
			for i := range dst {
				dst[i] = compose(a[i], b[i])
			}
		}),
		func(rank, i int) [3]uint32 { return [3]uint32{uint32(2*(rank+i) + 3), uint32(rank ^ i), 1} },
		func(inputs [][3]uint32) [3]uint32 {
			result := inputs[0]
			for _, x := range inputs[1:] {
				result = compose(result, x)
			}
			return result
		},
	}
	const small = "allreduce * * hosts 20000; reduce * * hosts 4KiB; allgather * * hosts 40KiB; reducescatter * * hosts 9000; alltoall * * hosts"
	for seed, c := range [][2]string{{"aa"}, {"aaaaa"}, {"aaaaa", "allreduce * * caches"}, {"aabb"}, {"aaabbb", small}, {"abaab", small}} {
		t.Run(fmt.Sprint(c[0], seed), func(t *testing.T) {
			onRanks(t, joinPlaced(t, c[0], weft.JoinConfig{Algorithms: c[1]}), func(g *weft.Group) error {
				region, err := g.Endpoint().Alloc(2*g.Size()<<17, weft.RemoteRead)
				if err != nil {
					return err
				}
				defer region.Close()
				rng := rand.New(rand.NewPCG(uint64(seed), 0))
				for i := 0; i < 90 && err == nil; i++ {
					try := []func(context.Context, *weft.Group, *rand.Rand, []byte) error{means.try, halves.try, own.try}[i%3]
					err = try(t.Context(), g, rng, region.Bytes())
				}
				return err
			})
		})
	}
}

// Each of these ends a call that waits in shared memory for a rank that never comes.
func TestAWaitInSharedMemoryCanBeEnded(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(mine, theirs *weft.Group) error
		want error
	}{
		"its group":          {func(mine, _ *weft.Group) error { return mine.Close() }, weft.ErrClosed},
		"its endpoint":       {func(mine, _ *weft.Group) error { return mine.Endpoint().Close() }, weft.ErrClosed},
		"the other group":    {func(_, theirs *weft.Group) error { return theirs.Close() }, weft.ErrAbandoned},
		"the other endpoint": {func(_, theirs *weft.Group) error { return theirs.Endpoint().Close() }, weft.ErrPeerLost},
	} {
		for _, n := range []int{1, 100_000} {
			for _, pause := range []time.Duration{0, 50 * time.Microsecond, 5 * time.Millisecond} {
				groups := joinPlaced(t, "aa", weft.JoinConfig{})
				onRanks(t, groups, func(g *weft.Group) error {
					return weft.Allreduce(t.Context(), g, make([]int, n), make([]int, n), weft.Sum)
				})
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				v, ended := make([]int, n), make(chan error, 1)
				time.AfterFunc(pause, func() { ended <- c.end(groups[0], groups[1]) })
				var later *weft.Request
				if pause > time.Millisecond {
					later = weft.StartAllreduce(groups[0], make([]int, n), make([]int, n), weft.Sum)
				}
				if err := weft.Allreduce(ctx, groups[0], v, v, weft.Sum); !errors.Is(err, c.want) || ctx.Err() != nil {
					t.Errorf("closing %s after %v, with %d elements: %v", name, pause, n, err)
				}
				if later != nil && !errors.Is(later.Err(), c.want) {
					t.Errorf("closing %s left a request with: %v", name, later.Err())
				}
				cancel()
				if err := errors.Join(<-ended, groups[0].Close(), groups[1].Close()); err != nil {
					t.Error(err)
				}
				if left := doorbells(t); left > 0 {
					t.Fatalf("closing %s, and then the groups, left %d doorbells", name, left)
				}
			}
		}
	}
}

// A rank that only gives never waits until its ring is full, so nothing would tell it that its reader has died.
func TestARankThatOnlyGivesFindsThatItsReaderIsLost(t *testing.T) {
	ctx := t.Context()
	for name, call := range map[string]func(g *weft.Group, v, all []int) error{
		"broadcast": func(g *weft.Group, v, _ []int) error { return weft.Broadcast(ctx, g, v, 0) },
		"scatter":   func(g *weft.Group, v, all []int) error { return weft.Scatter(ctx, g, all, v, 0) },
		"reduce":    func(g *weft.Group, v, _ []int) error { return weft.Reduce(ctx, g, v, v, weft.Sum, 1) },
		"gather":    func(g *weft.Group, v, all []int) error { return weft.Gather(ctx, g, v, all, 1) },
		"scan":      func(g *weft.Group, v, _ []int) error { return weft.Scan(ctx, g, v, v, weft.Sum) },
	} {
		for _, n := range []int{1, justLong} {
			groups := joinPlaced(t, "aa", weft.JoinConfig{})
			once := func(g *weft.Group) error { return call(g, make([]int, n), make([]int, 2*n)) }
			onRanks(t, groups, once)
			_ = groups[1].Endpoint().Close()
			awaitLoss(t, groups[0], 1)
			if err := once(groups[0]); !errors.Is(err, weft.ErrPeerLost) {
				t.Errorf("a %s of %d for a rank that is lost: %v", name, n, err)
			}
			_, _ = groups[0].Close(), groups[1].Close()
		}
	}
}

// awaitLoss returns once g has heard that a rank is lost.
func awaitLoss(t *testing.T, g *weft.Group, rank int) {
	r := g.Peer(rank).StartRecv(0, nil)
	if err := r.Wait(t.Context()); !errors.Is(err, weft.ErrPeerLost) {
		t.Fatal(err)
	}
}

func TestARankThatHasDoneItsPartMayBeLost(t *testing.T) {
	groups := joinPlaced(t, "aaa", weft.JoinConfig{})
	onRanks(t, groups, func(g *weft.Group) error { return weft.Barrier(t.Context(), g) })
	v := []int{1}
	err := errors.Join(weft.Reduce(t.Context(), groups[2], v, nil, weft.Sum, 0), groups[2].Endpoint().Close())
	for _, g := range []*weft.Group{groups[1], groups[0]} {
		awaitLoss(t, g, 2)
		err = errors.Join(err, weft.Reduce(t.Context(), g, v, v, weft.Sum, 0))
	}
	if err != nil || v[0] != 3 {
		t.Errorf("the sum is %d: %v", v[0], err)
	}
}
