package faulttest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
)

// visit has a new client send a batch and close. It returns the server's side of that.
func (s stage) visit(server endpoint, b Batch) side {
	s.Helper()
	client := s.connect(s.open(Options{}), server.Addr())
	gone := s.accept(server)
	s.check(errors.Join(client.send(b), client.Close()))
	return gone
}

func TestWhatDepartedClientsLeftNeverStarvesALiveOne(t *testing.T) {
	everywhere(t, func(s stage) {
		server := s.open(Options{Budget: 1 << 20})
		unread := Batch{Tag: 1, Size: 4000, Count: 85}
		first := s.visit(server, unread)
		s.visit(server, unread)

		client := s.connect(s.open(Options{}), server.Addr())
		near := s.accept(server)
		body, header := Batch{Tag: 2, Size: 4000, Count: 80}, Batch{Tag: 3}
		sent := meanwhile(func() error { return errors.Join(client.send(body), client.send(header)) })
		s.check(errors.Join(near.recv(header), near.recv(body), sent()))
		s.want(first.recv(unread), weft.ErrPeerLost, "dropped")
	})
}

func TestWhatADepartedClientLeftIsDelivered(t *testing.T) {
	everywhere(t, func(s stage) {
		server := s.open(Options{Budget: 1 << 20})
		b := Batch{Tag: 1, Size: 4000, Count: 85}
		gone := []side{s.visit(server, b), s.visit(server, b)}
		s.check(errors.Join(gone[1].recv(b), gone[0].recv(b)))
	})
}

func TestClosingAPeerFreesItsMessages(t *testing.T) {
	onWeft(t, func(s stage) {
		server, b := s.open(Options{}).(weftEndpoint), Batch{Tag: 1, Size: 1000, Count: 10}
		gone := s.visit(server, b)
		<-gone.peer.(*weft.Peer).Done()
		client := s.connect(s.open(Options{}), server.Addr())
		live := s.accept(server)
		s.check(errors.Join(client.send(b), client.send(Batch{Tag: 2}), live.recv(Batch{Tag: 2})))
		if stats := server.Stats(); stats.HeldForLost == 0 || stats.Held != 2*stats.HeldForLost {
			s.Errorf("%d bytes are held, of which %d are for the lost peer", stats.Held, stats.HeldForLost)
		}
		s.check(errors.Join(gone.peer.(*weft.Peer).Close(), live.peer.(*weft.Peer).Close()))
		if stats := server.Stats(); stats.Held != 0 || stats.HeldForLost != 0 || stats.DroppedMessages != 0 {
			s.Errorf("after Close: %+v", stats)
		}
		s.want(gone.recv(b), weft.ErrPeerLost)
		s.want(live.recv(b), weft.ErrClosed)
	})
}

func TestMessagesThatAreDroppedAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	const budget, clients = 256 << 10, 70
	s, log := stage{t, t.Context(), "weft", provider{name: "tcp"}}.within(patience), new(book)
	e, err := weft.Open(weft.Config{Budget: budget, Logger: slog.New(slog.NewTextHandler(log, nil))})
	s.check(err)
	defer e.Close()
	for range clients {
		<-s.visit(weftEndpoint{e}, Batch{Tag: 1, Size: 300}).peer.(*weft.Peer).Done()
	}
	stats, kept := e.Stats(), uint64(0)
	for ; e.Stats().Held > 0; kept++ {
		_, err := e.Recv(s.ctx, weft.Match{Tag: 1}, make([]byte, 300))
		s.check(err)
	}
	if stats.DroppedMessages == 0 || stats.DroppedMessages+kept != clients || stats.DroppedBytes != 300*stats.DroppedMessages {
		t.Errorf("%d messages were kept: %+v", kept, stats)
	}
	if !strings.Contains(log.String(), "WARN msg=\"dropped the unread messages") {
		t.Errorf("the log has: %s", log)
	}
}

// stoppedInASend starts a client that is stopped once the server has its request to send.
// The server's receive for tag 1 would take it.
func (s stage) stoppedInASend(server endpoint, b Batch) (client *process, sent func() (Report, error)) {
	client = s.spawn(Options{})
	client.must("Connect", Order{Addr: server.Addr()})
	near := s.accept(server)
	sent = client.begin("SendTwo", Order{Batch: b})
	s.check(near.recv(Batch{Tag: 9}))
	client.stop()
	return client, sent
}

// SendTwo posts a send of the batch's message, and once that has left sends an empty one with tag 9.
func (p *Puppet) SendTwo(o Order, _ *Report) error {
	first := request{verb: send, peer: p.peer, tag: o.Tag, buf: fill(make([]byte, o.Size), o.Tag<<32)}
	if e, ok := p.endpoint.(weftEndpoint); ok {
		to := p.peer.(*weft.Peer)
		return e.Exchange(forever, []weft.Outgoing{{To: to, Tag: weft.Tag(o.Tag), Data: first.buf}, {To: to, Tag: 9}}, nil)
	}
	posted := make(chan struct{})
	first.posted = func() { close(posted) }
	sent := meanwhile(func() error {
		_, err := p.endpoint.do(forever, first)
		return err
	})
	<-posted
	return errors.Join(Batch{Tag: 9}.send(forever, p.endpoint, p.peer, nil), sent())
}

// servesPastAStoppedSender receives from anyone, with that deadline on each call.
func (s stage) servesPastAStoppedSender(deadline time.Duration) {
	server, large := s.open(Options{}), Batch{Tag: 1, Size: 100 << 10}
	stopped, sent := s.stoppedInASend(server, large)
	healthy, small := s.connect(s.open(Options{}), server.Addr()), Batch{Tag: 1, Size: 8, Count: 10}
	s.check(healthy.send(small))

	buf, smalls, larges := make([]byte, large.Size), uint64(0), 0
	serve := func() {
		ctx, cancel := context.WithTimeout(s.ctx, deadline)
		defer cancel()
		switch n, err := server.do(ctx, request{verb: recv, tag: 1, buf: buf}); {
		case err != nil && ctx.Err() != nil && s.ctx.Err() == nil:
		case err == nil && n == small.Size && holds(buf[:n], 1<<32+smalls):
			smalls++
		case err == nil && n == large.Size && holds(buf, 1<<32): // some providers need no help from the sender
			larges++
		default:
			s.Fatal(fmt.Errorf("after %d small messages came %d wrong bytes: %w", smalls, n, err))
		}
	}
	for smalls < uint64(small.Count) {
		serve()
	}
	stopped.resume()
	for larges == 0 {
		deadline *= 2
		serve()
	}
	stopped.finish(sent)
}

func TestAStoppedSenderStarvesNoServerThatHasDeadlines(t *testing.T) {
	everywhere(t, func(s stage) { s.servesPastAStoppedSender(20 * time.Millisecond) })
}

func TestAStoppedSenderStarvesNoServerThatBlocks(t *testing.T) {
	onWeft(t, func(s stage) { s.servesPastAStoppedSender(patience) })
}
