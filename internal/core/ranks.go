package core

import (
	"context"
	"slices"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/wire"
)

// The ranks of a job connect on first use, and either side may be first. An address does
// not tell which rank has dialled, so ranks are known by their IDs, which the handshake
// proves. A rank's Peer is kept after it is lost: its last messages can still be received,
// and it is not dialled again.

// Directory is the ranks of a job. It never changes, and any goroutine may call it.
type Directory interface {
	Size() int
	ID(rank int) link.ID
	Rank(link.ID) int // or -1
	Routes(rank int) []string
	Hosts() []int // as in schedule.Layout
}

// rankTable is the peers of an endpoint that are known by their IDs.
type rankTable struct {
	directory Directory // the latest
	peers     map[link.ID]*engine.Peer
	targets   map[*engine.Peer]*target // of those that are being dialled
	groups    *collective.Registry
}

// target is the one instance that a dial must reach.
type target struct {
	id     link.ID
	routes []string
}

func (e *Endpoint) needRanks() *rankTable {
	if e.ranks.peers == nil {
		e.ranks = rankTable{
			peers: make(map[link.ID]*engine.Peer), targets: make(map[*engine.Peer]*target), groups: collective.NewRegistry(e.queue),
		}
	}
	return &e.ranks
}

// instancePeer returns the peer with an ID, and dials it if there is none.
func (e *Endpoint) instancePeer(id link.ID, routes func() []string) *engine.Peer {
	t := e.needRanks()
	p := t.peers[id]
	if p == nil {
		to := &target{id, routes()}
		p = e.engine.NewPeer(append(to.routes, "")[0], 0)
		t.peers[id], t.targets[p] = p, to
		p.Connect()
		delete(t.targets, p) // the dial has it now
	}
	return p.Resolve()
}

// expected returns the peer that is dialling an instance which has connected first, or nil.
func (t *rankTable) expected(id link.ID) *engine.Peer {
	if p := t.peers[id]; p != nil && p.Dialling() {
		return p
	}
	return nil
}

// connected takes note of a peer, if it is a rank.
func (t *rankTable) connected(p *Peer) {
	p.instance = p.inner.ID()
	if t.directory != nil && t.peers[p.instance] == nil && t.directory.Rank(p.instance) >= 0 {
		t.peers[p.instance] = p.inner
	}
}

// endDials gives up the dials of an endpoint that is closing. Two such endpoints would
// each refuse the other's, and each wait for its own.
func (t *rankTable) endDials() {
	for _, p := range t.peers {
		if p.Dialling() {
			p.Fail(errEndpointClosed)
		}
	}
}

// Reach returns the peer with an ID, once it has a connection by one of the routes.
func (e *Endpoint) Reach(ctx context.Context, id link.ID, routes []string) (*Peer, error) {
	e.shard.Lock()
	defer e.shard.Unlock()
	if p := e.ranks.peers[id]; p != nil && p.Resolve().Err() != nil {
		delete(e.ranks.peers, id)
	}
	p := e.instancePeer(id, func() []string { return routes })
	if p.Dialling() {
		if err := e.awaitDial(ctx, p); err != nil {
			return nil, err
		}
	}
	if err := p.Resolve().Err(); err != nil {
		return nil, err
	}
	return peerOf(p.Resolve()), nil
}

// jobRanks is a Directory as the collective.Ranks of an endpoint.
type jobRanks struct {
	Directory
	endpoint *Endpoint
}

func (r jobRanks) Peer(rank int) *engine.Peer {
	return r.endpoint.instancePeer(r.ID(rank), func() []string { return r.Routes(rank) })
}

func (r jobRanks) Rank(p *engine.Peer) int { return r.Directory.Rank(r.endpoint.adopt(p).instance) }

// NewGroup returns the group of a directory's ranks, which were all running a moment ago.
// They all give the same id and table. It starts to connect to the rank's neighbours.
func (e *Endpoint) NewGroup(id uint64, rank int, d Directory, table *schedule.Table) *Group {
	cfg := e.groupConfig(nil, table)
	cfg.ID, cfg.Rank, cfg.Ranks, cfg.Hosts = id, rank, jobRanks{d, e}, d.Hosts()
	e.shard.Lock()
	defer e.shard.Unlock()
	t := e.needRanks()
	t.directory, cfg.Registry = d, t.groups
	for id, p := range t.peers {
		if p.Resolve().Err() != nil && d.Rank(id) >= 0 {
			delete(t.peers, id)
		}
	}
	for _, p := range e.engine.Peers() {
		if p.Path() != "" {
			t.connected(e.adopt(p))
		}
	}
	return &Group{e, e.shard, collective.New(cfg)}
}

// IsRank reports whether p is a rank of the endpoint's latest job.
func (p *Peer) IsRank() bool {
	p.endpoint.shard.Lock()
	defer p.endpoint.shard.Unlock()
	return p.isRank()
}

func (p *Peer) isRank() bool {
	d := p.endpoint.ranks.directory
	return d != nil && d.Rank(p.instance) >= 0
}

// outlastDial waits for p's dial to end, if it has one, and leaves it running if ctx ends first.
func (e *Endpoint) outlastDial(ctx context.Context, p *engine.Peer) error {
	if !p.Dialling() {
		return nil
	}
	waiters, w := e.peers.connecting, new(progress.Waiter)
	waiters[p] = append(waiters[p], w)
	err := e.shard.wait(ctx, w)
	if err == nil {
		return nil
	}
	waiters[p] = slices.DeleteFunc(waiters[p], func(other *progress.Waiter) bool { return other == w })
	if d := e.peers.dials[p]; d != nil {
		err = d.progress.Explain(err)
	}
	return err
}

