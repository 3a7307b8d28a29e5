package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/testing/enginetest"
	"github.com/weft/weft/internal/wire"
)

// This simulation is of one endpoint with several shards, and of callers that use it at once.
// A caller's post is several steps, as it is in core: one in its own shard, and one for each other
// shard that it then visits. So one receive is before another only if its post had returned.

type shardRun struct {
	*enginetest.World
	t       *testing.T
	seed    uint64
	budget  int64
	large   bool
	cancels bool
	clock   int

	shards   []*enginetest.Endpoint
	senders  []*shardSender
	messages map[uint64]*shardMessage
	receives []*shardReceive
	callers  int // those that are free to post
}

type shardSender struct {
	toServer, atServer *engine.Peer
	end, shard         *enginetest.Endpoint
}

type shardMessage struct {
	from      *shardSender
	number    uint64
	tag       uint64
	payload   []byte
	op        *engine.Op // nil once its send has ended
	withdrawn bool
	takenBy   *shardReceive
}

type shardReceive struct {
	from            *shardSender
	tag, ignore     uint64
	op              *engine.Op // nil once it has ended
	began, returned int
}

func (r *shardReceive) accepts(l *shardMessage) bool {
	return (r.tag^l.tag)&^r.ignore == 0 && (r.from == nil || r.from == l.from)
}

func (r *shardReceive) before(other *shardReceive) bool {
	return r.returned != 0 && r.returned < other.began
}

type completer func(*engine.Op)

func (f completer) Complete(op *engine.Op) { f(op) }

func (s *shardRun) must(ok bool, format string, args ...any) {
	if !ok {
		s.t.Helper()
		s.t.Fatalf("seed %d: %s", s.seed, fmt.Sprintf(format, args...))
	}
}

func (s *shardRun) now() int {
	s.clock++
	return s.clock
}

func (s *shardRun) addSender() {
	if n := len(s.shards); n == 0 || n < 4 && s.Rand.IntN(2) == 0 {
		var first *enginetest.Endpoint
		if n > 0 {
			first = s.shards[0]
		}
		s.shards = append(s.shards, s.StartShard(fmt.Sprint("shard", n), engine.Config{Budget: s.budget, StartTimer: func() {}}, first))
	}
	sender := &shardSender{shard: s.shards[len(s.shards)-1], end: s.Start(fmt.Sprint("sender", len(s.senders)), engine.Config{})}
	sender.shard.Connected = func(p *engine.Peer) { sender.atServer = p }
	sender.toServer = sender.end.Peer(sender.shard.Name)
	sender.toServer.Connect()
	for sender.atServer == nil && s.Step() {
		continue
	}
	s.senders = append(s.senders, sender)
}

const shardRoom = 80 << 10

func (s *shardRun) send() {
	l := &shardMessage{from: pick(s.Rand, s.senders...), number: uint64(s.now()), tag: s.Rand.Uint64N(3)}
	size := pick(s.Rand, 1, 8, 300, 4000)
	if s.large && s.Rand.IntN(4) == 0 {
		size = shardRoom
	}
	l.payload = bytes.Repeat([]byte{byte(l.number)}, size)
	l.op = l.from.end.Engine.Pool.Get()
	l.op.Kind, l.op.Tag, l.op.Buffer.Bytes = engine.Send, l.number<<2|l.tag, l.payload
	l.op.Space, l.op.Sink = wire.Tagged, completer(func(op *engine.Op) {
		s.must(op.Err == nil || l.withdrawn, "send %d: %v", l.number, op.Err)
		l.op = nil
		op.Free()
	})
	s.messages[l.number] = l
	l.from.toServer.Post(l.op)
}

var errCalledOff = errors.New("called off")

