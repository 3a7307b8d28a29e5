package core

import (
	"context"
	"errors"

	"github.com/weft/weft/internal/collective"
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
		Peers: peers, Table: table, Pool: &e.pool, Queue: e.queue, Progress: &e.shard.Poller,
		Logger: e.node.Config().Logger, WarnAfter: param.WaitWarning.Get(),
	}
}

// Collective is a request for one collective after another, on one channel of a Group.
type Collective struct {
	collective.Call
	group  *Group
	waiter progress.Waiter
}

// NewCollective returns a request on a channel. Those of different channels run at once.
func (g *Group) NewCollective(channel int) *Collective {
	c := &Collective{group: g}
	c.Channel = channel
	c.Done = func(*collective.Call) { g.shard.Duty.Wake(&c.waiter) }
	return c
}

// Prepare checks the arguments, and copies an input that the output overlaps.
func (c *Collective) Prepare() error { return c.group.inner.Prepare(&c.Call) }

// Run carries out a prepared collective. If ctx ends first, that breaks the group.
func (c *Collective) Run(ctx context.Context) error {
	s, g := c.group.shard, c.group.inner
	s.Lock()
	defer s.Unlock()
	c.waiter.Reset()
	g.Start(&c.Call)
	if !c.waiter.Done() {
		if err := s.wait(ctx, &c.waiter); err != nil {
			return c.giveUp(err)
		}
	}
	return c.Err
}

// giveUp ends a call whose context has ended with err. After a deadline, it first
// finds out which ranks are missing.
func (c *Collective) giveUp(err error) error {
	g := c.group.inner
	if errors.Is(err, context.DeadlineExceeded) {
		g.Expire(&c.Call, err)
		_ = c.group.shard.wait(context.Background(), &c.waiter) // that context never ends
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
	if ended := g.shard.wait(ctx, &waiter); ended != nil {
		g.inner.Close()
		err = ended
	}
	if err != nil {
		return nil, nil, err
	}
	return survivors, &Group{g.endpoint, g.shard, g.inner.Subgroup(survivors, collective.ShrinkSalt)}, nil
}

// Fail breaks the group, with a rank to blame. It returns the first cause, which
// may be an earlier one.
func (g *Group) Fail(rank int, err error) *collective.Failure {
	g.shard.Lock()
	defer g.shard.Unlock()
	return g.inner.Fail(&collective.Failure{Rank: rank, Err: err})
}

// Close leaves the group, without waiting for the other ranks.
func (g *Group) Close() {
	g.shard.Lock()
	defer g.shard.Unlock()
	g.inner.Close()
}
