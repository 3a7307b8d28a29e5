package weft_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft"
)

// awaitPending returns e's Pending once it has so many items.
func awaitPending(e *weft.Endpoint, waiting, held int) weft.Pending {
	for {
		if p := e.Pending(); len(p.Waiting) == waiting && len(p.Held) == held {
			return p
		}
		time.Sleep(time.Millisecond)
	}
}

func TestPendingListsWhatWaitsAndWhatIsHeld(t *testing.T) {
	ctx, groups := t.Context(), joinAll(t, 3, weft.JoinConfig{})
	g, start := groups[0], time.Now()
	check(t, groups[2].Peer(0).Send(ctx, 8, []byte("unasked")))
	g.Endpoint().StartRecv(weft.Match{From: g.Peer(1), Tag: 7}, make([]byte, 5))
	g.Peer(2).StartSend(9, make([]byte, 4<<20))
	g.Start(func(g *weft.Group) error { return weft.Barrier(ctx, g) })
	awaitPending(g.Endpoint(), 3, 1)
	posted := time.Now()
	time.Sleep(20 * time.Millisecond)
	least := time.Since(posted)
	p := g.Endpoint().Pending()

	var got []string
	for _, it := range append(p.Waiting, p.Held...) {
		if it.Peer != g.Peer(it.Rank).Addr() || it.Reason == "" || it.Age > time.Since(start)+time.Minute || it.Age < least && it.Op != "barrier" {
			t.Errorf("got %+v", it)
		}
		if it.Op != "barrier" {
			got = append(got, fmt.Sprint(it.Op, " rank ", it.Rank, " tag ", it.Tag, " of ", it.Len))
		}
	}
	slices.Sort(got)
	if want := []string{"message rank 2 tag 8 of 7", "recv rank 1 tag 7 of 5", "send rank 2 tag 9 of 4194304"}; !slices.Equal(got, want) || p.Rank != 0 {
		t.Errorf("rank %d has %q, want %q", p.Rank, got, want)
	}
	var back weft.Pending
	check(t, json.Unmarshal(must(json.Marshal(p)), &back))
	if !reflect.DeepEqual(back, p) {
		t.Errorf("%+v came back from JSON as %+v", p, back)
	}
	var stats weft.Stats
	check(t, json.Unmarshal(must(json.Marshal(g.Endpoint().Stats())), &stats))
	if !slices.ContainsFunc(stats.Peers, func(s weft.PeerStats) bool { return s.Addr == g.Peer(2).Addr() && s.Received > 0 }) {
		t.Errorf("the statistics came back from JSON as %+v", stats)
	}
}

func TestADeadlineGivesItsCauseAndItsCodeOnce(t *testing.T) {
	groups := joinAll(t, 3, weft.JoinConfig{})
	g, e, nobody := groups[0], groups[0].Endpoint(), rankAddrs(2)
	check(t, groups[1].Peer(0).Send(t.Context(), 0x700, nil))
	check(t, groups[1].Peer(0).Send(t.Context(), 8, nil))
	check(t, groups[2].Peer(0).Send(t.Context(), 7, nil))
	awaitPending(e, 0, 3)
	mute := must(net.Listen("tcp", "127.0.0.1:0"))
	defer mute.Close()
	near := fmt.Sprintf("tag 7 (0x7) of 0 bytes from %q, tag 8 (0x8) of 0 bytes from %q, tag 1792", g.Peer(2).Addr(), g.Peer(1).Addr())
	join := func(rank int) func(context.Context) error {
		return func(ctx context.Context) error {
			_, err := weft.Join(ctx, weft.JoinConfig{Addrs: nobody, Rank: rank})
			return err
		}
	}
	for want, call := range map[string]func(context.Context) error{
		near:              func(ctx context.Context) error { _, err := g.Peer(1).Recv(ctx, 7, nil); return err },
		"for tag 5":       func(ctx context.Context) error { return e.StartRecv(weft.Match{Tag: 5}, nil).Wait(ctx) },
		"has not asked":   func(ctx context.Context) error { return g.Peer(1).Send(ctx, 1, make([]byte, 4<<20)) },
		"nobody is liste": func(ctx context.Context) error { _, err := e.Connect(ctx, nobody[1]); return err },
		"handshake":       func(ctx context.Context) error { _, err := e.Connect(ctx, mute.Addr().String()); return err },
		"ranks [1]":       join(0),
		"rank 0 is not reached at " + nobody[0] + ": ": join(1),
	} {
		var err error
		// On a busy host the first deadlines may pass before the call has met its obstacle.
		for patience := 20 * time.Millisecond; patience < 20*time.Second && !strings.Contains(fmt.Sprint(err), want); patience *= 4 {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			err = call(ctx)
			cancel()
		}
		if text := fmt.Sprint(err); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(text, want) || strings.Count(text, "(FI_") != 1 {
			t.Errorf("want a mention of %q, and one code: %v", want, err)
		}
	}
	_, err := weft.Join(t.Context(), weft.JoinConfig{Addrs: []string{mute.Addr().String(), nobody[1]}})
	if strings.Count(fmt.Sprint(err), "FI_EADDRINUSE") != 1 {
		t.Errorf("with its port taken: %v", err)
	}
}