func (s *shardRun) receive(r *shardReceive, blocking bool) {
	home := pick(s.Rand, s.shards...)
	if r.from != nil {
		home = r.from.shard
	}
	buf := make([]byte, shardRoom)
	s.callers--
	r.began, r.op = s.now(), home.Engine.Pool.Get()
	steps := 1
	step := func() {
		steps--
		if steps == 0 {
			r.returned = s.now()
			s.callers++
		}
	}
	if blocking {
		steps++
	}
	op := r.op
	op.Kind, op.Space, op.Tag, op.Ignore, op.Buffer.Bytes, op.Unordered = engine.Recv, wire.Tagged, r.tag, r.ignore|^uint64(3), buf, blocking
	if r.from != nil {
		op.Peer = r.from.atServer
	}
	op.Sink = completer(func(op *engine.Op) {
		s.must(r.op != nil, "a receive ended twice")
		if !errors.Is(op.Err, errCalledOff) {
			l := s.messages[op.Tag>>2]
			s.must(op.Err == nil && l.takenBy == nil && r.accepts(l) && op.Peer == l.from.atServer && bytes.Equal(buf[:op.Len], l.payload),
				"message %d came wrong, or twice: %v", op.Tag>>2, op.Err)
			l.takenBy = r
		}
		r.op = nil
		op.Free()
		if blocking {
			step()
		}
	})
	s.receives = append(s.receives, r)
	s.visit(home.Queue.PostAnywhere(op), slices.DeleteFunc(slices.Clone(s.shards), func(e *enginetest.Endpoint) bool { return e == home }), step)
}

// visit goes to the other shards, a step for each.
func (s *shardRun) visit(listedAt uint64, left []*enginetest.Endpoint, done func()) {
	left = slices.DeleteFunc(left, func(e *enginetest.Endpoint) bool { return e.Queue.Oldest() == 0 })
	if listedAt == 0 || len(left) == 0 {
		done()
		return
	}
	s.Later(func() {
		if left[0].Queue.CatchUp(listedAt) {
			done()
		} else {
			s.visit(listedAt, left[1:], done)
		}
	})
}

// receiveSome posts a handler's receive in one of so many cases, and else any other.
func (s *shardRun) receiveSome(handlers int) {
	switch r := (&shardReceive{ignore: 3}); {
	case s.callers == 0:
	case s.Rand.IntN(100) < handlers:
		s.receive(r, true)
	default:
		r.tag, r.ignore = s.Rand.Uint64N(3), pick[uint64](s.Rand, 0, 1, 3)
		if s.Rand.IntN(3) == 0 {
			r.from = pick(s.Rand, s.senders...)
		}
		s.receive(r, s.Rand.IntN(8) == 0)
	}
}

func (s *shardRun) cancel() {
	if l := s.messages[uint64(s.clock-s.Rand.IntN(20))]; l != nil && l.op != nil {
		l.withdrawn = true
		l.op.Cancel(errCalledOff)
	}
	if n := len(s.receives); n > 0 {
		if r := s.receives[n-1-s.Rand.IntN(min(n, 10))]; r.op != nil {
			r.op.Cancel(errCalledOff)
		}
	}
}

func (s *shardRun) rest() {
	s.must(s.Run() == nil && !s.Nudge() && s.Run() == nil, "it did not come to rest")
	for _, r := range s.receives {
		for _, shard := range s.shards {
			if r.op != nil && (r.from == nil || r.from.shard == shard) {
				s.must(shard.Queue.Peek(wire.Tagged, r.op.Peer, r.op.Tag, r.op.Ignore) == nil, "receive %d waits beside a message", r.began)
			}
		}
	}
}

func (s *shardRun) checkBudget() {
	var used int64
	for _, shard := range s.shards {
		used += shard.Engine.Held() + shard.Engine.Promised()
	}
	s.must(used <= s.budget+int64(len(s.senders))*wire.PeerReserve, "the shards use %d of a budget of %d", used, s.budget)
}

// checkOrder leaves out runs in which a cancel may have given a message back.
func (s *shardRun) checkOrder() {
	if s.cancels && (s.large || s.budget < engine.DefaultBudget) {
		return
	}
	took := make(map[*shardReceive]*shardMessage)
	for _, l := range s.messages {
		took[l.takenBy] = l
	}
	for _, l := range s.messages {
		for _, r := range s.receives {
			if l.takenBy != nil && r.before(l.takenBy) && r.accepts(l) {
				other := took[r]
				s.must(r.op == nil, "receive %d was passed over for message %d", r.began, l.number)
				s.must(other == nil || other.from != l.from || other.number < l.number, "receive %d passed over message %d", r.began, l.number)
			}
		}
	}
}

