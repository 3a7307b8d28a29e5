package job

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/testing/testenv"
)

// The rounds of a whole job run here on a network in memory, with a clock that stands still
// unless every rank waits. A message takes its sender sendTime, and a dial takes dialTime.
const (
	sendTime = 10 * time.Microsecond
	dialTime = 500 * time.Microsecond
)

type simJob struct {
	mu    sync.Mutex
	nodes []*simNode
}

// simNode is a rank's network.
type simNode struct {
	job          *simJob
	rank         int
	inbox        []delivery
	arrived      chan struct{}
	conns        []*simConn // those that are open
	sent, most   int        // messages, and connections at once
	dead, formed bool
	strangers    int
}

type delivery struct {
	from *simConn
	text []byte
}

// simConn is one end of a connection.
type simConn struct {
	owner *simNode
	other *simConn
	done  chan struct{}
}

var errSimLost = fmt.Errorf("%w: it has gone", fault.PeerLost)

func (c *simConn) Identity() link.Identity { return link.Identity{} }
func (c *simConn) IsRank() bool            { return false }
func (c *simConn) Done() <-chan struct{}   { return c.done }

func (c *simConn) Err() error {
	select {
	case <-c.done:
		return errSimLost
	default:
		return nil
	}
}

func (c *simConn) SendSetup(_ context.Context, text []byte) error {
	time.Sleep(sendTime)
	c.owner.job.mu.Lock()
	defer c.owner.job.mu.Unlock()
	if to := c.other.owner; c.Err() == nil {
		c.owner.sent++
		to.inbox = append(to.inbox, delivery{c.other, text})
		select {
		case to.arrived <- struct{}{}:
		default:
		}
	}
	return c.Err()
}

func (c *simConn) Close() {
	c.owner.job.mu.Lock()
	defer c.owner.job.mu.Unlock()
	c.close()
}

func (c *simConn) close() {
	if c.Err() == nil {
		close(c.done)
		for _, end := range []*simConn{c, c.other} {
			end.owner.conns = slices.DeleteFunc(end.owner.conns, func(x *simConn) bool { return x == end })
		}
	}
}

func (n *simNode) kill() {
	n.job.mu.Lock()
	defer n.job.mu.Unlock()
	n.dead = true
	for len(n.conns) > 0 {
		n.conns[0].close()
	}
}

func simID(rank int) (id link.ID) {
	binary.BigEndian.PutUint32(id[:], uint32(rank)+1)
	return id
}

func (n *simNode) reach(_ context.Context, id link.ID, _ []string) (peer, error) {
	time.Sleep(dialTime)
	n.job.mu.Lock()
	defer n.job.mu.Unlock()
	return n.connect(n.job.nodes[binary.BigEndian.Uint32(id[:])-1])
}

func (n *simNode) connect(to *simNode) (peer, error) {
	if i := slices.IndexFunc(n.conns, func(c *simConn) bool { return c.other.owner == to }); i >= 0 {
		return n.conns[i], nil
	}
	if to.dead || n.dead {
		return nil, errSimLost
	}
	near := &simConn{owner: n, done: make(chan struct{})}
	near.other = &simConn{to, near, near.done}
	for _, end := range []*simConn{near, near.other} {
		end.owner.conns = append(end.owner.conns, end)
		end.owner.most = max(end.owner.most, len(end.owner.conns))
	}
	return near, nil
}

func (n *simNode) next(ctx context.Context, _ peer, _ int64) (peer, []byte, error) {
	for ended := false; ; {
		n.job.mu.Lock()
		if len(n.inbox) > 0 {
			d := n.inbox[0]
			n.inbox = n.inbox[1:]
			n.job.mu.Unlock()
			return d.from, d.text, nil
		}
		n.job.mu.Unlock()
		if ended {
			return nil, nil, ctx.Err()
		}
		select {
		case <-n.arrived:
		case <-ctx.Done():
			ended = true
		}
	}
}

func (n *simNode) form(_ context.Context, _ uint64, d directory) error {
	time.Sleep(dialTime)
	n.job.mu.Lock()
	defer n.job.mu.Unlock()
	n.formed = true
	for _, rank := range collective.Neighbours(n.rank, d.Size()) {
		if d.ID(rank) != simID(rank) || d.Routes(rank)[0] != simAddress(rank).Via {
			return fmt.Errorf("rank %d is at %v", rank, d.Routes(rank))
		}
		if _, err := n.connect(n.job.nodes[rank]); err != nil {
			return &collective.Failure{Rank: rank, Err: err}
		}
	}
	return nil
}

func (n *simNode) turnAway(p peer, _ string) { n.strangers++; p.Close() }
func (*simNode) waiting(string)              {}
func (*simNode) dropStrangers(bool) string   { return "" }

func simAddress(rank int) address {
	return address{ID: fmt.Sprintf("%x", simID(rank)), Place: fmt.Sprint(rank / 8), Via: fmt.Sprintf("10.0.%d.%d:4000", rank/256, rank%256)}
}

