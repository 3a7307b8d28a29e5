//go:build amd64 || arm64

package verbs

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma"
)

// pair is a target and an origin. Only the origin is ever polled.
type pair struct {
	*testing.T
	target, origin *conn
}

func newPair(t *testing.T, plain bool) pair {
	a, b := connectBoth(t, newHost(t, plain).Connect, newHost(t, plain).Connect)
	for _, c := range []link.Conn{a, b} {
		c.Start(func() {})
		t.Cleanup(func() { c.Close() })
	}
	return pair{t, a.(*conn), b.(*conn)}
}

func (p pair) until(what string, holds func() bool) {
	p.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > testTimeout {
			p.Fatal(what)
		}
	}
}

// expose waits for an RMA queue pair, which both sides then have.
func (p pair) expose(b mem.Buffer, terms link.Terms) (rkey []byte, opened link.Window) {
	p.Helper()
	p.until("no RMA queue pair was set up", func() bool { l := p.target.currentTarget(); return l != nil && p.origin.useOriginQP(l.number) })
	rkey, opened = p.target.Expose(nil, b, terms)
	if opened == nil {
		p.Fatal("the window was refused")
	}
	p.bound()
	return rkey, opened
}

func (p pair) bound() {
	if !spin(testTimeout, func() bool { return !p.target.Binding() }) {
		p.Fatal("a window was never bound")
	}
}

func (p pair) close(w link.Window) {
	if !spin(testTimeout, func() bool { return w.Close(false) }) {
		p.Fatal("a window never closed")
	}
}

// start returns the copy's stop, or nil.
func (p pair) start(local mem.Buffer, rkey []byte, off int64, write bool, done func(bool)) func() {
	_, stop := p.origin.Copy(link.Copy{Local: local, End: local.Len(), RKey: rkey, Remote: off, Write: write, Done: done})
	return stop
}

type outcome struct{ ended, ok bool }

func (o *outcome) Moved(ok bool) { *o = outcome{true, ok} }

type frames struct{ last []byte }

func (f *frames) Frame(b []byte) error              { f.last = bytes.Clone(b); return nil }
func (*frames) Landing(uint64, int) ([]byte, error) { return nil, nil }
func (*frames) Landed(int)                          {}

// await polls as sparingly as the link allows, so a lost wake-up shows.
func (p pair) await(o *outcome) bool {
	p.Helper()
	c, ready := p.origin, false
	c.Flush()
	for began := time.Now(); !o.ended; {
		_, err := c.Poll(new(frames), ready)
		check(p, err)
		for ready = false; !o.ended && !ready && c.Arm(false).After > 0; {
			if time.Since(began) > testTimeout {
				p.Fatal("the move never ended")
			}
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.events.Fd()), Events: unix.POLLIN}}, 10)
			ready = n > 0
		}
	}
	return o.ok
}

func (p pair) move(local mem.Buffer, rkey []byte, off int64, write bool) bool {
	p.Helper()
	o := new(outcome)
	return p.start(local, rkey, off, write, o.Moved) != nil && p.await(o)
}

// framesPass checks that the link has outlived what happened to its RMA queue pairs.
func (p pair) framesPass() {
	p.Helper()
	copy(p.target.Reserve(5), "hello")
	p.target.Commit()
	var got frames
	p.until("a frame was lost", func() bool {
		p.target.Flush()
		_, err := p.origin.Poll(&got, true)
		check(p, err)
		return string(got.last) == "hello"
	})
}

func random(n int) mem.Buffer {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(rand.Uint32())}).Read(b)
	return mem.Buffer{Bytes: b}
}

func zeros(n int) mem.Buffer { return mem.Buffer{Bytes: make([]byte, n)} }

func TestExposedBytesAreReadWithoutTheTarget(t *testing.T) {
	bothKinds(t, func(t *testing.T, plain bool) {
		p, src := newPair(t, plain), random(maxFlying+pieceSize+17)
		rkey, opened := p.expose(src, link.Terms{})
		for _, n := range []int{1, segmentSize, segmentSize + 1, len(src.Bytes) - 3} {
			if dst := zeros(n); !p.move(dst, rkey, 3, false) || !bytes.Equal(dst.Bytes, src.Bytes[3:3+n]) {
				t.Errorf("%d bytes arrived wrong", n)
			}
		}
		p.close(opened)
		if p.move(zeros(8), rkey, 0, false) {
			t.Error("the remote key outlived its window")
		}
		p.framesPass()
	})
}

