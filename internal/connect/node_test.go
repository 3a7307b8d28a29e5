package connect_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	_ "github.com/weft/weft/internal/link/builtin"
	"github.com/weft/weft/internal/testing/connecttest"
	"github.com/weft/weft/internal/testing/linktest"
	"github.com/weft/weft/internal/testing/testcert"
	"github.com/weft/weft/internal/testing/testenv"
)

func TestAdmittedTLSConnsAreWholeLinks(t *testing.T) {
	cfg := connect.Config{Provider: "tcp", TLS: testcert.Mutual("a"), Secret: []byte("a secret that both ends have")}
	a, b := connecttest.Open(t, cfg), connecttest.Open(t, cfg)
	linktest.Run(t, func(t *testing.T) (link.Conn, link.Conn) {
		c, _, err := a.Dial(t.Context(), b.Name(), link.Hello{})
		if err != nil {
			t.Fatal(err)
		}
		return c, (<-b.Arrivals).Conn
	})
}

func TestEachSideLearnsWhoTheOtherIs(t *testing.T) {
	a, b := connecttest.Open(t, connect.Config{NoListen: true, Purpose: link.Connected}), connecttest.Open(t, connect.Config{Purpose: link.Connected, LastContext: 4})
	c, peer, err := a.Dial(t.Context(), b.Name(), link.Hello{From: 3, To: 4, Data: []byte("hi")})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if peer.ID != b.ID() || peer.Name != b.Name() {
		t.Errorf("the dialler got %+v", peer)
	}
	got := <-b.Arrivals
	defer got.Conn.Close()
	if h := got.Hello; h.ID != a.ID() || h.Name != a.Name() || h.From != 3 || h.To != 4 || string(h.Data) != "hi" || h.Purpose != link.Connected {
		t.Errorf("the acceptor got %+v", h)
	}
	_, err = b.Reach(a.Name())
	connecttest.WantError(t, err, fault.Invalid, "does not listen")
	_, err = connecttest.Open(t, connect.Config{}).Reach(b.Name())
	connecttest.WantError(t, err, fault.Refused, "FI_EP_MSG")
}

func TestNobodyThere(t *testing.T) {
	addr := "127.0.0.1:" + testenv.FreePort(t)
	_, err := connecttest.Open(t, connect.Config{NoListen: true, PeerTimeout: 300 * time.Millisecond}).Reach(addr)
	connecttest.WantError(t, err, fault.PeerLost, "not reached in 300ms")
	if errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v passes for the caller's deadline", err)
	}

	n := connecttest.Open(t, connect.Config{NoListen: true, PeerTimeout: time.Hour})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, _, err = n.Dial(ctx, addr, link.Hello{})
	connecttest.WantError(t, err, context.DeadlineExceeded, "peer lost")

	time.AfterFunc(10*time.Millisecond, func() { n.Close() })
	_, err = n.Reach(addr)
	connecttest.WantError(t, err, fault.Closed, "")
}

func TestCloseEndsEveryGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	n := connecttest.Open(t, connect.Config{PeerTimeout: time.Hour})
	mute, err := net.Dial("tcp", n.Name())
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	if _, err := n.Reach(n.Name()); err != nil {
		t.Fatal(err)
	}
	if err := n.Close(); err != nil {
		t.Error(err)
	}
}

func TestBeyondLoopbackNeedsAProofOrInsecure(t *testing.T) {
	serverOnly, anyRoot := testcert.Mutual("a"), testcert.Mutual("a")
	serverOnly.ClientAuth, anyRoot.ClientCAs = 0, nil
	for _, cfg := range []connect.Config{{}, {Secret: []byte{}}, {TLS: serverOnly}, {TLS: anyRoot}} {
		for _, cfg.Address = range []string{":0", "0.0.0.0", "[::]:0"} {
			_, err := connect.Open(cfg)
			connecttest.WantError(t, err, fault.Invalid, "beyond loopback")
		}
	}
}

func TestAdvertisedAddress(t *testing.T) {
	if got := connecttest.Open(t, connect.Config{Advertise: "Node7.example:99"}).Name(); got != "node7.example:99" {
		t.Error(got)
	}
	n := connecttest.Open(t, connect.Config{Advertise: "localhost"})
	if _, err := n.Reach(n.Name()); err != nil || !strings.HasPrefix(n.Name(), "localhost:") {
		t.Error(n.Name(), err)
	}
	_, err := connect.Open(connect.Config{Advertise: "0.0.0.0:99"})
	connecttest.WantError(t, err, fault.Invalid, "0.0.0.0:99")
}

func TestThePortComesFromTheRangeInTheEnvironment(t *testing.T) {
	addr := "127.0.0.1:" + testenv.FreePort(t)
	_, port, _ := net.SplitHostPort(addr)
	t.Setenv("FI_TCP_PORT_LOW_RANGE", port)
	t.Setenv("FI_TCP_PORT_HIGH_RANGE", port)
	if got := connecttest.Open(t, connect.Config{}).Name(); got != addr {
		t.Errorf("listening on %s", got)
	}
	_, err := connect.Open(connect.Config{})
	connecttest.WantError(t, err, connect.ErrInUse, addr)
}
