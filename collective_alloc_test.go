//go:build !race

package weft_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/weft/weft"
)

func TestRepeatedCollectivesDoNotAllocate(t *testing.T) {
	const runs = 300
	groups := joinAll(t, 2, weft.JoinConfig{})
	for _, count := range []int{1, 40_000} {
		onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) (err error) {
			in, out := make([]float64, count), make([]float64, 2*count)
			step := func() {
				if err == nil {
					err = weft.Allreduce(ctx, g, in, in, weft.Sum)
				}
				if err == nil {
					err = weft.Allgather(ctx, g, in, out)
				}
			}
			if rank == 1 {
				for range runs + 1 {
					step()
				}
			} else if n := testing.AllocsPerRun(runs, step); n != 0 {
				return fmt.Errorf("%v allocations for %d elements", n, count)
			}
			return err
		})
	}
}
