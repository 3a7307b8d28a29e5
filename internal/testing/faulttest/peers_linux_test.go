package faulttest

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
)

const large = 8 << 20

// strand posts one operation of each kind that cannot finish until the peer acts.
func (s side) strand(key uint64) map[verb]func() error {
	waits := make(map[verb]func() error)
	for _, v := range []verb{send, recv, read, write, fetchAdd} {
		waits[v] = s.start(request{verb: v, tag: 99, key: key, buf: make([]byte, large)})
	}
	return waits
}

func TestAKilledPeerEndsWhatWasPendingAndNothingElse(t *testing.T) {
	everywhere(t, func(s stage) {
		e := s.open(Options{})
		doomed, other := s.spawn(Options{}), s.spawn(Options{})
		near, bystander := s.meet(e, doomed), s.meet(e, other)
		key := doomed.must("Expose", Order{Batch: Batch{Size: large}}).Key
		early, late := Batch{Tag: 1, Size: 100, Count: 3}, Batch{Tag: 2, Size: 100}
		doomed.must("Send", Order{Batch: early})
		doomed.talks(near) // so the early ones have arrived
		fromAnyone := meanwhile(func() error { return late.recv(s.ctx, e, nil) })

		doomed.stop()
		waits := near.strand(key)
		killed := time.Now()
		doomed.kill()
		for _, wait := range waits {
			s.want(wait(), weft.ErrPeerLost, doomed.addr)
		}
		s.Log("noticed after", time.Since(killed))

		s.check(near.recv(early))
		other.must("Send", Order{Batch: late})
		s.check(fromAnyone())
		other.talks(bystander)
	})
}

func TestAPeerKilledInMidTransferLeavesNoWrongMessage(t *testing.T) {
	everywhere(t, func(s stage) {
		e, p := s.open(Options{}), s.spawn(Options{})
		near := s.meet(e, p)
		const count = 4
		bufs, waits := make([][]byte, count), make([]func() error, count)
		for i := range bufs {
			bufs[i] = make([]byte, large)
			waits[i] = near.start(request{verb: recv, tag: uint64(i), buf: bufs[i]})
		}
		for i := range count - 1 { // the last can only fail
			p.begin("Send", Order{Batch: Batch{Tag: uint64(i), Size: large}})
		}
		s.check(waits[0]())
		p.kill()
		for i := 1; i < count; i++ {
			if err := waits[i](); err != nil || i == count-1 {
				s.want(err, weft.ErrPeerLost)
			} else if !holds(bufs[i], uint64(i)<<32) {
				s.Errorf("message %d completed with wrong bytes", i)
			}
		}
	})
}

func TestAMappedRegionOfAKilledPeerStopsAnswering(t *testing.T) {
	everywhere(t, func(s stage) {
		e, p := s.open(Options{PeerTimeout: 2 * time.Second}), s.spawn(Options{})
		near := s.meetAtLast(e, p)
		add := request{verb: fetchAdd, key: p.must("Expose", Order{Batch: Batch{Size: 8}, Mapped: true}).Key}
		s.check(near.try(add))
		p.talks(near)
		p.kill()
		err := near.try(add)
		for err == nil && s.ctx.Err() == nil {
			err = near.try(add)
		}
		s.want(err, weft.ErrPeerLost)
	})
}

// stoppedPeerLives stops a peer for longer than PeerTimeout, with more on its way
// than any buffer holds, and beside one that has nothing on its way.
func stoppedPeerLives(s stage, timeout, pause time.Duration) {
	o := Options{PeerTimeout: timeout}
	e, p, idle := s.open(o), s.spawn(o), s.spawn(o)
	near, quiet := s.meetAtLast(e, p), s.meetAtLast(e, idle)
	const size = 32 << 20
	key := p.must("Expose", Order{Batch: Batch{Size: size}}).Key
	p.stop()
	idle.stop()
	written := near.start(request{verb: write, key: key, buf: fill(make([]byte, size), 5)})

	began := time.Now()
	s.want(near.withinSide(pause).try(request{verb: send, tag: 9, buf: make([]byte, large)}), context.DeadlineExceeded)
	if late := time.Since(began) - pause; late > mostLate {
		s.Errorf("the deadline was %v late", late)
	}

	p.resume()
	idle.resume()
	s.check(written())
	p.must("Holds", Order{Batch: Batch{Tag: 5}})
	p.talks(near)
	idle.talks(quiet)
}

