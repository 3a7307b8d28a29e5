package faulttest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testprog"
)

const puppetVar = "WEFT_TEST_PUPPET"

// duplex joins two pipes.
type duplex struct {
	io.Reader
	io.WriteCloser
}

func TestMain(m *testing.M) {
	if os.Getenv(puppetVar) == "" {
		_ = flag.Set("test.parallel", "12") // most of these tests wait
		os.Exit(m.Run())
	}
	providers() // C libraries are the process's, so their pages are counted before any endpoint opens
	if err := rpc.Register(new(Puppet)); err != nil {
		panic(err)
	}
	rpc.ServeConn(duplex{os.Stdin, exiting{os.Stdout}})
}

// exiting ends a puppet whose test has gone.
type exiting struct{ io.Writer }

func (exiting) Close() error { os.Exit(0); return nil }

// process is a test's hold on a Puppet in another process.
type process struct {
	tb     testing.TB
	ctx    context.Context
	cmd    *exec.Cmd
	client *rpc.Client
	addr   string
}

// launch starts a process with no endpoint yet. It is killed when the test ends.
func launch(ctx context.Context, tb testing.TB, cloneflags uintptr, env ...string) *process {
	tb.Helper()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(append(os.Environ(), puppetVar+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0"), env...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: cloneflags, Pdeathsig: syscall.SIGKILL}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe() // Start fails if these did
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	p := &process{tb: tb, ctx: ctx, cmd: cmd, client: rpc.NewClient(duplex{out, in})}
	tb.Cleanup(p.kill)
	return p
}

// spawn starts a process with an endpoint.
func (s stage) spawn(o Options, env ...string) *process {
	s.Helper()
	return s.openIn(launch(s.ctx, s, 0, env...), o)
}

func (s stage) openIn(p *process, o Options) *process {
	s.Helper()
	p.addr = p.must("Open", Order{Options: s.complete(o)}).Addr
	s.Cleanup(p.kill) // before an endpoint opened earlier waits for a process that is stopped
	return p
}

// meet connects an endpoint in this process to p.
func (s stage) meet(e endpoint, p *process) side {
	s.Helper()
	near := s.connect(e, p.addr)
	p.must("Accept", Order{})
	return near
}

// meetAtLast is meet for an endpoint whose PeerTimeout is so short that a handshake on a
// busy host may outlast it.
func (s stage) meetAtLast(e endpoint, p *process) side {
	s.Helper()
	far, err := e.connect(s.ctx, p.addr)
	for errors.Is(err, weft.ErrPeerLost) && strings.Contains(err.Error(), "not reached in") && s.ctx.Err() == nil {
		far, err = e.connect(s.ctx, p.addr)
	}
	s.check(err)
	p.must("Accept", Order{})
	return side{s, e, far}
}

// begin calls a method of the Puppet. The function that it returns waits for it.
func (p *process) begin(method string, o Order) func() (Report, error) {
	var r Report
	call := p.client.Go("Puppet."+method, o, &r, nil)
	return func() (Report, error) {
		select {
		case <-call.Done:
			return r, call.Error
		case <-p.ctx.Done():
			_ = p.cmd.Process.Signal(syscall.SIGQUIT) // to show where it is stuck
			_ = p.cmd.Process.Signal(syscall.SIGCONT)
			_ = p.cmd.Wait()
			return Report{}, fmt.Errorf("%s in another process: %w", method, p.ctx.Err())
		}
	}
}

func (p *process) must(method string, o Order) Report {
	p.tb.Helper()
	return p.finish(p.begin(method, o))
}

func (p *process) finish(wait func() (Report, error)) Report {
	p.tb.Helper()
	r, err := wait()
	if err != nil {
		p.tb.Fatal(err)
	}
	return r
}

// talks checks that a small and a large message pass each way between near and p.
func (p *process) talks(near side) {
	p.tb.Helper()
	for _, size := range []int{100, 300_000} {
		b := Batch{Tag: 77, Size: size}
		wait := p.begin("Echo", Order{Batch: b})
		near.check(near.send(b))
		near.check(near.recv(b))
		p.finish(wait)
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// stop returns once every thread has stopped.
func (p *process) stop() { testprog.Stop(p.tb, p.cmd.Process.Pid) }

func (p *process) resume() { p.signal(syscall.SIGCONT) }

func (p *process) signal(sig syscall.Signal) {
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.tb.Fatal(err)
	}
}
