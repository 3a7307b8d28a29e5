// Heat finds the steady temperature of a square plate whose top edge is hot.
//
//	heat [-size N] [-tolerance T]
//	weft run -n 4 heat
//	mpiexec -n 4 heat
//
// Each rank owns a band of rows. In each step it swaps its outer rows with its
// neighbours and averages, and an allreduce tells all ranks whether to go on. The
// answer has the same bits on any number of ranks.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"math"

	"github.com/weft/weft"
)

const (
	hot              = 100
	tagHalo weft.Tag = 0
)

func main() {
	log.SetFlags(0)
	size := flag.Int("size", 128, "the points on each side of the plate")
	tolerance := flag.Float64("tolerance", 0.001, "stop once no point changes by more in a step")
	flag.Parse()
	if err := run(context.Background(), *size, *tolerance); err != nil {
		log.Fatal(err)
	}
}

// band is some rows of the plate, within a border of one point: the plate's edge,
// or a copy of a neighbour's outer row.
type band struct {
	points      []float64
	rows, width int
}

// newBand returns a rank's rows. Their numbers differ by at most one.
func newBand(size, rank, ranks int) band {
	b := band{rows: size*(rank+1)/ranks - size*rank/ranks, width: size + 2}
	b.points = make([]float64, (b.rows+2)*b.width)
	for x := 0; rank == 0 && x < b.width; x++ {
		b.points[x] = hot
	}
	return b
}

func (b band) row(y int) []float64 { return b.points[y*b.width:][:b.width] }
func (b band) owned() []float64    { return b.points[b.width:][:b.rows*b.width] }

func run(ctx context.Context, size int, tolerance float64) error {
	g, err := weft.Join(ctx, weft.JoinConfig{})
	if err != nil {
		return err
	}
	defer g.Close()
	if size < g.Size() || !(tolerance > 0) {
		return fmt.Errorf("-size must be at least %d, the number of ranks, and -tolerance above 0", g.Size())
	}

	now, next := newBand(size, g.Rank(), g.Size()), newBand(size, g.Rank(), g.Size())
	steps := 0
	for change := []float64{math.Inf(1)}; change[0] > tolerance; steps++ {
		if err := swapHalos(ctx, g, now); err != nil {
			return err
		}
		change[0] = relax(next, now)
		// A maximum is exact. A sum would round differently on another number of ranks.
		if err := weft.Allreduce(ctx, g, change, change, weft.Max); err != nil {
			return err
		}
		now, next = next, now
	}
	return report(ctx, g, now, size, steps)
}

// swapHalos needs no goroutines, and no care over who sends first.
func swapHalos(ctx context.Context, g *weft.Group, b band) error {
	sends, recvs := make([]weft.Outgoing, 0, 2), make([]weft.Incoming, 0, 2)
	swap := func(neighbour *weft.Peer, outer, border int) {
		if neighbour != nil { // or else this is the plate's edge
			sends = append(sends, weft.Outgoing{To: neighbour, Tag: tagHalo, Data: weft.BytesOf(b.row(outer))})
			recvs = append(recvs, weft.Incoming{Match: weft.Match{From: neighbour, Tag: tagHalo}, Buf: weft.BytesOf(b.row(border))})
		}
	}
	swap(g.Peer(g.Rank()-1), 1, 0)
	swap(g.Peer(g.Rank()+1), b.rows, b.rows+1)
	return g.Endpoint().Exchange(ctx, sends, recvs)
}

// relax sets each point to the mean of its neighbours, and returns the largest change.
func relax(next, now band) (change float64) {
	for y := 1; y <= now.rows; y++ {
		above, row, below, out := now.row(y-1), now.row(y), now.row(y+1), next.row(y)
		for x := 1; x < now.width-1; x++ {
			out[x] = (above[x] + below[x] + row[x-1] + row[x+1]) / 4
			change = max(change, math.Abs(out[x]-row[x]))
		}
	}
	return change
}

// report gathers the plate on rank 0, which describes it.
func report(ctx context.Context, g *weft.Group, b band, size, steps int) error {
	if g.Rank() != 0 {
		return weft.Gatherv(ctx, g, b.owned(), nil, 0)
	}
	plate, bands := newBand(size, 0, 1), make([][]float64, g.Size())
	for rank := range bands {
		bands[rank] = plate.owned()[size*rank/g.Size()*plate.width : size*(rank+1)/g.Size()*plate.width]
	}
	if err := weft.Gatherv(ctx, g, b.owned(), bands, 0); err != nil {
		return err
	}
	middle := (size + 1) / 2
	fmt.Printf("%d steps, centre %.3f, SHA-256 %x\n", steps, plate.row(middle)[middle], sha256.Sum256(weft.BytesOf(plate.owned())))
	return nil
}
