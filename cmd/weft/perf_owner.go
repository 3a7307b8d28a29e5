package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/control"
	"github.com/weft/weft/cmd/weft/internal/perf"
)

// The tests of batches, mapped reads and borrowed buffers share their other end: a second
// process that owns a region, and echoes messages.

func init() {
	perfTests = append(perfTests, func() *cobra.Command {
		return &cobra.Command{Use: "owner", Hidden: true, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error { return beOwner(control.Parent()) }}
	})
}

// ownerPlan is what the owner is told.
type ownerPlan struct {
	Provider       string
	Pool           int
	Exposed, NoPin bool
}

// ownerAddress is its answer.
type ownerAddress struct {
	Addr string
	Key  weft.Key
}

// owner is the first process's hold on it.
type owner struct {
	ownerAddress
	plan   ownerPlan
	ctx    context.Context
	ep     *weft.Endpoint
	peer   *weft.Peer
	pinned bool
}

func (p *ownerPlan) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVarP(&p.Provider, "provider", "p", "", "the providers, as a `LIST` in FI_PROVIDER's syntax (default: the fastest path)")
	if !p.NoPin {
		f.BoolVar(&p.NoPin, "no-pin", false, "leave the two processes to the scheduler")
	}
	complete(cmd, "provider", providerNames()...)
}

func (p *ownerPlan) open(cpu int) (ep *weft.Endpoint, pinned bool, err error) {
	if !p.NoPin {
		pinned, err = control.Pin(cpu)
		if err != nil {
			return nil, false, err
		}
	}
	ep, err = weft.Open(weft.Config{Provider: p.Provider})
	return ep, pinned, err
}

// withOwner starts the owner, and runs test against it.
func (p *ownerPlan) withOwner(ctx context.Context, test func(*owner) error) (err error) {
	ctl, err := control.StartChild("perf", "owner") // before this process is pinned, which a child would inherit
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ctl.Close()) }()
	o := &owner{plan: *p, ctx: ctx}
	o.ep, o.pinned, err = p.open(0)
	if err != nil {
		return err
	}
	defer o.ep.Close()
	if err := errors.Join(json.NewEncoder(ctl).Encode(p), json.NewDecoder(ctl).Decode(&o.ownerAddress)); err != nil {
		return err
	}
	o.peer, err = o.ep.Connect(ctx, o.Addr)
	if err != nil {
		return err
	}
	return test(o)
}

func beOwner(ctl *control.Conn) error {
	var p ownerPlan
	if json.NewDecoder(ctl).Decode(&p) != nil {
		return nil //nolint:nilerr // the parent has failed, and says why
	}
	ep, _, err := p.open(1)
	if err != nil {
		return err
	}
	defer ep.Close()
	var region *weft.Region
	if p.Exposed {
		region, err = ep.Expose(make([]byte, p.Pool), weft.RemoteRead|weft.RemoteWrite)
	} else {
		region, err = ep.Alloc(p.Pool, weft.RemoteRead|weft.RemoteWrite)
	}
	if err != nil {
		return err
	}
	stamped(region.Bytes())
	if err := json.NewEncoder(ctl).Encode(ownerAddress{ep.Addr(), region.Key()}); err != nil {
		return err
	}
	if err := echoRuns(ctl.Context, ep); ctl.Context.Err() == nil && !errors.Is(err, weft.ErrPeerLost) {
		return err
	}
	return nil
}

func (o *owner) result(test string, size, iterations int, value float64, unit string) perf.Result {
	memory := "alloc"
	if o.plan.Exposed {
		memory = "exposed"
	}
	return perf.Result{Test: test, Provider: o.peer.Path(), API: "weft", Size: size, Iterations: iterations, Value: value, Unit: unit, Memory: memory, Pinned: o.pinned}
}

// medians runs the loops in turn, so that a change in the machine's load meets them all. It
// returns the median rate of each, where one run does so much work.
func medians(rounds int, work float64, loops ...func() error) ([]float64, error) {
	rates := make([][]float64, len(loops))
	for range rounds {
		for i, loop := range loops {
			began := time.Now()
			if err := loop(); err != nil {
				return nil, err
			}
			rates[i] = append(rates[i], work/max(time.Since(began).Seconds(), 1e-9))
		}
	}
	middles := make([]float64, len(loops))
	for i := range loops {
		middles[i] = median(rates[i])
	}
	return middles, nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
