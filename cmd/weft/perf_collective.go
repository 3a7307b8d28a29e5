package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/control"
	"github.com/weft/weft/cmd/weft/internal/perf"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/ofi"
)

// collectiveTest is one of the loops of bench/mpi/collectives.c. Every rank's
// buffers start full of its rank plus one.
type collectiveTest struct {
	name, summary   string
	kind            schedule.Kind
	wideIn, wideOut bool                       // the buffer has a block for each rank
	want            func(ranks, block int) int // what a block of the output then holds
}

var collectiveTests = []collectiveTest{
	{"allreduce", "Sum a vector over the ranks", schedule.Allreduce, false, false, sumOfRanks},
	{"bcast", "Broadcast from each rank in turn", schedule.Broadcast, false, false, func(_, _ int) int { return 1 }},
	{"allgather", "Gather a block from each rank on all", schedule.Allgather, false, true, ownerOfBlock},
	{"reducescatter", "Sum a block for each rank over the ranks", schedule.ReduceScatter, true, false, sumOfRanks},
	{"alltoall", "Send a block from each rank to each", schedule.Alltoall, true, true, ownerOfBlock},
	{"barrier", "Wait for every rank", schedule.Barrier, false, false, nil},
}

func sumOfRanks(ranks, _ int) int   { return ranks * (ranks + 1) / 2 }
func ownerOfBlock(_, block int) int { return block + 1 }

// callRepeatedly makes n calls of a kind.
func callRepeatedly[T any](ctx context.Context, g *weft.Group, kind schedule.Kind, in, out []T, n int) (err error) {
	for root := 0; n > 0 && err == nil; n-- {
		switch kind {
		case schedule.Allreduce:
			err = weft.Allreduce(ctx, g, in, out, weft.Sum)
		case schedule.Broadcast: // the root moves on, so that it cannot run ahead
			err = weft.Broadcast(ctx, g, out, root)
			root = (root + 1) % g.Size()
		case schedule.Allgather:
			err = weft.Allgather(ctx, g, in, out)
		case schedule.ReduceScatter:
			err = weft.ReduceScatter(ctx, g, in, out, weft.Sum)
		case schedule.Alltoall:
			err = weft.Alltoall(ctx, g, in, out)
		default:
			err = weft.Barrier(ctx, g)
		}
	}
	return err
}

// measurer times calls on size bytes of one type of element.
type measurer func(ctx context.Context, r *collectiveRun, g *weft.Group, size int) (perf.Result, error)

var elementTypes = map[string]measurer{
	"float64":  measureAs(func(n int) float64 { return float64(n) }),
	"float32":  measureAs(func(n int) float32 { return float32(n) }),
	"bfloat16": measureAs(func(n int) weft.BFloat16 { return weft.NewBFloat16(float32(n)) }),
	"float16":  measureAs(func(n int) weft.Float16 { return weft.NewFloat16(float32(n)) }),
}

func init() {
	for _, t := range collectiveTests {
		perfTests = append(perfTests, func() *cobra.Command { return newCollectivePerf(t) })
	}
}

type collectiveRun struct {
	test              collectiveTest
	join              weft.JoinConfig
	ranks, iterations int
	sizes             []int
	duration          time.Duration
	element           string
	alloc             bool
	noPin, json       bool
	started, table    bool
}

// collectiveResult adds the number of ranks to a result.
type collectiveResult struct {
	perf.Result
	Ranks int `json:"ranks"`
}

const maxCollectiveBuffer = 8 << 30

