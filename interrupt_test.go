package weft_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/core"
)

func TestACallKeepsItsPlaceWhileItIsAskedAboutInterrupts(t *testing.T) {
	p := newPair(t, weft.Config{})
	first, second, asked := []byte{0}, []byte{0}, 0
	var later *weft.Request
	ctx := &core.Interruptible{Interrupted: func() bool {
		asked++
		switch asked {
		case 1:
			later = p.ba.StartRecv(1, second)
		case 2:
			check(t, errors.Join(p.ab.Send(p.ctx, 1, []byte{1}), p.ab.Send(p.ctx, 1, []byte{2}), later.Wait(p.ctx)))
		}
		return false
	}}
	must(p.ba.Recv(ctx, 1, first))
	if first[0] != 1 || second[0] != 2 {
		t.Errorf("the receives got messages %d and %d", first[0], second[0])
	}
}

func TestAnInterruptOrADeadlineEndsACall(t *testing.T) {
	p := newPair(t, weft.Config{})
	soon := time.Now().Add(2 * core.InterruptEvery)
	if _, err := p.ba.Recv(&core.Interruptible{Until: soon}, 1, nil); !errors.Is(err, context.DeadlineExceeded) || time.Now().Before(soon) {
		t.Errorf("at its deadline a receive gave %v", err)
	}

	groups := joinAll(t, 2, weft.JoinConfig{})
	err := weft.Barrier(&core.Interruptible{Interrupted: func() bool { return true }}, groups[0])
	check(t, blames(err, context.Canceled, 0))
	_ = weft.Barrier(p.ctx, groups[1]) // rank 0 may have done its part in the first
	check(t, blames(weft.Barrier(p.ctx, groups[1]), weft.ErrAbandoned, 0))
}
