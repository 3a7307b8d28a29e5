package weft_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job"
)

func rankAddrs(n int) (addrs []string) {
	for range n {
		addrs = append(addrs, fmt.Sprint("127.0.0.1:", must(job.ReservePort())))
	}
	return addrs
}

// joinAll returns the ranks of a job within this process.
func joinAll(t testing.TB, n int, cfg weft.JoinConfig) []*weft.Group {
	t.Helper()
	cfg.Addrs = rankAddrs(n)
	groups := make([]*weft.Group, n)
	onRanks(t, groups, func(ctx context.Context, rank int, _ *weft.Group) (err error) {
		mine := cfg
		mine.Rank = rank
		if groups[rank], err = weft.Join(ctx, mine); err == nil {
			t.Cleanup(func() { groups[rank].Close() })
		}
		return err
	})
	return groups
}

// onRanks runs f for every rank at once, and fails the test on any error.
func onRanks(t testing.TB, groups []*weft.Group, f func(ctx context.Context, rank int, g *weft.Group) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	errs := make([]error, len(groups))
	var wg sync.WaitGroup
	for rank, g := range slices.Clone(groups) {
		wg.Go(func() {
			if err := f(ctx, rank, g); err != nil {
				errs[rank] = fmt.Errorf("on rank %d: %w", rank, err)
			}
		})
	}
	wg.Wait()
	check(t, errors.Join(errs...))
}

// sumRanks checks that g works, and that its ranks' values add up to want.
func sumRanks(ctx context.Context, g *weft.Group, value, want int) error {
	v := []int{value}
	if err := weft.Allreduce(ctx, g, v, v, weft.Sum); err != nil || v[0] == want {
		return err
	}
	return fmt.Errorf("the sum is %d, want %d", v[0], want)
}

// blames checks that err is of a kind, and names a rank.
func blames(err, kind error, rank int) error {
	if e, ok := errors.AsType[*weft.RankError](err); !ok || e.Rank != rank || !errors.Is(err, kind) ||
		!strings.Contains(err.Error(), fmt.Sprint("rank ", rank)) {
		return fmt.Errorf("want %q blamed on rank %d, got: %w", kind.Error(), rank, err)
	}
	return nil
}

func TestAProcessWithNoLauncherIsAJobOfOne(t *testing.T) {
	g := must(weft.Join(t.Context(), weft.JoinConfig{}))
	if check(t, sumRanks(t.Context(), g, 7, 7)); g.Rank() != 0 || g.Size() != 1 || g.Peer(0) != nil || g.Peer(1) != nil {
		t.Errorf("it is rank %d of %d", g.Rank(), g.Size())
	}
	check(t, g.Close())
	if err := weft.Barrier(t.Context(), g); !errors.Is(err, weft.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	if _, err := g.Endpoint().Recv(t.Context(), weft.Match{}, nil); !errors.Is(err, weft.ErrClosed) {
		t.Errorf("the endpoint after Close: %v", err)
	}
}

func TestMessagesAndCollectivesMatchApart(t *testing.T) {
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		var status weft.Status
		anything := meanwhile(func() (err error) {
			status, err = g.Endpoint().Recv(ctx, weft.Match{Ignore: ^weft.Tag(0)}, nil)
			return err
		})
		err := errors.Join(sumRanks(ctx, g, rank, 3), g.Peer((rank+1)%3).Send(ctx, 99, nil), anything())
		if err == nil && (status.Tag != 99 || status.From != g.Peer((rank+2)%3)) {
			err = fmt.Errorf("a wildcard received %+v", status)
		}
		return err
	})
}

