//go:build amd64 || arm64

package libfabric

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/testing/connecttest"
	"github.com/weft/weft/internal/testing/fitest"
	"github.com/weft/weft/internal/testing/linktest"
	"github.com/weft/weft/internal/testing/testenv"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// twoPorts opens what two processes would, on loopback if the provider has that.
func twoPorts(t *testing.T, provider string) (ports [2]*Port) {
	offers := fitest.Need(t, provider)
	offer := offers[0]
	for _, o := range offers {
		if o.Source.IsLoopback() && o.Source.Is4() && o.Provider == offer.Provider {
			offer = o
			break
		}
	}
	for i := range ports {
		ports[i] = must(Open(new(*offer)))
		t.Cleanup(ports[i].Release)
		ports[i].endpoint.Unlink()
	}
	// Two of shm's endpoints in one process use each other's memory after one has
	// closed, and in release 2.6 lose messages. A real process has only one.
	if provider == "shm" {
		ports[1] = ports[0]
	}
	return ports
}

func connectPorts(t *testing.T, ports [2]*Port, timeout time.Duration) (a, b link.Conn, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	x, y := connecttest.Admitted(t, false)
	x.Timeout, y.Timeout = timeout, timeout
	dialler, listener, accepted := connecttest.Channel(t, x), connecttest.Channel(t, y), make(chan error)
	go func() {
		var err error
		b, err = ports[1].Connect(ctx, listener, "test")
		accepted <- err
	}()
	a, err = ports[0].Connect(ctx, dialler, "test")
	err = errors.Join(err, <-accepted)
	return a, b, err
}

func runSuite(t *testing.T, ports [2]*Port) {
	linktest.Run(t, func(t *testing.T) (a, b link.Conn) {
		a, b, err := connectPorts(t, ports, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		return a, b
	})
}

func TestLink(t *testing.T) {
	for _, provider := range fitest.Providers("tcp,shm,sockets") {
		t.Run(provider, func(t *testing.T) { runSuite(t, twoPorts(t, provider)) })
	}
}

func TestLongLinksOfOnePort(t *testing.T) {
	testenv.Long(t)
	for _, provider := range fitest.Providers("tcp,sockets") {
		t.Run(provider, func(t *testing.T) {
			port := twoPorts(t, provider)[0]
			runSuite(t, [2]*Port{port, port})
		})
	}
}

// With more in flight, sockets stalls now and then on a busy host.
func TestSocketsNeverFillsTCPsWindow(t *testing.T) {
	ports := twoPorts(t, "sockets")
	a, b, err := connectPorts(t, ports, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	defer b.Close()
	a.Start(func() {})
	a.Stream(1, make([]byte, 1<<20))
	ports[0].mu.Lock()
	defer ports[0].mu.Unlock()
	for _, p := range ports[0].pipes {
		if bytes := int(p.inFlight) * p.packetSize; p.sent == 0 && !p.refused || bytes > 64<<10 {
			t.Errorf("%d bytes are in flight, of %d packets sent", bytes, p.sent)
		}
	}
}

func overStrict(t *testing.T) bool {
	return fitest.Alone(t, func(dir string) { fitest.BuildStrict(t, dir, fitest.Strict) })
}

func TestEveryModeIsHonoured(t *testing.T) {
	if overStrict(t) {
		runSuite(t, twoPorts(t, fitest.Strict))
	}
}

// setInC sets or unsets a variable of C's environment.
func setInC(variable string, set bool) {
	function := "unsetenv"
	if set {
		function = "setenv"
	}
	name := must(unix.BytePtrFromString(variable))
	purego.SyscallN(must(purego.Dlsym(purego.RTLD_DEFAULT, function)), uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(name)), 1)
}

// failure polls until the link ends.
func failure(c link.Conn) error {
	for {
		if _, err := c.Poll(nil, true); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func TestAFabricThatFallsSilentIsNamed(t *testing.T) {
	if !overStrict(t) {
		return
	}
	ports := twoPorts(t, fitest.Strict)
	a, b, err := connectPorts(t, ports, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	defer b.Close()
	a.Start(func() {})
	ports[0].mu.Lock()
	ports[1].mu.Lock()
	setInC("STRICT_MUTE", true)
	for _, p := range ports[0].pipes {
		p.control.Timeout = 40 * time.Millisecond
	}
	ports[0].mu.Unlock()
	ports[1].mu.Unlock()

	a.Reserve(8)
	a.Commit()
	a.Flush()
	if err := failure(a); !errors.Is(err, unix.ETIMEDOUT) || !strings.Contains(err.Error(), fitest.Strict) || a.Reached(link.Arrived) {
		t.Errorf("the link ended with %v", err)
	}
	if _, _, err := connectPorts(t, ports, 50*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("connecting gave %v", err)
	}
}

func TestAPeerThatBreaksTheRulesIsDropped(t *testing.T) {
	ports := twoPorts(t, fitest.Providers("tcp")[0])
	for name, offend := range map[string]func(*pipe){
		"a packet past the window": func(p *pipe) { p.sent = p.window; must(p.transmit([]byte{1}, nil)); p.ring() },
		"a packet twice": func(p *pipe) {
			p.sent = 3
			must(p.transmit([]byte{1}, nil))
			must(p.transmit([]byte{1}, nil))
			p.ring()
		},
		"credit for nothing": func(p *pipe) { p.arrived = 1 << 63; p.ring(); p.arrived = 0 },
		"an unknown signal":  func(p *pipe) { p.signal(99) },
	} {
		a, b, err := connectPorts(t, ports, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		b.Start(func() {})
		ports[0].mu.Lock()
		for _, p := range ports[0].pipes {
			offend(p)
			p.schedule(true)
		}
		ports[0].mu.Unlock()
		if err := failure(b); !errors.Is(err, fault.Protocol) {
			t.Errorf("%s: %v", name, err)
		}
		a.Close()
		b.Close()
	}
}

func TestLongPeersComeAndGo(t *testing.T) {
	testenv.Long(t)
	if os.Getenv("WEFT_TEST_LIBFABRIC") != "" {
		t.Skip("it opens more endpoints than an adapter may have")
	}
	ports := twoPorts(t, "sockets")
	for i := range 3 * maxIdleRoutes {
		ports[1] = must(Open(new(*ports[0].endpoint.Offer)))
		a, b, err := connectPorts(t, ports, time.Minute)
		if err != nil {
			t.Fatalf("peer %d: %v", i, err)
		}
		a.Close()
		b.Close()
		ports[1].Release()
	}
	ports[0].mu.Lock()
	defer ports[0].mu.Unlock()
	if len(ports[0].pipes) != 0 || len(ports[0].routes) > 2*maxIdleRoutes {
		t.Errorf("%d pipes and %d routes are left", len(ports[0].pipes), len(ports[0].routes))
	}
}
