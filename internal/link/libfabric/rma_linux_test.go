//go:build amd64 || arm64

package libfabric

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/testing/fitest"
)

// reading is a window on src, and the link that can read it.
type reading struct {
	origin   *conn
	src, dst []byte
	rkey     []byte
	window   link.Window
}

func startReading(t *testing.T, provider string) *reading {
	a, b, err := connectPorts(t, twoPorts(t, provider), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []link.Conn{a, b} {
		c.Start(func() {})
		t.Cleanup(func() { c.Close() })
	}
	r := &reading{origin: b.(*conn), src: make([]byte, 3*readPiece+5), dst: make([]byte, 3*readPiece+5)}
	rand.Read(r.src)
	r.rkey, r.window = a.(*conn).Expose(nil, mem.Buffer{Bytes: r.src}, link.Terms{})
	if r.window == nil && a.(*conn).pipe.port.endpoint.Reads {
		t.Fatal("the window was refused")
	}
	return r
}

func (r *reading) start(done func(bool)) (stop func()) {
	_, stop = r.origin.Copy(link.Copy{Local: mem.Buffer{Bytes: r.dst}, End: int64(len(r.dst)), RKey: r.rkey, Done: done})
	return stop
}

func (r *reading) copy(meanwhile func()) (ok bool) {
	ended := false
	if r.start(func(good bool) { ended, ok = true, good }) == nil {
		return false
	}
	for meanwhile(); !ended; {
		must(r.origin.Poll(nil, true))
	}
	return ok
}

func readsAreSound(t *testing.T, provider string) {
	r := startReading(t, provider)
	if !r.copy(func() {}) || !bytes.Equal(r.dst, r.src) {
		t.Error("the bytes were not read while their owner did nothing")
	}
	if r.copy(func() { r.window.Close(true) }) {
		t.Error("a read counts though its window closed meanwhile")
	}
}

func TestLargeMessagesAreRead(t *testing.T) {
	for _, provider := range fitest.Providers("shm,tcp") {
		t.Run(provider, func(t *testing.T) {
			const risk = "a read that needs the peer's process could land after a cancel"
			switch version, _ := fi.Version(); {
			case provider == "tcp" || provider == "sockets":
				if startReading(t, provider).window != nil {
					t.Error(risk)
				}
			case provider == "shm" && version == "2.6": // it leaves reads to the peer, which only a trial shows
				if startReading(t, provider).start(func(bool) {}) != nil {
					t.Error(risk)
				}
			default:
				readsAreSound(t, provider)
			}
		})
	}
}

func TestReadsHonourEveryModeAndNothingLandsAfterAStop(t *testing.T) {
	if !overStrict(t) {
		return
	}
	readsAreSound(t, fitest.Strict)
	r, never := startReading(t, fitest.Strict), func(bool) { t.Error("a copy that was stopped has ended") }
	r.start(never)()
	clear(r.dst)
	must(r.origin.Poll(nil, true))
	if bytes.Count(r.dst, []byte{0}) != len(r.dst) {
		t.Error("a read went on")
	}

	port := r.origin.pipe.port
	port.mu.Lock()
	mute()
	r.origin.pipe.control.Timeout = 10 * time.Millisecond
	port.mu.Unlock()
	r.start(never)()
	if err := failure(r.origin); !strings.Contains(err.Error(), "could not be stopped") {
		t.Errorf("after a read that never ends, the link has %v", err)
	}
}
