package collective

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/progress"
)

// A long copy or reduction under the lock would hold up every other user of the endpoint, and
// nobody knows how long a user's function takes. So a channel offers such a step as Work, and
// stands still until a goroutine has taken it, done a piece without the lock, and returned it.

// Host is a Progress that has Work done, and polls for the ranks that share memory. A Group whose
// Progress is no Host works under the lock, and uses messages alone.
type Host interface {
	// Offload sees to it that some goroutine calls Take.
	Offload(*Work)
	Follow(progress.Source) (*progress.Handle, error)
}

const (
	// LightBytes is the most that a step may touch under the lock. Less takes no longer than handing it over.
	LightBytes = 8 << 10
	// quantum is the copying and reducing that a channel does before the links are
	// polled again. It trades the latency of other work against turns of the loop.
	quantum = 512 << 10
	// briefLooks at another rank's word take a few microseconds. A rank that is running answers within that.
	briefLooks = 128
)

// Work is the step that a channel is at, if that is no transfer.
type Work struct {
	// These are the Host's. Helper is a caller that waits for a call of the channel, and so is at hand to
	// do its work. Staffed says that a goroutine has been started for lack of one.
	Helper  *progress.Waiter
	Staffed bool
	// Spin is for waiting on the other ranks between Take and Return.
	Spin progress.Lockstep

	channel *channel
	state   workState
	// doing is held from Take until Finish, so that a channel that fails can wait until its buffers are untouched.
	doing       sync.Mutex
	interrupted atomic.Bool

	// The rest belongs to whoever has taken the Work.
	step     *schedule.Step
	light    bool
	moved    int64 // how much of a long step is done
	finished bool
	blocked  bool // it waits for a rank that shares memory
	failure  *Failure
	operands [][]byte
}

type workState uint8

const (
	workIdle workState = iota
	workOffered
	workTaken
)

// Work returns a channel's Work.
func (g *Group) Work(channel int) *Work { return &g.channel(channel).work }

// Offered reports whether Take would succeed.
func (w *Work) Offered() bool { return w.state == workOffered }

// Take claims Work that is on offer. The caller then releases the lock, calls Do as often as it likes and
// then Finish, takes the lock, and calls Return.
func (w *Work) Take() bool {
	if w.state != workOffered {
		return false
	}
	w.state = workTaken
	w.doing.Lock()
	return true
}

// Do does a piece of the step. It reports whether it stopped only for another rank, so that it is worth
// calling again once the Work is Ready.
func (w *Work) Do() (blocked bool) {
	w.do(0)
	return w.blocked
}

// Ready reports whether Do would get further, or the Work is Interrupted.
func (w *Work) Ready() bool { return w.channel.arena.Ready() || w.Interrupted() }

// Turns returns how long the other ranks may take, if they share one processor, before they all wait for this one.
func (w *Work) Turns() time.Duration { return time.Duration(w.channel.arena.Lead() / slowCopy) }

// slowCopy is in bytes a nanosecond.
const slowCopy = 4

// Interrupted reports whether the channel has failed, and waits for Finish.
func (w *Work) Interrupted() bool { return w.interrupted.Load() }

// Finish ends the use of the call's buffers. It comes before the lock is taken again.
func (w *Work) Finish() { w.doing.Unlock() }

// Return lets the channel go on.
func (w *Work) Return() {
	if w.state == workTaken {
		w.state = workIdle
		w.channel.resume()
	}
}

// abandon drops the step. It waits for a piece that is being done, which is at most a quantum.
func (w *Work) abandon() {
	if w.state == workTaken {
		w.interrupted.Store(true)
		w.doing.Lock()
		defer w.doing.Unlock()
	}
	w.state, w.step = workIdle, nil
}

