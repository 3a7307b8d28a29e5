package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/perf"
	"github.com/weft/weft/internal/collective/schedule"
)

func init() { perfTests = append(perfTests, newTune) }

const (
	tunedSegment = "256KiB"
	// keepWithin keeps noise from cutting the table into a row for each size: an algorithm stays until another is this much faster.
	keepWithin = 1.1
)

// tuning holds the microseconds of a call by collective, then by algorithm, then by size.
type tuning map[schedule.Kind]map[string][]float64

func newTune() *cobra.Command {
	r := collectiveRun{sizes: []int{8, 512, 4 << 10, 64 << 10, 1 << 20}}
	cmd := &cobra.Command{
		Use:   "tune [flags]",
		Short: "Write the table of collective algorithms for this machine",
		Long: `Time every algorithm of the six collectives that weft perf measures, and print the
fastest as rows for WEFT_COLLECTIVES or JoinConfig.Algorithms.
It starts its ranks on this host. With --join it is one rank of a launcher's job.`,
		Example: "  weft perf tune -n 8 > table\n  WEFT_COLLECTIVES=\"$(cat table)\" weft run -n 8 ./program",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return r.onRanks(cmd, r.tune) },
	}
	r.addJobFlags(cmd, 20*time.Millisecond)
	cmd.Flags().VarP(parsed[[]int]{&r.sizes, "SIZES", perf.ParseSizes}, "size", "S", "bytes in a vector or block")
	return cmd
}

func (r *collectiveRun) tune(cmd *cobra.Command) error {
	if _, err := r.pin(); err != nil {
		return err
	}
	job, err := weft.Join(cmd.Context(), r.join)
	if err != nil {
		return err
	}
	defer job.Close()
	r.sizes = slices.Compact(slices.Sorted(slices.Values(r.sizes)))
	unsuited, err := unsuitedAlgorithms(cmd.Context(), job)
	times := tuning{}
	for _, t := range collectiveTests {
		r.test, times[t.kind] = t, map[string][]float64{}
		for _, name := range schedule.Algorithms(t.kind) {
			if err == nil && !slices.Contains(unsuited, name) {
				times[t.kind][name], err = r.timeAlgorithm(cmd.Context(), job, name)
			}
		}
	}
	if err != nil || job.Rank() != 0 {
		return err
	}
	return times.write(cmd.OutOrStdout(), job.Size(), r.sizes)
}

// unsuitedAlgorithms returns those that a table would pass over in this job, so that their times would be another's.
func unsuitedAlgorithms(ctx context.Context, g *weft.Group) ([]string, error) {
	var greetings []*weft.Request
	for rank := range g.Size() {
		if p := g.Peer(rank); p != nil { // it has a path only once it is connected
			greetings = append(greetings, p.StartSend(0, nil), p.StartRecv(0, nil))
		}
	}
	err, near := weft.WaitAll(ctx, greetings...), []int{1}
	for rank := range g.Size() {
		if p := g.Peer(rank); p != nil && p.Path() == "shm" {
			near[0]++
		}
	}
	err = errors.Join(err, weft.Allreduce(ctx, g, near, near, weft.Max))
	switch near[0] {
	case 1:
		return []string{"hosts", "shared", "caches"}, err
	case g.Size():
		return []string{"hosts"}, err
	}
	return []string{"shared", "caches"}, err
}

func (r *collectiveRun) timeAlgorithm(ctx context.Context, job *weft.Group, name string) (micros []float64, err error) {
	g, err := job.WithAlgorithms(ctx, fmt.Sprint(r.test.kind, " * * ", name, " ", tunedSegment))
	if err != nil {
		return nil, err
	}
	defer g.Close()
	sizes := r.sizes
	if r.test.want == nil {
		sizes = []int{0}
	}
	for _, size := range sizes {
		result, err := elementTypes["float64"](ctx, r, g, size)
		if err != nil {
			return nil, fmt.Errorf("%s by %s: %w", r.test.name, name, err)
		}
		micros = append(micros, result.Value)
	}
	return micros, nil
}

// write prints a row for each run of sizes that one algorithm is the fastest for.
func (t tuning) write(w io.Writer, ranks int, sizes []int) error {
	var text strings.Builder
	fmt.Fprintf(&text, "# The fastest algorithms on %d ranks, and their time for a call at the largest size measured.\n", ranks)
	for _, kind := range slices.Sorted(maps.Keys(t)) {
		names := slices.Sorted(maps.Keys(t[kind]))
		row := func(name, most string, at int) {
			fmt.Fprintf(&text, "%-14v %-5d %-9s %-14s %s # %.3g us\n", kind, ranks, most, name, tunedSegment, t[kind][name][at])
		}
		chosen, measured := "", len(t[kind][names[0]])
		for i := range measured {
			best := slices.MinFunc(names, func(a, b string) int { return cmp.Compare(t[kind][a][i], t[kind][b][i]) })
			if i > 0 && t[kind][chosen][i] <= keepWithin*t[kind][best][i] {
				continue
			}
			if i > 0 {
				row(chosen, strconv.Itoa(int(math.Sqrt(float64(sizes[i-1])*float64(sizes[i])))), i-1)
			}
			chosen = best
		}
		row(chosen, "*", measured-1)
	}
	_, err := io.WriteString(w, text.String())
	return err
}
