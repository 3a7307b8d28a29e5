package faulttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/weftnet"
)

// accessesWork does each kind of access to r, which has size bytes.
func (s side) accessesWork(r region, size int) {
	s.Helper()
	for _, n := range []int{8, size} {
		got := make([]byte, n)
		s.check(s.try(request{verb: write, key: r.key, buf: fill(make([]byte, n), uint64(n))}))
		s.check(s.try(request{verb: read, key: r.key, buf: got}))
		if !holds(got, uint64(n)) {
			s.Errorf("a read of %d bytes did not get what was written", n)
		}
		s.check(s.try(request{verb: fetchAdd, key: r.key}))
	}
}

func TestAccessesPassASendThatHasNoCredit(t *testing.T) {
	everywhere(t, func(s stage) {
		const size = 300 << 10
		far := s.open(Options{Budget: 256 << 10})
		a, b := s.connect(s.open(Options{}), far.Addr()), s.accept(far)
		flood := Batch{Tag: 1, Size: 8, Count: 1000}
		var sent atomic.Int64
		flooded := meanwhile(func() error { return flood.send(s.ctx, a.endpoint, a.peer, &sent) })
		for last := int64(0); last == 0 || last != sent.Load(); time.Sleep(50 * time.Millisecond) {
			last = sent.Load()
		}
		for _, mapped := range []bool{false, true} {
			a.accessesWork(b.region(size, both, mapped), size)
		}
		if sent.Load() == int64(flood.Count) {
			s.Error("the flood was never held back")
		}
		s.check(errors.Join(b.recv(flood), flooded()))
	})
}

// ranks returns the two ranks of a job, in this process.
func (s stage) ranks(budget int64) (g [2]*weft.Group) {
	s.Helper()
	addrs := []string{s.vacant(), s.vacant()}
	s.onBoth(func(rank int) (err error) {
		cfg := weft.Config{Provider: s.provider.name, Insecure: host != "", PeerTimeout: 2 * patience, Budget: budget, Logger: quiet}
		g[rank], err = weft.Join(s.ctx, weft.JoinConfig{Config: cfg, Addrs: addrs, Rank: rank})
		return err
	})
	s.Cleanup(func() { s.onBoth(func(rank int) error { _ = g[rank].Close(); return nil }) })
	return g
}

func (s stage) onBoth(f func(rank int) error) {
	s.Helper()
	other := meanwhile(func() error { return f(1) })
	s.check(errors.Join(f(0), other()))
}

// split returns another group of the two, whose calls here are messages even on one host, and so need credit.
func (s stage) split(g [2]*weft.Group) (sub [2]*weft.Group) {
	s.Helper()
	s.onBoth(func(rank int) (err error) {
		sub[rank], err = g[rank].WithAlgorithms(s.ctx, "broadcast * * direct; allreduce * * doubling; barrier * * direct")
		return err
	})
	return sub
}

// awaitStall returns once an operation for p has been queued for a while, with no credit granted.
func (s stage) awaitStall(p *weft.Peer) {
	s.Helper()
	var last weft.PeerStats
	s.eventually(func() error {
		time.Sleep(30 * time.Millisecond)
		before := last
		last = p.Stats()
		if before.Queued == 0 || last.Queued == 0 || last.Sent != before.Sent {
			return fmt.Errorf("the sender is not held back: %+v", last)
		}
		return nil
	})
}

