package weftnet_test

import (
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/weftnet"
)

// joined dials address from e, and returns that connection and the one that l accepts.
func joined(t *testing.T, e *weft.Endpoint, l net.Listener) (near, far net.Conn) {
	near = must(weftnet.Dial(t.Context(), e, l.Addr().String()))
	return near, must(l.Accept())
}

func passes(t *testing.T, from, to net.Conn) {
	t.Helper()
	must(from.Write([]byte("hello")))
	got := make([]byte, 5)
	if _, err := io.ReadFull(to, got); err != nil || string(got) != "hello" {
		t.Fatalf("read %q, %v", got, err)
	}
}

func TestADialAfterAHandoverGoesToTheSuccessor(t *testing.T) {
	client, server := open(t, weft.Config{}), open(t, weft.Config{Address: "127.0.0.1:" + testenv.FreePort(t)})
	l := must(weftnet.Listen(server))
	for range 20 { // the news may or may not reach the client before it dials
		near, far := joined(t, client, l)
		want(t, "StopListening", server.StopListening(), nil)
		want(t, "Close", l.Close(), nil)
		server = open(t, weft.Config{Address: server.Addr()})
		l = must(weftnet.Listen(server))
		next, accepted := joined(t, client, l)
		passes(t, next, accepted)
		passes(t, near, far)
		passes(t, far, near)
	}
}

func TestMaxPeersCountsEndpointsAndRefusesAsNetDoes(t *testing.T) {
	client, server := open(t, weft.Config{}), open(t, weft.Config{MaxPeers: 1})
	l := must(weftnet.Listen(server))
	joined(t, client, l)
	joined(t, client, l)
	_, err := weftnet.Dial(t.Context(), open(t, weft.Config{}), server.Addr())
	want(t, "a second endpoint", err, syscall.ECONNREFUSED)
	if !strings.Contains(err.Error(), "MaxPeers") {
		t.Errorf("%q does not say why", err)
	}
}
