package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/control"
	"github.com/weft/weft/cmd/weft/internal/perf"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/param"
)

func init() { subcommands = append(subcommands, newPerf) }

// perfTests make further subcommands of perf. Each file adds its own, from init.
var perfTests []func() *cobra.Command

const perfPort = 47593

func newPerf() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "perf TEST",
		Short: "Measure latency, message rate and bandwidth",
		Long: `Measure a fabric between two processes. With no HOST, a test starts its other end itself and
pins the two to a CPU each. With a HOST, 'weft perf serve' must be running there.

By default a test goes through package ofi, with FI_THREAD_DOMAIN and manual progress, and injects
what is short enough. With --api weft it makes blocking calls with a context that can be cancelled,
and a window is one Exchange. A tenth as many iterations warm up first. The size is 8 bytes, or
1 MiB for bw. A buffer holds at most 16 GiB, and match posts at most 2^24 receives.

lat, read and fadd also give percentiles. Those come from a second pass of at most 131,072
iterations, in which each includes one reading of the clock. The main figure has none.

The tests that name a baseline run on this host alone, through package weft.`,
		Example: `  weft perf lat -p shm
  weft perf bw -p tcp -S 4k:4M --json
  weft perf read --exposed --api weft
  weft perf serve              on node1, and then elsewhere:
  weft perf rate node1`,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true}, // they are the missing test's
		RunE: func(cmd *cobra.Command, args []string) error {
			var names []string
			for _, sub := range cmd.Commands() {
				if !sub.Hidden && sub.Name() != "serve" {
					names = append(names, sub.Name())
				}
			}
			if len(args) == 0 {
				return fmt.Errorf("name a test: %s", strings.Join(names, ", "))
			}
			return fmt.Errorf("unknown test %q: want one of %s", args[0], strings.Join(names, ", "))
		},
	}
	for _, t := range perf.Tests {
		cmd.AddCommand(newPerfTest(t))
	}
	for _, test := range perfTests {
		cmd.AddCommand(test())
	}
	cmd.AddCommand(newPerfServe())
	return cmd
}