// allGoesOn checks accesses, a stream and a group, from rank 0 to rank 1.
func (s stage) allGoesOn(g [2]*weft.Group) {
	s.Helper()
	const size = 1 << 20
	near, far := weftEndpoint{g[0].Endpoint()}, weftEndpoint{g[1].Endpoint()}
	for _, mapped := range []bool{false, true} {
		side{s, near, g[0].Peer(1)}.accessesWork(side{s, far, nil}.region(size, both, mapped), size)
	}

	l, err := weftnet.Listen(far.Endpoint)
	s.check(err)
	defer l.Close()
	echoed := meanwhile(func() error {
		c, err := l.Accept()
		if err != nil {
			return err
		}
		defer c.Close()
		_, err = io.CopyN(c, c, size)
		return err
	})
	c, err := weftnet.Dial(s.ctx, near.Endpoint, far.Addr())
	s.check(err)
	defer c.Close()
	deadline, _ := s.ctx.Deadline()
	s.check(c.SetDeadline(deadline))
	text, echo := fill(make([]byte, size), 1), make([]byte, size)
	written := meanwhile(func() error { _, err := c.Write(text); return err })
	_, err = io.ReadFull(c, echo)
	s.check(err)
	s.check(errors.Join(written(), echoed()))
	if !bytes.Equal(text, echo) {
		s.Error("the echo is wrong")
	}

	sub := s.split(g)
	for _, n := range []int{1, 1000, 100_000} {
		s.onBoth(func(rank int) error {
			values := make([]int64, n)
			values[n-1] = int64(1 + rank)
			if err := weft.Allreduce(s.ctx, sub[rank], values, values, weft.Sum); err != nil || values[n-1] != 3 {
				return fmt.Errorf("the sum is %d: %w", values[n-1], err)
			}
			return nil
		})
	}
	// Rank 1 hears that rank 0 has left, although that is a message too.
	s.check(sub[0].Close())
	s.want(weft.Barrier(s.ctx, sub[1]), weft.ErrAbandoned, "rank 0")
	s.check(sub[1].Close())
}

// onWeft is everywhere, for what only package weft has.
func onWeft(t *testing.T, test func(stage)) {
	t.Parallel()
	for _, p := range providers() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(stage{t, t.Context(), "weft", p}.within(patience))
		})
	}
}

func (s stage) allGoesOnPastAFlood(budget int64) {
	g := s.ranks(budget)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var sent atomic.Int64
	flood := Batch{Tag: 1, Size: 8, Count: 200_000}
	flooded := meanwhile(func() error { return flood.send(ctx, weftEndpoint{g[0].Endpoint()}, g[0].Peer(1), &sent) })
	s.awaitStall(g[0].Peer(1))
	s.allGoesOn(g)
	cancel()
	s.want(flooded(), context.Canceled)
	s.allGoesOn(g)
	flood.Count = int(sent.Load())
	s.check(flood.recv(s.ctx, weftEndpoint{g[1].Endpoint()}, g[1].Peer(0)))
}

func TestAllElseGoesOnWhileMessagesHaveNoCredit(t *testing.T) {
	onWeft(t, func(s stage) { s.allGoesOnPastAFlood(1 << 20) })
}

// The default budget holds 107,000 of the messages, and on a network each of the last 21,000
// takes a round trip. Among the parallel tests that can add up to minutes, so this runs alone.
func TestLongAllElseGoesOnWhileTheDefaultBudgetIsFull(t *testing.T) {
	testenv.Long(t)
	aloneInAPI(t, "weft", func(p provider) bool { return p.byDefault }, func(s stage) { s.allGoesOnPastAFlood(0) })
}

func TestAllElseGoesOnWhileAGroupHasNoCredit(t *testing.T) {
	onWeft(t, func(s stage) {
		g := s.ranks(64 << 10)
		sub := s.split(g)
		broadcast := func(rank int) error {
			for i := range uint64(200) {
				buf := make([]byte, 300)
				if rank == 0 {
					fill(buf, i)
				}
				if err := weft.Broadcast(s.ctx, sub[rank], buf, 0); err != nil || !holds(buf, i) {
					return fmt.Errorf("broadcast %d is wrong: %w", i, err)
				}
			}
			return sub[rank].Close()
		}
		flooded := meanwhile(func() error { return broadcast(0) })
		s.awaitStall(g[0].Peer(1))
		s.allGoesOn(g)
		a, b := side{s, weftEndpoint{g[0].Endpoint()}, g[0].Peer(1)}, side{s, weftEndpoint{g[1].Endpoint()}, g[1].Peer(0)}
		for _, size := range []int{8, 100_000} {
			batch := Batch{Tag: 1, Size: size, Count: 30}
			sent := meanwhile(func() error { return a.send(batch) })
			s.check(errors.Join(b.recv(batch), sent()))
		}
		s.check(errors.Join(broadcast(1), flooded()))
	})
}
