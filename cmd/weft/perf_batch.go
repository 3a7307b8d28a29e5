package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/perf"
	"github.com/weft/weft/internal/param"
)

func init() { perfTests = append(perfTests, newBatchPerf) }

// batchRun is the settings of `weft perf batch`.
type batchRun struct {
	ownerPlan
	sizes          []int
	blocks, rounds int
	json           bool
}

// batchResult compares a batch with its baselines. Speeds are the medians of the rounds, in MB/s.
type batchResult struct {
	perf.Result
	Blocks     int     `json:"blocks"`
	Contiguous float64 `json:"contiguous"`    // one transfer of the same bytes
	Gather     float64 `json:"gather"`        // a bare loop that copies the same blocks within the process
	Start      float64 `json:"start_percent"` // the time that starting it takes, of the whole
	Prepare    float64 `json:"prepare_ms"`
}

func newBatchPerf() *cobra.Command {
	r := batchRun{ownerPlan: ownerPlan{Pool: 1 << 30}, sizes: []int{4 << 10, 16 << 10, 64 << 10}, blocks: 100_000, rounds: 3}
	cmd := &cobra.Command{
		Use:   "batch [flags]",
		Short: "Read and write scattered blocks, beside one contiguous transfer",
		Long: `Read and write blocks that lie at random in a pool on each side, as one prepared batch. Beside it, move the
same number of bytes contiguously, and copy the same blocks with a bare loop. Every byte is checked once.`,
		Example: "  weft perf batch -p tcp -S 4k\n  weft perf batch --exposed --blocks 10k --pool 64M --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if slices.Min(r.sizes) < 8 || slices.Max(r.sizes) > r.Pool {
				return fmt.Errorf("a block must have from 8 bytes to the pool's %d", r.Pool)
			}
			return r.withOwner(cmd.Context(), func(o *owner) error { return r.run(cmd, o) })
		},
	}
	f := cmd.Flags()
	r.addFlags(cmd)
	f.VarP(parsed[[]int]{&r.sizes, "SIZES", perf.ParseSizes}, "size", "S", "bytes in a block: 64k, a list 8,1k, or doubles 8:1M")
	f.Var(parsed[int]{&r.blocks, "COUNT", parseIterations}, "blocks", "blocks in the batch; past the pool's, they repeat")
	f.Var(parsed[int]{&r.Pool, "SIZE", parsePool}, "pool", "bytes in each side's pool; three are allocated in all")
	f.VarP(parsed[int]{&r.rounds, "COUNT", parseIterations}, "iterations", "I", "rounds to time")
	f.BoolVar(&r.Exposed, "exposed", false, "work on ordinary memory, not on memory from Alloc")
	f.BoolVar(&r.json, "json", false, "print one JSON object a line")
	return cmd
}

func parsePool(text string) (int, error) {
	n, err := param.ParseSize(text)
	if err == nil && (n < 8 || n > 16<<30) {
		err = errors.New("want from 8 bytes to 16 GiB")
	}
	return int(n), err
}

