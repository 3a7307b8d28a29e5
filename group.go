package weft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/job"
)

// Group is a set of processes, numbered by rank, that call collectives together.
// Every rank makes the same calls on it in the same order, one at a time;
// [Group.Start] runs several at once.
//
// When a call fails on one rank, for any reason, the group is broken: that call
// and all later ones fail on the other ranks too, with a [RankError] that names
// the cause. A rank that had done its part by then learns of it in its next
// call. After a failure the output is undefined, and [Group.Shrink] or
// [Group.Grow] gives a group that works.
//
// A call that has waited for WEFT_WAIT_WARNING logs which ranks have not made it. One
// that has waited 200 ms when its deadline passes names them in its error, and takes
// up to half a second more to find them.
type Group struct {
	_ [0]func() // not comparable, so that it may gain any field

	*ranks
	busy      atomic.Bool
	call      *core.Collective
	shortcuts [16]shortcut
}

// ranks is what a Group shares with those that its Start hands out.
type ranks struct {
	family *family
	inner  *core.Group
	rank   int
	peers  []atomic.Pointer[Peer] // those that have been asked for

	split    bool // it, or a group that it came from, came from Split
	replaced []int

	mu       sync.Mutex
	closed   bool
	started  int
	channels [collective.Channels]struct {
		group *Group
		free  chan struct{} // closed when the last function started on it returns
	}
}

// family is what the groups that descend from one Join share.
type family struct {
	endpoint *Endpoint
	table    *schedule.Table
	job      *job.Job
	open     atomic.Int64
}

// The kinds of failure that only groups have, for [errors.Is].
var (
	// ErrMismatch says that ranks disagree on a collective's kind, count, type,
	// operation or root.
	ErrMismatch = collective.ErrMismatch
	// ErrAbandoned says that another rank stopped: its context ended, it gave a
	// bad argument, or it closed the group.
	ErrAbandoned = collective.ErrAbandoned
)

func newGroup(j *family, inner *core.Group, rank int) *Group {
	j.open.Add(1)
	return (&ranks{family: j, inner: inner, rank: rank, peers: make([]atomic.Pointer[Peer], inner.Size())}).on(0)
}

func (r *ranks) on(channel int) *Group { return &Group{ranks: r, call: r.inner.NewCollective(channel)} }

// Rank returns this process's rank, from 0 to Size-1.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return len(g.peers) }

// Endpoint returns the endpoint that [Join] opened. Its messages never match a
// collective's.
func (g *Group) Endpoint() *Endpoint { return g.family.endpoint }

// Peer returns another rank's Peer, for messages and remote memory. It returns
// nil for this rank, and for a rank that does not exist. In a large job, the first call
// for a rank may wait for a connection. If none can be made, the Peer is a lost one.
//
// The Peer and its tags belong to the endpoint, not to g. So a message that is unread when g
// breaks can match a receive that is made after [Group.Shrink] or [Group.Grow].
func (g *Group) Peer(rank int) *Peer {
	if rank < 0 || rank >= len(g.peers) || rank == g.rank {
		return nil
	}
	p := g.peers[rank].Load()
	if p == nil {
		p = (*Peer)(g.inner.Peer(rank))
		g.peers[rank].Store(p)
	}
	return p
}

// Context returns a copy of parent that also ends when g breaks, and whose [context.Cause] is
// then an error with the [RankError]. Calls on a [Group.Peer] are no collectives, so without it
// they would go on waiting for a live rank that has turned to Shrink or Grow. Call cancel
// when the context is no longer needed.
func (g *Group) Context(parent context.Context) (ctx context.Context, cancel context.CancelFunc) {
	ctx, end := context.WithCancelCause(parent)
	broken := g.inner.Broken()
	stop := context.AfterFunc(broken, func() { end(failure("group", nil, context.Cause(broken))) })
	return ctx, func() {
		stop()
		end(nil)
	}
}

// Algorithms returns the table by which collectives choose their algorithms.
func (g *Group) Algorithms() string { return g.inner.Table().String() }

