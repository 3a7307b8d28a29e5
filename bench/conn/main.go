// Conn measures weftnet beside a Unix socket, between two processes: bare, and
// under net/http and gRPC.
//
//	conn [-rounds N] [-time D] [CASE...]
//
// The two take turns, and each one's second-best round counts: on a virtual
// machine, two CPUs share a cache in some rounds and not in others.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

// The program is a server when this gives it a network, a case and a directory.
const serverVar = "CONN_BENCH_SERVER"

func main() {
	log.SetFlags(0)
	serveIfAsked()
	rounds := flag.Int("rounds", 7, "how many turns each side takes")
	span := flag.Duration("time", 200*time.Millisecond, "how long each turn lasts")
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(cases), func(c workload) bool {
		return flag.NArg() > 0 && !slices.Contains(flag.Args(), c.name)
	})
	if len(chosen) < flag.NArg() || *rounds < 1 {
		log.Fatalf("want at least one round, and cases from %v", cases)
	}
	for _, c := range chosen {
		rates := map[string][]float64{}
		for range *rounds {
			for _, network := range []string{"weft", "unix"} {
				rate, err := measure(network, c, *span)
				if err != nil {
					log.Fatalf("%s on %s: %v", c.name, network, err)
				}
				rates[network] = append(rates[network], rate)
			}
		}
		ours, theirs := secondBest(rates["weft"]), secondBest(rates["unix"])
		scale, unit := 1e-3, "k/s"
		if c.size >= 32<<10 {
			scale, unit = float64(c.size)*1e-9, "GB/s"
		}
		fmt.Printf("%-12s weft %-8.4g unix %-8.4g %-5s %.2fx\n", c.name, ours*scale, theirs*scale, unit, ours/theirs)
	}
}

func secondBest(rates []float64) float64 {
	slices.Sort(rates)
	return rates[max(len(rates)-2, 0)]
}

// serveIfAsked prints an address, and serves there until standard input ends.
func serveIfAsked() {
	words := strings.SplitN(os.Getenv(serverVar), " ", 3)
	if len(words) < 3 {
		return
	}
	l, err := listen(words[0], words[2])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(l.Addr())
	c := cases[slices.IndexFunc(cases, func(c workload) bool { return c.name == words[1] })]
	go func() { log.Fatal(c.serve(l, c.size)) }()
	_, _ = io.Copy(io.Discard, os.Stdin) // either outcome means that the client has gone
	os.Exit(0)
}

func listen(network, dir string) (net.Listener, error) {
	if network == "unix" {
		return net.Listen(network, filepath.Join(dir, "socket"))
	}
	e, err := weft.Open(weft.Config{})
	if err != nil {
		return nil, err
	}
	return weftnet.Listen(e)
}

// measure starts a server, and returns the calls a second that its clients make.
func measure(network string, c workload, span time.Duration) (rate float64, err error) {
	dir, err := os.MkdirTemp("", "conn")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	address, stop, err := startServer(network + " " + c.name + " " + dir)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	dial := func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) }
	if network == "weft" {
		e, err := weft.Open(weft.Config{NoListen: true})
		if err != nil {
			return 0, err
		}
		defer e.Close()
		dial = func(ctx context.Context) (net.Conn, error) { return weftnet.Dial(ctx, e, address) }
	}
	call, hangUp, err := c.connect(dial, c.size)
	if err != nil {
		return 0, err
	}
	defer hangUp()
	if _, err := repeat(call, c.callers, span/4); err != nil {
		return 0, err
	}
	return repeat(call, c.callers, span)
}

func startServer(role string) (address string, stop func() error, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), serverVar+"="+role), os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return "", nil, err
	}
	stop = func() error { return errors.Join(stdin.Close(), cmd.Wait()) }
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return "", nil, errors.Join(err, stop())
	}
	return strings.TrimSpace(line), stop, nil
}

// repeat has several goroutines make calls in growing batches, so that reading
// the clock costs nothing.
func repeat(call func(n int) error, callers int, span time.Duration) (float64, error) {
	var wg sync.WaitGroup
	counts, errs := make([]int, callers), make([]error, callers)
	start := time.Now()
	for i := range callers {
		wg.Go(func() {
			for errs[i] == nil && time.Since(start) < span {
				batch := 1 + counts[i]/8
				counts[i], errs[i] = counts[i]+batch, call(batch)
			}
		})
	}
	wg.Wait()
	total := 0
	for _, n := range counts {
		total += n
	}
	return float64(total) / time.Since(start).Seconds(), errors.Join(errs...)
}
