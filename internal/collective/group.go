package collective

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/wire"
)

// Channels is how many collectives of one group can run at once.
const Channels = 9

// Collectives that run at once must not take each other's messages, so each runs on
// a channel, and a tag is the group's ID above the channel's number. One more channel
// carries messages about the group itself. The engine gives each tag its own queue
// and credit, so those get through when a collective's messages cannot.
const (
	channelBits    = 4
	controlChannel = 1<<channelBits - 1
)

// Progress runs a Group's work outside the engine, as a progress.Group does.
type Progress interface {
	Defer(progress.Task)
	DeferRound(progress.Task)
	Post(func()) bool
}

// Config describes a Group. All ranks must give the same ID, Hosts and Table.
type Config struct {
	ID   uint64 // unlike that of any other open group with two of these ranks
	Rank int
	// Peers is by rank, each connected or dialling, and all of them are neighbours. It has
	// nil for this rank, and for any that it never talks to.
	Peers []*engine.Peer
	// Ranks takes the place of Peers, where connections are made on first use. It needs Registry.
	Ranks    Ranks
	Registry *Registry
	Hosts    []int // as in schedule.Layout
	Table    *schedule.Table
	Pool     *engine.Pool
	Queue    *engine.Queue
	Progress Progress
	// Logger hears which ranks are missing from a call that has stood still for WarnAfter.
	Logger    *slog.Logger
	WarnAfter time.Duration // zero is never
}

// Group is one rank's view of a set of ranks.
type Group struct {
	id       uint64
	layout   schedule.Layout
	table    *schedule.Table
	pool     *engine.Pool
	queue    *engine.Queue
	progress Progress
	host     Host // nil if progress is none
	channels [Channels]*channel

	ranks    Ranks
	registry *Registry
	mesh     bool            // every rank is a neighbour
	indexed  []*member       // by rank, up to maxIndexed ranks
	mapped   map[int]*member // by rank, beyond that
	contacts []*member       // the neighbours, and then the others
	callers  []*engine.Peer  // those whose introductions are yet to be read

	limits  [Channels]limit
	notice  control  // what the other ranks are told of the limits
	cause   *Failure // the reason in notice
	first   *Failure // the first failure of any kind, apart from a Close that failed no call
	lost    *Failure // the first rank that was lost without a word
	stopped bool     // this rank has stopped, and has said so
	closed  bool
	left    bool // it has sent its last control messages
	retired bool
	shrink  shrink

	broken     context.Context // ends when first is set
	markBroken context.CancelCauseFunc

	controls            engine.Completions
	scheduled, watching bool
	timer               *time.Timer
	logger              *slog.Logger
	warnAfter           time.Duration
}

// New returns a Group, which the caller must Close.
func New(cfg Config) *Group {
	g := &Group{
		id: cfg.ID, table: cfg.Table, pool: cfg.Pool, queue: cfg.Queue, progress: cfg.Progress,
		ranks: cfg.Ranks, registry: cfg.Registry, logger: cfg.Logger, warnAfter: cfg.WarnAfter,
	}
	g.broken, g.markBroken = context.WithCancelCause(context.Background())
	g.host, _ = cfg.Progress.(Host)
	if cfg.Ranks == nil {
		g.ranks = peerList(cfg.Peers)
	}
	size := g.ranks.Size()
	g.layout = schedule.Layout{Rank: cfg.Rank, Size: size, Hosts: cfg.Hosts}
	g.mesh = cfg.Ranks == nil || size <= MaxMesh
	if size <= maxIndexed {
		g.indexed = make([]*member, size)
	} else {
		g.mapped = make(map[int]*member)
	}
	for i := range g.limits {
		g.limits[i].calls = math.MaxUint64
	}
	for rank := range cfg.Peers {
		g.addMember(rank, true)
	}
	if cfg.Ranks != nil {
		for _, rank := range Neighbours(cfg.Rank, size) {
			g.addMember(rank, true)
		}
		g.registry.add(g)
	}
	return g
}

// Subgroup returns the group of the given ranks, in that order, which include
// this one. They all give the same salt, and a different one each time.
func (g *Group) Subgroup(ranks []int, salt ...uint64) *Group {
	cfg := Config{
		ID: g.id, Rank: slices.Index(ranks, g.layout.Rank), Table: g.table, Pool: g.pool, Queue: g.queue, Progress: g.progress,
		Registry: g.registry, Logger: g.logger, WarnAfter: g.warnAfter,
	}
	for _, word := range salt {
		cfg.ID = mix(cfg.ID, word)
	}
	var places []int
	for _, rank := range ranks {
		cfg.ID = mix(cfg.ID, uint64(rank))
		if g.registry == nil {
			cfg.Peers = append(cfg.Peers, g.ranks.Peer(rank))
		}
		if g.layout.Hosts != nil {
			places = append(places, g.layout.Hosts[rank])
		}
	}
	if g.registry != nil {
		cfg.Ranks = &subset{g.ranks, ranks}
	}
	cfg.Hosts = Hosts(places)
	return New(cfg)
}

// Hosts turns a name for each rank's host into the form that Config takes.
func Hosts[T comparable](places []T) (hosts []int) {
	lowest := map[T]int{}
	for rank, place := range places {
		if _, ok := lowest[place]; !ok {
			lowest[place] = rank
		}
		hosts = append(hosts, lowest[place])
	}
	return hosts
}

// Rank returns this rank.
func (g *Group) Rank() int { return g.layout.Rank }

// Finished returns how many calls have succeeded on a channel.
func (g *Group) Finished(channel int) uint64 {
	if g.channels[channel] == nil {
		return 0
	}
	return g.channels[channel].done
}

