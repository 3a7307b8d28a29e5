package weft_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/collective"
)

func TestAGroupGrowsBackAndKeepsWhatSurvivorsHad(t *testing.T) {
	for _, c := range []struct {
		size   int
		lost   []int
		shrink bool
	}{{4, []int{2}, false}, {4, []int{0}, false}, {5, []int{0, 3}, true}, {3, nil, false}, {20, []int{0, 19}, true}, {20, []int{7}, false}} {
		addrs := rankAddrs(c.size)
		onRanks(t, make([]*weft.Group, c.size), func(ctx context.Context, rank int, _ *weft.Group) error {
			cfg := weft.JoinConfig{Addrs: addrs, Rank: rank}
			g, err := weft.Join(ctx, cfg)
			if err != nil {
				return err
			}
			defer g.Close()
			// Rank 1 has a region, and a message that it has not read.
			key := []weft.Key{0}
			if rank == 1 {
				key[0] = must(g.Endpoint().Expose([]byte("kept"), weft.RemoteRead)).Key()
			} else if err := g.Peer(1).Send(ctx, weft.Tag(rank), nil); err != nil {
				return err
			}
			_ = errors.Join(weft.Broadcast(ctx, g, key, 1), weft.Barrier(ctx, g)) // a rank may be gone before this one is through
			one := g.Peer(1)

			var next *weft.Group
			switch {
			case slices.Contains(c.lost, rank):
				g.Endpoint().Close()
				next, err = weft.Join(ctx, cfg)
			case c.shrink:
				small, shrinkErr := g.Shrink(ctx)
				if shrinkErr != nil {
					return shrinkErr
				}
				defer small.Close()
				next, err = small.Grow(ctx)
			default:
				next, err = g.Grow(ctx)
			}
			if err != nil {
				return err
			}
			defer next.Close()
			if next.Rank() != rank || next.Size() != c.size || !slices.Equal(next.Replaced(), c.lost) || g.Replaced() != nil {
				return fmt.Errorf("it is rank %d of %d, and %v were replaced", next.Rank(), next.Size(), next.Replaced())
			}
			if !slices.Contains(c.lost, rank) && (next.Endpoint() != g.Endpoint() || next.Peer(1) != one) {
				return errors.New("a survivor has another endpoint, or another connection")
			}
			err = weft.Broadcast(ctx, next, key, 1)
			got := make([]byte, 4)
			if rank != 1 {
				err = errors.Join(err, next.Peer(1).Read(ctx, key[0], 0, got))
			} else if status, recvErr := next.Endpoint().Recv(ctx, weft.Match{Tag: 2}, nil); recvErr == nil && status.From == g.Peer(2) {
				got = []byte("kept")
			}
			if err != nil || string(got) != "kept" {
				return fmt.Errorf("got %q: %w", got, err)
			}
			return sumRanks(ctx, next, 1, c.size)
		})
	}
}

func TestGrowSaysWhyItCannot(t *testing.T) {
	groups := joinAll(t, 2, weft.JoinConfig{})
	onRanks(t, groups, func(ctx context.Context, _ int, g *weft.Group) error {
		sub, err := g.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		defer sub.Close()
		if _, err := sub.Grow(ctx); err == nil {
			return errors.New("a group from Split grew")
		}
		return nil
	})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := groups[0].Grow(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("with an ended context: %v", err)
	}
	onRanks(t, groups, func(ctx context.Context, _ int, g *weft.Group) error { // it can be tried again
		next, err := g.Grow(ctx)
		if err != nil {
			return err
		}
		defer next.Close()
		return sumRanks(ctx, next, 1, 2)
	})
	groups[1].Close()
	if _, err := groups[1].Grow(t.Context()); !errors.Is(err, weft.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestALargeJobConnectsOnFirstUse(t *testing.T) {
	const size = 40
	groups := joinAll(t, size, weft.JoinConfig{Config: weft.Config{Provider: "tcp"}})
	onRanks(t, groups, func(ctx context.Context, _ int, g *weft.Group) error { return weft.Barrier(ctx, g) })
	for rank, g := range groups {
		// Beside its neighbours, a rank has a parent and up to 16 children from the bootstrap.
		if n := len(g.Endpoint().Stats().Peers); n > len(collective.Neighbours(rank, size))+17+6 {
			t.Errorf("rank %d has %d connections", rank, n)
		}
	}
	onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
		if err := g.Peer((rank+11)%size).Send(ctx, 1, nil); err != nil {
			return err
		}
		status, err := g.Endpoint().Recv(ctx, weft.Match{Tag: 1}, nil)
		if err != nil || status.From != g.Peer((rank+size-11)%size) {
			return fmt.Errorf("a message came from %v: %w", status.From, err)
		}
		return weft.Barrier(ctx, g)
	})
	groups[25].Endpoint().Close()
	onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
		if rank == 25 {
			return nil
		}
		<-g.Peer(25).Done() // whether or not it was connected
		if err := blames(weft.Barrier(ctx, g), weft.ErrPeerLost, 25); err != nil || !errors.Is(g.Peer(25).Err(), weft.ErrPeerLost) {
			return fmt.Errorf("its Peer has %w; %w", g.Peer(25).Err(), err)
		}
		next, err := g.Shrink(ctx)
		if err != nil {
			return err
		}
		defer next.Close()
		return sumRanks(ctx, next, 1, size-1)
	})
}

// Each survivor must get an error or a group that answers, and every error must name the rank that went.
func TestALossDuringSplitOrStartIsNamedEverywhere(t *testing.T) {
	for try := range 10 {
		const size, victim = 6, 4
		onRanks(t, joinAll(t, size, weft.JoinConfig{}), func(ctx context.Context, rank int, g *weft.Group) (err error) {
			defer g.Close()
			for step := 0; err == nil; step++ {
				if rank == victim && step == 1 {
					go g.Endpoint().Close()
				}
				if try%2 == 1 {
					var waits []func() error
					for range 12 {
						waits = append(waits, g.Start(func(g *weft.Group) error { return sumRanks(ctx, g, 1, size) }))
					}
					for _, wait := range waits {
						if failure := wait(); failure != nil && (err == nil || blames(failure, weft.ErrPeerLost, victim) != nil) {
							err = failure
						}
					}
					continue
				}
				var sub *weft.Group
				sub, err = g.Split(ctx, 0, 0)
				if err == nil {
					err = errors.Join(weft.Barrier(ctx, sub), sub.Close())
				}
			}
			if rank == victim {
				return nil
			}
			return blames(err, weft.ErrPeerLost, victim)
		})
	}
}
