package faulttest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"testing"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// knock opens a plain connection to where p listens for the stage's provider.
func (s stage) knock(p *process) net.Conn {
	s.Helper()
	network, addr := "tcp", p.addr
	if s.provider.name == "shm" {
		network, addr = "unix", "@weft/"+addr
	}
	c, err := net.Dial(network, addr)
	s.check(err)
	s.Cleanup(func() { c.Close() })
	return c
}

func (s stage) dropped(c net.Conn) {
	s.Helper()
	s.check(c.SetDeadline(time.Now().Add(patience / 6)))
	if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
		s.Fatal("the connection was kept")
	}
}

func TestAStrangerOnThePortIsDropped(t *testing.T) {
	everywhere(t, func(s stage) {
		p := s.spawn(Options{PeerTimeout: 2 * time.Second})
		var conns []net.Conn
		for _, says := range []string{
			"",
			"\x03", // the start of a request, and no more
			"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
			"\x03\x00\xff\xff" + string(make([]byte, 28)),
			string(fill(make([]byte, 4096), 1)),
			"\x03" + string(fill(make([]byte, 4096), 2)),
		} {
			c := s.knock(p)
			_, _ = io.WriteString(c, says) // it may be dropped first
			conns = append(conns, c)
		}
		p.talks(s.meet(s.open(Options{}), p))
		for _, c := range conns {
			s.dropped(c)
		}
	})
}

func TestSilentConnectionsAreBoundedAndKeepNobodyOut(t *testing.T) {
	everywhere(t, func(s stage) {
		p := s.spawn(Options{})
		before := p.must("Usage", Order{})
		first := s.knock(p)
		for range admit.MaxHandshakes + 100 {
			s.knock(p)
		}
		p.talks(s.meet(s.open(Options{}), p))
		s.dropped(first)
		s.eventually(func() error {
			now := p.must("Usage", Order{})
			if now.Files-before.Files > admit.MaxHandshakes+8 || now.Heap-before.Heap > admit.MaxHandshakes*8<<10 {
				return fmt.Errorf("it went from %+v to %+v", before, now)
			}
			return nil
		})
	})
}

// listener ignores what arrives.
type listener struct{}

func (listener) Frame([]byte) error                  { return nil }
func (listener) Landing(uint64, int) ([]byte, error) { return nil, nil }
func (listener) Landed(int)                          {}

// lie is admitted by p, greets it, sends frame, and waits
// to be dropped.
func (s stage) lie(p *process, frame []byte) {
	s.Helper()
	n, err := connect.Open(connect.Config{NoListen: true, Provider: s.provider.name, Logger: quiet})
	s.check(err)
	defer n.Close()
	c, hello, err := n.Dial(s.ctx, p.addr, link.Hello{})
	s.check(err)
	defer c.Close()
	c.Start(func() {})
	greeting := wire.Control{Kind: wire.KindAttached}
	if id := n.ID(); bytes.Compare(id[:], hello.ID[:]) < 0 {
		greeting.Kind = wire.KindWelcome
	}
	frames := [][]byte{make([]byte, greeting.Size()), frame}
	greeting.Put(frames[0])
	s.eventually(func() error {
		for len(frames) > 0 {
			room := c.Reserve(len(frames[0]))
			if room == nil {
				break
			}
			copy(room, frames[0])
			c.Commit()
			frames = frames[1:]
		}
		c.Flush()
		if _, err := c.Poll(listener{}, true); err == nil || len(frames) > 0 {
			return fmt.Errorf("a peer that sent % x was kept", frame)
		}
		return nil
	})
}

func TestAPeerThatStatesAnAbsurdLengthIsDropped(t *testing.T) {
	everywhere(t, func(s stage) {
		p := s.spawn(Options{})
		near := s.meet(s.open(Options{}), p)
		key := p.must("Expose", Order{Batch: Batch{Size: 4096}}).Key
		before := p.must("Usage", Order{})

		frame := make([]byte, wire.RTSSize)
		(&wire.RTS{Len: -1}).Put(frame)
		s.lie(p, frame)
		for _, a := range []wire.Access{
			{Kind: wire.KindRead, Key: key, Len: math.MinInt64},
			{Kind: wire.KindWrite, Key: key, Len: 1 << 50},
			{Kind: wire.KindAtomic, Key: key, Len: 1 << 50},
		} {
			frame := make([]byte, wire.AccessSize+8)
			a.Put(frame)
			s.lie(p, frame)
		}
		if s.provider.name == "tcp" { // and in the stream beneath the frames
			c := s.knock(p)
			_, err := admit.Dial(s.ctx, c, admit.Config{Hello: link.Hello{Name: "liar"}, Provider: "tcp"})
			s.check(err)
			_, err = c.Write([]byte{0xff, 0xff, 0xff, 0x7f})
			s.check(err)
			s.dropped(c)
		}

		if now := p.must("Usage", Order{}); now.Heap > before.Heap+1<<20 {
			s.Errorf("it went from %+v to %+v", before, now)
		}
		p.must("Holds", Order{})
		p.talks(near)
	})
}