// Connect waits until each neighbour is connected or lost, and returns the failure of the
// first that was never reached. A rank that closes the group any sooner might not get to
// say so, and would pass for dead.
func (g *Group) Connect(ctx context.Context) error {
	g.shard.Lock()
	defer g.shard.Unlock()
	var first error
	for _, rank := range collective.Neighbours(g.inner.Rank(), g.inner.Size()) {
		p := g.inner.Peer(rank)
		err := g.endpoint.outlastDial(ctx, p)
		if peer := peerOf(p.Resolve()); err == nil && (peer == nil || peer.path == "") {
			err = p.Resolve().Err()
		}
		if err != nil && first == nil {
			first = &collective.Failure{Rank: rank, Err: err}
		}
	}
	return first
}

// Peer returns another rank's Peer, once it is connected or lost.
func (g *Group) Peer(rank int) *Peer {
	e := g.endpoint
	e.shard.Lock()
	defer e.shard.Unlock()
	p := g.inner.Peer(rank)
	_ = e.outlastDial(context.Background(), p) // that context never ends
	peer := e.adopt(p.Resolve())
	if peer.done == nil { // it never connected
		peer.done, peer.identity = make(chan struct{}), &link.Identity{UID: link.NoUser}
		peer.end()
	}
	return peer
}

// Size returns the number of ranks.
func (g *Group) Size() int { return g.inner.Size() }

// Break stops a group that this rank is about to replace, so that the other ranks do too.
func (g *Group) Break(doing string) {
	g.shard.Lock()
	defer g.shard.Unlock()
	g.inner.Break(doing)
}

// The messages that form a job are untagged. Package weft has only tagged ones, so a
// job can form again while the program sends and receives.

// setupOp is the engine.Sink of one such operation.
type setupOp struct {
	shard  *shard
	waiter progress.Waiter
	ended  bool
}

func (s *setupOp) Complete(*engine.Op) {
	s.ended = true
	s.shard.Duty.Wake(&s.waiter)
}

// runSetup posts op, and waits for it. A failure is not counted among the program's.
func (e *Endpoint) runSetup(ctx context.Context, op *engine.Op, post func(*engine.Op)) error {
	s := &setupOp{shard: e.shard}
	op.Space, op.Sink = wire.Untagged, s
	post(op)
	if !s.ended {
		if err := e.shard.wait(ctx, &s.waiter); err != nil {
			op.Cancel(err)
			e.shard.pollUntil(func() bool { return s.ended })
		}
	}
	return op.Err
}

// SendSetup sends a message for ReceiveSetup.
func (p *Peer) SendSetup(ctx context.Context, data []byte) error {
	e := p.endpoint
	e.shard.Lock()
	defer e.shard.Unlock()
	op := e.pool.Get()
	defer op.Free()
	op.Kind, op.Buffer.Bytes = Send, data
	return e.runSetup(ctx, op, p.inner.Post)
}

// ReceiveSetup returns the next such message from anyone, even if ctx has ended, as long as
// one is there. It drops a message that is longer than limit says for its sender, or whose
// bytes do not come, and returns nil in its place. limit must not call core.
func (e *Endpoint) ReceiveSetup(ctx context.Context, limit func(*Peer) int64) (*Peer, []byte, error) {
	e.shard.Lock()
	defer e.shard.Unlock()
	peek := e.pool.Get()
	defer peek.Free()
	peek.Kind, peek.Flags = Recv, engine.Peek
	if err := e.runSetup(ctx, peek, e.queue.Post); err != nil {
		return nil, nil, err
	}
	from := peerOf(peek.Peer)
	if peek.Len > limit(from) {
		peek.Claimed.Discard()
		return from, nil, nil
	}
	// A long message needs its sender to be running.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.peerTimeout())
	defer cancel()
	op, data := e.pool.Get().Extend(), make([]byte, peek.Len)
	defer op.Free()
	op.Kind, op.Peer, op.Claimed, op.Buffer.Bytes = Recv, peek.Peer, peek.Claimed, data
	if e.runSetup(ctx, op, e.queue.Post) != nil {
		if op.Claimed != nil {
			op.Claimed.Discard()
		}
		data = nil
	}
	return from, data, nil
}

// Intruder returns a peer that is no rank, and has the oldest tagged message, or nil.
// With all, that may also be one that has sent anything else, or nothing.
func (e *Endpoint) Intruder(all bool) *Peer {
	e.shard.Lock()
	defer e.shard.Unlock()
	var suspects []*engine.Peer
	if m := e.queue.Peek(wire.Tagged, nil, 0, ^uint64(0)); m != nil {
		suspects = append(suspects, m.From)
	}
	if all {
		if m := e.queue.Peek(wire.Untagged, nil, 0, 0); m != nil {
			suspects = append(suspects, m.From)
		}
		suspects = append(suspects, slices.DeleteFunc(e.engine.Peers(), func(p *engine.Peer) bool { return p.Path() == "" })...)
	}
	for _, p := range suspects {
		if peer := peerOf(p); peer != nil && !peer.isRank() {
			return peer
		}
	}
	return nil
}