// run has the ranks come in a random order, one every 100 µs, and returns each one's outcome,
// and how long the job took after the last had come. A rank that fails goes, as in Join.
func (j *simJob) run(size int, random *rand.Rand, meanwhile func()) (errs []error, took time.Duration) {
	for rank := range size {
		j.nodes = append(j.nodes, &simNode{job: j, rank: rank, arrived: make(chan struct{}, 1)})
	}
	errs = make([]error, size)
	var ranks sync.WaitGroup
	var last time.Time
	ranks.Go(meanwhile)
	for _, rank := range append([]int{-1}, random.Perm(size-1)...) {
		n := j.nodes[rank+1]
		last = time.Now()
		ranks.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			var root peer
			var err error
			if n.rank != 0 {
				root, err = n.reach(ctx, simID(0), nil)
			}
			if err == nil {
				r := &round{member: &member{rank: n.rank, size: size, self: simAddress(n.rank)}, net: n, id: 7, timeout: time.Second}
				err = r.run(ctx, root)
			}
			errs[n.rank] = err
			if err != nil {
				n.kill()
			}
		})
		time.Sleep(100 * time.Microsecond)
	}
	ranks.Wait()
	return errs, time.Since(last)
}

func checkScale(t *testing.T, size int) {
	synctest.Test(t, func(t *testing.T) {
		j := new(simJob)
		errs, took := j.run(size, rand.New(rand.NewPCG(1, 1)), func() {})
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
		var conns, sent int
		for _, n := range j.nodes {
			conns = max(conns, n.most)
			if n.rank != 0 { // which also answers each hello
				sent = max(sent, n.sent)
			}
		}
		log := math.Ceil(math.Log2(float64(size)))
		t.Logf("%d ranks: %v after the last came, with at most %d connections and %d messages for a rank", size, took, conns, sent)
		if conns > 2*int(log)+fanOut+2 || sent > 2*fanOut+3 || j.nodes[0].sent > size+2*fanOut || took > 2*time.Millisecond+time.Duration(log)*100*time.Microsecond {
			t.Error("that is more than the logarithm allows")
		}
	})
}

func TestARanksCostGrowsWithTheLogarithm(t *testing.T) {
	for _, size := range []int{10, 100, 1000} {
		checkScale(t, size)
	}
}

func TestLongTenThousandRanksJoin(t *testing.T) {
	testenv.Long(t)
	checkScale(t, 10_000)
}

func TestNoRankWaitsForOneThatDiesAsTheJobForms(t *testing.T) {
	for seed := range uint64(80) {
		synctest.Test(t, func(t *testing.T) {
			j, random := new(simJob), rand.New(rand.NewPCG(seed, 2))
			size := 2 + random.IntN(60)
			victim, when := random.IntN(size), time.Duration(size*100+random.IntN(2000))*time.Microsecond+dialTime
			errs, _ := j.run(size, random, func() {
				time.Sleep(when)
				j.nodes[victim].kill()
			})
			for rank, err := range errs {
				if rank != victim && err != nil && !errors.Is(err, fault.PeerLost) {
					t.Fatalf("seed %d: rank %d of %d died, and rank %d got: %v", seed, victim, size, rank, err)
				}
				if err == nil && slices.ContainsFunc(j.nodes, func(n *simNode) bool { return !n.formed }) {
					t.Fatalf("seed %d: rank %d has a group that another lacks", seed, rank)
				}
			}
		})
	}
}

func TestAStrangersMessagesDoNotEndTheRound(t *testing.T) {
	garbage := []string{"", "garbage", "{}", `{"kind":"table"}`, `{"kind":"hello","round":7,"rank":-1}`, `{"kind":"hello","round":7,"rank":1,"size":2}`,
		`{"kind":"failure","round":7}`, `{"kind":"start","round":7}`, "\x00\x07\x00\x00\x00\x00\x00\x00\x00"}
	synctest.Test(t, func(t *testing.T) {
		j := new(simJob)
		errs, _ := j.run(2, rand.New(rand.NewPCG(1, 1)), func() {
			for _, text := range garbage {
				j.mu.Lock()
				c, _ := (&simNode{job: j}).connect(j.nodes[0])
				j.mu.Unlock()
				_ = c.SendSetup(t.Context(), []byte(text)) // the count below finds a failure
			}
		})
		if err := errors.Join(errs...); err != nil || j.nodes[0].strangers != len(garbage) {
			t.Errorf("%d of %d were turned away: %v", j.nodes[0].strangers, len(garbage), err)
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add(newTable([]row{{simAddress(0), "a", true}, {simAddress(1), "b", false}}).bytes)
	f.Fuzz(func(t *testing.T, b []byte) {
		parsed, err := parseTable(b, 2)
		if err != nil {
			return
		}
		d := directory{table: parsed}
		for rank, host := range d.Hosts() {
			if found := d.Rank(d.ID(rank)); host > rank || found < 0 || found > rank || len(d.Routes(rank)) > len(b) {
				t.Errorf("rank %d is on host %d, and is found as %d", rank, host, found)
			}
		}
	})
}
