package weft_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft"
)

func TestStartedCollectivesEndInOrderWithNobodyWaiting(t *testing.T) {
	const buckets = 300
	for _, provider := range providersForBulk() {
		groups := joinAll(t, 3, weft.JoinConfig{Config: weft.Config{Provider: provider}})
		before := runtime.NumGoroutine()
		onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
			var requests []*weft.Request
			var vectors [][]float32
			for i := range buckets {
				v := slices.Repeat([]float32{float32(i * rank)}, []int{1, 3000, 1, 1, 100_000}[min(i, 4+i%4)%5])
				vectors = append(vectors, v)
				if rank == 2 && i%7 == 0 { // a call may meet the others' requests
					if err := weft.Allreduce(ctx, g, v, v, weft.Avg); err != nil {
						return err
					}
					continue
				}
				requests = append(requests, weft.StartAllreduce(g, v, v, weft.Avg))
			}
			if more := runtime.NumGoroutine() - before; more > buckets/4 {
				return fmt.Errorf("%d requests took %d goroutines", buckets, more)
			}
			<-requests[len(requests)-1].Done()
			for i, r := range requests {
				if done, err := r.Test(); !done || err != nil {
					return fmt.Errorf("request %d has not succeeded before the last: %w", i, err)
				}
			}
			for i, v := range vectors {
				if got := slices.Compact(v); len(got) != 1 || got[0] != float32(i) {
					return fmt.Errorf("bucket %d is %v", i, got[0])
				}
			}
			return nil
		})
	}
}

func TestEveryKindOfCollectiveCanBeStarted(t *testing.T) {
	onRanks(t, joinAll(t, 2, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		var outs [][]int
		out := func(n int) []int { outs = append(outs, make([]int, n)); return outs[len(outs)-1] }
		parts := func(v []int) [][]int { return [][]int{v[:1], v[1:]} }
		two, shared := []int{rank + 1, 10 * (rank + 1)}, out(1)
		one := two[:1]
		shared[0] = rank + 5
		err := weft.WaitAll(ctx, weft.StartBarrier(g), weft.StartBroadcast(g, shared, 1),
			weft.StartReduce(g, one, out(1), weft.Sum, 1), weft.StartReduceScatter(g, two, out(1), weft.Sum), weft.StartReduceScatterv(g, parts(two), out(1), weft.Max),
			weft.StartScan(g, one, out(1), weft.Sum), weft.StartExscan(g, one, out(1), weft.Sum),
			weft.StartGather(g, one, out(2), 1), weft.StartGatherv(g, one, parts(out(2)), 0), weft.StartScatter(g, two, out(1), 1), weft.StartScatterv(g, parts(two), out(1), 0),
			weft.StartAllgather(g, one, out(2)), weft.StartAllgatherv(g, one, parts(out(2))), weft.StartAlltoall(g, two, out(2)), weft.StartAlltoallv(g, parts(two), parts(out(2))))
		want := []string{
			"[[6] [0] [3] [2] [1] [0] [0 0] [1 2] [2] [1] [1 2] [1 2] [1 2] [1 2]]",
			"[[6] [3] [30] [20] [3] [1] [1 2] [0 0] [20] [10] [1 2] [1 2] [10 20] [10 20]]",
		}
		if got := fmt.Sprint(outs); got != want[rank] {
			err = errors.Join(err, errors.New("got "+got))
		}
		return err
	})
}

func TestARequestThatIsCancelledOrRefusedBreaksTheGroup(t *testing.T) {
	for want, mischief := range map[string]func(*weft.Group) error{
		"canceled": func(g *weft.Group) error {
			return weft.StartAllreduce(g, make([]int, 1<<18), make([]int, 1<<18), weft.Sum).Cancel()
		},
		"the root is 7": func(g *weft.Group) error { return weft.StartBroadcast(g, []int{1}, 7).Err() },
	} {
		groups := joinAll(t, 2, weft.JoinConfig{})
		onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error { return sumRanks(ctx, g, rank, 1) })
		if err := mischief(groups[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want a mention of %q, got: %v", want, err)
		}
		check(t, blames(weft.StartBarrier(groups[1]).Wait(t.Context()), weft.ErrAbandoned, 0))
	}
}