func TestJoinNamesWhatIsWrong(t *testing.T) {
	for want, change := range map[string]func(*weft.JoinConfig){
		"different tables":   func(c *weft.JoinConfig) { c.Algorithms = "allreduce * * ring" },
		"rank 2 is one of 4": func(c *weft.JoinConfig) { c.Addrs = append(c.Addrs, rankAddrs(1)...) },
	} {
		addrs := slices.Clip(rankAddrs(3))
		late, cancel := context.WithCancel(t.Context()) // rank 1 may come after rank 0 has given up
		onRanks(t, make([]*weft.Group, 3), func(ctx context.Context, rank int, _ *weft.Group) error {
			cfg := weft.JoinConfig{Addrs: addrs, Rank: rank, JobID: "one job"}
			switch rank {
			case 1:
				ctx = late
			case 2:
				defer cancel()
				change(&cfg)
			}
			if _, err := weft.Join(ctx, cfg); err == nil || rank != 1 && !strings.Contains(err.Error(), want) {
				return fmt.Errorf("want a mention of %q, got: %w", want, err)
			}
			return nil
		})
		cancel()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	for want, cfg := range map[string]weft.JoinConfig{
		"ranks [1 2]":       {Addrs: rankAddrs(3)},
		"ranks are 0 to 1":  {Addrs: rankAddrs(2), Rank: 2},
		"address of rank 1": {Addrs: []string{"127.0.0.1:1", "no address"}},
		"Addrs is not":      {Rank: 1},
		"Launcher cannot":   {Addrs: rankAddrs(2), Launcher: "none"},
		"NoListen":          {Config: weft.Config{NoListen: true}},
		"algorithm row":     {Algorithms: "allreduce * * magic"},
	} {
		if _, err := weft.Join(ctx, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want a mention of %q, got: %v", want, err)
		}
	}
}

func TestSplitGivesIndependentGroups(t *testing.T) {
	onRanks(t, joinAll(t, 6, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		sub, err := g.Split(ctx, []int{0, 1, 0, 1, 0, -1}[rank], -rank)
		if err != nil || rank == 5 && sub != nil {
			return fmt.Errorf("split gave %v: %w", sub, err)
		}
		if sub != nil {
			defer sub.Close()
			got, want := make([]int, sub.Size()), [][]int{{4, 2, 0}, {3, 1}}[rank%2]
			if err := weft.Allgather(ctx, sub, []int{rank}, got); err != nil || !slices.Equal(got, want) || want[sub.Rank()] != rank {
				return fmt.Errorf("the members are %v: %w", got, err)
			}
			if rank%2 == 1 && weft.Broadcast(ctx, sub, got, 9) == nil {
				return errors.New("a bad root was accepted")
			}
		}
		return sumRanks(ctx, g, rank, 15) // a broken subgroup leaves its parent whole
	})
}

func TestStartedCollectivesRunBesideEachOther(t *testing.T) {
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		// On rank 0 the first cannot begin until the second has ended.
		second := make(chan struct{})
		var waits []func() error
		for i := range 20 {
			waits = append(waits, g.Start(func(g *weft.Group) error {
				if i == 1 {
					defer close(second)
				} else if i == 0 && rank == 0 {
					<-second
				}
				return sumRanks(ctx, g, i*rank, 3*i)
			}))
		}
		err := sumRanks(ctx, g, 1, 3)
		for _, wait := range slices.Backward(waits) {
			err = errors.Join(err, wait())
		}
		return err
	})
}

func TestAnEndedContextFailsEveryRankAndShrinkKeepsThemAll(t *testing.T) {
	for _, patience := range []time.Duration{0, 20 * time.Millisecond} {
		gaveUp := make(chan struct{})
		onRanks(t, joinAll(t, 4, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
			callCtx, kind, v := ctx, weft.ErrAbandoned, make([]float64, 1<<16)
			switch rank {
			case 2:
				var cancel context.CancelFunc
				callCtx, cancel = context.WithTimeout(ctx, patience)
				defer cancel()
				kind = context.DeadlineExceeded
			case 3:
				<-gaveUp
			}
			err := weft.Allreduce(callCtx, g, v, v, weft.Sum)
			if rank == 2 {
				close(gaveUp)
			}
			if err := errors.Join(blames(err, kind, 2), blames(weft.Barrier(ctx, g), kind, 2)); err != nil {
				return err
			}
			next, err := g.Shrink(ctx)
			if err != nil {
				return err
			}
			defer next.Close()
			return errors.Join(g.Close(), sumRanks(ctx, next, rank, 6))
		})
	}
}