func newCollectivePerf(t collectiveTest) *cobra.Command {
	r := collectiveRun{test: t, element: "float64"}
	cmd := &cobra.Command{
		Use:   t.name + " [flags]",
		Short: t.summary + ": the time of a call",
		Long: t.summary + `, and give the mean time of a call on the slowest rank.
It starts its ranks on this host. With --join it is one rank of a launcher's job.`,
		Example: fmt.Sprintf("  weft perf %s -n 4 --json\n  mpiexec -n 64 weft perf %[1]s --join", t.name),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	f := cmd.Flags()
	r.addJobFlags(cmd, 200*time.Millisecond)
	if t.want != nil {
		f.VarP(parsed[[]int]{&r.sizes, "SIZES", perf.ParseSizes}, "size", "S", "bytes in a vector or block, rounded up to whole elements: 64k, 8,1k, 8:1M, or all")
		f.StringVar(&r.element, "type", r.element, "the `TYPE` of element: float64, float32, bfloat16 or float16")
		f.BoolVar(&r.alloc, "alloc", false, "take the buffers from Endpoint.Alloc")
		complete(cmd, "type", slices.Sorted(maps.Keys(elementTypes))...)
	}
	f.VarP(parsed[int]{&r.iterations, "COUNT", parseIterations}, "iterations", "I", "calls to time (default: as many as fill --time)")
	f.StringVar(&r.join.Algorithms, "algorithms", "", "`ROWS` to put first in the table of algorithms, between semicolons")
	f.BoolVar(&r.table, "table", false, "print the table of algorithms, and measure nothing")
	f.BoolVar(&r.json, "json", false, "print one JSON object a line")
	return cmd
}

// addJobFlags adds the flags that say where the ranks run, and for how long.
func (r *collectiveRun) addJobFlags(cmd *cobra.Command, duration time.Duration) {
	f := cmd.Flags()
	f.SortFlags = false
	f.IntVarP(&r.ranks, "ranks", "n", 2, "how many processes to start")
	f.StringVarP(&r.join.Config.Provider, "provider", "p", "", "the providers, as a `LIST` in FI_PROVIDER's syntax (default: the fastest path)")
	f.DurationVar(&r.duration, "time", duration, "about how long to time each size for")
	f.BoolVar(&r.started, "join", false, "be one rank of the job that a launcher has started")
	f.BoolVar(&r.noPin, "no-pin", false, "leave the ranks to the scheduler, even if each could have a CPU")
	complete(cmd, "provider", providerNames()...)
}

func (r *collectiveRun) run(cmd *cobra.Command) error {
	if r.join.Algorithms == "" {
		r.join.Algorithms = param.Collectives.Get()
	}
	table, err := schedule.NewTable(r.join.Algorithms)
	if err != nil {
		return err
	}
	if r.table {
		_, err := fmt.Fprint(cmd.OutOrStdout(), table)
		return err
	}
	if elementTypes[r.element] == nil {
		return fmt.Errorf("--type is %q, and the types are %v", r.element, slices.Sorted(maps.Keys(elementTypes)))
	}
	return r.onRanks(cmd, r.rank)
}

// onRanks runs rank if this process is one, and else starts the ranks.
func (r *collectiveRun) onRanks(cmd *cobra.Command, rank func(*cobra.Command) error) error {
	if r.duration <= 0 {
		return fmt.Errorf("--time is %v, and must be positive", r.duration)
	}
	if r.started {
		return rank(cmd)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	j := launcher{ranks: r.ranks, noLabel: true, grace: time.Second, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
	return j.run(slices.Concat([]string{self}, os.Args[1:], []string{"--join"}))
}

func (r *collectiveRun) rank(cmd *cobra.Command) error {
	ctx, cancel := context.WithCancel(cmd.Context()) // as a program's would be
	defer cancel()
	pinned, err := r.pin()
	if err != nil {
		return err
	}
	g, err := weft.Join(ctx, r.join)
	if err != nil {
		return err
	}
	defer g.Close()
	if r.test.want == nil {
		r.sizes = []int{0}
	} else if r.sizes == nil {
		r.sizes = []int{8}
	}
	out := perfPrinter{out: cmd.OutOrStdout()}
	for _, size := range r.sizes {
		result, err := elementTypes[r.element](ctx, r, g, size)
		result.Pinned = pinned
		if err == nil && g.Rank() == 0 {
			if r.json {
				err = printJSON(out.out, collectiveResult{result, g.Size()})
			} else {
				err = out.result(result)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pin gives this rank a CPU, if the launcher says which of the host's it is and
// there is one for each.
func (r *collectiveRun) pin() (bool, error) {
	rank, rankErr := strconv.Atoi(os.Getenv("LOCAL_RANK"))
	ranks, ranksErr := strconv.Atoi(os.Getenv("LOCAL_WORLD_SIZE"))
	if r.noPin || rankErr != nil || ranksErr != nil || ranks > runtime.NumCPU() {
		return false, nil
	}
	return control.Pin(rank)
}

func measureAs[T ofi.Numeric](of func(int) T) measurer {
	return func(ctx context.Context, r *collectiveRun, g *weft.Group, size int) (result perf.Result, err error) {
		t, ranks, elem := r.test, g.Size(), len(weft.BytesOf(make([]T, 1)))
		count, blocks := (size+elem-1)/elem, map[bool]int{false: 1, true: ranks}
		result = perf.Result{Test: t.name, Provider: "self", API: "weft", Size: count * elem, Unit: "us", Checked: true}
		if p := g.Peer(ranks - 1); p != nil {
			result.Provider = p.Path()
		}
		if int64(result.Size)*int64(blocks[t.wideIn || t.wideOut]) > maxCollectiveBuffer {
			return result, fmt.Errorf("%d bytes on %d ranks needs a buffer of more than 8 GiB", result.Size, ranks)
		}
		var buffers [2][]T
		for i, n := range []int{count * blocks[t.wideIn], count * blocks[t.wideOut]} {
			if r.alloc {
				region, err := g.Endpoint().Alloc(n*elem, weft.RemoteRead)
				if err != nil {
					return result, err
				}
				defer region.Close()
				buffers[i] = weft.SliceOf[T](region.Bytes())
			} else {
				buffers[i] = make([]T, n)
			}
			own := of(g.Rank() + 1)
			for j := range buffers[i] {
				buffers[i][j] = own
			}
		}
		result.Iterations, result.Value, err = r.time(ctx, g, func(n int) error { return callRepeatedly(ctx, g, t.kind, buffers[0], buffers[1], n) })
		for block := 0; err == nil && count > 0 && block < blocks[t.wideOut]; block++ {
			want, got := of(t.want(ranks, block)), buffers[1][block*count:][:count]
			if i := slices.IndexFunc(got, func(x T) bool { return x != want }); i >= 0 {
				err = fmt.Errorf("element %d on rank %d is %v, and should be %v", block*count+i, g.Rank(), got[i], want)
			}
		}
		return result, err
	}
}

// time warms up, and returns how many calls it then timed, and the microseconds of one on the slowest rank.
func (r *collectiveRun) time(ctx context.Context, g *weft.Group, call func(n int) error) (iterations int, micros float64, err error) {
	timed := func(n int) (seconds float64) {
		err = errors.Join(err, weft.Barrier(ctx, g))
		start := time.Now()
		err = errors.Join(err, call(n))
		slowest := []float64{time.Since(start).Seconds()}
		err = errors.Join(err, weft.Allreduce(ctx, g, slowest, slowest, weft.Max))
		return slowest[0]
	}
	iterations = r.iterations
	timed(iterations/10 + 2)
	for n := 2; iterations == 0 && err == nil; n *= 4 {
		if seconds := timed(n); seconds >= r.duration.Seconds()/16 {
			iterations = max(int(float64(n)*r.duration.Seconds()/seconds), 3)
		}
	}
	if err == nil {
		micros = timed(iterations) * 1e6 / float64(iterations)
	}
	return iterations, micros, err
}