func (r *batchRun) run(cmd *cobra.Command, o *owner) error {
	out, pool, spare := cmd.OutOrStdout(), make([]byte, r.Pool), stamped(make([]byte, r.Pool))
	if !r.json {
		fmt.Fprintf(out, "%-12s %-9s %7s %8s %9s %11s %6s %9s %6s %8s\n", "test", "provider", "bytes", "blocks", "MB/s", "contiguous", "times", "gather", "times", "start %")
	}
	for _, size := range r.sizes {
		extents, began := r.scatter(size), time.Now()
		batch, err := weft.NewPoolBatch(o.Key, pool, extents)
		if err != nil {
			return err
		}
		prepare := time.Since(began)
		if err := o.verify(batch, pool, spare, extents); err != nil {
			return err
		}
		for _, test := range []string{"batch-read", "batch-write"} {
			result, err := r.measure(o, test, batch, pool, spare, extents)
			if err != nil {
				return err
			}
			result.Prepare = prepare.Seconds() * 1e3
			if r.json {
				err = printJSON(out, result)
			} else {
				_, err = fmt.Fprintf(out, "%-12s %-9s %7d %8d %9.0f %11.0f %6.2f %9.0f %6.2f %8.3f\n", test, result.Provider, size, r.blocks,
					result.Value, result.Contiguous, result.Value/result.Contiguous, result.Gather, result.Value/result.Gather, result.Start)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// scatter pairs each slot of the local pool with one of the peer's, and takes them in a random order.
// With more blocks than slots, a pair comes again. Those extents overlap, but write the same bytes.
func (r *batchRun) scatter(size int) []weft.PoolExtent {
	random, slots := rand.New(rand.NewPCG(1, 2)), r.Pool/size
	local, remote, extents := random.Perm(slots), random.Perm(slots), make([]weft.PoolExtent, r.blocks)
	for i := range extents {
		extents[i] = weft.PoolExtent{Local: int64(local[i%slots] * size), Remote: int64(remote[i%slots] * size), Len: int64(size)}
	}
	return extents
}

// stamped gives each word of pool its own offset.
func stamped(pool []byte) []byte {
	for at := 0; at+8 <= len(pool); at += 8 {
		binary.LittleEndian.PutUint64(pool[at:], uint64(at))
	}
	return pool
}

// verify has the owner's pool hold want, and reads the batch from it. It then spoils that pool,
// and checks that writing the batch puts each block back.
func (o *owner) verify(batch *weft.Batch, pool, want []byte, extents []weft.PoolExtent) error {
	clear(pool)
	if err := o.peer.Write(o.ctx, o.Key, 0, want); err != nil {
		return err
	}
	if err := o.peer.StartRead(batch).Wait(o.ctx); err != nil {
		return err
	}
	err := errors.Join(o.peer.Write(o.ctx, o.Key, 0, pool), o.peer.StartWrite(batch).Wait(o.ctx), o.peer.Read(o.ctx, o.Key, 0, pool))
	for i, x := range extents {
		if err == nil && !slices.Equal(pool[x.Remote:][:x.Len], want[x.Remote:][:x.Len]) {
			err = fmt.Errorf("block %d changed on its way there and back", i)
		}
	}
	return err
}

func (r *batchRun) measure(o *owner, test string, batch *weft.Batch, pool, spare []byte, extents []weft.PoolExtent) (batchResult, error) {
	start, whole := o.peer.StartRead, o.peer.Read
	if test == "batch-write" {
		start, whole = o.peer.StartWrite, o.peer.Write
	}
	var starts []float64
	speeds, err := medians(r.rounds, float64(batch.Len())/1e6, func() error {
		began := time.Now()
		request := start(batch)
		started := time.Since(began)
		err := request.Wait(o.ctx)
		starts = append(starts, 100*started.Seconds()/time.Since(began).Seconds())
		return err
	}, func() error {
		return inPools(o.ctx, whole, o.Key, pool, batch.Len())
	}, func() error {
		for _, x := range extents {
			copy(pool[x.Local:][:x.Len], spare[x.Remote:])
		}
		return nil
	})
	if err != nil {
		return batchResult{}, err
	}
	result := o.result(test, int(extents[0].Len), r.rounds, speeds[0], "MB/s")
	result.Checked = true
	return batchResult{Result: result, Blocks: r.blocks, Contiguous: speeds[1], Gather: speeds[2], Start: median(starts)}, nil
}

// inPools moves n bytes in as few contiguous transfers as the pool allows.
func inPools(ctx context.Context, move func(context.Context, weft.Key, int64, []byte) error, key weft.Key, pool []byte, n int64) error {
	for ; n > 0; n -= int64(len(pool)) {
		if err := move(ctx, key, 0, pool[:min(n, int64(len(pool)))]); err != nil {
			return err
		}
	}
	return nil
}
