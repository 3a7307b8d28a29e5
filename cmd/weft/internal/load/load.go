// Package load measures one server under several client processes. Each measurement is made
// twice: through package weft, and with a socket for each caller.
package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weft/weft/cmd/weft/internal/control"
)

// Service is what a server and its clients agree on.
type Service struct {
	Provider string // "shm" or "tcp"
	Sockets  bool   // a Unix or TCP socket for each caller, in place of Weft
	Listen   string // for the server; empty means loopback
	Largest  int    // the longest request
	Handlers int    // the goroutines that receive, in Weft's server

	Certificate, Key []byte // if set, TLS runs with these
	Secret           []byte // Weft's
	Cleartext        bool
}

// Client is the work of one process.
type Client struct {
	Callers int // goroutines
	Size    int
	OneWay  bool // requests get no reply; otherwise they are echoed
	Timed   bool // each call is timed
}

// Result is what some clients did.
type Result struct {
	Calls   int64
	Elapsed time.Duration
	P99     time.Duration // of those that were timed
}

// Rate returns calls a second.
func (r Result) Rate() float64 { return float64(r.Calls) / r.Elapsed.Seconds() }

// order is a child's task. It serves, unless it has an address to call.
type order struct {
	Service
	Client
	Address string
	WarmUp  time.Duration
}

// Process is a child that can serve or call.
type Process struct {
	PID int
	ctl *control.Conn
	in  *json.Decoder
}

// ChildCommand is the subcommand of perf that must call Child.
const ChildCommand = "load-child"

// Start starts a child, by way of a program such as unshare if prefix names one.
func Start(prefix ...string) (*Process, error) {
	ctl, err := control.StartChildUnder(prefix, "perf", ChildCommand)
	if err != nil {
		return nil, err
	}
	p := &Process{ctl: ctl, in: json.NewDecoder(ctl)}
	if err := p.in.Decode(&p.PID); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Close ends the child.
func (p *Process) Close() error { return p.ctl.Close() }

func (p *Process) tell(v any) error { return json.NewEncoder(p.ctl).Encode(v) }

// Run is one measurement.
type Run struct {
	Service
	Clients      []Client
	WarmUp, Span time.Duration
}

// Measure starts a server and the clients, and returns their sum.
func (r Run) Measure() (sum Result, err error) {
	var all []*Process
	for range 1 + len(r.Clients) {
		p, err := Start()
		if err != nil {
			return sum, err
		}
		defer p.Close()
		all = append(all, p)
	}
	return r.MeasureOn(all[0], all[1:])
}

// MeasureOn is Measure for children that have started, and have done nothing yet.
func (r Run) MeasureOn(server *Process, clients []*Process) (sum Result, err error) {
	var address string
	if err := errors.Join(server.tell(order{Service: r.Service}), server.in.Decode(&address)); err != nil {
		return sum, fmt.Errorf("starting the server: %w", err)
	}
	for i, p := range clients {
		err = errors.Join(err, p.tell(order{r.Service, r.Clients[i], address, r.WarmUp}))
	}
	for _, p := range clients {
		err = errors.Join(err, p.in.Decode(new(bool)))
	}
	began := time.Now()
	for _, p := range clients {
		err = errors.Join(err, p.tell(began.Add(r.Span)))
	}
	for _, p := range clients {
		var one Result
		err = errors.Join(err, p.in.Decode(&one))
		sum.Calls, sum.P99 = sum.Calls+one.Calls, max(sum.P99, one.P99)
	}
	sum.Elapsed = time.Since(began)
	return sum, err
}

// Child is the whole of a process that Start has started.
func Child() error {
	ctl := control.Parent()
	in, out := json.NewDecoder(ctl), json.NewEncoder(ctl)
	var o order
	if err := out.Encode(os.Getpid()); err != nil {
		return err
	}
	if in.Decode(&o) != nil { // it was only wanted for its namespace
		return nil
	}
	if o.Address != "" {
		return call(ctl.Context, o, in, out)
	}
	serve := serveWeft
	if o.Sockets {
		serve = serveSockets
	}
	address, err := serve(ctl.Context, o.Service)
	if err == nil {
		err = out.Encode(address)
	}
	if err == nil {
		<-ctl.Context.Done()
	}
	return err
}