// logBook is a log that a test can read.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *logBook) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func (l *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func TestALongWaitAndItsTimeoutNameTheMissingRanks(t *testing.T) {
	t.Setenv("WEFT_WAIT_WARNING", "300ms")
	for _, c := range []struct {
		size     int
		provider string
	}{{5, "shm"}, {5, "tcp"}, {20, "shm"}} {
		var log logBook
		groups := joinAll(t, c.size, weft.JoinConfig{Config: weft.Config{Provider: c.provider, Logger: log.logger()}})
		if got := log.count("msg=connected subsys=ep_ctrl provider=" + c.provider + " peer=127.0.0.1:"); got < c.size*4 {
			t.Errorf("%d connections were logged", got)
		}
		const said = "ranks [2 4] have not called allreduce"
		warned, warn := context.WithCancel(t.Context())
		go func() {
			for log.count(said) < c.size-2 && warned.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			warn()
		}()
		onRanks(t, groups, func(ctx context.Context, rank int, g *weft.Group) error {
			err := sumRanks(ctx, g, 1, c.size) // so that whatever the first call sets up is there
			if err != nil || rank == 2 || rank == 4 {
				return err
			}
			kind := weft.ErrAbandoned
			if rank == 1 {
				ctx, kind = expiring{warned}, context.DeadlineExceeded
			}
			err = sumRanks(ctx, g, 1, c.size)
			if !strings.Contains(fmt.Sprint(err), said) {
				return fmt.Errorf("got: %w", err)
			}
			return blames(err, kind, 2)
		})
		if got := log.count(said); got != c.size-2 {
			t.Errorf("%d ranks warned %d times", c.size-2, got)
		}
	}
}

// expiring is a context whose end is a deadline's.
type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestJoinLogsWhatItWaitsFor(t *testing.T) {
	t.Setenv("WEFT_WAIT_WARNING", "20ms")
	var log logBook
	addrs := rankAddrs(3)
	onRanks(t, make([]*weft.Group, 3), func(ctx context.Context, rank int, _ *weft.Group) error {
		for rank == 2 && (log.count("formed: waiting for ranks [2]") == 0 || log.count(`rank 0 says \"waiting for ranks [2]`) == 0) {
			time.Sleep(time.Millisecond)
		}
		g, err := weft.Join(ctx, weft.JoinConfig{Addrs: addrs, Rank: rank, Config: weft.Config{Logger: log.logger()}})
		if err == nil {
			g.Close()
		}
		return err
	})
}

func TestShrinkSaysWhomItWaitsFor(t *testing.T) {
	t.Setenv("WEFT_WAIT_WARNING", "1ms")
	var log logBook
	g := joinAll(t, 3, weft.JoinConfig{Config: weft.Config{Logger: log.logger()}})[0]
	const said = "2 ranks have not called Shrink, starting with [1 2]"
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for log.count(said) == 0 && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	if _, err := g.Shrink(ctx); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), said) {
		t.Errorf("got %v", err)
	}
}
