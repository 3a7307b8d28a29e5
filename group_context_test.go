package weft_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft"
)

// In a halo exchange, a rank may wait for a live one that has seen a third rank die.
func TestAGroupsContextEndsAReceiveFromALiveRank(t *testing.T) {
	for _, size := range []int{4, 20} { // the ranks of the larger are not all connected
		const victim, silent = 2, 1
		groups := joinAll(t, size, weft.JoinConfig{})
		onRanks(t, groups, func(ctx context.Context, _ int, g *weft.Group) error { return weft.Barrier(ctx, g) })
		onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
			switch rank {
			case victim:
				return g.Endpoint().Close()
			case silent:
				return nil
			}
			ctx, cancel := g.Context(ctx)
			defer cancel()
			if _, err := g.Peer(silent).Recv(ctx, 1, nil); !errors.Is(err, context.Canceled) {
				return fmt.Errorf("the receive ended with: %w", err)
			}
			return blames(context.Cause(ctx), weft.ErrPeerLost, victim)
		})
	}
}

func TestAGroupsContextOutlastsARankThatHasFinished(t *testing.T) {
	groups := joinAll(t, 2, weft.JoinConfig{})
	ctx, cancel := groups[0].Context(t.Context())
	defer cancel()
	leaver := groups[0].Peer(1)
	check(t, groups[1].Close())
	<-leaver.Done()
	select {
	case <-ctx.Done():
		t.Errorf("it ended with: %v", context.Cause(ctx))
	case <-time.After(20 * time.Millisecond):
	}
}

func TestExchangeReportsALostPeerBeforeTheDeadlineThatFollowedFromIt(t *testing.T) {
	groups := joinAll(t, 3, weft.JoinConfig{})
	silent, lost := groups[0].Peer(1), groups[0].Peer(2)
	check(t, groups[2].Close())
	<-lost.Done()
	recvs := []weft.Incoming{{Match: weft.Match{From: silent}}, {Match: weft.Match{From: lost}}}
	var err error
	eventually(t, "the call begins before its deadline", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		err = groups[0].Endpoint().Exchange(ctx, nil, recvs)
		return !errors.Is(recvs[1].Err, context.DeadlineExceeded)
	})
	if !errors.Is(err, weft.ErrPeerLost) || !errors.Is(recvs[0].Err, context.DeadlineExceeded) {
		t.Errorf("Exchange returned %v, and its first receive %v", err, recvs[0].Err)
	}
}