// takeStep works on a step that is no transfer, or offers it, and reports whether it is done.
func (ch *channel) takeStep(s *schedule.Step) bool {
	w, g := &ch.work, ch.group
	if w.state != workIdle {
		return false
	}
	waited := w.step != nil && w.blocked // whoever had the Work has waited long enough
	if w.step == nil {
		w.begin(s)
	}
	for !w.finished && w.failure == nil {
		if s.Action == schedule.Local {
			ch.moved = ch.arena.Moved()
			ch.arena.Budget = quantum
		} else {
			ch.moved = w.moved
		}
		switch {
		case w.blocked && !ch.arena.Ready() && (waited || w.Helper == nil):
			if ch.awaitNeighbour() {
				return false
			}
		case (w.light || g.host == nil) && ch.budget < 0:
			g.yield()
			return false
		case g.host == nil || w.light && (!w.blocked || ch.arena.Ready()):
			looks := 0
			if w.Helper != nil && !w.Spin.Crowded {
				looks = briefLooks
			}
			ch.parked = false
			w.do(looks)
			ch.budget -= min(s.Dst.Len, quantum)
		default:
			ch.parked, w.state = false, workOffered
			g.host.Offload(w)
			return false
		}
	}
	ch.failure, ch.moved, ch.awaits, w.step = w.failure, 0, nobody, nil
	return ch.failure == nil
}

func (w *Work) begin(s *schedule.Step) {
	ch, touched := w.channel, s.Dst.Len
	w.step, w.moved, w.finished, w.blocked, w.failure = s, 0, false, false, nil
	switch s.Action {
	case schedule.Copy:
		w.finished = &ch.bytes(s.Dst)[0] == &ch.bytes(s.A)[0]
	case schedule.Fold:
		touched = s.B.Len
	case schedule.Local:
		touched = ch.beginLocal(s)
		w.failure = ch.lostReader()
	}
	w.light = touched <= LightBytes && (ch.call.Op.ID != reduce.Custom || s.Action == schedule.Copy)
	if p := ch.current; w.light && s.Action == schedule.Local && ch.stage == calling && len(p.Steps) == 1 && p.shortcut == nil {
		ch.noteShortcut(p)
	}
}

func (w *Work) do(looks int) {
	if w.channel.call.Op.ID == reduce.Custom {
		w.doCustom(looks)
	} else {
		w.doPiece(looks)
	}
}

// doCustom turns a panic into a failure, since it may strike on a goroutine that is not the caller's.
func (w *Work) doCustom(looks int) {
	defer func() {
		if p := recover(); p != nil {
			w.blocked, w.failure = false, &Failure{w.channel.group.layout.Rank, invalid("its operation panicked: %v", p)}
		}
	}()
	w.doPiece(looks)
}

func (w *Work) doPiece(looks int) {
	ch, s := w.channel, w.step
	if s.Action == schedule.Local {
		w.finished = ch.arena.Advance(looks)
		w.blocked = !w.finished && ch.arena.Blocked()
		if m := ch.arena.Mismatch; m != nil {
			w.failure = ch.localMismatch(m)
		}
		return
	}
	op, from, to := &ch.call.Op, w.moved, s.Dst.Len
	dst, a := ch.bytes(s.Dst), ch.bytes(s.A)
	if to-from > quantum && (s.Action == schedule.Copy || s.Action == schedule.Combine || s.Action == schedule.Finish && !op.Wide()) {
		elem := int64(ch.elemSize(false))
		to = from + max(quantum/elem, 1)*elem
	}
	switch s.Action {
	case schedule.Copy:
		copy(dst[from:to], a[from:to])
	case schedule.Combine:
		op.Func(dst[from:to], a[from:to], ch.bytes(s.B)[from:to])
	case schedule.Widen:
		op.Widen(dst, a)
	case schedule.Finish:
		if !op.Wide() {
			a = a[from:to]
		}
		op.Finish(dst[from:to], a, s.Count)
	case schedule.Fold:
		w.operands = w.operands[:0]
		for rank := range ch.group.layout.Size {
			w.operands = append(w.operands, ch.bytes(s.B)[rank*len(dst):][:len(dst)])
		}
		w.operands[ch.group.layout.Rank] = a
		op.Fold(dst, w.operands, nil)
		clear(w.operands)
	}
	w.moved, w.finished = to, to == s.Dst.Len
}

// elemSize returns the length of one of the running call's elements, or else of a partial result.
func (ch *channel) elemSize(final bool) int {
	if !final && ch.call.Op.Wide() {
		return 2 * ch.call.Type.Size
	}
	return ch.call.Type.Size
}
