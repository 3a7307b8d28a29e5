package weftnet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(childVar); address != "" {
		child(address)
	}
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func want(t *testing.T, what string, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("%s: got %v, want %v", what, err, kind)
	}
}

func open(t *testing.T, cfg weft.Config) *weft.Endpoint {
	e := must(weft.Open(cfg))
	t.Cleanup(func() { e.Close() })
	return e
}

// site is a server's endpoint and listener, and a client's endpoint.
type site struct {
	t              *testing.T
	server, client *weft.Endpoint
	provider       string
	net.Listener
}

func newSite(t *testing.T, cfg weft.Config) site {
	s := site{t: t, server: open(t, cfg), client: open(t, cfg), provider: cfg.Provider}
	s.Listener = must(weftnet.Listen(s.server))
	return s
}

func (s site) dial() (net.Conn, error) {
	return weftnet.Dial(s.t.Context(), s.client, s.Addr().String())
}

func (s site) pair() (near, far *weftnet.Conn) {
	return must(s.dial()).(*weftnet.Conn), must(s.Accept()).(*weftnet.Conn)
}

func onEveryPath(t *testing.T, test func(*testing.T, site)) {
	paths := []string{"tcp", "self"}
	if runtime.GOOS == "linux" {
		paths = append(paths, "shm", "rxd")
	}
	for _, path := range paths {
		t.Run(path, func(t *testing.T) {
			if path != "self" {
				test(t, newSite(t, weft.Config{Provider: path}))
				return
			}
			s := newSite(t, weft.Config{})
			s.client = s.server
			test(t, s)
		})
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
}

// fill writes until the connection takes no more, and returns how much it took.
func fill(t *testing.T, c net.Conn, data []byte) (n int) {
	t.Helper()
	for {
		_ = c.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
		took, err := c.Write(data[n:])
		if want(t, "a write with no reader", err, os.ErrDeadlineExceeded); took == 0 && n > 0 {
			_ = c.SetWriteDeadline(time.Time{})
			return n
		}
		n += took
	}
}

func TestConnPassesNettest(t *testing.T) {
	onEveryPath(t, func(t *testing.T, s site) {
		t.Parallel()
		nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
			c1, c2 = s.pair()
			return c1, c2, func() { c1.Close(); c2.Close() }, nil
		})
	})
}

// echo sends data in pieces of random length, and checks what comes back.
func echo(near, far *weftnet.Conn, data []byte) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		_, _ = io.Copy(far, far) // a failure shows as missing bytes
		far.Close()
	})
	wg.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for rest := data; len(rest) > 0; {
			n := min(len(rest), random.IntN(1<<random.IntN(20)))
			_, _ = near.Write(rest[:n])
			rest = rest[n:]
		}
		_ = near.CloseWrite()
	})
	got, err := io.ReadAll(near)
	if err == nil && !bytes.Equal(got, data) {
		err = fmt.Errorf("%d bytes came back for %d, or other ones", len(got), len(data))
	}
	return err
}

func TestConnectionsShareAPeerAndHalfClose(t *testing.T) {
	data := noise(3 << 20)
	onEveryPath(t, func(t *testing.T, s site) {
		var wg sync.WaitGroup
		for i := range 4 {
			near, far := s.pair()
			wg.Go(func() {
				if err := echo(near, far, data[i:]); err != nil {
					t.Error(err)
				}
				if _, err := near.Write([]byte{1}); !errors.Is(err, syscall.EPIPE) {
					t.Errorf("a write after CloseWrite: %v", err)
				}
			})
		}
		wg.Wait()
	})
}

func TestAnUnreadConnectionHoldsBackOnlyItsWriter(t *testing.T) {
	data := noise(1 << 20)
	onEveryPath(t, func(t *testing.T, s site) {
		near, far := s.pair()
		n := fill(t, near, data)
		if n > 256<<10 {
			t.Errorf("it took %d bytes", n)
		}
		other, otherFar := s.pair()
		want(t, "another connection", echo(other, otherFar, data), nil)
		go func() {
			_, _ = near.Write(data[n:])
			near.Close()
		}()
		if got := must(io.ReadAll(far)); !bytes.Equal(got, data) {
			t.Errorf("after a deadline in mid-write, %d bytes arrived of %d, or other ones", len(got), len(data))
		}
	})
}

func TestStreamsPassAFullBudgetAndMatchApart(t *testing.T) {
	s := newSite(t, weft.Config{Budget: 256 << 10})
	p := must(s.client.Connect(t.Context(), s.server.Addr()))
	flooded := 0
	for ; ; flooded++ {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		err := p.Send(ctx, 7, make([]byte, 4000))
		if cancel(); err != nil {
			break
		}
	}
	near, far := s.pair()
	want(t, "an echo", echo(near, far, noise(1<<20)), nil)
	for range flooded {
		if status := must(s.server.Recv(t.Context(), weft.Match{Ignore: ^weft.Tag(0)}, make([]byte, 4000))); status.Tag != 7 {
			t.Fatalf("a wildcard received %+v", status)
		}
	}
}

