package faulttest

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/ofi"
)

func TestAFloodIsHeldBackWithinTheBudget(t *testing.T) {
	everywhere(t, func(s stage) {
		const budget, slack = 1 << 20, 1 << 20
		receiver, sender := s.spawn(Options{Budget: budget}), s.spawn(Options{})
		sender.must("Connect", Order{Addr: receiver.addr})
		receiver.must("Accept", Order{})
		before := []Report{receiver.must("Usage", Order{}), sender.must("Usage", Order{})}

		flood := Order{Batch: Batch{Tag: 1, Size: 1 << 10, Count: 8000}}
		sent := sender.begin("Send", flood)
		var last int64
		for still := 0; still < 10; still++ {
			time.Sleep(10 * time.Millisecond)
			if now := sender.must("Progress", Order{}).Sent; now != last || now == 0 {
				last, still = now, 0
			}
		}
		if last*int64(flood.Size) > budget {
			s.Errorf("%d messages left for a receiver that has room for %d bytes", last, budget)
		}
		for i, p := range []*process{receiver, sender} {
			if grown := p.must("Usage", Order{}).Heap - before[i].Heap; grown > budget+slack {
				s.Errorf("process %d grew by %d bytes", i, grown)
			}
		}
		receiver.must("Recv", flood)
		sender.finish(sent)
	})
}

// awaitedPasses sends src and 10,000 small messages, and then the one that is
// received first. src arrives in dst.
func awaitedPasses(s stage, src, dst []byte) {
	a, b := s.pair()
	many, awaited := Batch{Tag: 1, Size: 1 << 10, Count: 10_000}, Batch{Tag: 3, Size: 8}
	sent := a.start(request{verb: send, tag: 2, buf: src})
	s.check(errors.Join(a.send(many), a.send(awaited)))
	s.check(errors.Join(b.recv(awaited), b.recv(many)))
	if s.check(errors.Join(b.try(request{verb: recv, tag: 2, buf: dst}), sent())); !bytes.Equal(src, dst) {
		s.Error("the large message is wrong")
	}
}

func TestAnAwaitedMessagePassesUnexpectedOnes(t *testing.T) {
	everywhere(t, func(s stage) { awaitedPasses(s, fill(make([]byte, 1<<20), 1), make([]byte, 1<<20)) })
}

func TestLongAnAwaitedMessagePassesAnUnexpectedGibibyte(t *testing.T) {
	testenv.Long(t)
	takeTurn(t)
	src, dst := fill(make([]byte, 1<<30), 1), make([]byte, 1<<30)
	inTurn(t, anyProvider, func(s stage) {
		clear(dst)
		awaitedPasses(s.within(5*time.Minute), src, dst)
	})
}

// The ofi endpoints of this suite have a completion queue of cqSize entries.
func TestMoreOperationsThanTheQueueHoldsAllComplete(t *testing.T) {
	everywhere(t, func(s stage) {
		a, b := s.pair()
		var waits []func() error
		for tag := range uint64(4 * cqSize) {
			batch := Batch{Tag: tag, Size: 1 << (tag % 18), Count: 3}
			waits = append(waits, meanwhile(func() error { return a.send(batch) }))
		}
		for tag := range uint64(4 * cqSize) {
			s.check(b.recv(Batch{Tag: tag, Size: 1 << (tag % 18), Count: 3}))
		}
		for _, wait := range waits {
			s.check(wait())
		}
	})
}

func TestTruncationGivesTheTrueLengthAndSparesTheNextMessage(t *testing.T) {
	everywhere(t, func(s stage) {
		a, b := s.pair()
		for _, size := range []int{1, 100, 10_000, 100_000, 3 << 20} {
			for _, room := range []int{0, size / 2, size - 1} {
				long, next := Batch{Size: size}, Batch{Size: 1000}
				sent := meanwhile(func() error { return errors.Join(a.send(long), a.send(next)) })
				buf := make([]byte, size)
				n, err := b.do(s.ctx, request{verb: recv, buf: buf[:room]})
				s.want(err, weft.ErrTruncated)
				if n != size || !holds(buf[:room], 0) || !zero(buf[room:]) {
					s.Errorf("%d bytes into %d: the length is %d, or the buffer is wrong", size, room, n)
				}
				s.check(errors.Join(b.recv(next), sent()))
			}
		}
	})
}

const both = weft.RemoteRead | weft.RemoteWrite

func (s side) region(size int, a weft.Access, mapped bool) region {
	s.Helper()
	r, err := newRegion(s.endpoint, size, a, mapped)
	s.check(err)
	s.Cleanup(func() { _ = r.close() })
	return r
}

