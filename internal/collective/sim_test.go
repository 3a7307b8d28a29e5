package collective

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/testing/enginetest"
	"github.com/weft/weft/internal/testing/reference"
	"github.com/weft/weft/internal/testing/sim"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/wire"
)

var seeds = flag.Int("seeds", 300, "how many seeds the simulation of failures runs")

// cluster is ranks on simulated links. It is their Progress, and has no clock.
type cluster struct {
	*enginetest.World
	t         *testing.T
	endpoints []*enginetest.Endpoint
	groups    []*Group
	budget    int64
	lockstep  bool // tasks wait in held
	held      []progress.Task
}

func (c *cluster) Defer(task progress.Task) {
	if c.lockstep {
		c.held = append(c.held, task)
	} else {
		c.Later(task.Run)
	}
}

func (c *cluster) DeferRound(task progress.Task) { c.Defer(task) }
func (c *cluster) Post(func()) bool              { return false }

// join makes a group in which a rank is connected to those that talks gives.
func (c *cluster) join(size int, table *schedule.Table, hosts []int, talks func(rank int) []int) {
	for rank := range size {
		c.endpoints = append(c.endpoints, c.Start(strconv.Itoa(rank), engine.Config{Revive: true, Budget: c.budget}))
	}
	peers := make([][]*engine.Peer, size)
	for rank, e := range c.endpoints {
		peers[rank] = make([]*engine.Peer, size)
		for _, other := range talks(rank) {
			peers[rank][other] = e.Peer(strconv.Itoa(other))
			if other < rank {
				peers[rank][other].Connect()
			}
		}
		c.run()
	}
	for rank, e := range c.endpoints {
		c.groups = append(c.groups, New(Config{
			Rank: rank, Peers: peers[rank], Hosts: hosts, Table: table, Pool: &e.Engine.Pool, Queue: e.Queue, Progress: c,
		}))
	}
}

func (c *cluster) run() {
	if err := c.Run(); err != nil {
		c.t.Fatal(err)
	}
}

// start begins a rank's call of a reference case.
func (c *cluster) start(g *Group, channel int, ref *reference.Case, done func(error)) {
	buffers := slices.Clone(ref.Buffers[g.layout.Rank])
	parts := buffers[schedule.Parts:]
	call := &Call{
		Kind: ref.Kind, Root: ref.Root, Channel: channel, Op: reduce.Op{Func: ref.Combine, ID: 1},
		In: buffers[schedule.In], Out: buffers[schedule.Out], InParts: parts[:len(parts)/2], OutParts: parts[len(parts)/2:],
		Done: func(call *Call) { done(call.Err) },
	}
	call.Type, _ = reduce.TypeOf[uint64]()
	if ref.Ordered {
		call.Op.ID = reduce.Custom
	}
	if err := g.Prepare(call); err != nil {
		c.t.Fatalf("%+v: %v", ref.Params, err)
	}
	g.Start(call)
}

func newTable(t *testing.T, rows string) *schedule.Table {
	table, err := schedule.NewTable(rows)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// The algorithms that send a million messages are left to the long test.
func TestCostsMatchTheirFormulas(t *testing.T) { checkFormulas(t, false) }

func TestLongCostsMatchTheirFormulas(t *testing.T) {
	testenv.Long(t)
	checkFormulas(t, true)
}

// checkFormulas runs ranks in lockstep: every message arrives before any rank
// takes its next steps, so the turns are the algorithm's rounds.
func checkFormulas(t *testing.T, heavy bool) {
	if testing.Short() {
		t.Skip("1,024 ranks are slow under the race detector")
	}
	const size = reference.Ranks
	var mesh *cluster // serves all that connect every rank to every other
	for _, f := range reference.Formulas() {
		if messages, elements := f.Cost(1); (messages > 100 || elements > 1000) != heavy {
			continue
		}
		table := newTable(t, f.Row())
		ref := reference.New(reference.Params{Kind: f.Kind, Size: size, Count: f.Count})
		talks := func(rank int) (others []int) {
			var plan schedule.Plan
			table.Build(&plan, schedule.Layout{Rank: rank, Size: size}, ref.Shape, nil)
			for _, s := range plan.Steps {
				if s.Action <= schedule.Recv {
					others = append(others, s.Peer)
				}
			}
			slices.Sort(others)
			return slices.Compact(others)
		}
		c, full := mesh, len(talks(1)) == size-1
		if !full || mesh == nil {
			c = &cluster{World: enginetest.NewWorld(1), t: t, lockstep: true}
			c.Link = func(_, _ *enginetest.Endpoint) sim.Options { return sim.Options{Memory: true} }
			c.join(size, table, nil, talks)
			if full {
				mesh = c
			}
		}
		sent := func(g *Group) (messages, bytes int) {
			for _, m := range g.contacts {
				if m.peer != nil {
					counts := m.peer.Resolve().Counts()
					messages, bytes = messages+int(counts.Sent), bytes+int(counts.SentBytes)
				}
			}
			return messages, bytes
		}
		before, left, rounds := make([][2]int, size), size, 0
		for rank, g := range c.groups {
			before[rank][0], before[rank][1] = sent(g)
			g.table = table
			g.channel(0).plans = plans{}
			c.start(g, 0, ref, func(err error) {
				left--
				if err != nil {
					t.Fatal(f.Row(), err)
				}
			})
		}
		for c.run(); len(c.held) > 0; c.run() {
			tasks := c.held
			c.held, rounds = nil, rounds+1
			for _, task := range tasks {
				task.Run()
			}
		}
		if err := ref.Check(); err != nil || left > 0 || rounds != f.Rounds {
			t.Errorf("%s: %d rounds, want %d; %d ranks unfinished; %v", f.Row(), rounds, f.Rounds, left, err)
		}
		for rank, g := range c.groups {
			messages, bytes := sent(g)
			messages, bytes = messages-before[rank][0], bytes-before[rank][1]
			if wantMessages, elements := f.Cost(rank); messages != wantMessages || bytes != elements*reference.Elem {
				t.Fatalf("%s: rank %d sent %d bytes in %d messages, want %d in %d", f.Row(), rank, bytes, messages, elements*reference.Elem, wantMessages)
			}
		}
	}
}

// In each run, ranks start collectives on several channels while some die or give
// up. Every call must end, none with wrong data; the survivors must agree on a
// smaller group, though more of them die; and closing must leave nothing behind.
func TestRandomFailuresEndInAgreement(t *testing.T) {
	for seed := range uint64(*seeds) {
		if testing.Short() && seed == 30 {
			break
		}
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { simulateFailures(t, seed, false) }) {
			break
		}
	}
}

