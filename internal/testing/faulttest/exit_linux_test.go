package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

// SendAndVanish exits, with no Close, as soon as the last send has completed.
func (p *Puppet) SendAndVanish(o Order, _ *Report) error {
	if err := o.send(forever, p.endpoint, p.peer, nil); err != nil {
		return err
	}
	os.Exit(0)
	return nil
}

// WriteAndVanish is SendAndVanish on a weftnet connection to Addr.
func (p *Puppet) WriteAndVanish(o Order, _ *Report) error {
	conn, err := weftnet.Dial(forever, p.endpoint.(weftEndpoint).Endpoint, o.Addr)
	for i := 0; i < o.Count && err == nil; i++ {
		_, err = conn.Write(fill(make([]byte, o.Size), uint64(i)))
	}
	if err == nil {
		os.Exit(0)
	}
	return err
}

// vanishes runs a method of p's that ends the process.
func (s stage) vanishes(p *process, method string, o Order) {
	s.Helper()
	if _, err := p.begin(method, o)(); errors.As(err, new(rpc.ServerError)) {
		s.Fatal(err)
	}
	s.check(p.cmd.Wait())
}

// lastWords end well within a peer's first credit, at about its end, and far past it.
var lastWords = []Batch{{Size: 8, Count: 100}, {Size: 1000, Count: 70}, {Size: 4000, Count: 500}}

func (s stage) hearsLastWords(near side, p *process, b Batch) {
	received := meanwhile(func() error { return near.recv(b) })
	s.vanishes(p, "SendAndVanish", Order{Batch: b})
	if err := received(); err != nil {
		s.Errorf("%+v: %v", b, err)
	}
}

func TestACompletedSendOutlivesItsProcess(t *testing.T) {
	everywhere(t, func(s stage) {
		for _, b := range lastWords {
			p := s.spawn(Options{})
			s.hearsLastWords(s.meet(s.open(Options{}), p), p, b)
		}
	})
}

// On a slow wire the sender is gone while its kernel still holds the bytes. Anything that
// the receiver then says, such as credit, would have the kernel throw them away.
func TestACompletedSendOutlivesItsProcessOnASlowWire(t *testing.T) {
	isolated(t, func(p provider) bool { return p.name == "tcp" || p.name == "ofi_mrail" }, func(s stage) {
		p := s.otherHost(nearIP+"/24", farIP+"/24")
		p.run("tc qdisc add dev " + farDevice + " root tbf rate 100mbit burst 16k latency 1s")
		// The namespace must outlive the process, as a host would.
		network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", p.cmd.Process.Pid))
		s.check(err)
		defer network.Close()
		s.openIn(p, Options{Address: ":0", Insecure: true})
		s.hearsLastWords(s.meet(s.open(Options{NoListen: true, Insecure: true}), p), p, lastWords[2])
	})
}

func TestAWriteOutlivesItsProcess(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		for _, b := range lastWords {
			e, p := s.open(Options{}), s.spawn(Options{})
			l, err := weftnet.Listen(e.(weftEndpoint).Endpoint)
			s.check(err)
			stop := context.AfterFunc(s.ctx, func() { _ = e.Close() })
			received := meanwhile(func() error {
				conn, err := l.Accept()
				for i, buf := 0, make([]byte, b.Size); i < b.Count && err == nil; i++ {
					if _, err = io.ReadFull(conn, buf); err == nil && !holds(buf, uint64(i)) {
						err = errors.New("wrong bytes")
					}
				}
				return err
			})
			s.vanishes(p, "WriteAndVanish", Order{Batch: b, Addr: e.Addr()})
			if err := received(); err != nil {
				s.Errorf("%+v: %v", b, err)
			}
			stop()
		}
	})
}

func TestCloseReportsSendsThatASilentNetworkSwallowed(t *testing.T) {
	isolated(t, networked, func(s stage) {
		const timeout = time.Second
		p := s.otherHost(nearIP+"/24", farIP+"/24")
		s.openIn(p, Options{Address: ":0", Insecure: true})
		near := s.meetAtLast(s.open(Options{NoListen: true, Insecure: true, PeerTimeout: timeout}), p)
		p.talks(near)
		s.cut(p)
		s.check(near.send(Batch{Size: 8}))
		// The connection has failed before Close is called, so Close has nothing to wait for.
		s.want(near.try(request{verb: recv, tag: 1}), weft.ErrPeerLost, "may not have arrived")
		s.want(near.Close(), weft.ErrPeerLost, "may not have arrived")
	})
}