func (s *shardRun) drain() {
	for _, r := range s.receives {
		if r.op != nil {
			r.op.Cancel(errCalledOff)
		}
	}
	for s.rest(); slices.ContainsFunc(s.shards, func(e *enginetest.Endpoint) bool { return e.Queue.Peek(wire.Tagged, nil, 0, ^uint64(0)) != nil }); {
		s.receive(&shardReceive{ignore: 3}, false)
		s.must(s.Run() == nil, "a livelock")
	}
	for _, l := range s.messages {
		s.must(l.op == nil && (l.takenBy != nil || l.withdrawn), "message %d never arrived", l.number)
	}
	for _, shard := range s.shards {
		err := shard.Engine.Leftovers()
		s.must(err == nil, "%v", err)
	}
	out := s.shards[0].Queue.Wildcards()
	s.must(out == nil || out.Load() == 0, "receives are still out")
}

func TestShardsKeepTheOrderOfOneQueue(t *testing.T) {
	for seed := range uint64(effort(150)) {
		s := &shardRun{World: enginetest.NewWorld(seed), t: t, seed: seed, messages: make(map[uint64]*shardMessage)}
		s.budget, s.large, s.cancels = pick[int64](s.Rand, engine.DefaultBudget, 100<<10), s.Rand.IntN(3) == 0, s.Rand.IntN(3) == 0
		s.callers = pick(s.Rand, 2, 8, 30)
		handlers, sends, pace := pick(s.Rand, 0, 50, 95), pick(s.Rand, 30, 45, 65), pick(s.Rand, 2, 10, 40)
		s.addSender()
		for i := range 400 {
			switch n := s.Rand.IntN(100); {
			case i%20 == 5 && len(s.senders) < 6:
				s.addSender()
			case n < sends:
				s.send()
			case n >= 92 && s.cancels:
				s.cancel()
			default:
				s.receiveSome(handlers)
			}
			for n := s.Rand.IntN(pace); n > 0 && s.Step(); n-- {
				s.checkBudget()
			}
			if i%100 == 99 {
				s.rest()
			}
		}
		s.checkOrder()
		s.drain()
	}
}

// spreadServer has two shards, and a sender on each.
func spreadServer(t *testing.T, budget int64) *shardRun {
	s := &shardRun{World: enginetest.NewWorld(1), t: t, budget: budget, messages: make(map[uint64]*shardMessage)}
	for len(s.shards) < 2 {
		s.addSender()
	}
	s.senders = []*shardSender{s.senders[0], s.senders[len(s.senders)-1]}
	return s
}

func TestAShardThatFreesBudgetServesItsSibling(t *testing.T) {
	s := spreadServer(t, 200<<10)
	both := s.senders
	for _, sender := range both {
		s.senders = []*shardSender{sender}
		for range 300 {
			s.send()
		}
		s.rest()
	}
	waiting := func() int { return both[1].toServer.Depths().Queued + both[1].toServer.Depths().InFlight }
	before := waiting()
	for range 300 {
		s.receive(&shardReceive{from: both[0], ignore: 3}, false)
	}
	s.rest()
	if waiting() >= before {
		t.Errorf("%d sends waited for room, and %d still do after the other shard was emptied", before, waiting())
	}
}

func TestTheEarliestDepartureOfAnyShardLosesItsMessages(t *testing.T) {
	s := spreadServer(t, 300<<10)
	var left []*shardSender
	for i := range 90 {
		shard := s.shards[i/45]
		sender := &shardSender{shard: shard, end: s.Start(fmt.Sprint("client", i), engine.Config{})}
		shard.Connected = func(p *engine.Peer) { sender.atServer = p }
		op := sender.end.Engine.Pool.Get()
		op.Kind, op.Space, op.Buffer.Bytes, op.Sink = engine.Send, wire.Tagged, make([]byte, 4000), completer((*engine.Op).Free)
		sender.end.Peer(shard.Name).Post(op)
		s.rest()
		sender.end.Close()
		s.rest()
		left = append(left, sender)
	}
	kept := func(from *shardSender) bool { return from.shard.Queue.Peek(wire.Tagged, from.atServer, 0, 0) != nil }
	first := slices.IndexFunc(left, kept)
	if first <= 0 || slices.ContainsFunc(left[first:], func(from *shardSender) bool { return !kept(from) }) {
		t.Errorf("the messages that are kept are not the latest: the first is number %d", first)
	}
	if held := s.shards[0].Engine.Held() + s.shards[1].Engine.Held(); held > s.budget {
		t.Errorf("the shards hold %d", held)
	}
}
