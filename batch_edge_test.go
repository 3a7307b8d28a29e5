package weft_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"

	"github.com/weft/weft"
)

// endsWhenAsked is a context that ends once it has been asked for its error so many times.
type endsWhenAsked struct {
	context.Context
	cancel func()
	left   atomic.Int32
}

func (c *endsWhenAsked) Err() error {
	if c.left.Add(-1) < 0 {
		c.cancel()
	}
	return c.Context.Err()
}

func TestAContextEndsABatchAtAnyPoint(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		for _, size := range []int{3 << 20, 9 << 20} { // without a worker, and with one
			r, buf := region(size, readWrite), make([]byte, size)
			check(t, p.ab.Read(p.ctx, r.Key(), 0, nil))
			for name, move := range map[string]func(context.Context) error{
				"blocking": func(ctx context.Context) error { return p.ab.ReadMany(ctx, []weft.Extent{{Key: r.Key(), Buf: buf}}) },
				"request":  func(ctx context.Context) error { return p.ab.StartReadAt(r.Key(), 0, buf).Wait(ctx) },
			} {
				for asks := range int32(3) {
					ctx := new(endsWhenAsked)
					ctx.Context, ctx.cancel = context.WithCancel(p.ctx)
					ctx.left.Store(asks)
					if err := move(ctx); err != nil && !errors.Is(err, context.Canceled) {
						t.Errorf("%s: %v", name, err)
					}
					ctx.cancel()
					p.roundTrip(t)
				}
			}
		}
	})
}

func TestExtentsThatLieFarApartAreRefusedByIndex(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		r := region(4096, readWrite)
		check(t, p.ab.Read(p.ctx, r.Key(), 0, nil))
		batch := must(weft.NewPoolBatch(r.Key(), make([]byte, 16), []weft.PoolExtent{{Len: 8}, {Local: 8, Remote: math.MaxInt64, Len: 8}}))
		badExtent(t, p.ab.StartWrite(batch).Wait(p.ctx), 1, weft.ErrAccess)
		badExtent(t, p.ab.StartRead(batch).Wait(p.ctx), 1, weft.ErrAccess)
	})
}

func TestEveryRequestEndsWhenEitherSideCloses(t *testing.T) {
	for _, provider := range providers() {
		for _, closer := range []string{"peer", "endpoint", "owner"} {
			p := newPair(t, weft.Config{Provider: provider})
			const count, size = 6000, 512
			r, pool := must(p.b.Expose(make([]byte, count*size), readWrite)), noise(count*size)
			batch := must(weft.NewPoolBatch(r.Key(), pool, scatter(count, size, 9)))
			start := func() []*weft.Request {
				return []*weft.Request{p.ab.StartWrite(batch, weft.Notice{Tag: 1}), p.ab.StartSend(2, pool), p.ab.StartRecv(3, nil)}
			}
			requests := start()
			for moved := int64(0); moved == 0; moved, _ = requests[0].Progress() {
				must(requests[0].Test())
			}
			_ = map[string]func() error{"peer": p.ab.Close, "endpoint": p.a.Close, "owner": p.b.Close}[closer]() // messages may be left unread
			for i, request := range append(requests, start()...) {
				select {
				case <-request.Done():
				case <-p.ctx.Done():
					t.Fatalf("%s: request %d outlived the closing of the %s", provider, i, closer)
				}
				if err := request.Err(); i > 0 && !errors.Is(err, weft.ErrClosed) && !errors.Is(err, weft.ErrPeerLost) {
					t.Errorf("%s: closing the %s ended request %d with %v", provider, closer, i, err)
				}
			}
		}
	}
}

func TestAShortFileWritesNoByteThatItLacks(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const size, has = 1 << 20, 900_000
		data, r := noise(has), region(size, readWrite)
		before := bytes.Repeat([]byte{0xff}, size)
		copy(r.Bytes(), before)
		err := p.ab.WriteMany(p.ctx, []weft.Extent{{Key: r.Key(), File: weft.FileRange{File: newFile(t, data), Len: size}}})
		if err == nil {
			t.Fatal("a short file was written")
		}
		p.roundTrip(t)
		for i, b := range r.Bytes() {
			if b != 0xff && (i >= has || b != data[i]) {
				t.Fatalf("byte %d is %#x, which is neither the old one nor the file's", i, b)
			}
		}
	})
}
