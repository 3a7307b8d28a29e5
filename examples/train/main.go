// Train fits a linear model by data-parallel gradient descent, and survives the loss of ranks.
//
//	weft run -n 4 train
//	weft run -n 4 --restarts 1 train -kill 2@100,0@200
//
// Every rank has the whole model. When a call fails, the survivors grow the group back, and
// the rank that is furthest on gives its model to the rest. A step's data depends only on the
// step and the rank, so the answer has the same bits as that of an undisturbed run.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft"
)

const (
	features  = 64
	batchSize = 32
	rate      = 0.05
)

// model is all the state of the job.
type model struct {
	Steps   int64
	Loss    float64
	Weights [features]float64
}

func main() {
	log.SetFlags(0)
	steps := flag.Int64("steps", 300, "how many steps to train for")
	kill := flag.String("kill", "", "ranks that kill themselves, and when, as `RANK@STEP,...`")
	flag.Parse()
	if err := run(context.Background(), *steps, strings.Split(*kill, ",")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, steps int64, kills []string) error {
	g, err := weft.Join(ctx, weft.JoinConfig{})
	if err != nil {
		return err
	}
	defer func() { g.Close() }()
	if slices.Contains(g.Replaced(), g.Rank()) {
		kills = nil
	}
	var m model
	for {
		err := train(ctx, g, &m, steps, kills)
		if err == nil {
			break
		}
		if !errors.Is(err, weft.ErrPeerLost) {
			return err
		}
		next, err := g.Grow(ctx)
		if err != nil {
			return err
		}
		g.Close()
		g = next
	}
	if g.Rank() == 0 {
		fmt.Printf("%d steps: loss %.6g, weights %.8x\n", m.Steps, m.Loss, sha256.Sum256(fmt.Append(nil, m.Weights)))
	}
	return nil
}

func train(ctx context.Context, g *weft.Group, m *model, steps int64, kills []string) error {
	if err := catchUp(ctx, g, m); err != nil {
		return err
	}
	for m.Steps < steps {
		if slices.Contains(kills, fmt.Sprint(g.Rank(), "@", m.Steps)) {
			die()
		}
		// A call that fails leaves its output undefined, so the model changes only afterwards.
		sums := gradient(m, g.Rank())
		if err := weft.Allreduce(ctx, g, sums, sums, weft.Sum); err != nil {
			return err
		}
		samples := float64(batchSize * g.Size())
		for i := range m.Weights {
			m.Weights[i] -= rate * sums[i] / samples
		}
		m.Steps, m.Loss = m.Steps+1, sums[features]/samples
	}
	return nil
}

// catchUp gives every rank the latest model. A replacement has none, and the step that
// failed may have succeeded on some of the survivors.
func catchUp(ctx context.Context, g *weft.Group, m *model) error {
	all, latest := make([]int64, g.Size()), []model{*m}
	if err := weft.Allgather(ctx, g, []int64{m.Steps}, all); err != nil {
		return err
	}
	if err := weft.Broadcast(ctx, g, latest, slices.Index(all, slices.Max(all))); err != nil {
		return err
	}
	*m = latest[0]
	if g.Rank() == 0 && len(g.Replaced()) > 0 {
		log.Printf("ranks %v were replaced; going on from step %d", g.Replaced(), m.Steps)
	}
	return nil
}

// gradient returns the sums of the gradient, and then of the loss, over a rank's next batch.
func gradient(m *model, rank int) []float64 {
	data, sums := rand.New(rand.NewPCG(uint64(m.Steps), uint64(rank))), make([]float64, features+1)
	for range batchSize {
		var x [features]float64
		miss := 0.1 * data.NormFloat64()
		for i := range x {
			x[i] = data.NormFloat64()
			miss += (m.Weights[i] - float64(i%7)) * x[i] // the true weights are 0 to 6
		}
		for i := range x {
			sums[i] += miss * x[i]
		}
		sums[features] += miss * miss
	}
	return sums
}

// die ends the process as a crash would, with no word to the other ranks.
func die() {
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Kill()
	}
	if err != nil {
		log.Fatal(err)
	}
	select {}
}