// The operation stands still until a message has gone each way through the same endpoints.
func TestAReductionDoesNotHoldUpTheEndpoint(t *testing.T) {
	for _, provider := range providers() {
		for _, started := range []bool{false, true} {
			onRanks(t, joinAll(t, 2, weft.JoinConfig{Config: weft.Config{Provider: provider}}), func(ctx context.Context, rank int, g *weft.Group) error {
				entered, exchanged, peer := make(chan struct{}), make(chan struct{}), g.Peer(1-rank)
				messages := meanwhile(func() error {
					defer close(exchanged)
					<-entered
					return weft.WaitAll(ctx, peer.StartSend(1, nil), peer.StartRecv(1, nil))
				})
				v, enter := []int{1}, sync.OnceFunc(func() { close(entered) })
				op := weft.OpFunc[int](func(a, b int) int {
					enter()
					<-exchanged
					return a + b
				})
				if !started {
					return errors.Join(weft.Allreduce(ctx, g, v, v, op), messages())
				}
				r := weft.StartAllreduce(g, v, v, op)
				<-r.Done()
				return errors.Join(r.Err(), messages())
			})
		}
	}
}

func TestRanksThatEachTakeThemselvesForTheRootFindOutInTheirNextCall(t *testing.T) {
	onRanks(t, joinAll(t, 2, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		err := errors.Join(weft.Barrier(ctx, g), weft.Barrier(ctx, g), weft.Broadcast(ctx, g, []int{1}, rank), weft.Barrier(ctx, g))
		if !errors.Is(err, weft.ErrMismatch) {
			return fmt.Errorf("got: %w", err)
		}
		return nil
	})
}

// A repeated short call skips the checks of its arguments, but only while they are the same.
func TestARepeatedCallStillSeesWhatHasChanged(t *testing.T) {
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) (err error) {
		for i := 0; i < 600 && err == nil; i++ {
			v, bits, shift := []int{rank, 1, 2, 0}, []float64{0.5, 1, 2}, i/3%2
			op, want := []weft.Op{weft.Sum, weft.Sum, weft.Max}[i%3], []string{"[3 3 6]", "[3 3 6]", "[2 1 2]"}[i%3]
			all := []int{rank, rank, rank}
			err = errors.Join(weft.Allreduce(ctx, g, v[:3], v[shift:][:3], op), weft.Allreduce(ctx, g, bits, bits, weft.Sum),
				weft.Allgather(ctx, g, all[(rank+shift)%3:][:1], all), weft.Alltoall(ctx, g, all, all))
			if got := fmt.Sprint(v[shift:][:3], bits, all); err == nil && got != fmt.Sprint(want, " [1.5 3 6] ", []int{rank, rank, rank}) {
				err = fmt.Errorf("call %d gave %s", i, got)
			}
		}
		ended, cancel := context.WithCancel(ctx)
		cancel()
		if v := make([]float64, 3); err == nil && weft.Allreduce(ended, g, v, v, weft.Sum) == nil {
			err = errors.New("a call succeeded although its context had ended")
		}
		return err
	})
}

func TestAGroupWithOtherAlgorithms(t *testing.T) {
	onRanks(t, joinAll(t, 3, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) error {
		other, err := g.WithAlgorithms(ctx, "allreduce 3 * ring")
		if err != nil {
			return err
		}
		defer other.Close()
		if strings.Count(other.Algorithms(), "ring") != strings.Count(g.Algorithms(), "ring")+1 {
			return errors.New("its table is\n" + other.Algorithms())
		}
		_, err = g.WithAlgorithms(ctx, []string{"", "", "barrier * * direct"}[rank])
		return errors.Join(blames(err, weft.ErrMismatch, 2), sumRanks(ctx, other, rank, 3))
	})
}
