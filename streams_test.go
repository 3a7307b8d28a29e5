package weft_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link/stripe"
	"github.com/weft/weft/internal/testing/testcert"
)

// withProcessors has the rest of a test run as on a host with n cores.
func withProcessors(t testing.TB, n int) {
	was := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(was) })
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// relay stands between a dialler and a listener. Connection 0 is their link, and the rest are streams.
type relay struct {
	// pass says what to do with the next bytes of a connection that has carried so many.
	pass    func(connection int, carried int64) bool
	delay   func(carried int64) // comes before the next bytes of the link
	onLink  atomic.Int64
	streams atomic.Int64 // bytes
}

func (r *relay) start(t *testing.T, to string) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	context.AfterFunc(t.Context(), func() { l.Close() })
	go func() {
		for n := 0; ; n++ {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			go r.carry(n, near, far)
			go r.carry(n, far, near)
		}
	}()
	return l.Addr().String()
}

func (r *relay) carry(connection int, to, from net.Conn) {
	defer to.Close()
	defer from.Close()
	count := &r.streams
	if connection == 0 {
		count = &r.onLink
	}
	buf := make([]byte, 256<<10)
	for carried := int64(0); ; {
		n, err := from.Read(buf)
		if err != nil || connection > 0 && r.pass != nil && !r.pass(connection, carried) {
			return
		}
		if connection == 0 && r.delay != nil {
			r.delay(carried)
		}
		carried += int64(n)
		count.Add(int64(n))
		if _, err := io.Copy(to, bytes.NewReader(buf[:n])); err != nil {
			return
		}
	}
}

// relayedPair connects a, which cannot be dialled, to b through r.
func relayedPair(t *testing.T, cfg weft.Config, r *relay) pair {
	cfg.Provider, cfg.Secret, cfg.Cleartext = "tcp", []byte("a secret that both ends have"), cfg.TLS == nil
	p := pair{ctx: t.Context(), b: openEndpoint(t, cfg)}
	cfg.NoListen = true
	p.a = openEndpoint(t, cfg)
	p.ab = must(p.a.Connect(p.ctx, r.start(t, p.b.Addr())))
	check(t, p.ab.Send(p.ctx, 0, nil))
	p.ba = must(p.b.Recv(p.ctx, weft.Match{}, nil)).From
	return p
}

var longMessage = sync.OnceValue(func() []byte { return noise(stripe.Long + 12345) })

func sendLong(t *testing.T, from, to *weft.Peer, buf []byte) {
	t.Helper()
	clear(buf)
	sent := meanwhile(func() error { return from.Send(t.Context(), 1, longMessage()) })
	n, err := to.Recv(t.Context(), 1, buf)
	check(t, errors.Join(err, sent()))
	if !bytes.Equal(buf[:n], longMessage()) {
		t.Fatal("the message arrived changed")
	}
}