func TestARankThatClosesIsLeftOut(t *testing.T) {
	onRanks(t, joinAll(t, 4, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		if err := sumRanks(ctx, g, rank, 6); err != nil || rank == 0 {
			return errors.Join(err, g.Close())
		}
		if err := blames(weft.Barrier(ctx, g), weft.ErrAbandoned, 0); err != nil {
			return err
		}
		next, err := g.Shrink(ctx)
		if err != nil {
			return err
		}
		defer next.Close()
		if _, err := g.Shrink(ctx); err == nil || next.Rank() != rank-1 || next.Size() != 3 {
			return fmt.Errorf("it is rank %d of %d, and a second Shrink gave: %w", next.Rank(), next.Size(), err)
		}
		return sumRanks(ctx, next, rank, 6)
	})
}

func TestClosingTheEndpointEndsACall(t *testing.T) {
	for pause := range 10 {
		groups := joinAll(t, 2, weft.JoinConfig{})
		time.AfterFunc(time.Duration(pause)*time.Millisecond, func() { groups[0].Endpoint().Close() })
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		if err := weft.Barrier(ctx, groups[0]); blames(err, weft.ErrClosed, 0) != nil {
			t.Error(blames(err, weft.ErrClosed, 0))
		}
		cancel()
	}
}

func TestRanksThatDisagreeGetAnError(t *testing.T) {
	type oddCall func(ctx context.Context, g *weft.Group, odd int) error // odd is 1 on one rank
	allreduce := func(counts ...int) oddCall {
		return func(ctx context.Context, g *weft.Group, odd int) error {
			return weft.Allreduce(ctx, g, make([]int32, counts[odd]), make([]int32, counts[odd]), weft.Sum)
		}
	}
	for name, call := range map[string]oddCall{
		"number/a few":             allreduce(3, 4),
		"number/none":              allreduce(1, 0),
		"number/another algorithm": allreduce(1, 1<<20),
		"number/whole segments":    allreduce(1<<20, 2<<20),
		"number/broadcast": func(ctx context.Context, g *weft.Group, odd int) error {
			return weft.Broadcast(ctx, g, make([]byte, 8+odd<<21), 4)
		},
		"number/gatherv": func(ctx context.Context, g *weft.Group, odd int) error {
			return weft.Gatherv(ctx, g, make([]byte, 1+odd), slices.Collect(slices.Chunk(make([]byte, 5), 1)), 0)
		},
		"type": func(ctx context.Context, g *weft.Group, odd int) error {
			if odd == 1 {
				return weft.Allgather(ctx, g, make([]int64, 1), make([]int64, 5))
			}
			return weft.Allgather(ctx, g, make([]float64, 1), make([]float64, 5))
		},
		"type/alltoallw": func(ctx context.Context, g *weft.Group, odd int) error {
			in, out := make([]weft.Block, 5), make([]weft.Block, 5)
			if in[0], out[2] = weft.BlockOf([]uint32{1}), weft.BlockOf([]int32{0}); odd == 1 {
				return weft.Alltoallw(ctx, g, in, make([]weft.Block, 5))
			} else if g.Rank() != 0 {
				clear(out)
			}
			return weft.Alltoallw(ctx, g, make([]weft.Block, 5), out)
		},
		"operation": func(ctx context.Context, g *weft.Group, odd int) error {
			return weft.Scan(ctx, g, []int{1}, []int{1}, []weft.Op{weft.Min, weft.Max}[odd])
		},
		"root/so that nobody sends": func(ctx context.Context, g *weft.Group, odd int) error {
			return weft.Broadcast(ctx, g, []int{1}, 2*(1-odd))
		},
		"collective": func(ctx context.Context, g *weft.Group, odd int) error {
			if odd == 1 {
				return weft.Barrier(ctx, g)
			}
			return weft.Broadcast(ctx, g, []int{1}, 2)
		},
	} {
		for warmUps, when := range []string{"/by messages", "/in shared memory"} { // the first call sets that up
			t.Run(name+when, func(t *testing.T) {
				what, _, _ := strings.Cut(name, "/")
				onRanks(t, joinAll(t, 5, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) (err error) {
					for range warmUps {
						err = weft.Barrier(ctx, g)
					}
					if err == nil {
						err = call(ctx, g, map[int]int{2: 1}[rank])
					}
					if err == nil { // it had done its part
						err = weft.Barrier(ctx, g)
					}
					if !errors.Is(err, weft.ErrMismatch) || !regexp.MustCompile("differ on the "+what+"|out of step").MatchString(err.Error()) {
						return fmt.Errorf("want a mismatch of %s, got: %w", what, err)
					}
					return nil
				})
			})
		}
	}
}

