package weft_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
)

// overdue returns a context whose deadline has passed.
func overdue(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithDeadline(t.Context(), time.Time{})
	t.Cleanup(cancel)
	return ctx
}

func TestTheDeadlineOfWaitAnyGivesACause(t *testing.T) {
	groups := joinAll(t, 2, weft.JoinConfig{})
	g := groups[0]
	check(t, groups[1].Peer(0).Send(t.Context(), 8, nil))
	awaitPending(g.Endpoint(), 0, 1)
	for want, r := range map[string]*weft.Request{
		"for tag 7 (0x7); the nearest of those held: tag 8": g.Peer(1).StartRecv(7, nil),
		"barrier waits for rank 1":                          weft.StartBarrier(g),
	} {
		_, err := weft.WaitAny(overdue(t), nil, r)
		if text := fmt.Sprint(err); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(text, want) ||
			!strings.Contains(text, "request 1: ") || strings.Count(text, "(FI_") != 1 {
			t.Errorf("want a mention of %q, and one code: %v", want, err)
		}
		if done, err := r.Test(); done {
			t.Errorf("the request has ended: %v", err)
		}
	}
}

func TestACollectiveBehindAnotherIsListedAndNamesTheMissingRank(t *testing.T) {
	groups := joinAll(t, 3, weft.JoinConfig{})
	g := groups[0]
	weft.StartBarrier(groups[1])
	first, second := weft.StartBarrier(g), weft.StartBroadcast(g, make([]byte, 5), 1)
	for g.Endpoint().Pending().Waiting[0].Age < 200*time.Millisecond {
		time.Sleep(10 * time.Millisecond)
	}
	if p := g.Endpoint().Pending().Waiting; len(p) != 2 || p[1].Op != "broadcast" || p[1].Len != 5 || !strings.Contains(p[1].Reason, "earlier") {
		t.Errorf("got %+v", p)
	}
	check(t, blames(second.Wait(overdue(t)), context.DeadlineExceeded, 2))
	check(t, blames(first.Wait(t.Context()), context.DeadlineExceeded, 2))
}