// A root that gives up takes its long piece back. In some of these runs the short one after it
// lands in its place, before the receiver has heard who stopped the group.
func TestAPieceThatIsTakenBackIsNoDisagreement(t *testing.T) {
	table, skips := newTable(t, "broadcast * * chain 70k"), 0
	for seed := range uint64(200) {
		c := &cluster{World: enginetest.NewWorld(seed), t: t}
		c.join(2, table, nil, func(rank int) []int { return []int{1 - rank} })
		ref := reference.New(reference.Params{Kind: schedule.Broadcast, Size: 2, Count: 70<<10/reference.Elem + 1})
		c.start(c.groups[0], 0, ref, func(error) {})
		c.run()
		c.groups[0].Fail(&Failure{0, errors.New("it gave up")})
		for range seed % 10 {
			c.Step()
		}
		outcome := errors.New("the call never ended")
		c.start(c.groups[1], 0, ref, func(err error) { outcome = err })
		for range 20 {
			if c.groups[1].channels[0].skipped {
				skips++
			}
			c.Step()
		}
		c.run()
		if !errors.Is(outcome, ErrAbandoned) {
			t.Fatalf("seed %d: %v", seed, outcome)
		}
	}
	if skips == 0 {
		t.Error("no piece ever landed in another's place")
	}
}

func TestRandomFailuresEndInAgreementWhileMessagesHaveNoCredit(t *testing.T) {
	for seed := range uint64(*seeds / 3) {
		if testing.Short() && seed == 10 || !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { simulateFailures(t, seed, true) }) {
			break
		}
	}
}

type ignore struct{}

func (ignore) Complete(*engine.Op) {}

// flood has every rank send every other more tagged messages than it has credit for.
// The function that it returns discards them.
func (c *cluster) flood() (discard func()) {
	for rank, g := range c.groups {
		for _, m := range g.contacts {
			for i := 0; m.peer != nil && i < 2*wire.PeerReserve/wire.Overhead; i++ {
				op := c.endpoints[rank].Engine.Pool.Get()
				op.Kind, op.Sink = engine.Send, ignore{}
				m.peer.Post(op)
			}
		}
	}
	c.run()
	return func() {
		for more := true; more; c.run() {
			more = false
			for _, e := range c.endpoints {
				for m := e.Queue.Peek(wire.Tagged, nil, 0, 0); m != nil; m = e.Queue.Peek(wire.Tagged, nil, 0, 0) {
					m.Discard()
					more = true
				}
			}
		}
	}
}

func simulateFailures(t *testing.T, seed uint64, flooded bool) { simulateIn(t, seed, flooded, false) }

