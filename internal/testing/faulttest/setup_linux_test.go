package faulttest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
)

// recordCount is a log that counts what would reach standard error by default.
type recordCount struct{ atomic.Int64 }

func (*recordCount) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (c *recordCount) Handle(context.Context, slog.Record) error      { c.Add(1); return nil }
func (c *recordCount) WithAttrs([]slog.Attr) slog.Handler             { return c }
func (c *recordCount) WithGroup(string) slog.Handler                  { return c }

var records recordCount

// Records reports, in Sent, what the endpoints have logged that opened after the first call.
func (*Puppet) Records(_ Order, r *Report) error {
	quiet, r.Sent = slog.New(&records), records.Load()
	return nil
}

// Greet accepts Number peers, and sends each a Batch.
func (p *Puppet) Greet(o Order, _ *Report) error {
	return severally(o.Number, 8, func(int) error {
		guest, err := p.endpoint.accept(forever)
		if err != nil {
			return err
		}
		return o.send(forever, p.endpoint, guest, nil)
	})
}

// Storm opens Number endpoints, which all connect to Addr at once. Each leaves when it
// has received a Batch.
func (*Puppet) Storm(o Order, _ *Report) error {
	crowd := make([]endpoint, o.Number)
	err := severally(o.Number, 8, func(i int) (err error) {
		crowd[i], err = apis[o.API](o.Options)
		return err
	})
	if err != nil {
		return err
	}
	return severally(o.Number, o.Number, func(i int) error {
		defer crowd[i].Close()
		hub, err := crowd[i].connect(forever, o.Addr)
		if err != nil {
			return err
		}
		return o.recv(forever, crowd[i], hub)
	})
}

// storm has that many processes, of that many endpoints each, dial hub at once.
func (s stage) storm(hub *process, o Options, processes, each int) {
	s.Helper()
	o.NoListen = true
	order := Order{Options: s.complete(o), Batch: Batch{Size: 8}, Addr: hub.addr, Number: processes * each}
	waits := []func() (Report, error){hub.begin("Greet", order)}
	order.Number = each
	for range processes {
		waits = append(waits, launch(s.ctx, s, 0).begin("Storm", order))
	}
	for _, wait := range append(waits[1:], waits[0]) {
		hub.finish(wait)
	}
}

func TestLongThousandsThatDialAtOnceAreAllServed(t *testing.T) {
	testenv.Long(t)
	takeTurn(t)
	inTurn(t, anyProvider, func(s stage) {
		s = s.within(5 * time.Minute)
		s.storm(s.spawn(Options{}), Options{}, 4, 500)
	})
}

func TestACrowdIsServedInTurnAtTheDescriptorLimit(t *testing.T) {
	everywhere(t, func(s stage) {
		hub := launch(s.ctx, s, 0)
		hub.must("Records", Order{})
		s.openIn(hub, Options{})
		hub.must("LimitFiles", Order{Number: 24})
		began := time.Now()
		s.storm(hub, Options{}, 1, 40)
		// There are two kinds of record, and each may come once a second.
		if n, took := hub.must("Records", Order{}).Sent, time.Since(began); n > 2*(1+int64(took.Seconds())) {
			s.Errorf("it logged %d records in %v", n, took)
		}
	})
}

func TestAConnectWorksWhileTheOtherSideCancelsItsOwn(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		for round := range 30 {
			a, b := s.open(Options{}), s.open(Options{})
			ctx, cancel := context.WithTimeout(s.ctx, time.Duration(round*round)*3*time.Microsecond)
			gaveUp := meanwhile(func() error { _, err := b.(weftEndpoint).Connect(ctx, a.Addr()); return err })
			near := s.connect(a, b.Addr())
			if err := gaveUp(); err != nil {
				s.want(err, context.DeadlineExceeded)
			}
			cancel()
			s.chat(near, s.accept(b))
			s.check(errors.Join(a.Close(), b.Close()))
		}
	})
}

