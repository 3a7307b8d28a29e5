package vethtest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testnet"
)

const (
	serverVar  = "WEFT_TEST_VETH_SERVER"
	maxMessage = 1 << 20
	sinkTag    = 1    // messages with it are not echoed
	sinkPort   = ":9" // in the server's own namespace
)

func TestMain(m *testing.M) {
	if os.Getenv(serverVar) != "" {
		log.Fatal(serve())
	}
	os.Exit(m.Run())
}

// serve is the other host. It reads a Config, prints its address and the key of a
// counter, echoes messages, and discards what comes to sinkPort.
func serve() error {
	var cfg weft.Config
	if err := json.NewDecoder(os.Stdin).Decode(&cfg); err != nil {
		return err
	}
	e, err := weft.Open(cfg)
	if err != nil {
		return err
	}
	counter, err := e.Expose(make([]byte, 8), weft.RemoteRead|weft.RemoteWrite)
	if err != nil {
		return err
	}
	sink, err := net.Listen("tcp", sinkPort)
	if err != nil {
		return err
	}
	go func() {
		for c, err := sink.Accept(); err == nil; c, err = sink.Accept() {
			go func() { _, _ = io.Copy(io.Discard, c) }()
		}
	}()
	fmt.Println(e.Addr(), uint64(counter.Key()))
	for range 8 {
		go func() {
			for buf := make([]byte, maxMessage); ; {
				if _, err := e.Recv(context.Background(), weft.Match{Tag: sinkTag}, buf); err != nil {
					log.Fatal(err)
				}
			}
		}()
	}
	for buf := make([]byte, maxMessage); ; {
		status, err := e.Recv(context.Background(), weft.Match{}, buf)
		if err == nil {
			err = status.From.Send(context.Background(), 0, buf[:status.Len])
		}
		if err != nil {
			return err
		}
	}
}

// hosts is this process and the server. Cable n joins device near<n>, at
// 10.0.<n>.1, to far<n>, at 10.0.<n>.2.
type hosts struct {
	t      testing.TB
	server *exec.Cmd
	stdin  io.Writer
	stdout io.Reader
	secret []byte
	addr   string
	end    *weft.Endpoint
	peer   *weft.Peer
	key    weft.Key
}

func newHosts(t testing.TB, cables int) *hosts {
	h := &hosts{t: t, secret: []byte("a secret that both ends have"), server: exec.Command("/proc/self/exe")}
	h.server.Env, h.server.Stderr = append(os.Environ(), serverVar+"=1"), os.Stderr
	h.server.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	h.stdin, _ = h.server.StdinPipe()
	h.stdout, _ = h.server.StdoutPipe()
	h.check(h.server.Start())
	t.Cleanup(func() {
		_ = h.server.Process.Kill()
		_ = h.server.Wait()
	})
	for n := range cables {
		h.near("ip link add near%d type veth peer name far%[1]d netns %d", n, h.server.Process.Pid)
		h.near("ip addr add 10.0.%d.1/24 dev near%[1]d", n)
		h.near("ip link set near%d up", n)
		h.far("ip addr add 10.0.%d.2/24 dev far%[1]d", n)
		h.far("ip link set far%d up", n)
	}
	for _, run := range []func(string, ...any){h.near, h.far} {
		run("nft add table ip t ; add chain ip t in { type filter hook input priority 0 ; }")
	}
	return h
}

func (h *hosts) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *hosts) near(format string, args ...any) {
	h.t.Helper()
	testnet.Run(h.t, fmt.Sprintf(format, args...))
}

func (h *hosts) far(format string, args ...any) {
	h.t.Helper()
	h.near("nsenter -n -t %d %s", h.server.Process.Pid, fmt.Sprintf(format, args...))
}

// filter adds an nftables rule for what arrives at either host.
func (h *hosts) filter(rule string) {
	h.near("nft add rule ip t in %s", rule)
	h.far("nft add rule ip t in %s", rule)
}

