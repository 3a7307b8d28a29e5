//go:build amd64 || arm64

package libfabric

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/testing/fitest"
	"github.com/weft/weft/internal/testing/testcert"
	"github.com/weft/weft/internal/testing/testprog"
	"github.com/weft/weft/ofi"
)

const (
	linkName = "libfabric"
	prefix   = linkName + ":"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func openOn(t *testing.T, provider string) *weft.Endpoint {
	t.Helper()
	e, err := weft.Open(weft.Config{Provider: provider, PeerTimeout: time.Minute})
	check(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

// greet sends a message between two new endpoints, and returns the path.
func greet(t *testing.T, provider string) string {
	t.Helper()
	ctx, a, b := testContext(t), openOn(t, provider), openOn(t, provider)
	peer, err := a.Connect(ctx, b.Addr())
	check(t, err)
	check(t, peer.Send(ctx, 1, []byte("hello")))
	got := make([]byte, 5)
	must(b.Recv(ctx, weft.Match{Tag: 1}, got))
	if string(got) != "hello" {
		t.Errorf("received %q", got)
	}
	return peer.Path()
}

const (
	addressVariable = "WEFT_TEST_LIBFABRIC_ADDRESS"
	largest         = 5<<20 + 3
)

// echo is a second process. It opens a region, and sends back what it gets.
func echo(t *testing.T, e *weft.Endpoint, address string) {
	ctx, buf := testContext(t), make([]byte, largest)
	peer, region := must(e.Connect(ctx, address)), must(e.Expose(make([]byte, largest), weft.RemoteRead|weft.RemoteWrite))
	check(t, peer.Send(ctx, weft.Tag(region.Key()), nil))
	for {
		n, err := peer.Recv(ctx, 1, buf)
		if err != nil {
			return
		}
		check(t, peer.Send(ctx, 1, buf[:n]))
	}
}

type remote struct {
	*weft.Peer
	key     weft.Key
	process *os.Process
}

// withEchoes runs a test on each provider, with n other processes.
func withEchoes(t *testing.T, providers string, n int, test func(*testing.T, context.Context, []remote)) {
	for _, provider := range fitest.Providers(providers) {
		t.Run(provider, func(t *testing.T) {
			fitest.Need(t, provider)
			e, ctx := openOn(t, prefix+provider), testContext(t)
			if address := os.Getenv(addressVariable); address != "" {
				echo(t, e, address)
				return
			}
			var remotes []remote
			for range n {
				cmd := fitest.Child(t, addressVariable+"="+e.Addr())
				cmd.Stderr, cmd.Cancel = os.Stderr, e.Close
				cmd.WaitDelay = time.Minute
				check(t, cmd.Start())
				t.Cleanup(func() { _ = cmd.Wait() }) // some are killed
				hello := must(e.Recv(ctx, weft.Match{Ignore: ^weft.Tag(0)}, nil))
				remotes = append(remotes, remote{hello.From, weft.Key(hello.Tag), cmd.Process})
			}
			test(t, ctx, remotes)
		})
	}
}

func (r remote) exercise(ctx context.Context, size int) error {
	sent, echoed, read := make([]byte, size), make([]byte, size), make([]byte, size)
	rand.Read(sent)
	if err := r.Send(ctx, 1, sent); err != nil {
		return err
	}
	_, err := r.Recv(ctx, 1, echoed)
	if err = errors.Join(err, r.Write(ctx, r.key, 0, sent), r.Read(ctx, r.key, 0, read)); err == nil && (!bytes.Equal(sent, echoed) || !bytes.Equal(sent, read)) {
		return fmt.Errorf("%d bytes came back changed", size)
	}
	return err
}

func TestPeersShareAnEndpointAndFailApart(t *testing.T) {
	withEchoes(t, "tcp,shm,sockets", 3, func(t *testing.T, ctx context.Context, remotes []remote) {
		var all sync.WaitGroup
		for _, r := range remotes {
			all.Go(func() {
				for _, size := range []int{0, 1, 4 << 10, 64<<10 + 1, largest} {
					if err := r.exercise(ctx, size); err != nil {
						t.Error(err)
					}
				}
			})
		}
		all.Wait()

		stopped, running := remotes[0], remotes[1]
		testprog.Stop(t, stopped.process.Pid)
		written := make(chan error)
		go func() { written <- stopped.Write(ctx, stopped.key, 0, make([]byte, largest)) }()
		check(t, running.exercise(ctx, largest))
		check(t, stopped.process.Kill())
		if err := <-written; !errors.Is(err, weft.ErrPeerLost) {
			t.Errorf("a write to a process that was killed gave %v", err)
		}
		check(t, running.exercise(ctx, largest))
	})
}

// overOldTCP reports whether r is reached by a tcp that crashes if it is closed in the middle of a read.
func overOldTCP(r remote) bool {
	var major, minor int
	must(fmt.Sscanf(must(fi.Version()), "%d.%d", &major, &minor))
	return r.Path() == prefix+"tcp" && major == 1 && minor < 18
}

func TestLargeTransfersGoByTheProvidersReads(t *testing.T) {
	withEchoes(t, "tcp,shm", 1, func(t *testing.T, ctx context.Context, remotes []remote) {
		r := remotes[0]
		if overOldTCP(r) {
			for range 5 { // the first would come before any RMA endpoint
				check(t, r.exercise(ctx, largest))
			}
			if n := r.Stats().Ways.OneCopy; n != 0 {
				t.Errorf("this release cannot stop a read, and has read %d bytes", n)
			}
			return
		}
		ways := map[string]uint64{"shm": 2, "tcp": 4, "verbs": 4}[strings.TrimPrefix(r.Path(), prefix)] // on shm, only the messages
		for moved := uint64(0); moved < ways*largest; {                                                 // the first may come before the RMA endpoints
			before := r.Stats().Ways.OneCopy
			check(t, r.exercise(ctx, largest))
			moved = r.Stats().Ways.OneCopy - before
		}
	})
}

// libfabric's shm has a spin lock that a busy peer holds for much of the time.
func TestAPeerThatHaltsAtAnyMomentHoldsUpNoOther(t *testing.T) {
	withEchoes(t, "shm", 2, func(t *testing.T, ctx context.Context, remotes []remote) {
		busy, other := remotes[0], remotes[1]
		ended := make(chan error)
		go func() {
			var err error
			for err == nil {
				err = busy.exercise(ctx, 1<<20)
			}
			ended <- err
		}()
		for range 20 {
			check(t, other.exercise(ctx, 100<<10))
			check(t, busy.process.Signal(syscall.SIGSTOP))
			check(t, other.exercise(ctx, 100<<10))
			check(t, busy.process.Signal(syscall.SIGCONT))
		}
		check(t, busy.process.Kill())
		if err := <-ended; !errors.Is(err, weft.ErrPeerLost) {
			t.Errorf("a transfer with a process that was killed gave %v", err)
		}
		check(t, other.exercise(ctx, 100<<10))
	})
}

func listed(spec string) (names []string) {
	for _, info := range must(ofi.GetInfo("", "", ofi.FlagProvAttrOnly, &ofi.Info{Fabric: ofi.FabricAttr{ProvName: spec}})) {
		names = append(names, info.Fabric.ProvName)
	}
	return names
}

func TestAVendorsProviderHasItsOwnName(t *testing.T) {
	if !fitest.Alone(t, func(dir string) { fitest.BuildStrict(t, dir, fitest.Strict) }) {
		return
	}
	if names := listed(""); !slices.Contains(names, linkName) || !slices.Contains(names, fitest.Strict) || slices.Contains(names, fitest.StrictTagged) {
		t.Errorf("the providers are %v", names)
	}
	for _, spelling := range []string{fitest.Strict, " Libfabric: GNI", "mxm,gni,tcp"} {
		if path := greet(t, spelling); path != fitest.Strict {
			t.Errorf("%q goes by %s", spelling, path)
		}
	}
	if path := greet(t, "^shm"); path != "tcp" {
		t.Errorf("%s was used without being named", path)
	}
}

func TestAnOfferThatDoesNotOpenIsPassedOver(t *testing.T) {
	if fitest.Alone(t, func(dir string) { fitest.BuildStrict(t, dir, fitest.Strict) }, "STRICT_DECOY=1") {
		greet(t, fitest.Strict)
	}
}

func TestAProviderWithOnlyTaggedMessages(t *testing.T) {
	if fitest.Alone(t, func(dir string) { fitest.BuildStrict(t, dir, fitest.StrictTagged) }) {
		e := openOn(t, fitest.StrictTagged)
		target := openOn(t, fitest.StrictTagged)
		ctx, sent, memory := testContext(t), []byte(strings.Repeat(rand.Text(), 1000)), make([]byte, largest)
		check(t, must(e.Connect(ctx, target.Addr())).Write(ctx, must(target.Expose(memory, weft.RemoteWrite)).Key(), 0, sent))
		if !bytes.HasPrefix(memory, sent) {
			t.Error("the write arrived changed")
		}
	}
}

func TestAnAbsentProviderSaysWhy(t *testing.T) {
	fitest.Need(t, "tcp")
	for name, why := range map[string]string{"mxm": `no provider "mxm"`, prefix + "tpc": `no provider "tpc"`, prefix + "weft": `no provider "weft"`} {
		_, opening := weft.Open(weft.Config{Provider: name})
		_, asking := ofi.GetInfo("", "", 0, &ofi.Info{Fabric: ofi.FabricAttr{ProvName: name}})
		for _, err := range []error{opening, asking} {
			if err == nil || !strings.Contains(err.Error(), why) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestWithTLSOnlyAProviderThatStaysOnTheHostIsUsed(t *testing.T) {
	fitest.Need(t, "tcp")
	fitest.Need(t, "shm")
	cfg := weft.Config{Provider: prefix + "tcp", TLS: testcert.Mutual("test"), PeerTimeout: time.Minute}
	if e, err := weft.Open(cfg); err == nil {
		e.Close()
		t.Error("it opened, and would carry plain text")
	} else if !strings.Contains(err.Error(), "cannot encrypt") {
		t.Error(err)
	}
	cfg.Provider += "," + prefix + "shm"
	a, b := must(weft.Open(cfg)), must(weft.Open(cfg))
	defer a.Close()
	defer b.Close()
	if path := must(a.Connect(testContext(t), b.Addr())).Path(); path != prefix+"shm" {
		t.Errorf("the path is %s", path)
	}
}

func TestWithoutTheLibraryTheRestWorks(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "libfabric.so.1"), nil, 0o644))
	if !fitest.Alone(t, nil, "LD_LIBRARY_PATH="+dir) {
		return
	}
	if _, err := weft.Open(weft.Config{Provider: linkName}); err == nil || !strings.Contains(err.Error(), "install libfabric") {
		t.Error(err)
	}
	if path := greet(t, "efa,tcp"); path != "tcp" || !slices.Contains(listed(""), linkName) {
		t.Errorf("the path is %s, and the providers %v", path, listed(""))
	}
}

func TestWeftsVariablesDoNotReachLibfabric(t *testing.T) {
	fitest.Need(t, "tcp")
	if !fitest.Alone(t, nil, "FI_PROVIDER=libfabric:tcp") {
		return
	}
	if path := greet(t, ""); path != "libfabric:tcp" || os.Getenv("FI_PROVIDER") != path {
		t.Errorf("the path is %s, and FI_PROVIDER %q", path, os.Getenv("FI_PROVIDER"))
	}
}

func TestWeftsOwnPlugInIsNeverLoaded(t *testing.T) {
	if fitest.Alone(t, func(dir string) {
		fitest.BuildStrict(t, dir, fitest.Strict)
		fitest.Build(t, filepath.Join(dir, "libweft-fi.so"), "#include <stdlib.h>\n__attribute__((constructor)) void loaded(void) { abort(); }")
	}) {
		greet(t, fitest.Strict) // its neighbour is
	}
}

func handlers() (all [32]uintptr) {
	for signal := range all {
		var action [4]uintptr
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
		all[signal] = action[0]
	}
	return all
}

func TestProvidersInstallNoSignalHandler(t *testing.T) {
	fitest.Need(t, "shm")
	if !fitest.Alone(t, nil) {
		return
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	before := handlers()
	greet(t, prefix+"shm")
	if handlers() != before {
		t.Errorf("the handlers were\n%x and are\n%x", before, handlers())
	}
}
