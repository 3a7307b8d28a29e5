package connect_test

import (
	"bytes"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/testing/connecttest"
	"github.com/weft/weft/internal/testing/testenv"
)

func TestTheBestProviderThatBothHaveIsChosen(t *testing.T) {
	for _, c := range []struct{ dialler, listener, want string }{
		{"", "", "shm"}, {"tcp,shm", "", "shm"}, {"", "shm", "shm"}, {"tcp", "", "tcp"}, {"", "^shm", "tcp"},
	} {
		var log bytes.Buffer
		n := connecttest.Open(t, connect.Config{NoListen: true, Provider: c.dialler, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		path, err := n.Reach(connecttest.Open(t, connect.Config{Provider: c.listener}).Name())
		if fellBack := strings.Contains(log.String(), "shm: nobody is listening"); path != c.want || fellBack != (c.listener == "^shm") {
			t.Errorf("%+v: got %q, %v, and logged %q", c, path, err, &log)
		}
	}
}

func TestAShmListenerHoldsItsPortAndSaysWhatItHas(t *testing.T) {
	n := connecttest.Open(t, connect.Config{Provider: "shm"})
	_, err := connect.Open(connect.Config{Address: n.Name(), Provider: "tcp"})
	connecttest.WantError(t, err, connect.ErrInUse, n.Name())
	_, err = connecttest.Open(t, connect.Config{Provider: "tcp"}).Reach(n.Name())
	connecttest.WantError(t, err, fault.Refused, "has only shm")
}

// The dialler finds no Unix socket and then a port that accepts, as it would if
// the peer were between the two steps of starting.
func TestAPeerThatIsStartingIsStillReachedByShm(t *testing.T) {
	starting := make(chan *connect.Node)
	proceed := make(chan struct{})
	connect.Register(connect.Provider{Name: "slow", Open: func(n *connect.Node) (connect.Driver, error) {
		starting <- n
		<-proceed
		return nil, connect.ErrUnsuited
	}})
	defer connect.Unregister("slow")
	opened := make(chan error)
	go func() {
		_, err := connect.Open(connect.Config{Provider: "slow,shm,tcp", Logger: slog.New(slog.DiscardHandler)})
		opened <- err
	}()
	late := <-starting
	defer late.Close()

	time.AfterFunc(20*time.Millisecond, func() { close(proceed) })
	path, err := connecttest.Open(t, connect.Config{}).Reach(late.Name())
	if errOpen := <-opened; path != "shm" || errOpen != nil {
		t.Errorf("reached by %q: %v, %v", path, err, errOpen)
	}
}

func TestASquatterOnTheUnixNameCostsOnlyShm(t *testing.T) {
	addr := "127.0.0.1:" + testenv.FreePort(t)
	squatter, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@weft/" + addr})
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	_, err = connect.Open(connect.Config{Address: addr, Provider: "shm"})
	connecttest.WantError(t, err, connect.ErrInUse, "@weft/"+addr)
	n := connecttest.Open(t, connect.Config{Address: addr, Logger: slog.New(slog.DiscardHandler)})
	if n.Driver("shm") != nil || n.Driver("tcp") == nil {
		t.Errorf("shm: %v; tcp: %v", n.Driver("shm"), n.Driver("tcp"))
	}
}