func newPerfTest(t perf.Test) *cobra.Command {
	plan := perf.Plan{Test: t.Name}
	var keyFile string
	var asJSON, noPin bool
	cmd := &cobra.Command{
		Use:     t.Name + " [flags] [HOST[:PORT]]",
		Aliases: []string{strings.ToUpper(t.Name)},
		Short:   t.Summary,
		Example: fmt.Sprintf("  weft perf %s -p tcp -I 10k\n  weft perf %[1]s --api weft --no-pin --json", t.Name),
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := readKey(keyFile)
			if err := errors.Join(err, plan.Validate(), param.Check()); err != nil {
				return err
			}
			var ctl *control.Conn
			if len(args) == 0 {
				plan.Pin = !noPin
				ctl, err = control.StartChild("perf", "serve", "--child", "--key-file", keyFile)
			} else {
				ctl, err = control.Dial("tcp", control.Address(args[0], perfPort), 0, param.PeerTimeout.Get())
			}
			if err != nil {
				return err
			}
			out := &perfPrinter{out: cmd.OutOrStdout(), status: cmd.ErrOrStderr(), json: asJSON, terminal: isTerminal(os.Stderr), shown: time.Now()}
			err = perf.Lead(ctl, plan, key, perf.Observer{Result: out.result, Progress: out.progress})
			out.wipe()
			return errors.Join(err, ctl.Close())
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVarP(&plan.Provider, "provider", "p", "", "the providers, as a `LIST` in FI_PROVIDER's syntax (default: the fastest path)")
	f.VarP(parsed[[]int]{&plan.Sizes, "SIZES", perf.ParseSizes}, "size", "S", "bytes in a message: 64k, a list 8,1k, doubles 8:1M, or all")
	f.VarP(parsed[int]{&plan.Iterations, "COUNT", parseIterations}, "iterations", "I", "iterations to time, rounded up to a multiple of 64 (default: by size)")
	f.StringVar(&plan.API, "api", "ofi", "the `PACKAGE` to go through: ofi or weft")
	if t.Remote() {
		f.BoolVar(&plan.Exposed, "exposed", false, "work on ordinary memory, not on memory from Alloc")
	}
	if t.Streams() {
		f.BoolVar(&plan.Cold, "cold", false, "go round 256 MiB of buffers, so that none is in a cache")
	}
	f.BoolVarP(&plan.Check, "check", "c", false, "check every byte, which slows the test")
	f.BoolVar(&noPin, "no-pin", false, "leave the two processes to the scheduler")
	f.StringVar(&keyFile, "key-file", "", keyFileHelp)
	f.BoolVar(&asJSON, "json", false, "print one JSON object a line")
	complete(cmd, "provider", providerNames()...)
	complete(cmd, "api", "ofi", "weft")
	return cmd
}

func parseIterations(text string) (int, error) {
	n, err := param.ParseCount(text)
	if err == nil && n == 0 {
		err = errors.New("want at least 1")
	}
	return int(n), err
}

const keyFileHelp = "a `FILE` with a secret that both ends must have (default: WEFT_SECRET or WEFT_SECRET_FILE, or else anyone gets in)"

// readKey returns nil if there is no file.
func readKey(file string) ([]byte, error) {
	if file == "" {
		return nil, nil
	}
	return admit.ReadSecret(file)
}

func newPerfServe() *cobra.Command {
	var keyFile string
	var child bool
	cmd := &cobra.Command{
		Use:     "serve [flags] [ADDRESS]",
		Short:   "Be the other end for tests from other hosts, one at a time",
		Long:    fmt.Sprintf("Be the other end for tests from other hosts, until interrupted. ADDRESS is every interface and\nport %d by default. The clients choose the tests and their options.", perfPort),
		Example: "  weft perf serve\n  weft perf serve --key-file secret 127.0.0.1:5000",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := readKey(keyFile)
			if err != nil {
				return err
			}
			if child {
				_ = perf.Follow(control.Parent(), key, true) // the parent prints the error
				return nil
			}
			return servePerf(control.Address(strings.Join(args, ""), perfPort), key, cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVar(&keyFile, "key-file", "", keyFileHelp)
	cmd.Flags().BoolVar(&child, "child", false, "")
	cmd.Flags().Lookup("child").Hidden = true
	return cmd
}

func servePerf(address string, key []byte, log io.Writer) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Fprintf(log, "listening on %s\n", l.Addr())
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		ctl := control.Over(conn)
		if err := perf.Follow(ctl, key, false); err != nil {
			fmt.Fprintf(log, "test with %s: %v\n", conn.RemoteAddr(), err)
		}
		ctl.Close()
	}
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// perfPrinter writes results to out, and progress to status.
type perfPrinter struct {
	out, status    io.Writer
	json, terminal bool
	headed         bool
	shown          time.Time // when something was last written
	dirty          int       // the length of the progress on the terminal's line
}

func (p *perfPrinter) progress(size, done, count int) {
	const pauseInALog = 5 * time.Second
	text := fmt.Sprintf("size %d: %d%% of %d iterations", size, done*100/count, count)
	if p.terminal {
		p.wipe()
		p.dirty, _ = fmt.Fprint(p.status, text)
	} else if time.Since(p.shown) >= pauseInALog {
		p.shown = time.Now()
		fmt.Fprintln(p.status, text)
	}
}

func (p *perfPrinter) wipe() {
	if p.dirty > 0 {
		fmt.Fprintf(p.status, "\r%*s\r", p.dirty, "")
		p.dirty = 0
	}
}

func (p *perfPrinter) result(r perf.Result) error {
	p.wipe()
	p.shown = time.Now()
	if p.json {
		return printJSON(p.out, r)
	}
	head := fmt.Sprintf("%-9s %-12s %11s %11s %12s", "test", "provider", "bytes", "iterations", r.Unit)
	row := fmt.Sprintf("%-9s %-12s %11d %11d %12.3f", r.Test, r.Provider, r.Size, r.Iterations, r.Value)
	if s := r.Spread; s != nil {
		head += fmt.Sprintf(" %9s %9s %9s %9s %9s", "p50", "p90", "p99", "p99.9", "max")
		row += fmt.Sprintf(" %9.3f %9.3f %9.3f %9.3f %9.3f", s.P50, s.P90, s.P99, s.P999, s.Max)
	}
	if !p.headed {
		p.headed, row = true, head+"\n"+row
	}
	_, err := fmt.Fprintln(p.out, row)
	return err
}