// chat checks that a small and a large message pass each way.
func (s stage) chat(a, b side) {
	s.Helper()
	for _, batch := range []Batch{{Tag: 5, Size: 100}, {Tag: 6, Size: 100_000}} {
		for _, way := range [][2]side{{a, b}, {b, a}} {
			sent := meanwhile(func() error { return way[0].send(batch) })
			s.check(way[1].recv(batch))
			s.check(sent())
		}
	}
}

func TestMaxPeersRefusesADialUntilAPeerLeaves(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		server := s.openWith(weft.Config{MaxPeers: 2})
		_, err := server.Connect(s.ctx, server.Addr()) // which takes no place
		s.check(err)
		stays, served := s.connect(s.open(Options{}), server.Addr()), s.accept(server)
		leaves, left := s.connect(s.open(Options{}), server.Addr()), s.accept(server)

		for range 8 { // either end may be the one that decides
			late := s.open(Options{})
			_, err = late.connect(s.ctx, server.Addr())
			s.want(err, weft.ErrRefused, "it has as many peers as its MaxPeers allows")
			_, err = server.Connect(s.ctx, late.Addr())
			s.want(err, weft.ErrRefused, "the 2 peers that its MaxPeers allows")
		}
		if p, err := server.Connect(s.ctx, stays.Addr()); err != nil || p != served.peer {
			s.Errorf("a second dial to a peer that has a place gave %v, %v", p, err)
		}

		s.check(leaves.Close())
		<-left.peer.(*weft.Peer).Done()
		s.connect(s.open(Options{}), server.Addr())
		s.check(s.accept(server).peer.(*weft.Peer).Close())
		s.chat(s.connect(s.open(Options{}), server.Addr()), s.accept(server))
		s.chat(stays, served)
	})
}

func TestAServerDrainsWhileItsSuccessorHasItsAddress(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		addr := s.vacant()
		old, client := s.open(Options{Address: addr}).(weftEndpoint), s.open(Options{})
		near, far := s.connect(client, addr), s.accept(old)
		s.check(old.StopListening())
		s.check(old.StopListening())
		s.chat(near, far)

		early := s.open(Options{})
		arrived := meanwhile(func() error { _, err := early.connect(s.ctx, addr); return err })
		next := s.spawn(Options{Address: addr})
		s.check(arrived())
		next.must("Accept", Order{})
		for _, e := range []endpoint{client, old} {
			side := s.meet(e, next)
			if p := side.peer.(*weft.Peer); p == near.peer || p.Path() != near.peer.(*weft.Peer).Path() {
				s.Errorf("the successor was reached by %s, or is the same Peer", p.Path())
			}
		}
		s.chat(near, far)

		s.check(old.Close())
		s.want(old.StopListening(), weft.ErrClosed)
		s.meet(s.open(Options{}), next)
	})
}

func TestNoDialIsLostInAHandover(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		const clients, servers = 24, 6
		addr, greeted := s.vacant(), make(chan error, clients)
		serve := func() weftEndpoint {
			e := s.open(Options{Address: addr}).(weftEndpoint)
			go func() {
				for p, err := e.accept(s.ctx); err == nil; p, err = e.accept(s.ctx) {
					greeted <- Batch{Size: 8}.send(s.ctx, e, p, nil)
				}
			}()
			return e
		}
		server := serve()
		var waits []func() error
		for i := range clients {
			e := s.open(Options{NoListen: true})
			waits = append(waits, meanwhile(func() error {
				p, err := e.connect(s.ctx, addr)
				if err != nil {
					return fmt.Errorf("client %d: %w", i, err)
				}
				return errors.Join(Batch{Size: 8}.recv(s.ctx, e, p), <-greeted)
			}))
			if i%(clients/servers) == 2 {
				s.check(server.StopListening())
				server = serve()
			}
		}
		for _, wait := range waits {
			s.check(wait())
		}
	})
}
