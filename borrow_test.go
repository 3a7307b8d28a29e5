package weft_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link/shm"
)

func filled(p *weft.Peer, data []byte) *weft.Buffer {
	b := must(p.Borrow(len(data) + 1))
	b.Truncate(copy(b.Bytes(), data))
	return b
}

// roundTrip returns once b has acted on all that a has sent.
func (p pair) roundTrip(t *testing.T) {
	t.Helper()
	check(t, p.ab.Send(p.ctx, 99, nil))
	must(p.ba.Recv(p.ctx, 99, nil))
}

// handOver sends data in a buffer that the peer has had the time to map.
func (p pair) handOver(t *testing.T, tag weft.Tag, data []byte) {
	t.Helper()
	b := filled(p.ab, data)
	p.roundTrip(t)
	check(t, p.ab.SendBuffer(p.ctx, tag, b))
}

func sharingPair(t *testing.T, cfg weft.Config) pair {
	if !shm.Supported {
		t.Skip("this system has no shm")
	}
	return newPair(t, cfg)
}

func TestBorrowedBuffersMeetEveryKindOfSendAndReceive(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		for _, n := range sizes {
			data := noise(n)
			b := filled(p.ab, data)
			p.roundTrip(t)
			sent := meanwhile(func() error {
				return errors.Join(p.ab.SendBuffer(p.ctx, 1, b), p.ab.Send(p.ctx, 1, data),
					p.ab.SendBuffer(p.ctx, 1, filled(p.ab, data)), p.ab.SendBuffer(p.ctx, 1, filled(p.ab, data)))
			})
			for _, limit := range []int{n, n + 1, n / 2} {
				got, status, err := p.b.RecvBuffer(p.ctx, weft.Match{Tag: 1}, limit)
				if errors.Is(err, weft.ErrTruncated) != (limit < n) || got == nil || status != (weft.Status{From: p.ba, Tag: 1, Len: n}) ||
					!bytes.Equal(got.Bytes(), data[:min(n, limit)]) {
					t.Fatalf("%d bytes with a limit of %d: %+v, %v", n, limit, status, err)
				}
				got.Release()
				got.Release()
			}
			got := make([]byte, n)
			if must(p.ba.Recv(p.ctx, 1, got)) != n || !bytes.Equal(got, data) {
				t.Fatalf("a plain receive of %d bytes is wrong", n)
			}
			if check(t, sent()); b.Bytes() != nil || p.ab.SendBuffer(p.ctx, 1, b) == nil {
				t.Fatal("a buffer outlived its send")
			}
		}
	})
}

func TestAHeldBufferIsNeverLentAgain(t *testing.T) {
	var log logBuffer
	p := sharingPair(t, weft.Config{Logger: log.logger()})
	const count, size = 70, 4096
	var held []*weft.Buffer
	for round := range 2 {
		for i := range count {
			p.handOver(t, 1, noise(size+i))
			b, _, err := p.b.RecvBuffer(p.ctx, weft.Match{Tag: 1}, 2*size)
			check(t, err)
			held = append(held, b)
		}
		for i, b := range held {
			if !bytes.Equal(b.Bytes(), noise(size+i)) {
				t.Fatalf("buffer %d changed while it was held", i)
			}
			b.Release()
		}
		held = nil
		if got, want := p.ab.Stats().Ways.Mapped, uint64((round+1)*(64*size+63*64/2)); got != want || p.ba.Stats().Ways.Mapped != want {
			t.Fatalf("%d bytes were handed over, want %d", got, want)
		}
	}
	if got := p.ab.Stats().Detours; len(got) != 1 || !strings.Contains(got[0], "all in use") || strings.Count(log.String(), "all in use") != 1 {
		t.Fatalf("the detours are %q, and the log has %q", got, log.String())
	}
}

