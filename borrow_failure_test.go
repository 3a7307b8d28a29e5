package weft_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft"
)

func TestRecvBufferGoesOnWhenItsSenderStallsCancelsOrCloses(t *testing.T) {
	withProcessors(t, 2) // too few for further streams
	data := noise(16 << 20)
	for _, name := range []string{"stalls", "cancels", "closes", "request/stalls", "request/cancels", "request/closes"} {
		event, asRequest := strings.CutPrefix(name, "request/")
		t.Run(name, func(t *testing.T) {
			// The link stands still from the middle of the message until flow is called.
			stopped, flowing := make(chan struct{}), make(chan struct{})
			stop, flow := sync.OnceFunc(func() { close(stopped) }), sync.OnceFunc(func() { close(flowing) })
			r := relay{delay: func(carried int64) {
				if carried > 1<<20 {
					stop()
					<-flowing
				}
			}}
			p := relayedPair(t, weft.Config{}, &r)
			defer flow()
			other := openEndpoint(t, weft.Config{Provider: "tcp", Secret: []byte("a secret that both ends have"), Cleartext: true})
			toServer := must(other.Connect(p.ctx, p.b.Addr()))

			send := p.ab.StartSend(1, data)
			var got *weft.Buffer
			received := meanwhile(func() (err error) {
				if asRequest {
					recv := p.b.StartRecvBuffer(weft.Match{Tag: 1}, math.MaxInt)
					err = recv.Wait(p.ctx)
					got = recv.Buffer()
					return err
				}
				got, _, err = p.b.RecvBuffer(p.ctx, weft.Match{Tag: 1}, math.MaxInt)
				return err
			})
			<-stopped
			switch event {
			case "cancels":
				if err := send.Cancel(); !errors.Is(err, context.Canceled) {
					t.Fatal(err)
				}
				flow()
				p.roundTrip(t)
			case "closes":
				check(t, p.ba.Close())
			}
			longer := append(data[:len(data):len(data)], 7) // it would not fit the first one's buffer
			check(t, toServer.Send(p.ctx, 1, longer))
			if check(t, received()); !bytes.Equal(got.Bytes(), longer) {
				t.Fatalf("got %d wrong bytes", len(got.Bytes()))
			}
			got.Release()
			if flow(); event == "stalls" {
				got, _, err := p.b.RecvBuffer(p.ctx, weft.Match{Tag: 1}, math.MaxInt)
				if check(t, errors.Join(err, send.Wait(p.ctx))); !bytes.Equal(got.Bytes(), data) {
					t.Fatal("the message that was given back is wrong")
				}
				got.Release()
			}
		})
	}
}

func TestBorrowingMoreThanTheHostHasDoesNotEndTheProcess(t *testing.T) {
	if runtime.GOOS != "linux" || math.MaxInt == math.MaxInt32 {
		t.Skip("it needs sparse memory, and the addresses for it")
	}
	size := int64(1 << 40)
	b, err := newPair(t, weft.Config{Provider: "tcp"}).ab.Borrow(int(size))
	if err != nil {
		t.Skip(err) // which is also right
	}
	defer b.Release()
	if int64(len(b.Bytes())) != size || b.Bytes()[size-1] != 0 {
		t.Fatalf("it has %d bytes", len(b.Bytes()))
	}
}

func TestBufferRequestsLoseNothingToACancel(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		for _, n := range sizes {
			for _, limit := range []int{n, n / 2} {
				data := noise(n)
				out := filled(p.ab, data)
				p.roundTrip(t)
				recv, send := p.b.StartRecvBuffer(weft.Match{Tag: 1}, limit), p.ab.StartSendBuffer(1, out)
				if p.ab.StartSendBuffer(1, out).Err() == nil || out.Bytes() != nil {
					t.Fatal("a buffer outlived its send")
				}
				if _, _ = recv.Test(); errors.Is(recv.Cancel(), context.Canceled) {
					if recv.Buffer() != nil {
						t.Fatal("a cancelled receive has a buffer")
					}
					recv = p.b.StartRecvBuffer(weft.Match{Tag: 1}, limit)
				}
				err := recv.Wait(p.ctx)
				in := recv.Buffer()
				if errors.Is(err, weft.ErrTruncated) != (limit < n) || in == nil || !bytes.Equal(in.Bytes(), data[:limit]) ||
					recv.Status() != (weft.Status{From: p.ba, Tag: 1, Len: n}) {
					t.Fatalf("%d bytes with a limit of %d: %+v, %v", n, limit, recv.Status(), err)
				}
				check(t, send.Wait(p.ctx))
				check(t, weft.WaitAll(p.ctx, p.ba.StartSendBuffer(2, in), p.ab.StartRecv(2, make([]byte, n))))
			}
		}
		if mapped := p.ab.Stats().Ways.Mapped; (mapped > 3<<20) != (p.ab.Path() == "shm") {
			t.Errorf("%d bytes were handed over", mapped)
		}
	})
}