func (s side) withinSide(limit time.Duration) side {
	s.stage = s.within(limit)
	return s
}

func TestAStoppedPeerIsNotLost(t *testing.T) {
	everywhere(t, func(s stage) { stoppedPeerLives(s, 2*time.Second, 4*time.Second) })
}

func TestLongAPeerStoppedForAMinuteIsNotLost(t *testing.T) {
	testenv.Long(t)
	everywhere(t, func(s stage) { stoppedPeerLives(s.within(3*time.Minute), 10*time.Second, time.Minute) })
}

func TestPeersThatConnectAtOnceKeepOrder(t *testing.T) {
	everywhere(t, func(s stage) {
		run, end := Batch{Tag: 1, Size: 64, Count: 30}, Batch{Tag: 1, Size: 3}
		talk := func(e endpoint, addr string) error {
			p, err := e.connect(s.ctx, addr)
			if err != nil {
				return err
			}
			me := side{s, e, p}
			return errors.Join(me.send(run), me.send(end), me.recv(run), me.recv(end))
		}
		for range 20 {
			a, b := s.open(Options{}), s.open(Options{})
			other := meanwhile(func() error { return talk(b, a.Addr()) })
			s.check(errors.Join(talk(a, b.Addr()), other(), a.Close(), b.Close()))
		}
		self := s.open(Options{})
		s.check(talk(self, self.Addr()))
	})
}

func TestAPeerThatStartsLateIsWaitedFor(t *testing.T) {
	everywhere(t, func(s stage) {
		e, addr := s.open(Options{}), s.vacant()
		var far peer
		connected := meanwhile(func() (err error) { far, err = e.connect(s.ctx, addr); return err })
		time.Sleep(time.Second)
		p := s.spawn(Options{Address: addr})
		s.check(connected())
		p.must("Accept", Order{})
		p.talks(side{s, e, far})
	})
}

func TestWithNobodyThereTheWaitEnds(t *testing.T) {
	everywhere(t, func(s stage) {
		const timeout = 300 * time.Millisecond
		addr, began := s.vacant(), time.Now()
		_, err := s.open(Options{PeerTimeout: timeout}).connect(s.ctx, addr)
		s.want(err, weft.ErrPeerLost, addr)
		if took := time.Since(began); took < timeout || took > mostLate {
			s.Errorf("it gave up after %v", took)
		}
	})
}

func TestARestartedPeerGetsNothingOfItsPredecessors(t *testing.T) {
	everywhere(t, func(s stage) {
		e, at := s.open(Options{}), Options{Address: s.vacant()}
		old := s.spawn(at)
		near := s.meet(e, old)
		oldKey := old.must("Expose", Order{Batch: Batch{Size: large}}).Key
		old.stop()
		s.check(near.try(request{verb: send, tag: 1, buf: []byte("for the old one")}))
		waits := near.strand(oldKey)
		old.kill()
		successor := s.spawn(at)
		successor.must("Expose", Order{Batch: Batch{Size: large, Tag: 3}})
		for _, wait := range waits {
			s.want(wait(), weft.ErrPeerLost)
		}

		near = s.meet(e, successor)
		s.want(near.try(request{verb: write, key: oldKey, buf: []byte("x")}), weft.ErrAccess)
		successor.must("Holds", Order{Batch: Batch{Tag: 3}})
		for _, tag := range []uint64{1, 99} {
			fresh := Batch{Tag: tag, Size: 40}
			s.check(near.send(fresh))
			successor.must("Recv", Order{Batch: fresh})
		}
	})
}