func (h *hosts) unfilter() {
	h.near("nft flush chain ip t in")
	h.far("nft flush chain ip t in")
}

func (h *hosts) dial(near, far weft.Config) error {
	near.Secret, far.Secret = h.secret, h.secret
	h.check(json.NewEncoder(h.stdin).Encode(map[string]any{"Address": far.Address, "Provider": far.Provider, "Rails": far.Rails, "Secret": far.Secret, "Insecure": true}))
	_, err := fmt.Fscan(bufio.NewReader(h.stdout), &h.addr, &h.key)
	h.check(err)
	h.end = h.open(near)
	h.peer, err = h.end.Connect(h.t.Context(), h.addr)
	return err
}

func (h *hosts) open(cfg weft.Config) *weft.Endpoint {
	cfg.Insecure = true // as the far host is
	e, err := weft.Open(cfg)
	h.check(err)
	h.t.Cleanup(func() { e.Close() })
	return e
}

// separate makes cable 0 carry each packet by itself, and not a train whole.
func (h *hosts) separate() {
	h.near("ip link set near0 gso_max_segs 1")
	h.far("ip link set far0 gso_max_segs 1")
}

// limit puts a bottleneck on cable n, each way.
func (h *hosts) limit(n int, rate string) {
	h.near("tc qdisc add dev near%d root tbf rate %s burst 64k latency 10ms", n, rate)
	h.far("tc qdisc add dev far%d root tbf rate %s burst 64k latency 10ms", n, rate)
}

// traffic keeps messages and atomics flowing, and checks that each happens once.
type traffic struct {
	*hosts
	echoed  atomic.Int64 // bytes
	stall   atomic.Int64 // the longest that an atomic took
	stopped atomic.Bool
	working sync.WaitGroup
}

func (h *hosts) flow() *traffic {
	f := &traffic{hosts: h}
	for _, work := range []func(context.Context) error{f.echoes, f.atomics} {
		f.working.Go(func() {
			if err := work(h.t.Context()); err != nil {
				h.t.Error(err)
			}
		})
	}
	h.t.Cleanup(f.stop)
	return f
}

func (f *traffic) echoes(ctx context.Context) error {
	source := rand.NewChaCha8([32]byte{})
	rng := rand.New(source)
	sent, got := make([]byte, maxMessage), make([]byte, maxMessage)
	_, _ = source.Read(sent)
	for i := uint64(0); !f.stopped.Load(); i++ {
		binary.LittleEndian.PutUint64(sent, i)
		message := sent[:8+rng.IntN(maxMessage>>(4*rng.IntN(4))-8)]
		if err := f.peer.Send(ctx, 0, message); err != nil {
			return err
		}
		if n, err := f.peer.Recv(ctx, 0, got); err != nil || !bytes.Equal(got[:n], message) {
			return fmt.Errorf("message %d of %d bytes came back changed, with %d: %w", i, len(message), n, err)
		}
		f.echoed.Add(int64(len(message)))
	}
	return nil
}

func (f *traffic) atomics(ctx context.Context) error {
	for want := uint64(0); !f.stopped.Load(); want++ {
		began := time.Now()
		if got, err := f.peer.FetchAdd(ctx, f.key, 0, 1); err != nil || got != want {
			return fmt.Errorf("atomic %d found %d: %w", want, got, err)
		}
		f.stall.Store(max(f.stall.Load(), int64(time.Since(began))))
	}
	return nil
}

func (f *traffic) stop() {
	f.stopped.Store(true)
	f.working.Wait()
}

func (f *traffic) until(what string, done func() bool) {
	f.t.Helper()
	for began := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if f.t.Failed() || time.Since(began) > time.Minute {
			f.t.Fatalf("waiting until %s: %+v", what, f.peer.Stats())
		}
	}
}

// carry waits until n more bytes have been echoed.
func (f *traffic) carry(n int64) {
	f.t.Helper()
	n += f.echoed.Load()
	f.until("traffic flows", func() bool { return f.echoed.Load() >= n })
}
