package weft_test

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft"
)

// star is a server whose clients lie in several shards.
type star struct {
	server      *weft.Endpoint
	clients     []*weft.Endpoint
	up, down    []*weft.Peer // each client's server, and the server's clients
	clientIndex map[*weft.Peer]int
}

func newStar(t *testing.T, cfg weft.Config, clients int) star {
	withProcessors(t, 4)
	s := star{server: openEndpoint(t, cfg), clientIndex: make(map[*weft.Peer]int)}
	for i := range clients {
		client := openEndpoint(t, weft.Config{Provider: cfg.Provider})
		var up *weft.Peer
		dialled := meanwhile(func() (err error) { // the two dials cross
			up, err = client.Connect(t.Context(), s.server.Addr())
			return err
		})
		down, err := s.server.Connect(t.Context(), client.Addr())
		check(t, errors.Join(err, dialled()))
		s.clients, s.up, s.down, s.clientIndex[down] = append(s.clients, client), append(s.up, up), append(s.down, down), i
	}
	return s
}

func onEachStar(t *testing.T, test func(*testing.T, star)) {
	for _, provider := range providers()[:2] {
		t.Run(provider, func(t *testing.T) { test(t, newStar(t, weft.Config{Provider: provider}, 6)) })
	}
}

func TestAPeerIsOnePointerInWhateverShard(t *testing.T) {
	onEachStar(t, func(t *testing.T, s star) {
		for i, client := range s.clients {
			check(t, s.up[i].Send(t.Context(), 1, nil))
			from := must(s.server.Recv(t.Context(), weft.Match{Tag: 1}, nil)).From
			if again := must(s.server.Connect(t.Context(), client.Addr())); from != s.down[i] || again != from {
				t.Errorf("client %d is %p, %p and %p", i, s.down[i], from, again)
			}
		}
		if n := len(s.server.Stats().Peers); n != len(s.clients) {
			t.Errorf("the stats have %d peers", n)
		}
	})
}

// numbered is message n of a client: mostly short, and now and then one for a rendezvous.
func numbered(n int) []byte {
	message := make([]byte, 8+n%13/12*(70<<10))
	binary.LittleEndian.PutUint64(message, uint64(n))
	return message
}

