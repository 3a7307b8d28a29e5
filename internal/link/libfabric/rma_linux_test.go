//go:build amd64 || arm64

package libfabric

import (
	"bytes"
	"crypto/rand"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/testing/fitest"
)

// reading is two ends of a link, and a window on src that the origin can read into dst.
type reading struct {
	*testing.T
	origin, target *conn
	src, dst       []byte
	rkey           []byte
	window         link.Window
	frames         int
	ended, ok      bool
}

func newReading(t *testing.T, provider string) *reading {
	a, b, err := connectPorts(t, twoPorts(t, provider), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []link.Conn{a, b} {
		c.Start(func() {})
		t.Cleanup(func() { c.Close() })
	}
	r := &reading{T: t, target: a.(*conn), origin: b.(*conn), src: make([]byte, 3*readPiece+5), dst: make([]byte, 3*readPiece+5)}
	if r.origin.pipe.reads == fi.NoReads {
		t.Skip("the link does not use this provider's reads")
	}
	return r
}

func (r *reading) Frame([]byte) error                { r.frames++; return nil }
func (*reading) Landing(uint64, int) ([]byte, error) { return nil, nil }
func (*reading) Landed(int)                          {}

func (r *reading) pollUntil(done func() bool) {
	r.Helper()
	for began := time.Now(); !done(); {
		must(r.origin.Poll(r, true))
		must(r.target.Poll(r, true))
		if time.Since(began) > time.Minute {
			r.Fatal("it never happened")
		}
	}
}

// start opens a window on new bytes and starts to copy them, once both ends have an RMA endpoint.
func (r *reading) start() (stop func()) {
	r.Helper()
	rand.Read(r.src)
	clear(r.dst)
	r.ended = false
	for _, c := range []*conn{r.origin, r.target} {
		c.pipe.port.mu.Lock()
		c.pipe.port.rmaDue = time.Time{}
		c.pipe.port.mu.Unlock()
	}
	r.pollUntil(func() bool {
		r.rkey, r.window = r.target.Expose(nil, mem.Buffer{Bytes: r.src}, link.Terms{})
		return r.window != nil
	})
	version, _ := fi.Version()
	leftToPeer := r.origin.pipe.reads == fi.ByKernel && version == "2.6" // within one process, which only a trial shows
	r.pollUntil(func() bool {
		_, stop = r.origin.Copy(link.Copy{Local: mem.Buffer{Bytes: r.dst}, End: int64(len(r.dst)), RKey: r.rkey, Done: func(ok bool) { r.ended, r.ok = true, ok }})
		return stop != nil || leftToPeer
	})
	if leftToPeer && stop != nil {
		r.Fatal("a read that needs the peer's polling could land after a cancel")
	} else if leftToPeer {
		r.Skip("the copy was declined, as it must be")
	}
	return stop
}

func (r *reading) finish() (ok bool) {
	r.Helper()
	r.pollUntil(func() bool { return r.ended })
	return r.ok
}

func (r *reading) copies() {
	r.Helper()
	r.start()
	if !r.finish() || !bytes.Equal(r.dst, r.src) {
		r.Fatal("the bytes were not read")
	}
	r.window.Close(false)
}

// talks sends a frame from the origin to the target.
func (r *reading) talks() {
	r.Helper()
	before := r.frames
	r.origin.Reserve(8)
	r.origin.Commit()
	r.origin.Flush()
	r.pollUntil(func() bool { return r.frames > before })
}

func (r *reading) untouched() bool { return bytes.Count(r.dst, []byte{0}) == len(r.dst) }

func rmaOf(c *conn) *rmaEndpoint {
	c.pipe.port.mu.Lock()
	defer c.pipe.port.mu.Unlock()
	return c.pipe.port.rma
}

func (r *reading) closedWindowGivesNothing() {
	r.start()
	r.window.Close(true)
	later := bytes.Repeat([]byte("stored after the close"), 4)
	for at := 0; at < len(r.src); {
		at += copy(r.src[at:], later)
	}
	if ok := r.finish(); r.origin.pipe.reads == fi.ByKernel && ok {
		r.Error("a read counts though its window closed meanwhile")
	} else if ok && bytes.Contains(r.dst, later) {
		r.Error("a read counts though its bytes had changed")
	}
	if r.origin.pipe.reads == fi.BySoftware && bytes.Contains(r.dst, later) {
		r.Error("bytes were sent after their window had closed")
	}
	r.talks()
}

func TestLargeTransfersAreReadAndAClosedWindowGivesNothing(t *testing.T) {
	for _, provider := range fitest.Providers("shm,tcp") {
		t.Run(provider, func(t *testing.T) {
			r := newReading(t, provider)
			r.copies()
			r.closedWindowGivesNothing()
			r.copies()
		})
	}
}

func TestNothingLandsAfterAStopWhileTheTargetIsHalted(t *testing.T) {
	for _, provider := range fitest.Providers("tcp") {
		t.Run(provider, func(t *testing.T) {
			r := newReading(t, provider)
			if r.origin.pipe.reads != fi.BySoftware {
				t.Skip("its reads need nothing of the target")
			}
			r.copies()
			before := rmaOf(r.target)
			r.rkey, r.window = r.target.Expose(nil, mem.Buffer{Bytes: r.src}, link.Terms{})
			r.target.pipe.port.mu.Lock()
			_, stop := r.origin.Copy(link.Copy{Local: mem.Buffer{Bytes: r.dst}, End: int64(len(r.dst)), RKey: r.rkey, Done: func(bool) { t.Error("a copy that was stopped has ended") }})
			stop()
			r.target.pipe.port.mu.Unlock()
			clear(r.dst)
			r.talks()
			r.window.Close(false)
			if rmaOf(r.target) == before {
				t.Error("the target's provider may still be sending from a window that has closed")
			}
			stale := r.dst
			r.dst = make([]byte, len(stale))
			r.copies()
			r.dst = stale
			if !r.untouched() {
				t.Error("a read went on")
			}
		})
	}
}

func TestReadsHonourEveryModeAndASilentOneCostsOnlyItsEndpoint(t *testing.T) {
	if !overStrict(t) {
		return
	}
	r := newReading(t, fitest.Strict)
	r.copies()
	r.closedWindowGivesNothing()
	r.start()()
	clear(r.dst)
	r.talks()
	if r.ended || !r.untouched() {
		t.Error("a read went on after its stop")
	}
	r.window.Close(false)

	silence := func(silent bool) {
		for _, c := range []*conn{r.origin, r.target} {
			c.pipe.port.mu.Lock()
			defer c.pipe.port.mu.Unlock()
		}
		setInC("STRICT_MUTE_READS", silent)
	}
	silence(true)
	r.start()()
	if rmaOf(r.origin) != nil {
		t.Error("a read that never ends was left in flight")
	}
	r.talks()
	r.window.Close(false)

	r.start()
	r.origin.pipe.port.mu.Lock()
	r.origin.pipe.control.Timeout = 40 * time.Millisecond
	r.origin.pipe.port.mu.Unlock()
	if r.finish() {
		t.Error("a copy that stalled has succeeded")
	}
	r.window.Close(false)
	silence(false)
	r.origin.pipe.port.mu.Lock()
	r.origin.pipe.control.Timeout = time.Minute
	r.origin.pipe.port.mu.Unlock()
	r.copies()
}

// takes reports whether the link opens a window on b, on those terms.
func (r *reading) takes(b []byte, terms link.Terms) bool {
	_, w := r.target.Expose(nil, mem.Buffer{Bytes: b}, terms)
	return w != nil && w.Close(false)
}

func (r *reading) checkRegions(heap, mapped bool) {
	r.Helper()
	r.copies()
	memory, region := must(unix.Mmap(-1, 0, len(r.src), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)), link.Terms{Access: true, MayFault: true}
	defer func() { _ = unix.Munmap(memory) }()
	if got := [...]bool{r.takes(r.src, region), r.takes(memory, region), r.takes(memory, link.Terms{})}; got != [...]bool{heap, mapped, true} {
		r.Errorf("windows on a region of the heap, on a mapped one and on a mapped message: %v", got)
	}
}

func TestARegionIsReadOnlyWhereThatIsSafe(t *testing.T) {
	t.Run("shm", func(t *testing.T) { newReading(t, "shm").checkRegions(false, false) })
	t.Run("tcp", func(t *testing.T) { newReading(t, "tcp").checkRegions(true, false) })
}

// efa on older instances copies in the library, which a fault would end.
func TestAProviderThatEmulatesReadsIsGivenNoMemoryThatMayFault(t *testing.T) {
	if overStrict(t) {
		t.Run("by its adapter", func(t *testing.T) { newReading(t, fitest.Strict).checkRegions(true, true) })
		setInC("STRICT_EMULATED", true)
		t.Run("emulated", func(t *testing.T) { newReading(t, fitest.Strict).checkRegions(true, false) })
	}
}
