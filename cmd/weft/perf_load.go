package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/load"
	"github.com/weft/weft/cmd/weft/internal/perf"
	"github.com/weft/weft/internal/param"
)

func init() {
	perfTests = append(perfTests, newServerPerf, newEncryptedPerf, newBesidePerf, newFlowsPerf, func() *cobra.Command {
		return &cobra.Command{Use: load.ChildCommand, Hidden: true, RunE: func(*cobra.Command, []string) error { return load.Child() }}
	})
}

// bulkSize is the length of a message that streams.
const bulkSize = 1 << 20

// loadTest is what the tests of a loaded server share.
type loadTest struct {
	span      time.Duration
	rounds    int
	providers []string
	json      bool
	out       io.Writer
	headed    bool
}

// comparison is one line of their output.
type comparison struct {
	Test     string  `json:"test"`
	Work     string  `json:"work"`
	Unit     string  `json:"unit"`
	Weft     float64 `json:"weft"`
	Baseline float64 `json:"baseline"`
	Against  string  `json:"against"`
}

func (t *loadTest) command(name, short string, span time.Duration, run func() error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [flags]", Short: short, Example: "  weft perf " + name + " --json", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			t.out = cmd.OutOrStdout()
			if t.span <= 0 || t.rounds < 1 {
				return errors.New("--time and --rounds must be more than 0")
			}
			for _, p := range t.providers {
				if p != "shm" && p != "tcp" {
					return fmt.Errorf("provider %q has no socket to compare with: want shm or tcp", p)
				}
			}
			if err := param.Check(); err != nil {
				return err
			}
			return run()
		}}
	f := cmd.Flags()
	f.SortFlags = false
	f.DurationVar(&t.span, "time", span, "the `DURATION` of each measurement")
	f.IntVar(&t.rounds, "rounds", 1, "the `COUNT` of turns that each side takes; the median is shown")
	f.BoolVar(&t.json, "json", false, "print one JSON object a line")
	return cmd
}

func (t *loadTest) onProviders(cmd *cobra.Command) {
	cmd.Flags().StringSliceVarP(&t.providers, "provider", "p", []string{"shm", "tcp"}, "a `LIST` of shm and tcp")
}

// compare measures the two in turn, and prints their medians.
func (t *loadTest) compare(c comparison, ours, theirs func() (float64, error)) error {
	var samples [2][]float64
	for range t.rounds {
		for i, measure := range []func() (float64, error){ours, theirs} {
			value, err := measure()
			if err != nil {
				return fmt.Errorf("%s: %w", c.Work, err)
			}
			samples[i] = append(samples[i], value)
		}
	}
	c.Weft, c.Baseline = slices.Sorted(slices.Values(samples[0]))[t.rounds/2], slices.Sorted(slices.Values(samples[1]))[t.rounds/2]
	if t.json {
		return printJSON(t.out, c)
	}
	if !t.headed {
		t.headed = true
		fmt.Fprintf(t.out, "%-36s %12s %12s %7s  %s\n", c.Unit, "weft", "baseline", "ratio", "against")
	}
	_, err := fmt.Fprintf(t.out, "%-36s %12.1f %12.1f %7.2f  %s\n", c.Work, c.Weft, c.Baseline, c.Weft/c.Baseline, c.Against)
	return err
}

// besideSockets compares a run with the same on a socket for each caller.
func (t *loadTest) besideSockets(c comparison, run load.Run, value func(load.Result) float64) error {
	run.Span, run.WarmUp = t.span, t.span/4
	if c.Against == "" {
		c.Against = map[string]string{"shm": "Unix sockets", "tcp": "net.Conn"}[run.Provider]
	}
	measure := func(sockets bool) func() (float64, error) {
		return func() (float64, error) {
			run.Sockets = sockets
			result, err := run.Measure()
			return value(result), err
		}
	}
	return t.compare(c, measure(false), measure(true))
}

func defaultHandlers() int { return 4 * runtime.GOMAXPROCS(0) }

func megabytes(r load.Result) float64 { return r.Rate() * bulkSize / 1e6 }

func newServerPerf() *cobra.Command {
	var t loadTest
	var clients, callers []int
	var handlers int
	sizes := []int{64, 64 << 10, 1 << 20}
	cmd := t.command("server", "Call one echo server from many processes, beside a socket for each caller", 400*time.Millisecond, func() error {
		if len(clients) == 0 || len(callers) == 0 || min(slices.Min(clients), slices.Min(callers), handlers) < 1 || slices.Min(sizes) < 8 {
			return errors.New("each count must be at least 1, and each size at least 8")
		}
		for _, provider := range t.providers {
			for _, size := range sizes {
				service := load.Service{Provider: provider, Largest: size, Handlers: handlers}
				if err := t.serverGrid(service, clients, callers); err != nil {
					return err
				}
			}
		}
		return nil
	})
	t.onProviders(cmd)
	f := cmd.Flags()
	f.VarP(parsed[[]int]{&sizes, "SIZES", perf.ParseSizes}, "size", "S", "bytes in a request and in its reply")
	f.IntSliceVar(&clients, "clients", []int{1, 4, 16}, "a `LIST` of numbers of client processes")
	f.IntSliceVar(&callers, "callers", []int{1, 4, 64}, "a `LIST` of numbers of goroutines in each")
	f.IntVar(&handlers, "handlers", defaultHandlers(), "the `COUNT` of goroutines that receive in Weft's server")
	f.Lookup("handlers").DefValue = "4 for each processor"
	return cmd
}