func TestAnAdapterHoldsAPeerToTheTermsOfAWindow(t *testing.T) {
	p, whole := newPair(t, false), random(3*minWindow)
	before := bytes.Clone(whole.Bytes)
	_, opened := p.expose(whole, link.Terms{}) // so that all of it is registered
	p.close(opened)
	part := mem.Buffer{Bytes: whole.Bytes[minWindow : 2*minWindow]}
	for name, misuse := range map[string]func(rkey []byte) bool{
		"a write": func(rkey []byte) bool { return p.move(zeros(100), rkey, 0, true) },
		"a read past the end": func(rkey []byte) bool {
			le.PutUint64(rkey[16:], 2*minWindow)
			return p.move(zeros(2), rkey, minWindow-1, false)
		},
		"the key of the registration": func(rkey []byte) bool {
			h, _ := p.target.pool.hold(part, minWindow, use{})
			defer h.entry.Release()
			le.PutUint32(rkey[rkeyHeader:], h.memory.RemoteKey)
			return p.move(zeros(8), rkey, 0, false)
		},
	} {
		rkey, opened := p.expose(part, link.Terms{Standing: true})
		if misuse(rkey) || !bytes.Equal(whole.Bytes, before) {
			t.Errorf("%s succeeded", name)
		}
		p.until("the target did not hear that the RMA queue pair had failed", func() bool { return !opened.Valid() })
		p.close(opened)
	}
	p.framesPass()
}

func TestAWritableWindowTakesWrites(t *testing.T) {
	p, region, data := newPair(t, false), zeros(2*pieceSize), random(pieceSize+5)
	rkey, opened := p.expose(region, link.Terms{Standing: true, Writable: true})
	defer p.close(opened)
	if !p.move(data, rkey, 7, true) || !bytes.Equal(region.Bytes[7:][:len(data.Bytes)], data.Bytes) {
		t.Error("the bytes are not in place")
	}
}

func TestAnAbruptEndFailsTheMoveAndANewQueuePairFollows(t *testing.T) {
	bothKinds(t, func(t *testing.T, plain bool) {
		p, src := newPair(t, plain), zeros(4*maxFlying)
		rkey, opened := p.expose(src, link.Terms{})
		dst, o := zeros(len(src.Bytes)), new(outcome)
		p.start(dst, rkey, 0, false, o.Moved)
		p.origin.Flush()
		if !opened.Close(true) {
			t.Error("an abrupt close took more than one call")
		}
		for i := 0; i < len(src.Bytes); i += 512 {
			src.Bytes[i] = 1
		}
		if p.await(o) || bytes.IndexByte(dst.Bytes, 1) >= 0 {
			t.Error("the adapter read memory that had been taken back")
		}
		src = random(minWindow)
		next, opened := p.expose(src, link.Terms{})
		defer p.close(opened)
		dst = zeros(minWindow)
		if p.move(dst, rkey, 0, false) || !p.move(dst, next, 0, false) || !bytes.Equal(dst.Bytes, src.Bytes) {
			t.Error("the new RMA queue pair took the old remote key, or not the new one")
		}
		p.framesPass()
	})
}

func TestNothingLandsAfterAStop(t *testing.T) {
	p, src := newPair(t, false), random(2*maxFlying)
	rkey, opened := p.expose(src, link.Terms{})
	defer p.close(opened)
	var stopped []mem.Buffer
	for _, n := range []int{100, len(src.Bytes)} {
		dst := zeros(n)
		stop := p.start(dst, rkey, 0, false, func(bool) { t.Error("a copy that was stopped has ended") })
		p.origin.Flush()
		stop()
		clear(dst.Bytes)
		stopped = append(stopped, dst)
	}
	p.move(zeros(minWindow), rkey, 0, false) // it would follow them
	p.framesPass()
	for _, dst := range stopped {
		if !bytes.Equal(dst.Bytes, make([]byte, len(dst.Bytes))) {
			t.Errorf("a read of %d bytes went on", len(dst.Bytes))
		}
	}
}

func TestUnmappedMemoryIsNeverRead(t *testing.T) {
	p := newPair(t, false)
	mapping := func(at unsafe.Pointer, flags int, fill byte) mem.Buffer {
		at, err := unix.MmapPtr(-1, 0, at, minWindow, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|flags)
		check(t, err)
		b := unsafe.Slice((*byte)(at), minWindow)
		copy(b, bytes.Repeat([]byte{fill}, minWindow))
		return mem.Buffer{Bytes: b}
	}
	src, dst := mapping(nil, 0, 1), zeros(minWindow)
	at := unsafe.Pointer(&src.Bytes[0])
	defer unix.MunmapPtr(at, minWindow) //nolint:errcheck // it is mapped
	for fill := byte(1); fill < 4; fill++ {
		rkey, opened := p.expose(src, link.Terms{Standing: fill == 2})
		if !p.move(dst, rkey, 0, false) || !bytes.Equal(dst.Bytes, src.Bytes) {
			t.Fatalf("got %d from pages that hold %d", dst.Bytes[0], fill)
		}
		if fill != 2 {
			p.close(opened)
		}
		src = mapping(at, unix.MAP_FIXED, fill+1)
		if fill == 2 {
			if opened.Valid() || p.move(dst, rkey, 0, false) {
				t.Error("a standing window outlived its pages")
			}
			p.close(opened)
		}
	}
}

