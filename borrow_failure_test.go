package weft_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/weft/weft"
)

func TestRecvBufferGoesOnWhenItsSenderStallsCancelsOrCloses(t *testing.T) {
	withProcessors(t, 2) // too few for further streams
	data := noise(16 << 20)
	for _, event := range []string{"stalls", "cancels", "closes"} {
		t.Run(event, func(t *testing.T) {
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
