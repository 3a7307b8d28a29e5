package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
)

// Gather opens Number endpoints, which connect to Addr in several goroutines.
// Each answers one Batch, and then stays.
func (p *Puppet) Gather(o Order, _ *Report) error {
	p.crowd = make([]endpoint, o.Number)
	return severally(o.Number, 50, func(i int) (err error) {
		p.crowd[i], err = join(o)
		return err
	})
}

// severally calls f for each number below n, in that many goroutines.
func severally(n, atOnce int, f func(int) error) error {
	errs := make([]error, atOnce)
	var wg sync.WaitGroup
	for g := range atOnce {
		wg.Go(func() {
			for i := g; i < n && errs[g] == nil; i += atOnce {
				errs[g] = f(i)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func join(o Order) (endpoint, error) {
	e, err := apis[o.API](o.Options)
	if err != nil {
		return nil, err
	}
	hub, err := e.connect(forever, o.Addr)
	if err != nil {
		return nil, err
	}
	return e, errors.Join(o.recv(forever, e, hub), o.send(forever, e, hub, nil))
}

// Host accepts Number peers, and exchanges a Batch with each.
func (p *Puppet) Host(o Order, _ *Report) error {
	return severally(o.Number, 8, func(int) error {
		guest, err := p.endpoint.accept(forever)
		if err != nil {
			return err
		}
		return errors.Join(o.send(forever, p.endpoint, guest, nil), o.recv(forever, p.endpoint, guest))
	})
}

// crowdSize keeps a process of endpoints within a common limit on descriptors.
const crowdSize = 1000

// surround gives hub that many idle peers, each of which has exchanged b with it.
func surround(hub *process, o Options, peers int, b Batch) {
	o.NoListen = true
	for ; peers > 0; peers -= crowdSize {
		order := Order{Options: o, Batch: b, Addr: hub.addr, Number: min(peers, crowdSize)}
		hosted := hub.begin("Host", order)
		launch(hub.ctx, hub.tb, 0).must("Gather", order)
		hub.finish(hosted)
	}
}

const idleCost = 64 << 10

// Each peer has been busy, so that what it borrowed for that must have gone back.
func TestLongAThousandIdlePeersCostLittle(t *testing.T) {
	testenv.Long(t)
	takeTurn(t)
	inTurn(t, anyProvider, func(s stage) {
		s = s.within(5 * time.Minute)
		const peers = 1000
		hub := s.spawn(Options{})
		before := hub.must("Usage", Order{})
		surround(hub, s.complete(Options{}), peers, Batch{Size: 200_000, Count: 2})
		s.eventually(func() error {
			each := (hub.must("Usage", Order{}).Resident - before.Resident) / peers
			if each >= idleCost {
				time.Sleep(200 * time.Millisecond)
				return fmt.Errorf("an idle peer holds %d bytes", each)
			}
			s.Log("an idle peer holds", each, "bytes")
			return nil
		})
	})
}

func TestAnEndpointWithOnePeerHoldsUnderEightMebibytes(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector, which multiplies memory, runs the short tests")
	}
	everywhere(t, func(s stage) {
		a, b := launch(s.ctx, s, 0), launch(s.ctx, s, 0)
		before := a.must("Usage", Order{})
		exchange(s.openIn(a, Options{}), s.openIn(b, Options{}))
		s.eventually(func() error {
			held := a.must("Usage", Order{}).Resident - before.Resident
			if held >= 8<<20 {
				return fmt.Errorf("it holds %d bytes", held)
			}
			s.Log("it holds", held, "bytes")
			return nil
		})
	})
}

// The benchmarks run package weft between processes that have a processor each.

func benchOptions(provider string) Options {
	return Options{API: "weft", Provider: provider, PeerTimeout: time.Minute}
}

func benchProcess(b *testing.B, o Options, cpu int) *process {
	p := launch(b.Context(), b, 0)
	p.must("Pin", Order{Number: cpu})
	p.addr = p.must("Open", Order{Options: o}).Addr
	return p
}

// PingPong makes Count round trips with the peer, as the first to send if Number
// is set, and reports their time.
func (p *Puppet) PingPong(o Order, r *Report) (err error) {
	other, buf, began := p.peer.(*weft.Peer), make([]byte, o.Size), time.Now()
	ctx, cancel := context.WithCancel(forever)
	defer cancel()
	for i := o.Number; i < 2*o.Count+o.Number && err == nil; i++ {
		if i%2 == 1 {
			err = other.Send(ctx, 0, buf)
		} else {
			_, err = other.Recv(ctx, 0, buf)
		}
	}
	r.Took = time.Since(began)
	return err
}

type rally struct{ hub, partner *process }

func newRally(b *testing.B, o Options) rally {
	r := rally{benchProcess(b, o, 0), benchProcess(b, o, 1)}
	r.partner.must("Connect", Order{Addr: r.hub.addr})
	r.hub.must("Accept", Order{})
	return r
}

// halfTrip returns the time that a message of that size takes one way.
func (r rally) halfTrip(size, count int) time.Duration {
	b := Batch{Size: size, Count: count}
	echoed := r.partner.begin("PingPong", Order{Batch: b})
	took := r.hub.must("PingPong", Order{Batch: b, Number: 1}).Took
	r.partner.finish(echoed)
	return took / time.Duration(2*count)
}

// compare has two rallies take turns. It returns the median time of the first,
// and the median of how many times that the other took in the same turn.
func compare(b *testing.B, one, other rally, size, count int) (ns, times float64) {
	var firsts, ratios []float64
	for b.Loop() {
		first := float64(one.halfTrip(size, count))
		firsts, ratios = append(firsts, first), append(ratios, float64(other.halfTrip(size, count))/first)
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(firsts)
	slices.Sort(ratios)
	return firsts[len(firsts)/2], ratios[len(ratios)/2]
}

func BenchmarkBesideIdlePeers(b *testing.B) {
	run := func(provider string, peers int) {
		b.Run(fmt.Sprint(provider, "/", peers), func(b *testing.B) {
			o := benchOptions(provider)
			alone, crowded := newRally(b, o), newRally(b, o)
			before, began := crowded.hub.must("Usage", Order{}), time.Now()
			surround(crowded.hub, o, peers-1, Batch{Size: 8})
			setUp := time.Since(began)
			after := crowded.hub.must("Usage", Order{})
			ns, times := compare(b, alone, crowded, 8, 1000)
			b.ReportMetric(ns, "ns-alone")
			b.ReportMetric(times, "times-alone")
			b.ReportMetric(float64(after.Resident-before.Resident)/float64(peers-1)/1024, "KiB/peer")
			b.ReportMetric(float64(after.Files-before.Files)/float64(peers-1), "files/peer")
			b.ReportMetric(float64(peers-1)/setUp.Seconds(), "joins/s")
		})
	}
	for _, p := range providers() {
		run(p.name, 1000)
	}
	run("tcp", 10_000)
}

func BenchmarkTLS(b *testing.B) {
	for _, c := range []struct{ size, count int }{{8, 1000}, {1 << 20, 10}} {
		b.Run(fmt.Sprint(c.size), func(b *testing.B) {
			plain, secure := benchOptions("tcp"), benchOptions("tcp")
			secure.Authority = "ours"
			ns, times := compare(b, newRally(b, plain), newRally(b, secure), c.size, c.count)
			b.ReportMetric(ns, "ns-plain")
			b.ReportMetric(times, "times-plain")
		})
	}
}
