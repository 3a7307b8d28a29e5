package collective

import (
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/collective/local"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/progress"
)

// Many groups never make a call, so a channel's ranks on one host set up their shared memory only
// ahead of the first call that would use it. That takes a broadcast and an allgather, by messages.
// If any of them cannot take part, they all go on with messages.

// sharing is a channel's part in the memory of its host.
type sharing struct {
	layout     schedule.Layout // the group's, with what is known of the memory
	arena      *local.Arena
	neighbours []int // the group's rank for each of the Arena's
	awaits     int   // the rank that a Local step waits for, or nobody
	setUp      schedule.Plan

	handle *progress.Handle
	wake   func()
	hot    bool // the poller looks in every round
	parked bool // the step waits, and the poller is to say when it can go on
	fresh  bool // the poller has yet to hear of that
}

const nobody = -1

// lookEvery is the longest that a rank sleeps without a look, in case the doorbell could not be rung.
const lookEvery = 100 * time.Millisecond

// offerMemory starts the first round of the set-up.
func (ch *channel) offerMemory() {
	ch.neighbours = ch.layout.Neighbours()
	offer := make([]byte, local.OfferSize)
	if ch.neighbours[0] == ch.layout.Rank && ch.connectedByMemory() {
		var err error
		ch.arena, err = local.Create(len(ch.neighbours), offer)
		ch.logUnshared(err)
	}
	ch.loadSetUp(offering, schedule.Broadcast, nil, offer)
}

// attachMemory starts the second.
func (ch *channel) attachMemory() {
	self, record := slices.Index(ch.neighbours, ch.layout.Rank), make([]byte, local.RecordSize)
	var err error
	if self > 0 && ch.connectedByMemory() {
		ch.arena, err = local.Attach(self, len(ch.neighbours), ch.buffers[schedule.Out])
	}
	if ch.arena != nil {
		ch.handle, err = ch.group.host.Follow((*arenaSource)(ch))
		if err == nil {
			ch.arena.Record(record)
		}
	}
	ch.logUnshared(err) // its record stays zero, which tells the others
	ch.loadSetUp(attaching, schedule.Allgather, record, make([]byte, len(ch.neighbours)*local.RecordSize))
}

func (ch *channel) logUnshared(err error) {
	if err != nil {
		ch.group.logger.Info("the ranks of this host cannot share memory, so their collectives use messages",
			"subsys", "ep_ctrl", "rank", ch.layout.Rank, "cause", err)
	}
}

func (ch *channel) loadSetUp(next stage, kind schedule.Kind, in, out []byte) {
	block := len(in)
	if kind == schedule.Broadcast {
		block = len(out)
	}
	ch.group.table.BuildOnHost(&ch.setUp, ch.layout, kind, int64(block))
	ch.stage, ch.buffers[schedule.In], ch.buffers[schedule.Out] = next, in, out
	ch.load(&ch.setUp)
}

// joinMemory ends the set-up.
func (ch *channel) joinMemory() {
	if ch.arena != nil {
		ch.layout.Caches = ch.arena.Join(ch.buffers[schedule.Out])
	}
	if ch.layout.Caches == nil {
		ch.releaseMemory()
	}
	ch.plans, ch.barrier, ch.setUp = plans{}, schedule.Plan{}, schedule.Plan{}
}

// connectedByMemory reports whether this rank reaches those of its host as shm does. If it reaches
// one in another way, the program has chosen that provider, or the rank is another user's.
func (ch *channel) connectedByMemory() bool {
	return !slices.ContainsFunc(ch.group.contacts, func(m *member) bool {
		path := m.peer.Resolve().Path()
		return path != "" && path != "shm" && ch.layout.Hosts[m.rank] == ch.layout.Hosts[ch.layout.Rank]
	})
}

// releaseMemory leaves the channel with messages alone. Nobody has its Work.
func (ch *channel) releaseMemory() {
	if ch.handle != nil {
		ch.handle.Forget()
	}
	if ch.arena != nil {
		ch.arena.Close()
	}
	ch.handle, ch.arena, ch.parked, ch.awaits, ch.layout.Shared = nil, nil, false, nobody, false
}

