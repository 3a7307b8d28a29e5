package weftnet

import (
	"errors"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/fault"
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
			var ends [2]*weft.Endpoint
			for i := range ends {
				var err error
				ends[i], err = weft.Open(weft.Config{})
				check(err)
				defer ends[i].Close()
			}
			l, err := Listen(ends[0])
			check(err)
			near, err := Dial(t.Context(), ends[1], ends[0].Addr())
			check(err)
			far, err := l.Accept()
			check(err)
			check(near.(*Conn).change("", func() { misbehave(near.(*Conn)) }))
			if _, err = far.Write(make([]byte, 2*firstWindow)); !errors.Is(err, fault.Protocol) {
				t.Errorf("got %v", err)
			}
		})
	}
}
