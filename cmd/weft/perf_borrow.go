package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/perf"
)

func init() { perfTests = append(perfTests, newBorrowPerf) }

// borrowResult is the latency of a borrowed buffer, beside that of a plain message of 8 bytes.
type borrowResult struct {
	perf.Result
	Plain float64 `json:"plain"`
}

func newBorrowPerf() *cobra.Command {
	var plan ownerPlan
	var asJSON bool
	sizes, iterations := []int{8, 4 << 10, 4 << 20}, 0
	cmd := &cobra.Command{
		Use:   "borrow [flags]",
		Short: "Send borrowed buffers back and forth: half the round trip, beside a plain message's",
		Long: `Borrow a buffer, send it, and receive and release the one that comes back. Beside it, do the same with
plain messages of 8 bytes. Filling and reading the buffer is the program's work, and is not timed.`,
		Example: "  weft perf borrow -S 4M\n  weft perf borrow -p tcp --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return plan.withOwner(cmd.Context(), func(o *owner) error {
				for i, size := range sizes {
					r, err := o.measureBorrowed(size, iterations)
					switch {
					case err != nil:
					case asJSON:
						err = printJSON(cmd.OutOrStdout(), r)
					default:
						if i == 0 {
							fmt.Fprintf(cmd.OutOrStdout(), "%-9s %-12s %11s %11s %10s %10s %6s\n", "test", "provider", "bytes", "iterations", r.Unit, "plain 8 B", "times")
						}
						_, err = fmt.Fprintf(cmd.OutOrStdout(), "%-9s %-12s %11d %11d %10.3f %10.3f %6.2f\n", r.Test, r.Provider, size, r.Iterations, r.Value, r.Plain, r.Value/r.Plain)
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	plan.addFlags(cmd)
	f := cmd.Flags()
	f.VarP(parsed[[]int]{&sizes, "SIZES", perf.ParseSizes}, "size", "S", "bytes in a buffer: 64k, a list 8,1k, or doubles 8:1M")
	f.VarP(parsed[int]{&iterations, "COUNT", parseIterations}, "iterations", "I", "round trips in each of five rounds (default: by provider)")
	f.BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// echoRun is what the owner is asked to echo. It goes before each run, under tagRun.
type echoRun struct {
	Count, Size int64
	Borrowed    bool
}

const (
	tagRun weft.Tag = iota
	tagEcho
)

func (o *owner) measureBorrowed(size, count int) (borrowResult, error) {
	if count == 0 && o.peer.Path() == "shm" {
		count = 100_000
	} else if count == 0 {
		count = 200
	}
	loop := func(run echoRun) func() error {
		return func() error {
			order, _ := binary.Append(nil, binary.LittleEndian, run) // it has a fixed size
			return errors.Join(o.peer.Send(o.ctx, tagRun, order), run.play(o.ctx, o.ep, o.peer, 0))
		}
	}
	rates, err := medians(5, 2*float64(count), loop(echoRun{int64(count), int64(size), true}), loop(echoRun{int64(count), 8, false}))
	if err != nil {
		return borrowResult{}, err
	}
	result := o.result("borrow", size, count, 1e6/rates[0], "us")
	result.Memory = ""
	return borrowResult{result, 1e6 / rates[1]}, nil
}

// echoRuns is the owner's part.
func echoRuns(ctx context.Context, ep *weft.Endpoint) error {
	for {
		var run echoRun
		order := make([]byte, binary.Size(run))
		status, err := ep.Recv(ctx, weft.Match{Tag: tagRun}, order)
		if err == nil {
			_, err = binary.Decode(order, binary.LittleEndian, &run)
		}
		if err == nil {
			err = run.play(ctx, ep, status.From, 1)
		}
		if err != nil {
			return err
		}
	}
}

// play sends and receives in turn. Side 0 sends first.
func (run echoRun) play(ctx context.Context, ep *weft.Endpoint, peer *weft.Peer, side int64) (err error) {
	plain := make([]byte, 8)
	for turn := int64(0); turn < 2*run.Count && err == nil; turn++ {
		switch sends := turn%2 == side; {
		case !run.Borrowed && sends:
			err = peer.Send(ctx, tagEcho, plain)
		case !run.Borrowed:
			_, err = peer.Recv(ctx, tagEcho, plain)
		case sends:
			err = sendNumbered(ctx, peer, int(run.Size), numberOf(turn))
		default:
			err = recvNumbered(ctx, ep, peer, int(run.Size), numberOf(turn))
		}
	}
	return err
}

// numberOf returns the first byte of a turn's buffer, or 0 if that is left alone. Only the first
// turns are numbered, since each touch moves a cache line that is the program's, not the message's.
func numberOf(turn int64) byte {
	if turn < 255 {
		return byte(turn + 1)
	}
	return 0
}

func sendNumbered(ctx context.Context, peer *weft.Peer, size int, number byte) error {
	b, err := peer.Borrow(size)
	if err != nil {
		return err
	}
	if size > 0 && number != 0 {
		b.Bytes()[0] = number
	}
	return peer.SendBuffer(ctx, tagEcho, b)
}

func recvNumbered(ctx context.Context, ep *weft.Endpoint, peer *weft.Peer, size int, number byte) error {
	b, _, err := ep.RecvBuffer(ctx, weft.Match{Tag: tagEcho, From: peer}, size)
	if err != nil {
		return err
	}
	if got := b.Bytes(); len(got) != size || size > 0 && number != 0 && got[0] != number {
		err = errors.New("a buffer arrived changed")
	}
	b.Release()
	return err
}
