package collective

import (
	"slices"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// If every rank were connected to every other, each would need time and memory in
// proportion to the job. So a rank of a large group starts with only its neighbours, the
// ranks at a distance of a power of two. It watches those, and news of a failure spreads
// from neighbour to neighbour. Any other rank becomes a contact when a collective first
// needs it. Both sides of a contact listen to each other's control messages, and the one
// that begins it introduces itself, so that the other knows to listen.

// Ranks finds the peers of a group.
type Ranks interface {
	Size() int
	// Peer returns another rank's peer, which is connected, dialling or lost.
	Peer(rank int) *engine.Peer
	// Rank returns the rank of a connected peer, or -1.
	Rank(*engine.Peer) int
}

// MaxMesh is the largest group in which every rank is every other's neighbour.
const MaxMesh = 16

// Neighbours returns the ranks that a rank is connected to from the start, in order.
func Neighbours(rank, size int) (ranks []int) {
	for distance := 1; distance < size; {
		ranks = append(ranks, (rank+distance)%size, (rank+size-distance)%size)
		if size <= MaxMesh {
			distance++
		} else {
			distance *= 2
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// peerList is the Ranks of a group whose peers are all at hand.
type peerList []*engine.Peer

func (l peerList) Size() int                  { return len(l) }
func (l peerList) Peer(rank int) *engine.Peer { return l[rank] }
func (l peerList) Rank(p *engine.Peer) int    { return slices.Index(l, p) }

// subset is some of another group's ranks, in a new order.
type subset struct {
	of    Ranks
	ranks []int
}

func (s *subset) Size() int                  { return len(s.ranks) }
func (s *subset) Peer(rank int) *engine.Peer { return s.of.Peer(s.ranks[rank]) }
func (s *subset) Rank(p *engine.Peer) int    { return slices.Index(s.ranks, s.of.Rank(p)) }

// member is what this rank knows of a neighbour or a contact.
type member struct {
	peer      *engine.Peer
	rank      int
	neighbour bool
	buffer    []byte // for its next control message
	gone      error  // why it will send nothing more
	released  bool   // it has been sent this rank's last control message
	ballot
}

// maxIndexed is the largest group that finds its members in a slice, and not a map.
const maxIndexed = 1024

// member returns another rank, which becomes a contact if it was none.
func (g *Group) member(rank int) *member {
	if rank < len(g.indexed) && g.indexed[rank] != nil {
		return g.indexed[rank]
	}
	return g.contact(rank)
}

func (g *Group) contact(rank int) *member {
	m := g.mapped[rank]
	if m != nil {
		return m
	}
	m = g.addMember(rank, false)
	g.send(m, control{kind: controlIntroduction})
	if g.lost != nil {
		g.send(m, g.lossNotice())
	}
	if g.cause != nil {
		g.send(m, g.notice)
	}
	g.sendDecision(m)
	if g.left {
		g.release(m)
	}
	return m
}

func (g *Group) addMember(rank int, neighbour bool) *member {
	m := &member{peer: g.ranks.Peer(rank), rank: rank, neighbour: neighbour}
	if g.indexed != nil {
		g.indexed[rank] = m
	} else {
		g.mapped[rank] = m
	}
	if m.peer != nil {
		g.contacts = append(g.contacts, m)
		g.listen(m)
	}
	return m
}

// Peer returns another rank's peer, and dials it if this is its first use.
func (g *Group) Peer(rank int) *engine.Peer { return g.ranks.Peer(rank) }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.layout.Size }

// Registry is the groups of one endpoint. It brings each the introductions that no
// receive awaits.
type Registry struct {
	groups   map[uint64]*Group // by the tag of their control messages
	finished []*Group          // oldest first
}

// keptFinished is how many large groups are kept after all their contacts have closed
// them. A slow rank may yet introduce itself, and must be told that this one has left.
const keptFinished = 64

// NewRegistry returns the Registry for a queue, which can have only one.
func NewRegistry(queue *engine.Queue) *Registry {
	r := &Registry{groups: make(map[uint64]*Group)}
	queue.WatchCollectives(func(from *engine.Peer, tag uint64) {
		if tag&controlChannel != controlChannel {
			return
		}
		if g := r.groups[tag]; g != nil && !g.mesh && !slices.Contains(g.callers, from) {
			g.callers = append(g.callers, from)
			g.schedule()
		}
	})
	return r
}

func (r *Registry) add(g *Group) {
	r.groups[g.controlTag()] = g
	if !g.mesh {
		g.callers = g.queue.Senders(wire.Collective, g.controlTag())
		g.schedule()
	}
}

// retire forgets a group that this rank has left, once its contacts have too.
func (r *Registry) retire(g *Group) {
	if r == nil || g.retired || slices.ContainsFunc(g.contacts, func(m *member) bool { return m.gone == nil }) {
		return
	}
	g.retired = true
	if !g.mesh {
		r.finished = append(r.finished, g)
		if len(r.finished) <= keptFinished {
			return
		}
		g = r.finished[0]
		r.finished = slices.Delete(r.finished, 0, 1)
	}
	delete(r.groups, g.controlTag())
}

// answerCallers makes contacts of the ranks that have introduced themselves.
func (g *Group) answerCallers() {
	callers := g.callers
	g.callers = nil
	for _, p := range callers {
		if slices.ContainsFunc(g.contacts, func(m *member) bool { return m.peer.Resolve() == p }) {
			continue
		}
		if rank := g.ranks.Rank(p); rank >= 0 && rank != g.layout.Rank {
			g.member(rank)
		}
	}
}
