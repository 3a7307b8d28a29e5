package xnet_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testcert"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/ofi"
)

const (
	bothKinds = "rdm msg"
	huge      = 24 << 20 // more than the sockets hold
	key       = uint64(1<<63 + 5)
)

// sizes lie on each side of where a message or an access changes its way.
var sizes = []int{0, 1, 4096, 4097, 16 << 10, 16<<10 + 1, 70_000, 1 << 20}

func eitherWay(s stage, test func(*native, *foreign)) {
	for _, dials := range []bool{true, false} {
		test(s.pair(dials, nil))
	}
}

func TestMessagesPassEachWayWhicheverSideConnects(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		eitherWay(s, func(n *native, f *foreign) {
			for i, size := range sizes {
				for variant := range 8 {
					j := job{verb: "send", size: size, seed: uint64(i + variant), ack: variant&1 != 0, extraSegments: i % 2}
					if variant&2 != 0 {
						j.data = 1<<63 + uint64(size)
					}
					if variant&4 != 0 && s.kind == "rdm" {
						j.verb, j.word = "tsend", 1<<62+uint64(i) // 1.17 keeps the top bit for itself
					}
					n.sends(f, j)
					f.sends(n, j)
				}
			}
		})
	})
}

func (n *native) expose(buf []byte) *ofi.MR {
	return opened(n.domain.Register(buf, ofi.FlagRemoteRead|ofi.FlagRemoteWrite, key))(n.stage)
}

func TestMemoryIsWrittenAndReadEachWay(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		eitherWay(s, func(n *native, f *foreign) {
			counter := opened(n.domain.OpenCounter())(s)
			for i, size := range sizes {
				seed, data, theirs := uint64(i+1), uint64(i%2)<<62, key+1+uint64(i)
				f.do("expose", size, 0, theirs)
				n.post(job{verb: "write", size: size, seed: seed, word: theirs, data: data, extraSegments: i % 3})
				s.check(n.next(n.tx).Err)
				f.do("holds", seed)
				if data != 0 {
					f.completes(0, 0, data)
				}
				buf := n.post(job{verb: "read", size: size, word: theirs, extraSegments: i % 2})
				s.check(n.next(n.tx).Err)
				if !bytes.Equal(buf, pattern(size, seed)) {
					s.Fatalf("a read of %d bytes is wrong", size)
				}

				clear(buf)
				mr := n.expose(buf)
				s.check(mr.BindCounter(counter, ofi.FlagRemoteWrite))
				f.post(job{verb: "write", size: size, seed: seed, word: key, data: data, ack: true, extraSegments: i % 4})
				f.completes(0, 0, 0)
				if counter.Read() != uint64(i+1) || !bytes.Equal(buf, pattern(size, seed)) {
					s.Fatalf("a write of %d bytes is wrong, or %d were counted", size, counter.Read())
				}
				if data != 0 {
					if got := n.next(n.rx); got.Data != data || got.Flags&ofi.FlagRemoteWrite == 0 {
						s.Fatalf("its completion is %+v", got)
					}
				}
				f.post(job{verb: "read", size: size, seed: seed, word: key, extraSegments: (i + 1) % 4})
				f.completes(0, 0, 0)
				s.check(mr.Close())
			}
		})
	})
}

// mixed returns messages whose sizes take turns.
func mixed(verb string, count int) (jobs []job) {
	for i := range count {
		jobs = append(jobs, job{verb: verb, size: sizes[i*3%len(sizes)], seed: uint64(i), ack: i%5 == 0})
	}
	return jobs
}

func TestSmallMessagesDoNotPassLargeOnes(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(true, nil)
		jobs := mixed("send", 100)
		for _, j := range jobs {
			n.post(j)
		}
		for _, j := range jobs {
			f.post(j.receive())
			f.completes(j.size, 0, 0)
		}
		for range jobs {
			s.check(n.next(n.tx).Err)
		}
	})
}

func TestBothSidesMayFillTheSocketsAtOnce(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		const size, rounds = 3 << 20, 3
		n, f := s.pair(false, nil)
		f.do("expose", size, 1, key)
		n.expose(pattern(size, 1))
		message := job{verb: "send", size: size, seed: 2, ack: true}
		var inboxes, reads [][]byte
		for range rounds {
			inboxes = append(inboxes, n.post(message.receive()))
			f.post(message.receive())
		}
		for range rounds {
			for _, j := range []job{{verb: "read", size: size, seed: 1, word: key}, message, {verb: "write", size: size, seed: 1, word: key, ack: true}} {
				if buf := n.post(j); j.verb == "read" {
					reads = append(reads, buf)
				}
				f.post(j)
			}
		}
		for i := range 4 * rounds {
			f.tell("next")
			if strings.HasPrefix(f.answer(), "error") {
				s.Fatal(f.out.Text())
			}
			if i < 3*rounds {
				s.check(n.next(n.tx).Err)
			}
		}
		for i := range rounds {
			n.received(message, inboxes[i])
			if !bytes.Equal(reads[i], pattern(size, 1)) {
				s.Error("a read is wrong")
			}
		}
		f.do("holds", 1)
	})
}