// Start queues a prepared call on its channel. It may be done before Start returns.
func (g *Group) Start(c *Call) { g.channel(c.Channel).push(c) }

func (g *Group) channel(i int) *channel {
	if g.channels[i] == nil {
		g.channels[i] = newChannel(g, i)
	}
	return g.channels[i]
}

// yield has the group run again once the links have been polled.
func (g *Group) yield() {
	if !g.scheduled {
		g.scheduled = true
		g.progress.DeferRound(g)
	}
}

func (g *Group) schedule() {
	if !g.scheduled {
		g.scheduled = true
		g.progress.Defer(g)
	}
}

// Run implements progress.Task. A rank that hears of a failure may stop and exit, and
// its exit then breaks transfers here. So control messages, which say who is really
// to blame, are read before the channels run.
func (g *Group) Run() {
	g.scheduled = false
	g.answerCallers()
	for op := g.controls.Pop(); op != nil; op = g.controls.Pop() {
		g.onControl(op)
	}
	for _, ch := range g.channels {
		if ch != nil && ch.roll.round != 0 {
			ch.advanceRollCall()
		}
		switch {
		case ch == nil || ch.call == nil:
		case ch.failure == nil:
			ch.advance()
		case ch.skipped || g.unexplained(ch.failure):
			g.watch()
		default:
			g.Fail(ch.failure)
		}
	}
}

func (g *Group) controlTag() uint64 { return g.id<<channelBits | controlChannel }

// listen awaits a rank's next control message. The receive also fails when the rank is lost.
func (g *Group) listen(m *member) {
	if m.buffer == nil {
		m.buffer = make([]byte, maxNotice)
	}
	op := g.pool.Get()
	op.Kind, op.Space, op.Tag, op.Peer = engine.Recv, wire.Collective, g.controlTag(), m.peer
	op.Buffer.Bytes, op.Context, op.Sink = m.buffer, uint64(m.rank), g
	if disconnected(m.peer) && g.queue.Peek(op.Space, op.Peer, op.Tag, 0) == nil {
		op.Err = errDisconnected
		g.Complete(op)
		return
	}
	g.queue.Post(op)
}

var errDisconnected = fmt.Errorf("%w: its connection has ended", fault.PeerLost)

// disconnected reports whether posting to p would dial it again, as happens in
// ofi. Whoever answered would be no member of the group.
func disconnected(p *engine.Peer) bool {
	p = p.Resolve()
	return p.Path() == "" && p.Err() == nil && !p.Dialling()
}

// sendAll sends a control message to every neighbour and contact.
func (g *Group) sendAll(n control) {
	for _, m := range g.contacts {
		g.send(m, n)
	}
}

func (g *Group) send(m *member, n control) {
	// One that has closed the group still waits for this rank's last control message.
	if m.peer != nil && !m.released && !disconnected(m.peer) && (m.gone == nil || errors.Is(m.gone, errLeft) && n.last) {
		op := g.pool.Get()
		op.Kind, op.Space, op.Tag, op.Flags = engine.Send, wire.Collective, g.controlTag(), engine.Inject
		op.Buffer.Bytes, op.Sink = n.bytes(), g
		m.peer.Post(op)
	}
}

// Complete implements engine.Sink for control messages.
func (g *Group) Complete(op *engine.Op) {
	if op.Kind == engine.Send {
		op.Free() // if it failed, so does the receive from that rank
		return
	}
	g.controls.Push(op)
	g.schedule()
}

var errLeft = fmt.Errorf("%w: it has closed the group", ErrAbandoned)

func (g *Group) onControl(op *engine.Op) {
	m, length, err := g.member(int(op.Context)), op.Len, op.Err
	op.Free()
	m.peer = m.peer.Resolve()
	var n control
	if err == nil {
		n, err = parseControl(m.buffer[:length], g.layout.Size)
	}
	switch {
	case err != nil:
		m.gone = err
		if !errors.Is(err, fault.PeerLost) {
			g.Fail(g.blame(m.rank, err))
		} else if m.neighbour {
			g.onLoss(g.blame(m.rank, err))
		}
	case n.kind == controlProbe && !g.stopped:
		g.channel(n.channel).onProbe(m.rank, n.probe)
	case n.kind == controlRollCall && !g.stopped:
		g.channel(n.channel).onRollCall(m, n)
	case n.kind == controlLoss:
		g.onLoss(n.failure())
	case n.kind == controlStop:
		if n.last {
			m.gone = errLeft
		} else if len(m.buffer) < maxBallot(g.layout.Size) { // a ballot comes only after a stop
			m.buffer = make([]byte, maxBallot(g.layout.Size))
		}
		g.onStop(n)
	case n.kind == controlVote || n.kind == controlDecision:
		g.onBallot(m, n)
	}
	if m.gone == nil {
		g.listen(m)
	}
	g.advanceShrink()
	g.sweep(m)
	if g.left && m.gone != nil {
		g.registry.retire(g)
	}
}

func (g *Group) sweepAll() {
	for _, m := range g.contacts {
		g.sweep(m)
	}
}

// sweep drops what a rank sent for calls that will never run, which would otherwise
// hold the endpoint's budget for ever.
func (g *Group) sweep(m *member) {
	for g.stopped && m.peer != nil {
		stale := g.queue.Peek(wire.Collective, m.peer, g.id<<channelBits, controlChannel)
		if stale == nil || stale.Tag&controlChannel == controlChannel && m.gone == nil {
			return // its control messages are read in order, and each is followed by a sweep
		}
		stale.Discard()
	}
}