func TestZeroLengthsCompleteNormally(t *testing.T) {
	everywhere(t, func(s stage) {
		a, b := s.pair()
		for _, buf := range [][]byte{nil, {}} {
			for _, room := range []int{0, 10} {
				s.check(a.try(request{verb: send, buf: buf}))
				if n, err := b.do(s.ctx, request{verb: recv, buf: make([]byte, room)}); n != 0 || err != nil {
					s.Errorf("received %d bytes, %v", n, err)
				}
			}
			for _, size := range []int{0, 64} {
				for _, mapped := range []bool{false, true} {
					key := b.region(size, both, mapped).key
					for _, v := range []verb{read, write, read, write} {
						s.check(a.try(request{verb: v, key: key, offset: int64(size), buf: buf}))
					}
				}
			}
		}
	})
}

func TestEmptyEntriesOfAVectorAreSkipped(t *testing.T) {
	inOFI(t, anyProvider, func(s stage) {
		a, b := s.pair()
		from, to := a.endpoint.(*posted), b.endpoint.(*posted)
		gapped := func(buf []byte) [][]byte { return [][]byte{nil, buf[:len(buf)/3], {}, buf[len(buf)/3:], nil} }
		for _, size := range []int{0, 100, 300_000} {
			src, got, back, far := fill(make([]byte, size), 1), make([]byte, size), make([]byte, size), a.peer.(inserted).addr
			key := b.region(size, both, false).key
			received := meanwhile(func() error {
				_, err := to.await(b.ctx, nil, func(id uint64) error { return to.TRecvV(gapped(got), ofi.AddrUnspec, 0, 0, id) })
				return err
			})
			for _, post := range []func(uint64) error{
				func(id uint64) error { return from.TSendV(gapped(src), far, 0, id) },
				func(id uint64) error { return from.WriteV(gapped(src), far, 0, key, id) },
				func(id uint64) error { return from.ReadV(gapped(back), far, 0, key, id) },
			} {
				_, err := from.await(a.ctx, nil, post)
				s.check(err)
			}
			if s.check(received()); !holds(got, 1) || !holds(back, 1) {
				s.Errorf("%d bytes arrived wrong", size)
			}
		}
	})
}

// The sizes lie on each side of what 31 and 32 bits can count. The buffers are
// shared by all runs, since touching them first takes longer than the transfers.
func TestLongSixGibibytesArriveWhole(t *testing.T) {
	testenv.Long(t)
	const most = 805_306_368 * 8
	takeTurn(t)
	src, dst := fill(make([]byte, most), 1), make([]byte, most+1)
	inTurn(t, anyProvider, func(s stage) {
		s = s.within(5 * time.Minute)
		a, b := s.pair()
		arrives := func(what string, size int, move func() error) {
			if s.check(move()); !bytes.Equal(dst[:size], src[:size]) || dst[size] != 0 {
				s.Fatalf("%s of %d bytes is wrong", what, size)
			}
			clear(dst[:size])
		}
		// The APIs share the work. Links see only pieces, so the edges run on one.
		sizes, accesses := []int{most}, map[verb]int{}
		switch {
		case s.api == "ofi" && s.provider.local:
			sizes, accesses = []int{1<<32 + 1}, map[verb]int{write: most, read: 1<<32 + 1}
		case s.api == "ofi":
			sizes, accesses = nil, map[verb]int{write: 1<<32 + 1}
		case s.provider.local:
			sizes = []int{1<<31 - 1, 1<<31 + 1, 1<<32 - 1, most}
		}
		for _, size := range sizes {
			arrives("a message", size, func() error {
				sent := a.start(request{verb: send, buf: src[:size]})
				n, err := b.do(s.ctx, request{verb: recv, buf: dst})
				if n != size {
					s.Errorf("%d bytes were reported as %d", size, n)
				}
				return errors.Join(err, sent())
			})
		}
		for v, size := range accesses {
			arrives(v.String(), size, func() error {
				near, far := src, dst
				if v == read {
					near, far = dst, src
				}
				r, err := b.expose(far, both)
				if err != nil {
					return err
				}
				return errors.Join(a.try(request{verb: v, key: r.key, buf: near[:size]}), r.close())
			})
		}
	})
}

// briefly runs r with a deadline that may strike before, during or after it.
func (s side) briefly(r request, most time.Duration) (int, error) {
	ctx, cancel := context.WithTimeout(s.ctx, rand.N(most))
	defer cancel()
	r.peer = s.peer
	return s.do(ctx, r)
}