func TestUnexpectedMessagesAreKeptAndOutliveTheirSender(t *testing.T) {
	against(t, "rdm", func(s stage) {
		n, f := s.pair(false, nil)
		jobs := mixed("tsend", 16)
		for i := range jobs {
			jobs[i].word, jobs[i].ack = uint64(i), true
			f.post(jobs[i])
			f.completes(0, 0, 0)
		}
		n.post(job{verb: "trecv", word: 99})
		f.kill()
		if err := n.next(n.rx).Err; !errors.Is(err, weft.ErrPeerLost) {
			s.Fatalf("a receive directed at the dead peer ended with %v", err)
		}
		for i := len(jobs) - 1; i >= 0; i-- {
			n.received(jobs[i], n.post(jobs[i].receive()))
		}
	})
}

func cpu() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func smallBudget(info *ofi.Info) { info.Rx.TotalBufferedRecv = 256 << 10 }

func TestPastTheBudgetTheSenderWaitsAndNothingIsLost(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(false, smallBudget)
		var jobs []job
		for i := range 600 {
			jobs = append(jobs, job{verb: "send", size: 300 + i/300*900, seed: uint64(i)})
		}
		jobs = append(jobs, mixed("send", 24)...)
		for _, j := range jobs {
			f.post(j)
		}
		for _, j := range jobs {
			n.received(j, n.post(j.receive()))
		}
	})
}

// It runs alone, since it measures the whole process.
func TestALinkThatHasStoppedReadingSleeps(t *testing.T) {
	s := stage{t, builds[2], t.Context()}
	n, f := s.pair(false, smallBudget)
	f.post(job{verb: "send", size: huge})
	n.post(job{verb: "send"}) // left unread, so that the peer's end is a reset
	for _, state := range []string{"alive", "dead"} {
		time.Sleep(50 * time.Millisecond)
		before := cpu()
		time.Sleep(200 * time.Millisecond)
		if cpu()-before > 50*time.Millisecond {
			t.Errorf("it used %v with its peer %s", cpu()-before, state)
		}
		f.kill()
	}
}

func TestTruncationSparesTheNextMessage(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(true, nil)
		for _, size := range []int{100, 300_000} {
			for _, early := range []bool{true, false} {
				var buf []byte
				if early {
					buf = n.post(job{verb: "recv", size: size / 2})
				}
				f.post(job{verb: "send", size: size, seed: 1, ack: true})
				f.completes(0, 0, 0)
				if !early {
					buf = n.post(job{verb: "recv", size: size / 2})
				}
				if got := n.next(n.rx); !errors.Is(got.Err, ofi.ETRUNC) || got.Overflow != size/2 || !bytes.Equal(buf, pattern(size/2, 1)) {
					s.Fatalf("%d bytes gave %+v", size, got)
				}
				f.sends(n, job{verb: "send", size: 1000, seed: 2})
			}
		}
	})
}

func TestACancelledSendArrivesWholeOrNever(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(true, nil)
		f.do("expose", 100_000, 7, key)
		begun, last := job{verb: "send", size: huge, seed: 1}, job{verb: "send", size: 10, seed: 4}
		buf := n.post(begun)
		n.post(job{verb: "send", size: 100_000, seed: 2})
		n.post(job{verb: "write", size: 100_000, seed: 3, word: key})
		n.post(last)
		for range 10 {
			_, _ = n.tx.Read(nil) // so that the first has begun
		}
		for id := range uint64(3) {
			s.check(n.Cancel(3 - id))
			if !errors.Is(n.next(n.tx).Err, ofi.ECANCELED) {
				s.Fatal("it was not cancelled")
			}
		}
		clear(buf)
		for _, j := range []job{begun, last} {
			f.post(j.receive())
			f.completes(j.size, 0, 0)
		}
		s.check(n.next(n.tx).Err) // the last, which could not leave until now
		n.post(job{verb: "read", size: 10, word: key})
		s.check(n.next(n.tx).Err)
		f.do("holds", 7)
	})
}

