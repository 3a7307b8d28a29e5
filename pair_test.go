package weft_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link/shm"
)

// pair is two endpoints of this process, and each one's Peer for the other.
type pair struct {
	ctx    context.Context
	a, b   *weft.Endpoint
	ab, ba *weft.Peer
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openEndpoint(t testing.TB, cfg weft.Config) *weft.Endpoint {
	t.Helper()
	e, err := weft.Open(cfg)
	check(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func newPair(t testing.TB, cfg weft.Config) pair {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	p := pair{ctx: ctx, a: openEndpoint(t, cfg), b: openEndpoint(t, cfg)}
	var err error
	p.ab, err = p.a.Connect(ctx, p.b.Addr())
	check(t, err)
	p.ba, err = p.b.Connect(ctx, p.a.Addr())
	check(t, err)
	return p
}

func providers() []string {
	if shm.Supported {
		return []string{"shm", "tcp", "rxd", "mrail"}
	}
	return []string{"tcp", "mrail"}
}

// providersForBulk leaves rxd and rails out of a short run. That is the race detector's, which
// makes their copies ten times slower.
func providersForBulk() []string {
	if testing.Short() {
		return providers()[:2]
	}
	return providers()
}

func onEachProvider(t *testing.T, test func(*testing.T, pair)) {
	for _, provider := range providers() {
		t.Run(provider, func(t *testing.T) { test(t, newPair(t, weft.Config{Provider: provider})) })
	}
}

// meanwhile runs f beside the test, and returns a function that waits for its error.
func meanwhile(f func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error { return <-done }
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(b)
	return b
}

// sizes lie on both sides of each point where the way that bytes travel changes.
var sizes = []int{0, 1, 40, 41, 4096, 4097, 16 << 10, 16<<10 + 1, 64 << 10, 64<<10 + 1, 256<<10 + 1, 3<<20 + 7}