func TestABadArgumentIsNamedOnEveryRank(t *testing.T) {
	one, two := make([]float64, 1), make([]float64, 2)
	for want, call := range map[string]func(context.Context, *weft.Group) error{
		"the root is 2":          func(ctx context.Context, g *weft.Group) error { return weft.Broadcast(ctx, g, one, 2) },
		"output has 2 elements":  func(ctx context.Context, g *weft.Group) error { return weft.Allreduce(ctx, g, one, two, weft.Sum) },
		"input has 1 elements":   func(ctx context.Context, g *weft.Group) error { return weft.Scatter(ctx, g, one, one, 1) },
		"cannot share equally":   func(ctx context.Context, g *weft.Group) error { return weft.Alltoall(ctx, g, one, one) },
		"0 blocks for 2 ranks":   func(ctx context.Context, g *weft.Group) error { return weft.Allgatherv(ctx, g, one, nil) },
		"not defined on float64": func(ctx context.Context, g *weft.Group) error { return weft.Scan(ctx, g, one, one, weft.Xor) },
		"operation is nil":       func(ctx context.Context, g *weft.Group) error { return weft.Scan(ctx, g, one, one, nil) },
		"holds a string": func(ctx context.Context, g *weft.Group) error {
			return weft.Broadcast(ctx, g, []struct{ s string }{{""}}, 0)
		},
		"own block differs": func(ctx context.Context, g *weft.Group) error {
			return weft.Allgatherv(ctx, g, one, [][]float64{one, two})
		},
		"the program's own": func(_ context.Context, g *weft.Group) error {
			return g.Start(func(*weft.Group) error { return errors.New("the program's own") })()
		},
	} {
		onRanks(t, joinAll(t, 2, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) (err error) {
			if rank == 1 {
				err = call(ctx, g)
			} else if err = weft.Barrier(ctx, g); blames(err, weft.ErrAbandoned, 1) != nil {
				return fmt.Errorf("%s: %w", want, blames(err, weft.ErrAbandoned, 1))
			}
			if err == nil || !strings.Contains(err.Error(), want) {
				return fmt.Errorf("want a mention of %q, got: %w", want, err)
			}
			return nil
		})
	}
}

func TestAPanickingOperationFailsTheCall(t *testing.T) {
	onRanks(t, joinAll(t, 2, weft.JoinConfig{}), func(ctx context.Context, _ int, g *weft.Group) error {
		err := weft.Allreduce(ctx, g, []int{0}, []int{0}, weft.OpFunc[int](func(a, b int) int { return a / b }))
		if err == nil || !strings.Contains(err.Error(), "divide by zero") {
			return fmt.Errorf("got: %w", err)
		}
		return nil
	})
}