// A send that fails arrives whole or never, one that succeeds arrives once, and
// no call touches its buffer after it has returned.
func TestACancelThatRacesWithATransferHasOneOutcome(t *testing.T) {
	everywhere(t, func(s stage) {
		a, b := s.pair()
		const rounds, size, most = 120, 1 << 20, 2 * time.Millisecond
		sizeOf := func(i int) int { return 16 + size>>(i%4*5) }
		var delivered [rounds]bool
		sent := meanwhile(func() error {
			buf := make([]byte, sizeOf(0))
			for i := range rounds {
				_, err := a.briefly(request{verb: send, buf: fill(buf[:sizeOf(i)], uint64(i))}, most)
				if delivered[i] = err == nil; err != nil && !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				clear(buf)
			}
			return a.try(request{verb: send})
		})

		var arrived [rounds]bool
		var spent [][]byte
		for next := 0; ; {
			buf := make([]byte, sizeOf(0))
			n, err := b.briefly(request{verb: recv, buf: buf}, most)
			if err != nil {
				s.check(s.ctx.Err())
				s.want(err, context.DeadlineExceeded)
				if clear(buf); len(spent) < 20 {
					spent = append(spent, buf)
				}
				continue
			}
			if n == 0 {
				break
			}
			for next < rounds && (n != sizeOf(next) || !holds(buf[:n], uint64(next))) {
				next++
			}
			if next == rounds {
				s.Fatalf("a message of %d bytes is corrupt, doubled or out of order", n)
			}
			arrived[next] = true
			next++
		}
		s.check(sent())
		for i := range rounds {
			if delivered[i] && !arrived[i] {
				s.Errorf("message %d was sent, and a cancelled receive consumed it", i)
			}
		}
		for _, buf := range spent {
			if !zero(buf) {
				s.Error("a cancelled receive's buffer was written afterwards")
			}
		}
	})
}

func TestACancelledAccessLeavesItsBufferAlone(t *testing.T) {
	everywhere(t, func(s stage) {
		e, p := s.open(Options{}), s.spawn(Options{})
		near := s.meet(e, p)
		const size = 4 << 20
		key := p.must("Expose", Order{Batch: Batch{Size: size, Tag: 1}}).Key
		buf := make([]byte, size)
		for i := range 20 {
			// A write puts back what is there, so only a late look at buf changes the region.
			v := []verb{read, write}[i%2]
			if _, err := near.briefly(request{verb: v, key: key, buf: fill(buf, 1)}, 2*time.Millisecond); err != nil {
				s.want(err, context.DeadlineExceeded)
			}
			clear(buf)
			if p.talks(near); !zero(buf) {
				s.Fatalf("a %v wrote its buffer after it had returned", v)
			}
		}
		p.must("Holds", Order{Batch: Batch{Tag: 1}})
	})
}

func TestARefusedAccessChangesNothingAndTheConnectionLives(t *testing.T) {
	everywhere(t, func(s stage) {
		const size = 256 << 10
		a, b := s.pair()
		for _, mapped := range []bool{false, true} {
			open, gone := b.region(size, both, mapped), b.region(size, both, mapped)
			readOnly, writeOnly := b.region(size, weft.RemoteRead, mapped), b.region(size, weft.RemoteWrite, mapped)
			for _, r := range []region{open, gone, readOnly, open, gone, readOnly} { // so that they are mapped
				s.check(a.try(request{verb: read, key: r.key, buf: make([]byte, 8)}))
			}
			s.check(gone.close())
			all := []verb{read, write, fetchAdd}
			for name, c := range map[string]struct {
				key    uint64
				offset int64
				verbs  []verb
			}{
				"a wrong key":       {open.key ^ 1<<40, 0, all},
				"a closed region":   {gone.key, 0, all},
				"no right to read":  {writeOnly.key, 0, []verb{read, fetchAdd}},
				"no right to write": {readOnly.key, 0, []verb{write, fetchAdd}},
				"past the end":      {open.key, size, all},
				"across the end":    {open.key, size - 8, []verb{read, write}},
				"an overflow":       {open.key, math.MaxInt64 - 7, all},
			} {
				for _, v := range c.verbs {
					for _, n := range []int{16, size} {
						buf := fill(make([]byte, n), 1)
						err := a.try(request{verb: v, key: c.key, offset: c.offset, buf: buf})
						if !errors.Is(err, weft.ErrAccess) || !holds(buf, 1) {
							s.Errorf("%s, %v of %d bytes, mapped %t: %v", name, v, n, mapped, err)
						}
					}
				}
			}
			s.check(errors.Join(a.send(Batch{}), b.recv(Batch{})))
			if !zero(open.bytes) || !zero(readOnly.bytes) || !zero(writeOnly.bytes) || !mapped && !zero(gone.bytes) {
				s.Error("a region changed")
			}
		}
	})
}
