package weft_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/ofi"
)

func TestTheFastestPathIsTheDefault(t *testing.T) {
	if p := newPair(t, weft.Config{}); p.ab.Path() != providers()[0] || p.ba.Path() != providers()[0] {
		t.Fatalf("the paths are %s and %s", p.ab.Path(), p.ba.Path())
	}
}

func TestAPeerIsOnePointerHoweverItIsReached(t *testing.T) {
	for _, provider := range providers() {
		for range 20 {
			a, b := openEndpoint(t, weft.Config{Provider: provider}), openEndpoint(t, weft.Config{Provider: provider})
			other := meanwhile(func() error { return must(b.Connect(t.Context(), a.Addr())).Send(t.Context(), 0, nil) })
			dialled := must(a.Connect(t.Context(), b.Addr()))
			named := must(a.Connect(t.Context(), strings.Replace(b.Addr(), "127.0.0.1", "localhost", 1)))
			if heard := must(a.Recv(t.Context(), weft.Match{}, nil)).From; heard != dialled || named != dialled {
				t.Fatalf("%s: dialled %p, named %p, heard %p", provider, dialled, named, heard)
			}
			check(t, errors.Join(other(), a.Close(), b.Close()))
		}
	}
}

func TestAnEndpointSendsToItself(t *testing.T) {
	e := openEndpoint(t, weft.Config{})
	self := must(e.Connect(t.Context(), e.Addr()))
	for _, n := range sizes {
		recvs := []weft.Incoming{{Match: weft.Match{From: self}, Buf: make([]byte, n)}}
		check(t, e.Exchange(t.Context(), []weft.Outgoing{{To: self, Data: noise(n)}}, recvs))
		if !bytes.Equal(recvs[0].Buf, noise(n)) {
			t.Fatalf("%d bytes differ", n)
		}
	}
	if named := must(e.Connect(t.Context(), strings.Replace(e.Addr(), "127.0.0.1", "localhost", 1))); named != self {
		t.Fatal("another name gave another Peer")
	}
	check(t, e.Close())
}

func TestCloseFailsPendingCallsAndDeliversCompletedSends(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		anyone := meanwhile(func() error { _, err := p.a.Recv(p.ctx, weft.Match{}, nil); return err })
		large := meanwhile(func() error { return p.ab.Send(p.ctx, 2, make([]byte, 1<<20)) })
		claimed := must(p.b.Probe(p.ctx, weft.Match{Tag: 2}))
		check(t, p.ab.Send(p.ctx, 1, []byte("last")))
		check(t, p.a.Close())
		_, late := p.a.Connect(p.ctx, p.b.Addr())
		for i, err := range []error{anyone(), large(), late, p.ab.Send(p.ctx, 1, nil), p.ab.Err()} {
			if !errors.Is(err, weft.ErrClosed) {
				t.Errorf("call %d: %v", i, err)
			}
		}
		<-p.ab.Done()
		<-p.ba.Done()
		buf := make([]byte, 4)
		if must(p.ba.Recv(p.ctx, 1, buf)); string(buf) != "last" {
			t.Errorf("got %q", buf)
		}
		if _, err := p.ba.Recv(p.ctx, 1, buf); !errors.Is(err, weft.ErrPeerLost) {
			t.Error(err)
		}
		if _, err := claimed.Recv(p.ctx, buf); err == nil {
			t.Error("a withdrawn message was received")
		}
	})
}

func TestConnectAfterPeerCloseGivesANewPeer(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		for range 10 {
			check(t, p.ab.Send(p.ctx, 1, nil))
			check(t, p.ab.Close())
			next := must(p.a.Connect(p.ctx, p.b.Addr()))
			if must(p.b.Recv(p.ctx, weft.Match{Tag: 1}, nil)); next == p.ab || next.Err() != nil {
				t.Fatalf("Connect gave the closed peer: %v", next.Err())
			}
			p.ab = next
		}
	})
}

func TestBadInputIsNamed(t *testing.T) {
	p := newPair(t, weft.Config{})
	second := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"not an address":   second(p.a.Connect(p.ctx, "not an address")),
		"99999":            second(weft.Open(weft.Config{Address: "127.0.0.1:99999"})),
		"carrier-pigeon":   second(weft.Open(weft.Config{Provider: "carrier-pigeon"})),
		"Budget":           second(weft.Open(weft.Config{Budget: -1})),
		"-5":               second(p.a.Alloc(-5, weft.RemoteRead)),
		"access 0x8":       second(p.a.Expose(nil, 8)),
		"another endpoint": second(p.a.Recv(p.ctx, weft.Match{From: p.ba}, nil)),
		"send 0":           p.a.Exchange(p.ctx, []weft.Outgoing{{}}, nil),
	} {
		if _, ok := errors.AsType[*weft.Error](err); !ok || !strings.Contains(err.Error(), want) || ofi.ErrnoOf(err) == ofi.EOTHER {
			t.Errorf("want an Error with a code that names %q, got %v", want, err)
		}
	}
}

func TestAnEndedContextStopsACallBeforeItActs(t *testing.T) {
	p := newPair(t, weft.Config{})
	ended, cancel := context.WithCancel(p.ctx)
	cancel()
	if err := p.ab.Send(ended, 1, []byte("no")); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	check(t, p.ab.Send(p.ctx, 1, []byte("yes")))
	if _, err := p.ba.Recv(ended, 1, nil); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if n := must(p.ba.Recv(p.ctx, 1, make([]byte, 8))); n != len("yes") {
		t.Fatalf("got %d bytes", n)
	}
}
