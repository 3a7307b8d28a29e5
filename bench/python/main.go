// Python is the Go twin of the scripts beside it, which ./compare runs. It prints what they do.
//
//	weft run -n 2 python allreduce SIZE...
//	weft run -n 2 python batch expose|alloc BLOCK_SIZE
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/weft/weft"
)

var ctx = context.Background()

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: python allreduce SIZE... | python batch expose|alloc BLOCK_SIZE")
	}
	g := must(weft.Join(ctx, weft.JoinConfig{}))
	defer g.Close()
	if os.Args[1] == "batch" {
		batch(g, os.Args[2], must(strconv.Atoi(os.Args[len(os.Args)-1])))
		return
	}
	for _, size := range os.Args[2:] {
		allreduce(g, must(strconv.Atoi(size)))
	}
}

func allreduce(g *weft.Group, size int) {
	data, calls := make([]float32, size/4), []int{3}
	var times []time.Duration
	for range 11 {
		check(weft.Barrier(ctx, g))
		start := time.Now()
		for range calls[0] {
			check(weft.Allreduce(ctx, g, data, data, weft.Sum))
		}
		times = append(times, time.Since(start)/time.Duration(calls[0]))
		calls[0] = max(2, int(30*time.Millisecond/times[len(times)-1]))
		check(weft.Broadcast(ctx, g, calls, 0))
	}
	if g.Rank() == 0 {
		fmt.Printf("%d %.2f\n", size, median(times[2:])*1e6)
	}
}

func batch(g *weft.Group, kind string, size int) {
	const blocks, stride, access = 100_000, 7919, weft.RemoteRead | weft.RemoteWrite
	pool, key := bytes.Repeat([]byte{1}, blocks*size), []weft.Key{0}
	switch {
	case g.Rank() == 1 && kind == "alloc":
		key[0] = must(g.Endpoint().Alloc(len(pool), access)).Key()
	case g.Rank() == 1:
		key[0] = must(g.Endpoint().Expose(pool, access)).Key()
	}
	check(weft.Broadcast(ctx, g, key, 1))
	if g.Rank() == 0 {
		extents := make([]weft.PoolExtent, blocks)
		for i := range extents {
			extents[i] = weft.PoolExtent{Local: int64(i * size), Remote: int64(i * stride % blocks * size), Len: int64(size)}
		}
		times := make([]time.Duration, 21)
		for i := range times {
			start := time.Now()
			check(g.Peer(1).StartWrite(must(weft.NewPoolBatch(key[0], pool, extents))).Wait(ctx))
			times[i] = time.Since(start)
		}
		fmt.Printf("%.2f\n", median(times)*1e3)
	}
	check(weft.Barrier(ctx, g))
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds()
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