// beginLocal starts a Local step, and returns about how many bytes it touches.
func (ch *channel) beginLocal(s *schedule.Step) int64 {
	c, l := ch.call, &ch.arena.Call
	l.Kind, l.Root, l.Block, l.Elem, l.Signature = s.Kind, s.Peer, int(s.B.Len), 1, uint64(ch.signature)
	l.In, l.Out = ch.bytes(s.A), ch.bytes(s.Dst)
	if s.Kind.Reduces() {
		l.Elem, l.Op = ch.elemSize(s.Final), c.Op
		if !s.Final {
			l.Op = c.Op.Partial()
		}
	}
	switch s.Kind {
	case schedule.Allgatherv:
		l.Parts = c.OutParts
	case schedule.ReduceScatterv:
		l.Parts = c.InParts
	}
	return int64(ch.arena.Begin(s.Team))
}

// lostReader returns the failure of a Local step that has just begun, if a rank that needs this one's data is
// lost. A rank that only gives, as the root of a broadcast does, would not notice before its ring is full.
func (ch *channel) lostReader() *Failure {
	g := ch.group
	if g.lost == nil {
		return nil
	}
	for index := range ch.arena.Readers {
		if rank := ch.neighbours[index]; rank == g.lost.Rank || g.whyGone(rank) != nil {
			return g.lost
		}
	}
	return nil
}

// whyGone returns nil unless a rank's own connection has told this one that it is gone.
func (g *Group) whyGone(rank int) error {
	if rank >= len(g.indexed) || g.indexed[rank] == nil {
		return nil
	}
	return g.indexed[rank].gone
}

func (ch *channel) localMismatch(m *local.Mismatch) *Failure {
	rank := ch.neighbours[m.Index]
	if signature(m.Signature) == ch.signature {
		return &Failure{rank, fmt.Errorf("%w: it has posted a round out of turn in shared memory", fault.Protocol)}
	}
	return ch.group.mismatch(rank, ch.signature, signature(m.Signature))
}

// awaitNeighbour leaves a Local step that is blocked to the poller. It returns false if the step can go on after all.
func (ch *channel) awaitNeighbour() bool {
	g := ch.group
	ch.awaits = ch.neighbours[ch.arena.Awaited()]
	if gone := g.whyGone(ch.awaits); gone != nil {
		if ch.arena.Ready() { // it did its part before it went
			return false
		}
		ch.failure = g.blame(ch.awaits, gone)
		return true
	}
	if !ch.parked && !ch.hot {
		ch.fresh = true
		ch.wake()
	}
	ch.parked = true
	return true
}

// arenaSource is a channel as the poller sees it. It has something to do only while the channel is parked.
type arenaSource channel

// Start implements progress.Source.
func (s *arenaSource) Start(wake func()) link.Traits {
	s.wake = wake
	return link.Traits{Fd: s.arena.Fd(), Memory: true}
}

// Poll implements progress.Source. A source that has moved becomes hot, so a wait that has just begun counts as that.
func (s *arenaSource) Poll(ready bool) (moved bool) {
	if ready && !s.fresh {
		s.arena.Silence()
	}
	moved, s.fresh = s.fresh, false
	if s.parked && s.arena.Ready() {
		s.parked, moved = false, true
		s.group.schedule()
	}
	return moved
}

// Arm implements progress.Source.
func (s *arenaSource) Arm() link.Wait {
	switch {
	case !s.parked:
		return link.Wait{After: link.Forever}
	case s.arena.Arm():
		return link.Wait{After: lookEvery}
	}
	return link.Wait{}
}

// SetQuiet implements progress.Source. A source of memory is told to be quiet for as long as it is hot.
func (s *arenaSource) SetQuiet(quiet bool) { s.hot = quiet }

// Flush implements progress.Source.
func (*arenaSource) Flush() {}
