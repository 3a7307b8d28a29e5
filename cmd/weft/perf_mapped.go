package main

import (
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/perf"
)

func init() { perfTests = append(perfTests, newMappedPerf) }

// mappedResult is the speed of several goroutines together, beside that of one.
type mappedResult struct {
	perf.Result
	Goroutines int     `json:"goroutines"`
	One        float64 `json:"one"`
}

func newMappedPerf() *cobra.Command {
	plan := ownerPlan{NoPin: true}
	var asJSON bool
	size, goroutines, iterations := 1<<20, 2, 2000
	cmd := &cobra.Command{
		Use:     "mapped [flags]",
		Short:   "Read a region from several goroutines on one endpoint, beside one goroutine",
		Example: "  weft perf mapped\n  weft perf mapped -g 8 -S 64k --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if goroutines > 16<<30/size {
				return errors.New("the goroutines' buffers would take over 16 GiB")
			}
			plan.Pool = size * goroutines
			return plan.withOwner(cmd.Context(), func(o *owner) error {
				pool := make([]byte, plan.Pool)
				reads := func(n int) func() error { return func() error { return o.readAtOnce(pool[:n*size], size, iterations) } }
				rates, err := medians(5, float64(size)*float64(iterations)/1e6, reads(goroutines), reads(1))
				if err != nil {
					return err
				}
				r := mappedResult{o.result("mapped", size, iterations, rates[0]*float64(goroutines), "MB/s"), goroutines, rates[1]}
				if asJSON {
					return printJSON(cmd.OutOrStdout(), r)
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%-9s %-12s %11s %10s %10s %10s %6s\n%-9s %-12s %11d %10d %10.0f %10.0f %6.2f\n",
					"test", "provider", "bytes", "goroutines", r.Unit, "one alone", "times", r.Test, r.Provider, size, goroutines, r.Value, r.One, r.Value/r.One)
				return err
			})
		},
	}
	plan.addFlags(cmd)
	f := cmd.Flags()
	f.VarP(parsed[int]{&size, "SIZE", parsePool}, "size", "S", "bytes in a read")
	f.VarP(parsed[int]{&goroutines, "COUNT", parseIterations}, "goroutines", "g", "how many read at once")
	f.VarP(parsed[int]{&iterations, "COUNT", parseIterations}, "iterations", "I", "reads by each, in each of five rounds")
	f.BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// readAtOnce has a goroutine for each size bytes of pool read them count times.
func (o *owner) readAtOnce(pool []byte, size, count int) error {
	errs := make([]error, len(pool)/size)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() {
			var err error
			for n := 0; n < count && err == nil; n++ {
				err = o.peer.Read(o.ctx, o.Key, int64(i*size), pool[i*size:][:size])
			}
			errs[i] = err
		})
	}
	all.Wait()
	return errors.Join(errs...)
}