func TestAFenceWaitsUntilThePeerHasWhatCameBefore(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(true, nil)
		first := job{verb: "send", size: 10, seed: 1}
		n.post(first)
		s.check(n.next(n.tx).Err)
		s.check(n.SendMsg(&ofi.Msg{Addr: n.other}, ofi.FlagFence))
		time.Sleep(50 * time.Millisecond) // libfabric takes in nothing until it has a receive
		if _, err := n.tx.Read(make([]ofi.CQEntry, 1)); !errors.Is(err, ofi.EAGAIN) {
			s.Fatalf("the fenced send has ended: %v", err)
		}
		for _, j := range []job{first, {verb: "send"}} {
			f.post(j.receive())
			f.completes(j.size, 0, 0)
		}
		s.check(n.next(n.tx).Err)
	})
}

func (n *native) fails(code ofi.Errno, text string) {
	n.Helper()
	if err := n.next(n.tx).Err; !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		n.Fatalf("got %v, want %v with %q", err, code, text)
	}
}

func TestWhatCannotBeCarriedFailsAloneAndSaysWhy(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(true, nil)
		s.check(ofi.Atomic(n.Endpoint, ofi.AtomicSum, []uint64{1}, n.other, 0, key, 0))
		n.fails(ofi.EOPNOTSUPP, "cannot carry atomics")
		s.check(n.SendMsg(&ofi.Msg{Addr: n.other}, ofi.FlagMatchComplete))
		n.fails(ofi.EOPNOTSUPP, "matched")
		n.sends(f, job{verb: "send", size: 10})
	})
}

func TestARefusedAccessEndsTheConnectionAndChangesNothing(t *testing.T) {
	against(t, bothKinds, func(s stage) {
		n, f := s.pair(true, nil)
		n.post(job{verb: "write", size: 10, word: key})
		n.fails(ofi.ECONNRESET, "wrong key")
		if s.kind == "rdm" {
			n.sends(f, job{verb: "send", size: 10})
		}
		for _, verb := range []string{"write", "read"} {
			n, f = s.pair(true, nil)
			buf := make([]byte, 100)
			n.expose(buf)
			f.post(job{verb: verb, size: 101, seed: 1, word: key, ack: true})
			f.tell("next")
			if !strings.HasPrefix(f.answer(), "error") || !bytes.Equal(buf, make([]byte, 100)) {
				s.Fatalf("a %s past the end succeeded", verb)
			}
		}
	})
}

func TestRequestsThatCrossLeaveOneConnection(t *testing.T) {
	against(t, "rdm", func(s stage) {
		f := s.foreign()
		for round := range 60 {
			n, j := s.native(nil), job{verb: "send", size: 100, seed: uint64(round)}
			n.introduce(f)
			f.tell(j.words()...)
			for began := time.Now(); time.Since(began) < time.Duration(round)*20*time.Microsecond; {
				continue
			}
			n.post(j)
			f.answers("ok")
			n.received(j, n.post(j.receive()))
			f.completes(0, 0, 0)
			f.post(j.receive())
			f.completes(j.size, 0, 0)
		}
	})
}

func TestARejectionCarriesItsData(t *testing.T) {
	against(t, "msg", func(s stage) {
		f, n := s.foreign(), s.native(nil)
		n.open(n.info)
		f.tell("reject", "no")
		s.check(n.Connect(f.addr, []byte("please")))
		if err := n.event(ofi.EventConnected, "no").Err; !errors.Is(err, ofi.ECONNREFUSED) {
			s.Fatal(err)
		}
		f.answers("please")

		pep := n.listen()
		f.tell("connect", spaced(pep.Name()), "please")
		s.check(pep.Reject(n.event(ofi.EventConnReq, "please").Info, []byte("never")))
		f.answers("rejected never")
	})
}

func TestEachSideSeesTheOtherLeave(t *testing.T) {
	against(t, "msg", func(s stage) {
		n, f := s.pair(true, nil)
		last := job{verb: "send", size: 10}
		f.post(last.receive())
		n.post(last)
		s.check(errors.Join(n.next(n.tx).Err, n.Close()))
		f.completes(10, 0, 0)
		f.do("shutdown")

		n, f = s.pair(false, nil)
		f.kill()
		n.event(ofi.EventShutdown, "")
	})
}