// simulateIn is simulateFailures in a group that is large, if so asked, and connects on first use.
func simulateIn(t *testing.T, seed uint64, flooded, large bool) {
	c := &cluster{World: enginetest.NewWorld(seed), t: t}
	if flooded {
		c.budget = 1
	}
	size, rows := 2+c.Rand.IntN(6), ""
	if large {
		size += MaxMesh
	}
	for _, kind := range reference.Kinds() {
		// Simulated ranks share no memory. Adding to these choices would change what each seed does.
		late := !slices.Contains([]schedule.Kind{schedule.Broadcast, schedule.Reduce, schedule.Allreduce}, kind)
		names := slices.DeleteFunc(schedule.Algorithms(kind), func(name string) bool { return name == "shared" || name == "caches" || name == "hosts" && late })
		if seed%5 == 0 && slices.Contains(schedule.Algorithms(kind), "hosts") {
			rows += fmt.Sprintf("%v * * hosts 4k;", kind)
		}
		rows += fmt.Sprintf("%v * * %s %dk;", kind, names[c.Rand.IntN(len(names))], []int{4, 17, 70}[seed%3])
	}
	var everyone, places []int
	for rank := range size {
		everyone, places = append(everyone, rank), append(places, c.Rand.IntN(3))
	}
	if large {
		c.joinLazily(size, newTable(t, rows), Hosts(places))
	} else {
		c.join(size, newTable(t, rows), Hosts(places), func(rank int) []int { return slices.Delete(slices.Clone(everyone), rank, rank+1) })
	}
	discard := func() {}
	if flooded {
		discard = c.flood()
	}

	var all []*Group
	groups, alive := c.groups, everyone // alive[i] is the endpoint of groups[i]
	for mischief := c.Rand.IntN(4); ; {
		all = append(all, groups...)
		culprits := map[int]bool{}
		meddle := func(steps int, giveUp bool) {
			for range c.Rand.IntN(steps) {
				c.Step()
			}
			if rank := c.Rand.IntN(len(groups)); mischief > 0 {
				mischief, culprits[rank] = mischief-1, true
				if giveUp {
					groups[rank].Fail(&Failure{rank, errors.New("it gave up")})
				} else {
					c.endpoints[alive[rank]].Kill()
				}
			}
		}
		pending := 0
		for range 1 + c.Rand.IntN(6) {
			ref, channel := c.randomCase(len(groups)), c.Rand.IntN(3)
			for _, rank := range c.Rand.Perm(len(groups)) {
				pending++
				c.start(groups[rank], channel, ref, func(err error) {
					pending--
					if f, ok := errors.AsType[*Failure](err); err == nil {
						err = ref.CheckRank(rank)
					} else if ok && culprits[f.Rank] || c.endpoints[alive[rank]].Stopped() {
						err = nil
					}
					if err != nil {
						t.Errorf("rank %d, with culprits %v: %v", rank, culprits, err)
					}
				})
				c.Step()
			}
		}
		meddle(200, c.Rand.IntN(2) == 0)
		c.run()
		if pending != 0 {
			t.Fatalf("%d calls never ended", pending)
		}
		if len(culprits) == 0 && !slices.ContainsFunc(alive, func(e int) bool { return c.endpoints[e].Stopped() }) {
			break
		}
		verdicts := make([][]int, len(groups))
		for rank, g := range groups {
			g.Shrink(func(survivors []int, _ error) { verdicts[rank] = survivors })
		}
		meddle(60, false)
		c.run()
		var agreed, next []int
		var shrunk []*Group
		for rank, e := range alive {
			if !c.endpoints[e].Stopped() {
				if agreed == nil {
					agreed = verdicts[rank]
				}
				if !slices.Equal(verdicts[rank], agreed) || !slices.Contains(agreed, rank) {
					t.Fatalf("the verdicts are %v, with culprits %v", verdicts, culprits)
				}
			}
		}
		for _, rank := range agreed {
			next, shrunk = append(next, alive[rank]), append(shrunk, groups[rank].Subgroup(agreed, Channels))
		}
		if len(agreed) == 0 || slices.ContainsFunc(next, func(e int) bool { return c.endpoints[e].Stopped() }) {
			all = append(all, shrunk...)
			break // one died too late to be left out
		}
		groups, alive = shrunk, next
	}
	for _, i := range c.Rand.Perm(len(all)) {
		all[i].Close()
		c.Step()
	}
	c.run()
	discard()
	for _, e := range c.endpoints {
		if !e.Stopped() && (e.Engine.Held() != 0 || len(e.Queue.Posted()) != 0) {
			t.Errorf("endpoint %s still holds %d bytes and %d receives", e.Name, e.Engine.Held(), len(e.Queue.Posted()))
		}
	}
}

func (c *cluster) randomCase(size int) *reference.Case {
	kinds := reference.Kinds()
	return reference.New(reference.Params{
		Kind: kinds[c.Rand.IntN(len(kinds))], Size: size, Root: c.Rand.IntN(size), Count: []int{0, 1, 7, 1500, 9000}[c.Rand.IntN(5)],
		Ordered: c.Rand.IntN(2) == 0, InPlace: c.Rand.IntN(2) == 0,
	})
}