func TestStreams(t *testing.T) {
	withProcessors(t, 4)
	data := longMessage()
	run := func(name string, test func(*testing.T, []byte)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, make([]byte, len(data)))
		})
	}
	for name, cfg := range map[string]weft.Config{"clear": {}, "TLS": {TLS: testcert.Mutual("streams", net.IPv4(127, 0, 0, 1))}} {
		run("carry messages both ways and close when idle/"+name, func(t *testing.T, buf []byte) {
			var r relay
			var admitted atomic.Int32
			cfg.Admit = func(context.Context, weft.Identity) error { admitted.Add(1); return nil }
			p := relayedPair(t, cfg, &r)
			if n := p.ab.Stats().Streams; n != 0 {
				t.Fatalf("%d streams with no load", n)
			}
			sendLong(t, p.ab, p.ba, buf)
			sendLong(t, p.ba, p.ab, buf)
			if n := p.ab.Stats().Streams; n < 2 || r.onLink.Load() > 1<<20 || admitted.Load() != 1 {
				t.Errorf("%d streams; the link carried %d bytes; Admit was asked %d times", n, r.onLink.Load(), admitted.Load())
			}
			eventually(t, "the streams close", func() bool { return p.ab.Stats().Streams+p.ba.Stats().Streams == 0 })
		})
	}
	for _, write := range []bool{false, true} {
		run(map[bool]string{false: "carry reads", true: "carry writes"}[write], func(t *testing.T, buf []byte) {
			var r relay
			p := relayedPair(t, weft.Config{}, &r)
			if write {
				check(t, p.ab.Write(p.ctx, must(p.b.Expose(buf, weft.RemoteWrite)).Key(), 0, data))
			} else {
				check(t, p.ab.Read(p.ctx, must(p.b.Expose(data, weft.RemoteRead)).Key(), 0, buf))
			}
			if !bytes.Equal(buf, data) || r.onLink.Load() > 1<<20 {
				t.Errorf("the bytes differ, or the link carried %d of them", r.onLink.Load())
			}
		})
	}
	for name, pass := range map[string]func(int, int64) bool{
		"are refused":    func(int, int64) bool { return false },
		"keep breaking":  func(_ int, carried int64) bool { return carried < 3<<20 },
		"break at first": func(connection int, carried int64) bool { return connection > 3 || carried < 300<<10 },
	} {
		run("that "+name+" lose nothing", func(t *testing.T, buf []byte) {
			p := relayedPair(t, weft.Config{}, &relay{pass: pass})
			sendLong(t, p.ab, p.ba, buf)
			sendLong(t, p.ba, p.ab, buf)
		})
	}
	run("stay for a message that is received late", func(t *testing.T, buf []byte) {
		var r relay
		p := relayedPair(t, weft.Config{}, &r)
		send := p.ab.StartSend(1, data)
		time.Sleep(2500 * time.Millisecond) // longer than idle ones stay
		open := p.ba.Stats().Streams
		must(p.ba.Recv(p.ctx, 1, buf))
		check(t, send.Wait(p.ctx))
		if open == 0 || r.onLink.Load() > 1<<20 {
			t.Errorf("%d streams were open, and the link carried %d bytes", open, r.onLink.Load())
		}
	})
	run("go on without one that falls silent", func(t *testing.T, buf []byte) {
		r := &relay{pass: func(connection int, carried int64) bool {
			if connection == 1 && carried > 100<<10 {
				<-t.Context().Done()
			}
			return true
		}}
		p := relayedPair(t, weft.Config{}, r)
		sendLong(t, p.ba, p.ab, buf)
		if r.onLink.Load() > 1<<20 {
			t.Errorf("the link carried %d bytes", r.onLink.Load())
		}
	})
	run("let go of the buffers of cancelled calls", func(t *testing.T, buf []byte) {
		var held sync.RWMutex
		r := &relay{pass: func(_ int, carried int64) bool {
			if carried > 1<<20 {
				held.RLock()
				defer held.RUnlock()
			}
			return true
		}}
		p := relayedPair(t, weft.Config{}, r)
		held.Lock()
		source := bytes.Clone(data)
		send, recv := p.ab.StartSend(1, source), p.ba.StartRecv(1, buf)
		eventually(t, "bytes flow", func() bool { return r.streams.Load() > 1<<20 })
		_ = recv.Cancel()
		clear(buf)
		second := make([]byte, len(data))
		recv = p.ba.StartRecv(1, second)
		_ = send.Cancel()
		clear(source)
		held.Unlock()
		sent := meanwhile(func() error { return p.ab.Send(p.ctx, 1, data) })
		check(t, errors.Join(recv.Wait(p.ctx), sent()))
		if !bytes.Equal(second, data) || bytes.Count(buf, []byte{0}) != len(buf) {
			t.Error("the next message is wrong, or bytes landed after a cancel")
		}
	})
	run("let a receive from anyone leave a sender that stalls", func(t *testing.T, buf []byte) {
		r := &relay{pass: func(_ int, carried int64) bool {
			if carried > 1<<20 {
				<-t.Context().Done()
			}
			return true
		}}
		p := relayedPair(t, weft.Config{}, r)
		_ = p.ab.StartSend(1, data) // the end of the test closes its endpoint
		other := must(openEndpoint(t, weft.Config{Provider: "tcp", Secret: []byte("a secret that both ends have"), Cleartext: true}).Connect(p.ctx, p.b.Addr()))
		sent := meanwhile(func() error {
			eventually(t, "bytes flow", func() bool { return r.streams.Load() > 1<<20 })
			return other.Send(p.ctx, 1, []byte("next"))
		})
		status, err := p.b.Recv(p.ctx, weft.Match{Tag: 1}, buf)
		check(t, errors.Join(err, sent()))
		if string(buf[:min(status.Len, 5)]) != "next" {
			t.Errorf("got %d bytes", status.Len)
		}
	})
}