func TestWhatWasWrittenOutlivesTheWritersEndpoint(t *testing.T) {
	data := noise(200 << 10)
	onEveryPath(t, func(t *testing.T, s site) {
		near, far := s.pair()
		must(near.Write(data))
		if want(t, "close", near.Close(), nil); s.client != s.server {
			want(t, "the endpoint's close", s.client.Close(), nil)
		}
		if got := must(io.ReadAll(far)); !bytes.Equal(got, data) {
			t.Errorf("%d bytes arrived of %d", len(got), len(data))
		}
		_, err := far.Write(data)
		want(t, "a write to a closed peer", err, syscall.EPIPE)
	})
}

func TestClosingEndsPendingCalls(t *testing.T) {
	for name, closeIt := range map[string]func(site, net.Conn){
		"both":     func(s site, c net.Conn) { c.Close(); s.Close() },
		"endpoint": func(s site, _ net.Conn) { s.server.Close() },
	} {
		s := newSite(t, weft.Config{})
		_, far := s.pair()
		fill(t, far, noise(1<<20))
		errs := make(chan error)
		for range 2 {
			go func() { _, err := s.Accept(); errs <- err }()
			go func() { _, err := far.Read(make([]byte, 1)); errs <- err }()
			go func() { _, err := far.Write(make([]byte, 1<<20)); errs <- err }()
		}
		closeIt(s, far)
		for range 6 {
			want(t, name, <-errs, net.ErrClosed)
		}
	}
}

func TestAListenerComesAndGoes(t *testing.T) {
	s := newSite(t, weft.Config{})
	_, err := weftnet.Listen(s.server)
	want(t, "a second listener", err, syscall.EADDRINUSE)
	near, far := s.pair()
	unaccepted := must(s.dial())
	want(t, "close", s.Close(), nil)
	_, err = unaccepted.Read(make([]byte, 1))
	want(t, "a connection that was never accepted", err, syscall.ECONNREFUSED)
	_, err = s.dial()
	want(t, "a dial with no listener", err, syscall.ECONNREFUSED)
	want(t, "an accepted connection", echo(near, far, noise(100)), nil)

	s.Listener = must(weftnet.Listen(s.server))
	near, far = s.pair()
	want(t, "the next listener's connection", echo(near, far, noise(100)), nil)
	s.server.Close()
	_, err = weftnet.Listen(s.server)
	want(t, "a listener on a closed endpoint", err, net.ErrClosed)
}

func TestDialWaitsForTheFirstListenerButNotForEver(t *testing.T) {
	server, client := open(t, weft.Config{}), open(t, weft.Config{NoListen: true})
	p := must(client.Connect(t.Context(), server.Addr()))
	dialled := make(chan error)
	go func() { _, err := weftnet.Dial(t.Context(), client, server.Addr()); dialled <- err }()

	hasty := open(t, weft.Config{PeerTimeout: 200 * time.Millisecond})
	for _, err := hasty.Connect(t.Context(), server.Addr()); err != nil; {
		_, err = hasty.Connect(t.Context(), server.Addr()) // on a slow machine
	}
	_, err := weftnet.Dial(t.Context(), hasty, server.Addr())
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || !strings.Contains(err.Error(), "no listener answered") {
		t.Errorf("with no listener: %v", timeout)
	}
	over, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err = weftnet.Dial(over, open(t, weft.Config{NoListen: true}), server.Addr())
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("past the context's deadline: %v", err)
	}
	must(weftnet.Listen(server))
	want(t, "a dial that came early", <-dialled, nil)
	want(t, "the peer", p.Err(), nil)
}

func TestABurstOfDialsIsHeldUpAndNotRefused(t *testing.T) {
	const answered, dials = 1024, 1100
	s := newSite(t, weft.Config{PeerTimeout: time.Minute})
	errs := make(chan error, dials)
	for range dials {
		go func() { _, err := s.dial(); errs <- err }()
	}
	for range answered {
		want(t, "an early dial", <-errs, nil)
	}
	if len(errs) > 0 {
		t.Fatalf("more than %d dials returned", answered)
	}
	for range dials - answered {
		must(s.Accept())
		want(t, "a late dial", <-errs, nil)
	}
}

func TestHTTPRunsUnmodified(t *testing.T) {
	data := noise(1 << 20)
	for _, version := range []int{1, 2} {
		s := newSite(t, weft.Config{})
		protocols := new(http.Protocols)
		protocols.SetHTTP1(version == 1)
		protocols.SetUnencryptedHTTP2(version == 2)
		server := &http.Server{Protocols: protocols, ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = w.Write(must(io.ReadAll(r.Body)))
		})}
		served := make(chan error)
		go func() { served <- server.Serve(s) }()
		client := &http.Client{Transport: &http.Transport{Protocols: protocols, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return weftnet.Dial(ctx, s.client, address)
		}}}
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for n := 1; n <= len(data); n *= 4 {
					reply := must(client.Post("http://"+s.Addr().String(), "", bytes.NewReader(data[:n])))
					if got := must(io.ReadAll(reply.Body)); !bytes.Equal(got, data[:n]) || reply.ProtoMajor != version {
						t.Errorf("%s gave %d bytes for %d", reply.Proto, len(got), n)
					}
					reply.Body.Close()
				}
			})
		}
		wg.Wait()
		client.CloseIdleConnections()
		want(t, "shutdown", server.Shutdown(t.Context()), nil)
		want(t, "serve", <-served, http.ErrServerClosed)
	}
}
