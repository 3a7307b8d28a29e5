package weft_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"testing"

	"github.com/weft/weft"
)

func TestRequestsProgressWhileNobodyCalls(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		for _, n := range sizes {
			data, got := noise(n), make([]byte, n+1)
			recv, send := p.ba.StartRecv(1, got), p.ab.StartSend(1, data)
			<-recv.Done()
			<-send.Done()
			check(t, errors.Join(recv.Err(), send.Err()))
			if want := (weft.Status{From: p.ba, Tag: 1, Len: n}); recv.Status() != want || !bytes.Equal(got[:n], data) {
				t.Fatalf("a message of %d bytes arrived as %+v, or changed", n, recv.Status())
			}
			if moved, total := send.Progress(); moved != int64(n) || total != int64(n) {
				t.Fatalf("a send of %d bytes ended with %d of %d moved", n, moved, total)
			}
		}
	})
}

func TestTenThousandRequestsNeedNoGoroutines(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		const count = 10_000
		before, got := runtime.NumGoroutine(), make([]byte, 8*count)
		var requests []*weft.Request
		for i := range count {
			requests = append(requests, p.ba.StartRecv(1, got[8*i:][:8]))
		}
		if extra := runtime.NumGoroutine() - before; extra > 10 {
			t.Errorf("they took %d goroutines", extra)
		}
		for i := range uint64(count) {
			requests = append(requests, p.ab.StartSend(1, binary.LittleEndian.AppendUint64(nil, i)))
		}
		check(t, weft.WaitAll(p.ctx, requests...))
		for i := range uint64(count) {
			if v := binary.LittleEndian.Uint64(got[8*i:]); v != i {
				t.Fatalf("receive %d took message %d", i, v)
			}
		}
	})
}

func TestWaitAnyReturnsTheRequestThatEnded(t *testing.T) {
	p := newPair(t, weft.Config{})
	for name, other := range map[string]*weft.Peer{"one endpoint": p.ba, "two endpoints": p.ab} {
		requests := []*weft.Request{nil, other.StartRecv(1, nil), p.ba.StartRecv(2, nil)}
		ended, cancel := context.WithCancel(p.ctx)
		cancel()
		if i, err := weft.WaitAny(ended, requests...); i != -1 || !errors.Is(err, context.Canceled) {
			t.Fatalf("%s: a context that has ended gave %d, %v", name, i, err)
		}
		sent := meanwhile(func() error { return p.ab.Send(p.ctx, 2, []byte("long")) })
		if i, err := weft.WaitAny(p.ctx, requests...); i != 2 || !errors.Is(err, weft.ErrTruncated) || requests[2].Status().Len != 4 {
			t.Fatalf("%s: got %d, %v", name, i, err)
		}
		check(t, sent())
		if done, err := requests[1].Test(); done || err != nil {
			t.Fatalf("%s: the other request ended with %v", name, err)
		}
		if err := requests[1].Cancel(); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	if i, err := weft.WaitAny(p.ctx, nil); i != -1 || err == nil {
		t.Fatalf("nothing to wait for gave %d, %v", i, err)
	}
}

func TestACancelledRequestWakesEveryWaiterAndTakesNoMessage(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		r := p.ba.StartRecv(1, make([]byte, 8))
		waits := []func() error{meanwhile(func() error { return r.Wait(p.ctx) }), meanwhile(func() error { return r.Wait(p.ctx) })}
		done := r.Done()
		for _, wait := range append([]func() error{r.Cancel}, waits...) {
			if err := wait(); !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
		}
		<-done
		data, got := noise(1<<20), make([]byte, 1<<20)
		send := p.ab.StartSend(1, data)
		m := must(p.b.Probe(p.ctx, weft.Match{Tag: 1}))
		check(t, weft.WaitAll(p.ctx, m.StartRecv(got), send))
		if check(t, send.Cancel()); !bytes.Equal(got, data) {
			t.Fatal("the message changed")
		}
		if err := m.StartRecv(got).Err(); !errors.Is(err, weft.ErrClosed) {
			t.Fatalf("a second receive of one message gave %v", err)
		}
	})
}

func TestCloseEndsRequests(t *testing.T) {
	p := newPair(t, weft.Config{})
	pending := []*weft.Request{p.a.StartRecv(weft.Match{}, nil), p.ab.StartSend(1, make([]byte, 1<<20))}
	done := pending[0].Done()
	check(t, p.a.Close())
	<-done
	for i, r := range append(pending, p.ab.StartSend(1, nil), p.ab.StartRecv(1, nil)) {
		if err := r.Wait(p.ctx); !errors.Is(err, weft.ErrClosed) {
			t.Errorf("request %d: %v", i, err)
		}
	}
}