// Start calls f on a new goroutine, with a Group of the same ranks whose
// collectives run beside those of g. Every rank calls Start in the same order.
// Eight functions run at once; the ninth waits for the first. An error from f
// breaks the group. The function that Start returns waits for f, and gives its error.
func (g *Group) Start(f func(*Group) error) (wait func() error) {
	if g.call.Channel != 0 {
		err := g.refuse("start", invalid("Start cannot be called on the Group that it hands out"))
		return func() error { return err }
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	index := 1 + g.started%(collective.Channels-1)
	channel := &g.channels[index]
	g.started++
	if channel.group == nil {
		channel.group = g.on(index)
	}
	group, turn, free := channel.group, channel.free, make(chan struct{})
	channel.free = free
	var err error
	go func() {
		defer close(free)
		if turn != nil {
			<-turn
		}
		err = f(group)
		if err != nil {
			g.inner.Fail(g.rank, err)
		}
	}()
	return func() error {
		<-free
		return err
	}
}

// Split is a collective that divides the ranks into a group for each color,
// ordered by key and then by rank. A negative color joins none, and gets nil. If it
// fails on some ranks only, the others' new groups fail in their first call.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	all := make([][2]int64, g.Size())
	if err := Allgather(ctx, g, [][2]int64{{int64(color), int64(key)}}, all); err != nil {
		return nil, err
	}
	if color < 0 {
		return nil, Barrier(ctx, g)
	}
	var members []int
	for rank, choice := range all {
		if choice[0] == int64(color) {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(all[a][1], all[b][1]) })
	sub := g.subgroup(ctx, g.call.Subgroup(members), members)
	sub.split = true
	// The Allgather may have failed on another member, which would never take part in sub.
	// Past the barrier every member has it, and one that fails there can say so through it.
	err := Barrier(ctx, g)
	if err == nil {
		return sub, nil
	}
	if cause, ok := errors.AsType[*RankError](err); ok && slices.Contains(members, cause.Rank) {
		sub.inner.Fail(slices.Index(members, cause.Rank), cause.Err)
	} else {
		sub.inner.Fail(sub.rank, fmt.Errorf("%w: its Split failed, because of a rank outside this group: %s", ErrAbandoned, err.Error()))
	}
	_ = sub.Close() // g keeps the endpoint open
	return nil, err
}

func (g *Group) subgroup(ctx context.Context, inner *core.Group, members []int) *Group {
	_ = inner.Connect(ctx) // the group's first call finds a rank that is lost
	sub := newGroup(g.family, inner, slices.Index(members, g.rank))
	sub.split = g.split
	return sub
}

// Shrink returns a new group of the ranks that are left, in their old order. It
// waits until each rank of g has called Shrink, closed g or died, and all that
// called it get the same group. If one of those dies meanwhile, the new group's
// first call fails, and it can be shrunk in turn.
//
// Shrink breaks g if it was not broken, and g must still be closed. If ctx ends,
// the others may go on without this rank.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	survivors, inner, err := g.inner.Shrink(ctx)
	if err != nil {
		return nil, failure("shrink", nil, err)
	}
	return g.subgroup(ctx, inner, survivors), nil
}

// Close leaves the group, without waiting for the other ranks. They can finish
// the calls that this one has finished. A rank that exits without Close counts
// as dead. Closing the last group that came from a [Join] closes its endpoint.
func (g *Group) Close() error {
	g.mu.Lock()
	was := g.closed
	g.closed = true
	g.mu.Unlock()
	if was {
		return nil
	}
	g.inner.Close()
	if g.family.open.Add(-1) > 0 {
		return nil
	}
	return g.family.endpoint.Close()
}

// refuse fails a call that never started. The other ranks would wait for it.
func (g *Group) refuse(name string, err error) error { return failure(name, nil, g.refusal(name, err)) }

func (g *Group) refusal(name string, err error) error {
	g.inner.Fail(g.rank, fmt.Errorf("in %s: %w", name, err))
	if first := g.inner.FirstCause(); first != nil && first.Rank != g.rank {
		return first.Then(err)
	}
	return &collective.Failure{Rank: g.rank, Err: err}
}

var errBusy = invalid("another goroutine is in a collective on this Group; use Start to run several")

// begin claims g's call, which run gives up. It takes the outcome of describing
// the element type.
func (g *Group) begin(kind schedule.Kind, root int, t *reduce.Type, err error) (*collective.Call, error) {
	if err == nil && !g.busy.CompareAndSwap(false, true) {
		err = errBusy
	}
	if err != nil {
		return nil, g.refuse(kind.String(), err)
	}
	return g.describe(kind, root, t), nil
}

// describe starts to fill in g's call, which has been claimed.
func (g *Group) describe(kind schedule.Kind, root int, t *reduce.Type) *collective.Call {
	c := &g.call.Call
	c.Kind, c.Root, c.Type, c.Op = kind, root, t, reduce.Op{}
	c.InParts, c.OutParts, c.Types = c.InParts[:0], c.OutParts[:0], c.Types[:0]
	return c
}

// run carries out the call that begin returned, unless err stands in its way.
func (g *Group) run(ctx context.Context, err error) error {
	defer g.busy.Store(false)
	return g.carryOut(ctx, err)
}

func (g *Group) carryOut(ctx context.Context, err error) error {
	c := g.call
	kind := c.Kind
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = c.Prepare()
	}
	if err != nil {
		c.Release()
		return g.refuse(kind.String(), err)
	}
	err = c.Run(ctx)
	if err != nil {
		return failure(kind.String(), nil, err)
	}
	return nil
}