func TestAKeyKeepsLibfabricOut(t *testing.T) {
	against(t, "msg", func(s stage) {
		f, n := s.foreign(), s.native(func(info *ofi.Info) { info.EP.AuthKey = []byte("a secret that both ends have") })
		n.open(n.info)
		f.tell("accept", "yes")
		s.check(n.Connect(f.addr, []byte("private")))
		if err := n.event(ofi.EventConnected, "").Err; !errors.Is(err, weft.ErrAuth) || !strings.Contains(err.Error(), "libfabric") {
			s.Fatal(err)
		}
		f.answers("")

		f = s.foreign()
		f.tell("connect", spaced(n.listen().Name()), "please")
		if !strings.Contains(f.answer(), "neither secrets nor TLS") {
			s.Fatal("libfabric was not told why it is refused")
		}
	})
}

func TestLongAnotherUsersLibfabricGetsInOnlyIfTheEndpointIsInsecure(t *testing.T) {
	testenv.Long(t)
	testenv.Root(t)
	s, other := stage{t, build{"1.17", "tcp", "msg"}, t.Context()}, &syscall.Credential{Uid: 1001, Gid: 1001}
	f, n := s.foreignAs(other), s.native(nil)
	n.open(n.info)
	f.tell("accept", "yes")
	s.check(n.Connect(f.addr, []byte("private")))
	if err := n.event(ofi.EventConnected, "").Err; !errors.Is(err, weft.ErrAuth) || !strings.Contains(err.Error(), "user 1001") {
		s.Fatal(err)
	}
	f.answers("") // the connection's data was kept from it

	f = s.foreignAs(other)
	f.tell("connect", spaced(n.listen().Name()), "please")
	if answer := f.answer(); !strings.Contains(answer, "WEFT_INSECURE=1") {
		s.Fatalf("libfabric was told %q", answer)
	}

	f, n = s.foreignAs(other), s.native(func(info *ofi.Info) { info.Insecure = true })
	f.tell("connect", spaced(n.listen().Name()), "please")
	n.event(ofi.EventConnReq, "please")
}

func TestRxmIsRefusedByName(t *testing.T) {
	t.Parallel()
	s := stage{t, build{"1.17", "tcp;ofi_rxm", "rdm"}, t.Context()}
	f, n := s.foreign(), s.native(nil)
	n.introduce(f)
	n.post(job{verb: "send"})
	n.fails(ofi.ECONNREFUSED, "ofi_rxm")
}

func TestLibfabricKnowsAnEndpointByTheAddressItListensOn(t *testing.T) {
	against(t, "rdm", func(s stage) {
		n, f := s.pair(true, func(info *ofi.Info) { info.SrcAddr = "127.0.0.9:0" })
		f.sends(n, job{verb: "send", size: 10})
	})
}

func TestPackageWeftMeetsLibfabricOnlyWhenAsked(t *testing.T) {
	against(t, "rdm", func(s stage) {
		f, quiet := s.foreign(), slog.New(slog.DiscardHandler)
		for _, c := range []struct {
			cfg weft.Config
			why string
		}{
			{weft.Config{}, "Config.Libfabric"},
			{weft.Config{Secret: []byte("a secret that both ends have")}, "neither secrets nor TLS"},
			{weft.Config{TLS: testcert.Mutual("ours")}, "neither secrets nor TLS"},
		} {
			c.cfg.Logger = quiet
			if _, err := opened(weft.Open(c.cfg))(s).Connect(s.ctx, f.addr); !strings.Contains(fmt.Sprint(err), c.why) {
				s.Errorf("got %v, which lacks %q", err, c.why)
			}
		}
		if _, err := weft.Open(weft.Config{Libfabric: true, Secret: []byte("a secret that both ends have")}); err == nil {
			s.Error("it opened with a secret")
		}

		e := opened(weft.Open(weft.Config{Libfabric: true}))(s)
		f.do("insert", spaced(e.Addr()))
		f.post(job{verb: "tsend", size: 10, word: 1})
		f.completes(0, 0, 0)
		status, err := e.Recv(s.ctx, weft.Match{Tag: 1}, make([]byte, 10))
		s.check(err)
		p, err := e.Connect(s.ctx, f.addr)
		s.check(err)
		if p != status.From || p.Path() != "xnet" {
			s.Fatalf("Connect gave another peer, by %s", p.Path())
		}
		f.post(job{verb: "trecv", size: 100_000, seed: 3, word: 2})
		s.check(p.Send(s.ctx, 2, pattern(100_000, 3)))
		f.completes(100_000, 2, 0)

		// The same port still serves Weft's own protocol.
		p, err = opened(weft.Open(weft.Config{Provider: "tcp", Libfabric: true}))(s).Connect(s.ctx, e.Addr())
		s.check(err)
		if p.Path() != "tcp" {
			s.Errorf("two of Weft's endpoints met by %s", p.Path())
		}
	})
}
