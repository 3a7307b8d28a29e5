package shm

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
)

func drain(t *testing.T, c *conn, r link.Receiver) {
	t.Helper()
	for moved := true; moved; {
		var err error
		moved, err = c.Poll(r, false)
		check(t, err)
	}
}

// carry streams message from a to b, which reads only when a is refused.
func carry(t *testing.T, a, b *conn, message []byte) {
	t.Helper()
	var got collector
	for rest := message; len(rest) > 0; drain(t, b, &got) {
		before := len(rest)
		for n := 1; n > 0 && len(rest) > 0; rest = rest[n:] {
			n = a.Stream(1, rest)
		}
		if len(rest) == before {
			t.Fatal("an empty ring refused a piece")
		}
	}
	if !bytes.Equal(got.landed, message) {
		t.Fatalf("%d of %d bytes arrived, or wrong ones", len(got.landed), len(message))
	}
}

// idle arms c, and again as if trimAfter had passed. meanwhile comes between.
func idle(c *conn, meanwhile func()) {
	c.Arm(false)
	c.idleAt -= trimAfter
	meanwhile()
	c.Arm(false)
}

// trimmed reports whether c's data area was given back. Where the system ignores
// MADV_REMOVE, as qemu-user does, it skips the test.
func trimmed(t *testing.T, c *conn) bool {
	probe, err := unix.Mmap(-1, 0, unix.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	check(t, err)
	defer func() { check(t, unix.Munmap(probe)) }()
	if probe[0] = 1; unix.Madvise(probe, unix.MADV_REMOVE) == nil && probe[0] != 0 {
		t.Skip("MADV_REMOVE is ignored here")
	}
	pages := wholePages(c.outData[:wideSpan])
	return c.span == narrowSpan && bytes.Count(pages, []byte{0}) == len(pages)
}

func TestAnIdleDataAreaGoesBackToTheKernelOnlyOnceItIsRead(t *testing.T) {
	a, b := pair(t)
	message := noise(pieceSize)
	for range 2 {
		var got collector
		a.Stream(1, message)
		idle(a, func() {})
		if drain(t, b, &got); !bytes.Equal(got.landed, message) {
			t.Fatal("unread bytes were lost")
		}
		if idle(a, func() {}); !trimmed(t, a) {
			t.Fatal("the pages were kept")
		}
	}
}

func TestOnlyRecordsInTheDataAreaKeepIt(t *testing.T) {
	a, b := pair(t)
	carry(t, a, b, noise(2*widenAfter))
	if idle(a, func() { carry(t, a, b, []byte{1}) }); trimmed(t, a) {
		t.Error("an area in use was given back")
	}
	if idle(a, func() { a.Post(1, 2, nil) }); !trimmed(t, a) {
		t.Error("a heartbeat kept the area")
	}
}

func TestALinkWidensOnlyWhenEmptyAndIsWokenForThat(t *testing.T) {
	a, b := pair(t)
	message := noise(widenAfter)
	carry(t, a, b, message[pieceSize:])
	a.Stream(1, message)
	if a.Stream(1, message) != 0 || a.span != narrowSpan || a.Arm(true).After == 0 {
		t.Fatal("it widened, or would not sleep, with a record unread")
	}
	if drain(t, b, new(collector)); a.me.state.Load() != rung {
		t.Error("the reader did not ring")
	}
	if carry(t, a, b, noise(3*wideSpan)); a.span != wideSpan {
		t.Error("it did not widen")
	}
}

func TestOnlySoManyLinksAreWideUntilOneIsTrimmedOrClosed(t *testing.T) {
	others := maxWide - 1 - wideLinks.Load()
	wideLinks.Add(others)
	defer wideLinks.Add(-others)
	message := noise(2 * widenAfter)
	widens := func(a, b *conn) bool {
		carry(t, a, b, message)
		return a.span == wideSpan
	}
	a, b := pair(t)
	if !widens(a, b) || widens(b, a) {
		t.Fatal("the last place did not go to one link")
	}
	if idle(a, func() {}); !widens(b, a) {
		t.Fatal("a trimmed link kept its place")
	}
	if b.Close(); !widens(pair(t)) {
		t.Error("a closed link kept its place")
	}
}

// transcript is a collector that also keeps what Post sent.
type transcript struct{ collector }

func (r *transcript) Frame(frame []byte) error {
	r.landed = append(r.landed, frame[link.PostHead:]...)
	return nil
}

func TestNoByteIsWrongAcrossWideningsTrimsAndKindsOfCopy(t *testing.T) {
	a, b := pair(t)
	a.dataHead, a.dataTail = 1<<32-widenAfter-narrowSpan, 1<<32-widenAfter-narrowSpan
	r, message := rand.New(rand.NewPCG(1, 2)), noise(32<<20)
	var got transcript
	changes := 0
	for rest := message; len(rest) > 0; {
		span, next := a.span, rest[:min(len(rest), 1+r.IntN(1<<r.IntN(17)))]
		a.SetNonTemporal(r.IntN(2) == 1)
		switch roll := r.IntN(2000); {
		case roll == 0:
			idle(a, func() { drain(t, b, &got) })
		case roll < 60:
			_, err := b.Poll(&got, false)
			check(t, err)
		case roll%2 == 0 || link.PostHead+len(next) > maxFrame:
			rest = rest[a.Stream(1, next):]
		case a.Post(0, 0, next):
			rest = rest[len(next):]
		}
		if a.span != span {
			changes++
		}
	}
	if drain(t, b, &got); !bytes.Equal(got.landed, message) || changes < 4 {
		t.Errorf("%d of %d bytes arrived, or wrong ones, over %d changes of span", len(got.landed), len(message), changes)
	}
}