func TestABufferThatIsUsedAgainCostsNoRegistrationOrAllocation(t *testing.T) {
	p, src, dst, o := newPair(t, false), random(minWindow), zeros(minWindow), new(outcome)
	rkey, opened := p.expose(src, link.Terms{})
	p.close(opened)
	var r frames
	done := o.Moved
	if n := testing.AllocsPerRun(20, func() {
		rkey, opened = p.target.Expose(rkey[:0], src, link.Terms{})
		*o = outcome{}
		p.bound()
		p.start(dst, rkey, 0, false, done)
		for p.origin.Flush(); !o.ended; {
			_, err := p.origin.Poll(&r, false)
			check(t, err)
		}
		p.close(opened)
	}); n != 0 || !o.ok {
		t.Errorf("%v allocations for a transfer, which succeeded: %v", n, o.ok)
	}
	if count, _ := p.target.pool.cache.Held(); count != 2 {
		t.Errorf("two buffers have %d registrations", count)
	}
}

func TestAPeerThatBreaksThePacketRulesIsDropped(t *testing.T) {
	for name, packet := range map[string][]byte{
		"a short header":     {0, 0},
		"credit never spent": {1, 0, 0, 0},
		"an absurd frame":    {0, 0, 0, 0, 0xff, 0xff, 0xff, 0x7f, 1},
		"a short piece":      {0, 0, 0, 0, 1, 0, 0, 0x80, 1},
	} {
		c := &conn{credits: window}
		if err := c.unpack(new(frames), packet); !errors.Is(err, fault.Protocol) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzPackets(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 1, 0, 0, 0, 9, 1, 0, 0, 0x80, 1, 2, 3, 4, 5, 6, 7, 8, 9})
	f.Add((&invitation{to: []listener{{netip.MustParseAddrPort("192.0.2.1:7"), 60}}}).marshal())
	f.Fuzz(func(t *testing.T, b []byte) {
		if err := new(conn).unpack(new(frames), b); err != nil && !errors.Is(err, fault.Protocol) {
			t.Error(err)
		}
		if v, err := parseInvitation(b); err == nil && !bytes.Equal(v.marshal(), b) {
			t.Errorf("%x became %x", b, v.marshal())
		}
	})
}

func TestOnlyTheAdmittedPeerGetsAQueuePair(t *testing.T) {
	h := newHost(t, false)
	near, far := admitted(t)
	near.Key = []byte("that of another connection")
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	failures := make(chan error)
	for _, cfg := range []control.Config{near, far} {
		go func() { _, err := connect.WithChannel(h.Connect)(ctx, cfg); failures <- err }()
	}
	for range 2 {
		if err := <-failures; !errors.Is(err, errNoPath) || ctx.Err() != nil {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnAdapterThatGetsNoAnswerLosesThePeer(t *testing.T) {
	h := newHost(t, false)
	hasty := func(ctx context.Context, ch *control.Channel) (link.Conn, error) {
		ch.Timeout = time.Second
		return h.Connect(ctx, ch)
	}
	a, b := connectBoth(t, hasty, h.Connect)
	defer b.Close()
	defer a.Close()
	b.(*conn).qp.Halt() // it drops what arrives, and its TCP connection lives
	a.Start(func() {})
	a.Reserve(1)
	a.Commit()
	a.Flush()
	var err error
	pair{T: t}.until("the link waits for ever", func() bool { _, err = a.Poll(new(frames), true); return err != nil })
	if !errors.Is(err, rdma.Unanswered) {
		t.Error(err)
	}
}

// Each link leaves with its window full of packets that nobody has read.
func TestLinksThatCloseGiveTheSharedQueueItsBuffersBack(t *testing.T) {
	p := newPair(t, false)
	p.origin.pool.inboxSlabs = 2
	for range 2*rdma.Batch/window + 2 {
		a, b := connectBoth(t, p.target.host.Connect, p.origin.host.Connect)
		a.Start(func() {})
		for range window {
			a.Reserve(1)
			a.Commit()
			a.Flush()
		}
		p.until("the packets found no buffers", func() bool { _, _ = a.Poll(new(frames), true); return a.Reached(link.Arrived) })
		b.Close()
		a.Close()
	}
	p.framesPass()
}

func TestReadOnlyMemoryIsReadInPlace(t *testing.T) {
	p, src, dst := newPair(t, false), readOnly(t), zeros(minWindow)
	if !p.target.pool.device.LooseWindows && os.Getenv("WEFT_TEST_GUEST") != "" {
		t.Error("Soft-RoCE is taken to enforce the bounds of windows")
	}
	rkey, opened := p.expose(src, link.Terms{})
	if !p.move(dst, rkey, 0, false) || !bytes.Equal(dst.Bytes, src.Bytes) {
		t.Error("the bytes arrived wrong")
	}
	p.close(opened)
	if p.move(dst, rkey, 0, false) {
		t.Error("the remote key outlived its window")
	}
}
