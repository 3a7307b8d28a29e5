package collective

import (
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/testing/enginetest"
	"github.com/weft/weft/internal/testing/reference"
	"github.com/weft/weft/internal/testing/sim"
	"github.com/weft/weft/internal/testing/testenv"
)

// simRanks dials each rank at its number, on first use.
type simRanks struct {
	*enginetest.Endpoint
	size int
}

func (r simRanks) Size() int { return r.size }

func (r simRanks) Peer(rank int) *engine.Peer {
	p := r.Endpoint.Peer(strconv.Itoa(rank))
	p.Connect()
	return p
}

func (r simRanks) Rank(p *engine.Peer) int {
	rank, _ := strconv.Atoi(p.Name)
	return rank
}

// joinLazily is join for a group that starts with its neighbours alone.
func (c *cluster) joinLazily(size int, table *schedule.Table, hosts []int) {
	for rank := range size {
		c.endpoints = append(c.endpoints, c.Start(strconv.Itoa(rank), engine.Config{Revive: true, Budget: c.budget}))
	}
	for rank, e := range c.endpoints {
		c.groups = append(c.groups, New(Config{
			Rank: rank, Ranks: simRanks{e, size}, Registry: NewRegistry(e.Queue),
			Hosts: hosts, Table: table, Pool: &e.Engine.Pool, Queue: e.Queue, Progress: c,
		}))
		c.run()
	}
}

func TestRandomFailuresEndInAgreementInALargeGroup(t *testing.T) {
	for seed := range uint64(*seeds / 60) {
		if testing.Short() && seed == 3 || !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { simulateIn(t, seed, false, true) }) {
			break
		}
	}
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func checkBarrierScale(t *testing.T, size int) {
	ref, before := reference.New(reference.Params{Kind: schedule.Barrier, Size: 1}), heapInUse()
	ref.Buffers = slices.Repeat(ref.Buffers, size)
	c := &cluster{World: enginetest.NewWorld(1), t: t, lockstep: true}
	c.Link = func(_, _ *enginetest.Endpoint) sim.Options { return sim.Options{Memory: true} }
	c.joinLazily(size, newTable(t, ""), nil)
	left, rounds := size, 0
	for _, g := range c.groups {
		c.start(g, 0, ref, func(err error) {
			if err == nil {
				left--
			}
		})
	}
	for c.run(); len(c.held) > 0; c.run() {
		tasks := c.held
		c.held, rounds = nil, rounds+1
		for _, task := range tasks {
			task.Run()
		}
	}
	most, log := 0, bits.Len(uint(size-1))
	for _, e := range c.endpoints {
		most = max(most, len(e.Engine.Peers()))
	}
	t.Logf("%d ranks: %d rounds, at most %d connections, and %d KiB for each rank", size, rounds, most, max(int64(heapInUse()-before), 0)/int64(size)>>10)
	if left > 0 || most > 3*log || rounds > 2*log+2 {
		t.Errorf("%d ranks are unfinished, or that is more than the logarithm allows", left)
	}
	runtime.KeepAlive(c)
}

func TestABarriersCostGrowsWithTheLogarithm(t *testing.T) {
	for _, size := range []int{100, 1100} {
		if size < 1000 || !testing.Short() {
			checkBarrierScale(t, size)
		}
	}
}

func TestLongABarrierOfTenThousandRanks(t *testing.T) {
	testenv.Long(t)
	checkBarrierScale(t, 10_000)
}

// Each rank exits the moment that a call fails, so all but one loss is a consequence.
func TestTheFirstCauseWinsWhenRanksExitOnAnError(t *testing.T) {
	for seed := range uint64(*seeds / 5) {
		c := &cluster{World: enginetest.NewWorld(seed), t: t}
		size := 3 + c.Rand.IntN(24)
		c.joinLazily(size, newTable(t, ""), nil)
		victim, ended := c.Rand.IntN(size), 0
		ref := reference.New(reference.Params{Kind: schedule.Alltoall, Size: size, Count: 1})
		for rank, g := range c.groups {
			if rank == victim {
				continue
			}
			c.start(g, 0, ref, func(err error) {
				ended++
				if f, ok := errors.AsType[*Failure](err); !ok || f.Rank != victim || !errors.Is(f, fault.PeerLost) {
					t.Errorf("seed %d: rank %d died, and rank %d got: %v", seed, victim, rank, err)
				}
				c.Later(c.endpoints[rank].Close)
			})
		}
		for range c.Rand.IntN(500) {
			c.Step()
		}
		c.endpoints[victim].Kill()
		c.run()
		if ended != size-1 {
			t.Errorf("seed %d: %d of %d calls ended", seed, ended, size-1)
		}
	}
}

func TestARankThatGivesUpAShrinkLeavesNobodyWaiting(t *testing.T) {
	for seed := range uint64(*seeds / 3) {
		c := &cluster{World: enginetest.NewWorld(seed), t: t}
		size := 2 + c.Rand.IntN(5)
		c.joinLazily(size, newTable(t, ""), nil)
		quitter, pending := c.Rand.IntN(size), 0
		for _, rank := range c.Rand.Perm(size) {
			g := c.groups[rank]
			pending++
			g.Shrink(func(survivors []int, err error) {
				if err != nil {
					pending--
					return
				}
				c.Later(func() {
					ref := reference.New(reference.Params{Kind: schedule.Barrier, Size: len(survivors)})
					c.start(g.Subgroup(survivors, ShrinkSalt), 0, ref, func(error) { pending-- })
				})
			})
		}
		for range c.Rand.IntN(20 * size) {
			c.Step()
		}
		c.groups[quitter].Close()
		c.run()
		if pending != 0 {
			t.Fatalf("seed %d: %d ranks wait", seed, pending)
		}
	}
}
