package mux

import (
	"errors"
	"testing"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/testing/enginetest"
)

func TestAPeerThatBreaksTheRulesIsDropped(t *testing.T) {
	huge := grantOf(maxCredit)
	for name, misbehave := range map[string]func(*Conn){
		"past its window": func(c *Conn) {
			for range firstWindow/4096 + 1 {
				c.control(kindData, make([]byte, 4096))
			}
		},
		"data after the end": func(c *Conn) { c.control(kindFinish, nil); c.control(kindData, []byte{1}) },
		"a second open":      func(c *Conn) { c.control(kindOpen, nil) },
		"an open as ours":    func(c *Conn) { c.remote.control((c.name ^ dialled).tag(kindOpen), nil) },
		"a short grant":      func(c *Conn) { c.control(kindGrant, []byte{1}) },
		"an absurd grant":    func(c *Conn) { c.control(kindGrant, huge[:]) },
	} {
		t.Run(name, func(t *testing.T) {
			check := func(err error) {
				if t.Helper(); err != nil {
					t.Fatal(err)
				}
			}
			world := enginetest.NewWorld(1)
			var poller progress.Poller
			server, client := world.Start("server", engine.Config{}), world.Start("client", engine.Config{})
			settle := func() {
				for range 2 {
					check(world.Run())
					poller.RunTasks()
				}
			}
			l, err := New(server.Engine, &poller).Listen(func() {})
			check(err)
			near, err := New(client.Engine, &poller).Dial(client.Peer("server"))
			check(err)
			settle()
			far, err := l.Accept()
			check(err)
			settle()
			if _, err := far.Write([]byte{1}); err != nil {
				t.Fatalf("before it misbehaved: %v", err)
			}
			misbehave(near)
			settle()
			if _, err = far.Write([]byte{1}); !errors.Is(err, fault.Protocol) {
				t.Errorf("got %v", err)
			}
		})
	}
}