func (t *loadTest) serverGrid(service load.Service, clients, callers []int) error {
	for _, processes := range clients {
		for _, goroutines := range callers {
			c := comparison{Test: "server", Unit: "calls/s", Work: fmt.Sprintf("%s, %d B, %d x %d callers", service.Provider, service.Largest, processes, goroutines)}
			run := load.Run{Service: service, Clients: slices.Repeat([]load.Client{{Callers: goroutines, Size: service.Largest}}, processes)}
			if err := t.besideSockets(c, run, load.Result.Rate); err != nil {
				return err
			}
		}
	}
	return nil
}

// streaming is a client that keeps the link full of long messages.
var streaming = load.Client{Callers: 16, Size: bulkSize, OneWay: true}

func newEncryptedPerf() *cobra.Command {
	var t loadTest
	return t.command("encrypted", "Stream 1 MiB messages under TLS, beside one crypto/tls connection", 2*time.Second, func() error {
		run := load.Run{Service: load.Service{Provider: "tcp", Largest: bulkSize, Handlers: 4}, Span: t.span, WarmUp: t.span / 4}
		if err := run.Encrypt(); err != nil {
			return err
		}
		measure := func(sockets bool, callers int) func() (float64, error) {
			return func() (float64, error) {
				run.Sockets, run.Clients = sockets, []load.Client{{Callers: callers, Size: bulkSize, OneWay: true}}
				result, err := run.Measure()
				return megabytes(result), err
			}
		}
		c := comparison{Test: "encrypted", Unit: "MB/s", Against: "crypto/tls"}
		for _, callers := range []int{1, 4} {
			c.Work = fmt.Sprintf("tcp, 1 MiB, %d in flight", callers)
			if err := t.compare(c, measure(false, callers), measure(true, 1)); err != nil {
				return err
			}
		}
		return nil
	})
}

func newBesidePerf() *cobra.Command {
	var t loadTest
	cmd := t.command("beside", "Time one peer's 8-byte round trips while another streams 1 MiB messages", time.Second, func() error {
		for _, provider := range t.providers {
			c := comparison{Test: "beside", Unit: "us, 99th percentile", Work: provider + ", 8 B beside 1 MiB"}
			run := load.Run{
				Service: load.Service{Provider: provider, Largest: bulkSize, Handlers: 2},
				Clients: []load.Client{{Callers: 1, Size: 8, Timed: true}, {Callers: 1, Size: bulkSize, OneWay: true}},
			}
			if err := t.besideSockets(c, run, func(r load.Result) float64 { return r.P99.Seconds() * 1e6 }); err != nil {
				return err
			}
		}
		return nil
	})
	t.onProviders(cmd)
	return cmd
}

func newFlowsPerf() *cobra.Command {
	var t loadTest
	var rate string
	cmd := t.command("flows", "Stream to one peer over a network that caps each flow, beside iperf3 -P 8", 2*time.Second, func() error {
		network, err := load.NewCapped(rate)
		if err != nil {
			return err
		}
		defer network.Close()
		run := load.Run{
			Service: load.Service{Provider: "tcp", Largest: bulkSize, Handlers: streaming.Callers, Secret: []byte(rand.Text())},
			Clients: []load.Client{streaming}, WarmUp: time.Second, Span: t.span,
		}
		for _, how := range []string{"in the clear", "encrypted"} {
			run.Cleartext = how != "encrypted"
			c := comparison{Test: "flows", Unit: "MB/s", Work: fmt.Sprintf("%s a flow, %s", rate, how), Against: "iperf3 -P 8"}
			err = errors.Join(err, t.compare(c, func() (float64, error) {
				result, err := network.Measure(run)
				return megabytes(result), err
			}, func() (float64, error) {
				bytes, err := network.Iperf(8, run.WarmUp, run.Span)
				return bytes / 1e6, err
			}))
		}
		return err
	})
	cmd.Long = cmd.Short + ".\nIt makes two network namespaces of its own, and needs Linux, util-linux, iproute2, iperf3,\nand root or user namespaces."
	cmd.Flags().StringVar(&rate, "rate", "1gbit", "each flow's `RATE`, as tc writes it")
	return cmd
}
