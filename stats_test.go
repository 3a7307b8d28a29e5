package weft_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weft/weft"
)

// certain leaves out the counts that depend on timing.
func certain(c weft.Counts) weft.Counts {
	c.CreditStalls, c.Retransmissions, c.Discarded = 0, 0, 0
	return c
}

// awaitStats returns e's first Stats that satisfy ok.
func awaitStats(t *testing.T, p pair, e *weft.Endpoint, ok func(weft.Stats) bool) weft.Stats {
	t.Helper()
	for ; ; time.Sleep(time.Millisecond) {
		if s := e.Stats(); ok(s) {
			return s
		} else if p.ctx.Err() != nil {
			t.Fatalf("it stayed at %+v", s)
		}
	}
}

func TestStatsCountWhatPassedAndOutliveThePeer(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		region := must(p.b.Expose(make([]byte, 64), readWrite))
		check(t, p.ab.Send(p.ctx, 1, make([]byte, 100)))
		check(t, p.ab.Write(p.ctx, region.Key(), 0, make([]byte, 20)))
		check(t, p.ab.Read(p.ctx, region.Key(), 0, make([]byte, 30)))
		must(p.ab.FetchAdd(p.ctx, region.Key(), 0, 1))
		if s := p.b.Stats(); s.Held < 100 || s.Budget != 64<<20 || len(s.Peers) != 1 || s.Peers[0].Peer != p.ba || s.Peers[0].Held != s.Held {
			t.Errorf("with a message unasked for: %+v", s)
		}
		if _, err := p.ba.Recv(p.ctx, 1, make([]byte, 99)); !errors.Is(err, weft.ErrTruncated) {
			t.Fatal(err)
		}
		if s := p.ab.Stats(); s.Path != p.ab.Path() || (len(s.Rails) > 0) != (s.Path == "ofi_mrail") {
			t.Errorf("on %s: %+v", p.ab.Path(), s)
		}
		compare := func(when string, disconnects uint64) {
			for _, side := range []struct {
				e    *weft.Endpoint
				peer *weft.Peer
				want weft.Counts
			}{
				{p.a, p.ab, weft.Counts{Sent: 1, SentBytes: 100, Reads: 1, ReadBytes: 30, Writes: 1, WrittenBytes: 20, Atomics: 1}},
				{p.b, p.ba, weft.Counts{Received: 1, ReceivedBytes: 100, Errors: 1}},
			} {
				all := awaitStats(t, p, side.e, func(s weft.Stats) bool { return s.Disconnects == disconnects })
				if one := side.peer.Stats(); certain(one.Counts) != side.want || certain(all.Counts) != side.want || len(all.Peers) != 1-int(disconnects) {
					t.Errorf("%s: the peer has %+v and the endpoint %+v, want %+v", when, one, all, side.want)
				}
			}
		}
		compare("connected", 0)
		check(t, p.a.Close())
		compare("closed", 1)
	})
}

func TestStatsShowWhatWaits(t *testing.T) {
	for _, provider := range providers() {
		p := newPair(t, weft.Config{Provider: provider, Budget: 64 << 10})
		ctx, cancel := context.WithCancel(p.ctx)
		// More than the budget can hold even as announcements.
		sends := make([]weft.Outgoing, 2000)
		for i := range sends {
			sends[i] = weft.Outgoing{To: p.ab, Tag: 1, Data: make([]byte, 1<<10)}
		}
		done := make(chan error)
		go func() { done <- p.a.Exchange(ctx, sends, make([]weft.Incoming, 3)) }()
		awaitStats(t, p, p.a, func(s weft.Stats) bool {
			peer := s.Peers[0]
			return s.Receives == 3 && peer.Queued > 0 && peer.InFlight > 0 && peer.CreditStalls > 0 && peer.Queued+peer.InFlight+int(peer.Sent) == len(sends)
		})
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		s := p.a.Stats()
		if peer := s.Peers[0]; s.Receives+peer.Queued+peer.InFlight != 0 || peer.Errors+peer.Sent != uint64(len(sends)) || s.Errors != peer.Errors+3 {
			t.Errorf("%s, once cancelled: %+v", provider, s)
		}
	}
}
