package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/local"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/progress"
)

// Group is an endpoint's part in a set of ranks that call collectives together.
type Group struct {
	endpoint *Endpoint
	shard    *shard
	inner    *collective.Group
}

func (e *Endpoint) groupConfig(peers []*engine.Peer, table *schedule.Table) collective.Config {
	return collective.Config{
		Peers: peers, Table: table, Pool: &e.pool, Queue: e.queue, Progress: e.shard,
		Logger: e.node.Config().Logger, WarnAfter: param.WaitWarning.Get(),
	}
}

// Table returns the table of algorithms.
func (g *Group) Table() *schedule.Table {
	g.shard.Lock()
	defer g.shard.Unlock()
	return g.inner.Table()
}

// SetTable changes the table of a group that has made no call.
func (g *Group) SetTable(table *schedule.Table) {
	g.shard.Lock()
	defer g.shard.Unlock()
	g.inner.SetTable(table)
}

// Collective is a request for one collective after another, on one channel of a Group.
type Collective struct {
	collective.Call
	group  *Group
	waiter progress.Waiter
	ended  bool
}

// NewCollective returns a request on a channel. Those of different channels run at once.
func (g *Group) NewCollective(channel int) *Collective {
	c := &Collective{group: g}
	c.Channel = channel
	c.Done = c.end
	return c
}

func (c *Collective) end(*collective.Call) {
	c.ended = true
	c.group.shard.Duty.Wake(&c.waiter)
}

// Prepare checks the arguments, and copies an input that the output overlaps.
func (c *Collective) Prepare() error { return c.group.inner.Prepare(&c.Call) }

// TryShortcut makes a call by its shortcut. If it returns false, the caller must Run that call or Fail.
func (c *Collective) TryShortcut(shortcut *collective.Shortcut, in, out []byte) bool {
	s := c.group.shard
	s.Lock()
	outcome := shortcut.Try(in, out, false)
	s.Unlock()
	if outcome == local.Blocked {
		policy, turns := shortcut.Spin()
		awaitRank(policy, turns, func() bool {
			s.Lock()
			outcome = shortcut.Try(in, out, true)
			s.Unlock()
			return outcome != local.Blocked
		})
	}
	return outcome == local.Finished
}

// Run carries out a prepared collective. If ctx ends first, that breaks the group.
func (c *Collective) Run(ctx context.Context) error {
	s, g := c.group.shard, c.group.inner
	s.Lock()
	defer s.Unlock()
	w := g.Work(c.Channel)
	if w.Helper == nil {
		w.Helper = &c.waiter
	}
	c.ended = false
	g.Start(&c.Call)
	if c.ended {
		s.stopHelping(w, &c.waiter)
	} else if err := c.wait(ctx); err != nil {
		return c.giveUp(err)
	}
	return c.Err
}

func (c *Collective) wait(ctx context.Context) error {
	return c.group.shard.workUntil(ctx, c.group.inner.Work(c.Channel), &c.waiter, &c.ended)
}

// startedCollective is the work of an Async.
type startedCollective struct {
	Collective
	helped bool
}

// Start starts call as a, on c's channel, unless its arguments are bad.
func (c *Collective) Start(a *Async, call collective.Call) error {
	g, started := c.group, &startedCollective{Collective: Collective{Call: call, group: c.group}}
	started.Channel = c.Channel
	started.Done = func(call *collective.Call) {
		started.end(call)
		a.end(Result{Err: call.Err})
	}
	if err := started.Prepare(); err != nil {
		return err
	}
	g.shard.Lock()
	defer g.shard.Unlock()
	a.begin(g.shard, started, int64(max(len(call.In), len(call.Out))))
	g.inner.Start(&started.Call)
	a.leave()
	return nil
}

func (c *startedCollective) progress() int64 { return 0 }

func (c *startedCollective) explain(err error) error {
	return fmt.Errorf("%w: %s", err, c.group.inner.Obstacle(&c.Call))
}

func (c *startedCollective) cancel(err error) {
	c.group.inner.Fail(&collective.Failure{Rank: c.group.inner.Rank(), Err: err})
}

func (c *startedCollective) help(ctx context.Context) {
	if c.helped { // its waiter is in use
		return
	}
	c.helped = true
	if err := c.wait(ctx); err != nil {
		_ = c.giveUp(err) // the Async has the outcome
	}
}

// giveUp ends a call whose context has ended with err. After a deadline, it first
// finds out which ranks are missing.
func (c *Collective) giveUp(err error) error {
	g := c.group.inner
	if errors.Is(err, context.DeadlineExceeded) {
		g.Expire(&c.Call, err)
		_ = c.wait(context.Background()) // that context never ends
	} else {
		g.Fail(&collective.Failure{Rank: g.Rank(), Err: err})
	}
	if f, ok := errors.AsType[*collective.Failure](c.Err); ok {
		return f.Then(err)
	}
	return c.Err
}

// Subgroup returns the group of some ranks, in that order. They all call it after
// the same collective of c's channel.
func (c *Collective) Subgroup(ranks []int) *Group {
	g := c.group
	g.shard.Lock()
	defer g.shard.Unlock()
	return &Group{g.endpoint, g.shard, g.inner.Subgroup(ranks, uint64(c.Channel), g.inner.Finished(c.Channel))}
}

// Shrink breaks the group, agrees with the other ranks on who is left, and returns
// their ranks and their group. If ctx ends first, it closes the group.
func (g *Group) Shrink(ctx context.Context) (survivors []int, next *Group, err error) {
	g.shard.Lock()
	defer g.shard.Unlock()
	var waiter progress.Waiter
	g.inner.Shrink(func(ranks []int, cause error) {
		survivors, err = ranks, cause
		g.shard.Duty.Wake(&waiter)
	})
	limited, stop := context.WithTimeout(ctx, param.WaitWarning.Get())
	defer stop()
	ended := g.shard.wait(limited, &waiter)
	if ended != nil && ctx.Err() == nil {
		g.endpoint.node.Config().Logger.Warn("Shrink is waiting: "+g.inner.ShrinkObstacle(), param.SubsystemKey, "ep_data", "rank", g.inner.Rank())
		ended = g.shard.wait(ctx, &waiter)
	}
	if ended != nil {
		ended = fmt.Errorf("%w: %s", ctx.Err(), g.inner.ShrinkObstacle())
		g.inner.Close()
		err = ended
	}
	if err != nil {
		return nil, nil, err
	}
	return survivors, &Group{g.endpoint, g.shard, g.inner.Subgroup(survivors, collective.ShrinkSalt)}, nil
}

// Fail breaks the group, with a rank to blame unless it has an earlier cause.
func (g *Group) Fail(rank int, err error) {
	g.shard.Lock()
	defer g.shard.Unlock()
	g.inner.Fail(&collective.Failure{Rank: rank, Err: err})
}

// Broken returns a context that ends with the group's first failure as its cause.
func (g *Group) Broken() context.Context { return g.inner.Broken() }

// FirstCause returns why an open group is broken, or nil.
func (g *Group) FirstCause() *collective.Failure {
	g.shard.Lock()
	defer g.shard.Unlock()
	return g.inner.FirstCause()
}

// Close leaves the group, without waiting for the other ranks.
func (g *Group) Close() {
	g.shard.Lock()
	defer g.shard.Unlock()
	g.inner.Close()
}