func TestAClientThatDoesNotListenIsAnsweredOverItsOwnConnection(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		for _, o := range []Options{{NoListen: true}, {Advertise: s.vacant()}} {
			s.serves(s.open(Options{}), s.spawn(o))
		}
	})
}

// serves has client connect to e, which then answers it and uses its memory.
func (s stage) serves(e endpoint, client *process) {
	const size = 1 << 20
	client.must("Connect", Order{Addr: e.Addr()})
	near := s.accept(e)
	client.talks(near)
	key := client.must("Expose", Order{Batch: Batch{Size: size, Tag: 1}}).Key
	buf := make([]byte, size)
	if s.check(near.try(request{verb: read, key: key, buf: buf})); !holds(buf, 1) {
		s.Error("the read is wrong")
	}
	s.check(near.try(request{verb: write, key: key, buf: fill(buf, 2)}))
	client.must("Holds", Order{Batch: Batch{Tag: 2}})
}

func TestACompletedSendOutlivesItsSender(t *testing.T) {
	everywhere(t, func(s stage) {
		e, p := s.open(Options{}), s.spawn(Options{})
		near := s.meet(e, p)
		ctx, stop := context.WithCancel(s.ctx)
		chatter := meanwhile(func() error { return Batch{Tag: 2, Size: 1000, Count: 1 << 30}.send(ctx, e, near.peer, nil) })
		last := Batch{Tag: 1, Size: 1000, Count: 200}
		if _, err := p.begin("SendAndExit", Order{Batch: last})(); errors.As(err, new(rpc.ServerError)) {
			s.Fatal(err)
		}
		s.check(p.cmd.Wait())
		stop()
		_ = chatter()
		s.check(last.recv(s.ctx, e, nil))
	})
}

// Visit has Number clients come, say hello, and go.
func (p *Puppet) Visit(o Order, _ *Report) error {
	return severally(o.Number, visitors, func(int) error {
		e, err := apis[o.API](o.Options)
		if err != nil {
			return err
		}
		peer, err := e.connect(forever, o.Addr)
		if err == nil {
			err = o.send(forever, e, peer, nil)
		}
		return errors.Join(err, e.Close())
	})
}

// visitors is how many come at once. A process keeps what that many needed, such
// as threads and the room in its tables.
const visitors = 16

// Serve receives what Number clients send, and does not answer.
func (p *Puppet) Serve(o Order, _ *Report) error {
	for range o.Number {
		if _, err := p.endpoint.do(forever, request{verb: recv, tag: helloTag, buf: make([]byte, 100)}); err != nil {
			return err
		}
		if err := o.recv(forever, p.endpoint, nil); err != nil {
			return err
		}
	}
	return nil
}

func clientsLeaveNothing(s stage, clients int) {
	server, visitor := s.spawn(Options{}), launch(s.ctx, s, 0)
	round := func(n int) {
		o := Order{Options: s.complete(Options{NoListen: true}), Batch: Batch{Size: 100}, Addr: server.addr, Number: n}
		served := server.begin("Serve", o)
		visitor.must("Visit", o)
		server.finish(served)
	}
	round(4 * visitors)
	before := []Report{server.must("Usage", Order{}), visitor.must("Usage", Order{})}
	round(clients)
	for i, p := range []*process{server, visitor} {
		s.eventually(func() error {
			was, is := before[i], p.must("Usage", Order{})
			if is.Files > was.Files || is.Goroutines > was.Goroutines+1 || is.Heap > was.Heap+128<<10 {
				return fmt.Errorf("process %d went from %+v to %+v", i, was, is)
			}
			return nil
		})
	}
}

func TestClientsThatComeAndGoLeaveNothing(t *testing.T) {
	everywhere(t, func(s stage) { clientsLeaveNothing(s, 100) })
}

func TestLongTenThousandClientsLeaveNothing(t *testing.T) {
	testenv.Long(t)
	everywhere(t, func(s stage) {
		clients := 10_000
		if !s.provider.byDefault { // each takes several connections to set up
			clients = 1500
		}
		clientsLeaveNothing(s.within(10*time.Minute), clients)
	})
}