func TestABufferWaitsForCreditAndIsStillNotCopied(t *testing.T) {
	p := sharingPair(t, weft.Config{})
	const count, size = 5000, 1 << 20
	b := must(p.ab.Borrow(size))
	p.roundTrip(t)
	for i := range count { // a copy would wait for its receive
		b.Bytes()[size-1] = byte(i)
		check(t, p.ab.SendBuffer(p.ctx, 1, b))
		got, _, err := p.b.RecvBuffer(p.ctx, weft.Match{Tag: 1}, size)
		if check(t, err); got.Bytes()[size-1] != byte(i) {
			t.Fatalf("message %d is wrong", i)
		}
		got.Release()
		b = must(p.ab.Borrow(size))
	}
	b.Release()
	if s := p.ab.Stats(); s.Ways.Mapped != count*size || s.SentBytes != count*size || s.Sent != count+1 {
		t.Fatalf("%+v", s)
	}
}

func TestBorrowedBuffersOutliveTheirSender(t *testing.T) {
	p := sharingPair(t, weft.Config{})
	data := noise(40 << 20) // two are more than the budget
	p.handOver(t, 1, data)
	p.handOver(t, 2, data)
	unsent := filled(p.ab, data[:8192])
	check(t, p.a.Close())
	<-p.ba.Done()
	b, _, err := p.b.RecvBuffer(p.ctx, weft.Match{Tag: 1}, len(data))
	check(t, err)
	got := make([]byte, len(data))
	must(p.ba.Recv(p.ctx, 2, got))
	if held := p.b.Stats().Held; held != 0 {
		t.Errorf("%d bytes of the budget are still held", held)
	}
	check(t, p.b.Close())
	if !bytes.Equal(got, data) || !bytes.Equal(b.Bytes(), data) || !bytes.Equal(unsent.Bytes(), data[:8192]) {
		t.Error("the bytes are wrong")
	}
	if err := p.ab.SendBuffer(p.ctx, 1, unsent); !errors.Is(err, weft.ErrClosed) {
		t.Error(err)
	}
	b.Release()
	unsent.Release()
}

func TestACancelledReceiveLeavesABorrowedBufferForTheNext(t *testing.T) {
	p := sharingPair(t, weft.Config{})
	data := noise(8 << 20)
	p.handOver(t, 1, data)
	p.roundTrip(t)
	got := make([]byte, len(data))
	if err := p.ba.StartRecv(1, got).Cancel(); errors.Is(err, context.Canceled) {
		recv := p.ba.StartRecv(1, got)
		check(t, p.ab.Close())
		check(t, recv.Wait(p.ctx))
	}
	if !bytes.Equal(got, data) {
		t.Fatal("the bytes are wrong")
	}
}

func TestStatsSayWhichWayBytesMoveAndWhy(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		const size = 1 << 20
		allocated, exposed, buf := must(p.b.Alloc(size, readWrite)), must(p.b.Expose(make([]byte, size), readWrite)), make([]byte, size)
		defer allocated.Close()
		check(t, p.ab.Read(p.ctx, allocated.Key(), 0, buf[:8]))
		check(t, p.ab.Read(p.ctx, allocated.Key(), 0, buf))
		check(t, p.ab.Write(p.ctx, allocated.Key(), 0, buf[:16]))
		if got := p.ab.Stats().Detours; p.ab.Path() == "shm" && len(got) > 0 {
			t.Errorf("a detour before any was taken: %q", got)
		}
		check(t, p.ab.Write(p.ctx, exposed.Key(), 0, buf))
		want, why := weft.Ways{Socket: 2*size + 24}, "shm is not among"
		if p.ab.Path() == "shm" {
			want, why = weft.Ways{Mapped: size + 16, Staged: size + 8}, "only memory from Alloc"
		}
		if got := p.ab.Stats(); got.Ways != want || len(got.Detours) != 1 || !strings.Contains(got.Detours[0], why) {
			t.Fatalf("got %+v and %q, want %+v and %q", got.Ways, got.Detours, want, why)
		}
		for range 4 { // shm tries both of its ways
			check(t, weft.WaitAll(p.ctx, p.ab.StartSend(1, buf), p.ba.StartRecv(1, make([]byte, size))))
		}
		sent, received := p.ab.Stats().Ways, p.ba.Stats().Ways
		if sent.OneCopy != received.OneCopy || received.OneCopy+received.Staged+received.Socket != 4*size || p.ab.Path() == "shm" && sent.OneCopy == 0 {
			t.Fatalf("the sender has %+v, and the receiver %+v", sent, received)
		}
	})
}

// logBuffer keeps warnings.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (l *logBuffer) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