func TestReceivesMatchInOrderAcrossShards(t *testing.T) {
	const each, window = 300, 16
	onEachStar(t, func(t *testing.T, s star) {
		var sending sync.WaitGroup
		defer sending.Wait()
		for _, up := range s.up {
			sending.Go(func() {
				for n := range each {
					if err := up.Send(t.Context(), weft.Tag(n%3), numbered(n)); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		// Some receives of each window name a peer. Whatever their kind, each peer's messages must
		// lie in them in the order of posting.
		next, recvs := make([]int, len(s.up)), make([]weft.Incoming, window)
		for i := range recvs {
			recvs[i].Buf = make([]byte, 80<<10)
		}
		for left, turn := each*len(s.up), 0; left > 0; turn++ {
			batch := recvs[:min(window, left)]
			for i := range batch {
				batch[i].Match = weft.Match{Ignore: 3}
				if client := turn % len(s.up); i%4 == 1 && next[client]+window <= each {
					batch[i].Match.From = s.down[client]
				}
			}
			check(t, s.server.Exchange(t.Context(), nil, batch))
			for _, in := range batch {
				client := s.clientIndex[in.Status.From]
				if n := int(binary.LittleEndian.Uint64(in.Buf)); n != next[client] || in.Status.Len != len(numbered(n)) {
					t.Fatalf("client %d: message %d came in place of %d", client, n, next[client])
				}
				next[client]++
			}
			left -= len(batch)
		}
	})
}

func TestHandlersThatTimeOutLoseNoMessage(t *testing.T) {
	const each = 150
	onEachStar(t, func(t *testing.T, s star) {
		ctx, stop := context.WithCancel(t.Context())
		var handlers, callers sync.WaitGroup
		for i := range 8 {
			handlers.Go(func() {
				for buf := make([]byte, 80<<10); ctx.Err() == nil; {
					brief, cancel := context.WithTimeout(ctx, time.Duration(1+i*i*100)*time.Microsecond)
					request, err := s.server.Recv(brief, weft.Match{Ignore: ^weft.Tag(0)}, buf)
					cancel()
					if err == nil {
						err = request.From.Send(t.Context(), request.Tag, buf[:8])
					}
					if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
						t.Error(err)
					}
				}
			})
		}
		for _, up := range s.up {
			callers.Go(func() {
				var reply [8]byte
				for n := range each {
					err := up.Send(ctx, 0, numbered(n))
					if err == nil {
						_, err = up.Recv(ctx, 0, reply[:])
					}
					if got := binary.LittleEndian.Uint64(reply[:]); err != nil || got != uint64(n) {
						t.Errorf("call %d got reply %d: %v", n, got, err)
						return
					}
				}
			})
		}
		callers.Wait()
		stop()
		handlers.Wait()
		if stats := s.server.Stats(); stats.Receives != 0 || stats.Held != 0 || stats.Received != uint64(each*len(s.up)) {
			t.Errorf("afterwards: %+v", stats)
		}
	})
}

func TestWaitAnyAndProbeSeeEveryShard(t *testing.T) {
	onEachStar(t, func(t *testing.T, s star) {
		var requests []*weft.Request
		for _, down := range s.down {
			requests = append(requests, down.StartRecv(1, nil))
		}
		for i := range s.up {
			i = len(s.up) - 1 - i
			sent := meanwhile(func() error {
				return errors.Join(s.up[i].Send(t.Context(), 1, nil), s.up[i].Send(t.Context(), 2, []byte{byte(i)}))
			})
			if got := must(weft.WaitAny(t.Context(), requests[:i+1]...)); got != i {
				t.Errorf("request %d ended, for a message of client %d", got, i)
			}
			probed, buf := must(s.server.Probe(t.Context(), weft.Match{Tag: 2})), []byte{0}
			must(probed.Recv(t.Context(), buf))
			check(t, sent())
			if probed.From != s.down[i] || int(buf[0]) != i {
				t.Errorf("client %d's message came as %d's", i, buf[0])
			}
		}
	})
}

func TestCloseEndsReceivesInEveryShard(t *testing.T) {
	s := newStar(t, weft.Config{}, 4)
	requests := []*weft.Request{s.server.StartRecv(weft.Match{}, nil)}
	for _, down := range s.down {
		requests = append(requests, down.StartRecv(0, nil))
	}
	if n := s.server.Stats().Receives; n != len(requests) {
		t.Errorf("%d receives wait, of %d", n, len(requests))
	}
	check(t, s.server.Close())
	for i, r := range append(requests, s.server.StartRecv(weft.Match{}, nil)) {
		if err := r.Wait(t.Context()); !errors.Is(err, weft.ErrClosed) {
			t.Errorf("request %d: %v", i, err)
		}
	}
}

func TestMaxPeersBoundsAllShardsTogether(t *testing.T) {
	s := newStar(t, weft.Config{MaxPeers: 3}, 3)
	late := openEndpoint(t, weft.Config{})
	if _, err := late.Connect(t.Context(), s.server.Addr()); !errors.Is(err, weft.ErrRefused) {
		t.Errorf("a fourth peer: %v", err)
	}
	check(t, s.down[2].Close())
	if _, err := late.Connect(t.Context(), s.server.Addr()); err != nil {
		t.Errorf("once there was room: %v", err)
	}
}

func TestPendingAndTimeoutsSeeEveryShard(t *testing.T) {
	s := newStar(t, weft.Config{}, 3)
	for i, up := range s.up {
		check(t, up.Send(t.Context(), weft.Tag(10+i), nil))
	}
	_ = s.server.StartRecv(weft.Match{Tag: 99}, nil) // the end of the test closes its endpoint
	eventually(t, "all are held", func() bool { return len(s.server.Pending().Held) == len(s.up) })
	if waiting := s.server.Pending().Waiting; len(waiting) != 1 || waiting[0].Tag != 99 {
		t.Errorf("these wait: %+v", waiting)
	}
	// On a busy host the deadline may pass before the call has begun.
	eventually(t, "a receive from the wrong peer names what is held", func() bool {
		brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := s.down[0].Recv(brief, 12, nil)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a receive from the wrong peer: %v", err)
		}
		return strings.Contains(err.Error(), "held: tag 12 ")
	})
}

func TestAMessageThatNobodyWantsDoesNotPutItsShardFirst(t *testing.T) {
	s, held := newStar(t, weft.Config{}, 2), 0
	send := func(client int, tag weft.Tag, n int) {
		for range n {
			check(t, s.up[client].Send(t.Context(), tag, nil))
		}
		held += n
		eventually(t, "they have arrived", func() bool { return s.server.Stats().Received == uint64(held) })
	}
	send(1, 9, 1)
	send(0, 1, 1)
	send(1, 1, 500)
	passed := 0
	for must(s.server.Recv(t.Context(), weft.Match{Tag: 1}, nil)).From != s.down[0] {
		passed++
	}
	if passed > 400 { // a shard whose lock is taken may be passed over for a while
		t.Errorf("%d younger messages were received first", passed)
	}
}
