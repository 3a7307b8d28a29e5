package weft_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

// A poller moves pieces without the lock. Whatever other callers do meanwhile, a buffer that is
// the program's again is not touched, and a message arrives whole or not at all.
func TestCallersActWhilePiecesMove(t *testing.T) {
	withProcessors(t, 4)
	onEachProvider(t, func(t *testing.T, p pair) {
		ctx, stop := context.WithCancel(p.ctx)
		var others sync.WaitGroup
		defer others.Wait()
		defer stop()
		others.Go(func() {
			for n := byte(0); ctx.Err() == nil; n++ {
				got := []byte{0}
				err := p.ab.Send(ctx, 2, []byte{n})
				if err == nil {
					_, err = p.ba.Recv(ctx, 2, got)
				}
				if ctx.Err() == nil && (err != nil || got[0] != n) {
					t.Errorf("small message %d came as %d: %v", n, got[0], err)
				}
				p.a.Stats()
				p.b.Stats()
			}
		})
		random, message := rand.New(rand.NewPCG(1, 2)), noise(4<<20)
		source, buf, again := make([]byte, len(message)), make([]byte, len(message)), make([]byte, len(message))
		for round := range 24 {
			copy(source, message)
			send, recv := p.ab.StartSend(1, source), p.ba.StartRecv(1, buf)
			time.Sleep(time.Duration(random.IntN(600)) * time.Microsecond)
			if round%2 == 0 {
				_ = send.Cancel()
				clear(source)
			}
			_ = recv.Cancel()
			if recv.Wait(ctx) == nil && !bytes.Equal(buf, message) {
				t.Fatalf("round %d: the message is torn", round)
			}
			clear(buf)
			if round%2 == 1 && recv.Wait(ctx) != nil {
				_, err := p.ba.Recv(ctx, 1, again)
				check(t, errors.Join(err, send.Wait(ctx)))
				if !bytes.Equal(again, message) {
					t.Fatalf("round %d: the message changed after a cancelled receive", round)
				}
			}
			_ = send.Wait(ctx) // it may have been cancelled
			check(t, p.ab.Send(ctx, 3, nil))
			must(p.ba.Recv(ctx, 3, nil))
			if bytes.Count(buf, []byte{0}) != len(buf) {
				t.Fatalf("round %d: bytes landed after the cancel", round)
			}
		}
	})
}
