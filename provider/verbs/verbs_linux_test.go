//go:build amd64 || arm64

package verbs

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link/verbs"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testprog"
	"github.com/weft/weft/ofi"
)

const (
	roleVar = "WEFT_TEST_ROLE"
	large   = 256 << 10
)

func TestMain(m *testing.M) {
	switch os.Getenv(roleVar) {
	case "":
		os.Exit(m.Run())
	case "target":
		target()
	case "explainer":
		_, err := ofi.GetInfo("", "", 0, &ofi.Info{Fabric: ofi.FabricAttr{ProvName: "verbs"}})
		fmt.Println(err)
		e := must(weft.Open(weft.Config{}))
		must(e.Connect(context.Background(), must(weft.Open(weft.Config{})).Addr()))
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func needAdapter(t *testing.T) context.Context {
	err := verbs.Providers[0].Usable()
	testenv.Adapter(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func open(t *testing.T, cfg weft.Config) *weft.Endpoint {
	cfg.PeerTimeout = time.Minute
	e, err := weft.Open(cfg)
	check(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// target exposes a region, says where, and closes it when it gets a message.
func target() {
	e := must(weft.Open(weft.Config{Provider: "verbs", PeerTimeout: time.Minute}))
	r := must(e.Expose(make([]byte, large), weft.RemoteRead|weft.RemoteWrite))
	fmt.Println(e.Addr(), r.Key())
	from := must(e.Recv(context.Background(), weft.Match{}, nil)).From
	r.Close()
	_ = from.Send(context.Background(), 0, r.Bytes())
	<-from.Done()
}

func TestARegionIsReachedWhileItsOwnerIsStoppedAndNotOnceItIsClosed(t *testing.T) {
	ctx := needAdapter(t)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVar+"=target"), os.Stderr
	out := must(cmd.StdoutPipe())
	check(t, cmd.Start())
	defer func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }()
	var addr string
	var key weft.Key
	must(fmt.Fscan(out, &addr, &key))
	p, err := open(t, weft.Config{Provider: "verbs"}).Connect(ctx, addr)
	check(t, err)

	whileStopped := func(f func() error) error {
		testprog.Stop(t, cmd.Process.Pid)
		defer cmd.Process.Signal(syscall.SIGCONT) //nolint:errcheck // the next call would fail
		return f()
	}
	data, got := random(large), make([]byte, large)
	for leased := false; !leased; {
		for range 50 {
			check(t, p.Read(ctx, key, 0, got[:8]))
		}
		brief, cancel := context.WithTimeout(ctx, time.Second)
		leased = whileStopped(func() error { return p.Read(brief, key, 0, got[:8]) }) == nil
		cancel()
	}
	check(t, whileStopped(func() error { return errors.Join(p.Write(ctx, key, 0, data), p.Read(ctx, key, 0, got)) }))
	if !bytes.Equal(got, data) {
		t.Error("what was written was not read back")
	}

	check(t, p.Send(ctx, 0, nil))
	for err == nil {
		err = p.Write(ctx, key, 0, data)
	}
	if !errors.Is(err, weft.ErrAccess) {
		t.Errorf("a write that raced with Close: %v", err)
	}
	if err := p.Write(ctx, key, 0, make([]byte, large)); !errors.Is(err, weft.ErrAccess) {
		t.Errorf("a write after Close: %v", err)
	}
	if _, err := p.Recv(ctx, 0, got); err != nil || !bytes.Equal(got, data) {
		t.Errorf("the closed region changed, or the connection broke: %v", err)
	}
}

// The sizes are inline, eager, in segments and one-sided. The last are sent until
// the adapter has pinned both buffers, which shows that it moved the bytes itself.
func TestEveryWayCarriesAMessage(t *testing.T) {
	ctx := needAdapter(t)
	for _, provider := range []string{"verbs", "verbs;ofi_rxd"} {
		far := open(t, weft.Config{Provider: provider, Secret: []byte("a secret that both ends have")})
		p, err := open(t, weft.Config{Provider: provider, Secret: []byte("a secret that both ends have")}).Connect(ctx, far.Addr())
		check(t, err)
		if p.Path() != provider {
			t.Errorf("%s took the path %s", provider, p.Path())
		}
		carry := func(data, got []byte) {
			sent := make(chan error)
			go func() { sent <- p.Send(ctx, 0, data) }()
			_, err := far.Recv(ctx, weft.Match{}, got)
			check(t, errors.Join(err, <-sent))
			if !bytes.Equal(data, got) {
				t.Errorf("%s changed a message of %d bytes", provider, len(data))
			}
		}
		for _, n := range []int{8, 16 << 10, 100 << 10} {
			carry(random(n), make([]byte, n))
		}
		data, got := random(large), make([]byte, large)
		for before := pinned(t); provider == "verbs" && pinned(t) < before+2*large; clear(got) {
			carry(data, got)
		}
	}
}

func pinned(t *testing.T) (n int) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "VmPin:")
	_, err := fmt.Sscan(rest, &n)
	check(t, err)
	return n << 10
}

func TestVerbsComesBeforeTCPWhereBothSidesHaveIt(t *testing.T) {
	ctx := needAdapter(t)
	for far, want := range map[string]string{"^shm": "verbs", "tcp": "tcp"} {
		p, err := open(t, weft.Config{Provider: "^shm"}).Connect(ctx, open(t, weft.Config{Provider: far}).Addr())
		check(t, err)
		if p.Path() != want {
			t.Errorf("a peer with %s was reached by %s", far, p.Path())
		}
	}
}

// explain returns why a process that script starts as "$0" has no verbs. That
// process also checks that it works without.
func explain(t *testing.T, script string) string {
	cmd := exec.Command("sh", "-ec", script, must(os.Executable()))
	cmd.Env = append(os.Environ(), roleVar+"=explainer")
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("%v: %s%s", err, out, &complaints)
	}
	return string(out)
}

func wantRemedy(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q does not mention %q", got, text)
		}
	}
}

func TestAMissingLibraryHasItsRemedy(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/libibverbs.so.1", nil, 0o600))
	wantRemedy(t, explain(t, `LD_LIBRARY_PATH='`+dir+`' "$0"`), "libibverbs.so.1", "install libibverbs1")
}

func needGuest(t *testing.T) {
	needAdapter(t)
	if os.Getenv("WEFT_TEST_GUEST") == "" {
		t.Skip("it changes the host, so it runs only in the guest of .ci/rdma-vm")
	}
}

func TestALowLockedMemoryLimitHasItsRemedy(t *testing.T) {
	needGuest(t)
	wantRemedy(t, explain(t, `ulimit -l 64; setpriv --bounding-set -ipc_lock "$0"`), "limit is 64 KiB", "ulimit -l unlimited")
}

func TestAPortThatIsDownHasItsRemedy(t *testing.T) {
	needGuest(t)
	got := explain(t, `trap 'ip link set rdma0 up' EXIT; ip link set rdma0 down; "$0"`)
	wantRemedy(t, got, "port 1 of rxe0 is down", "ip link set")
}
