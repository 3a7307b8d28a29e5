package collective

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

const (
	// A lane starts every syncEvery'th call with a barrier. No rank can then run
	// further ahead than its history of signatures reaches, nor flood a slow one.
	syncEvery = 256
	// quantum is the copying and reducing that a lane does before the links are
	// polled again. It trades the latency of other work against turns of the loop.
	quantum = 256 << 10
	// keptBytes is the most working memory that is kept between calls.
	keptBytes = 8 << 20
)

// lane runs calls one after another. Its messages between two ranks match in
// the order sent, so they need only the lane's tag.
type lane struct {
	group *Group
	index int
	tag   uint64

	call, last *Call  // the queue; its first call is running
	done       uint64 // how many calls have succeeded, which numbers the running one
	signature  signature

	steps   []schedule.Step // what remains of the running plan
	then    *plan           // the call's own plan, while the barrier runs
	moved   int64           // how much of a long copy or reduction is done
	buffers [][]byte
	ops     []*engine.Op // the plan's transfers so far; nil once they have ended
	settled int          // all transfers before this one have ended
	failure *Failure     // of a transfer
	running bool
	// skipped says that failure is a piece out of turn: its sender has stopped, and
	// taken an earlier one back. The note that says why is on its way.
	skipped bool

	stall
	plans   plans
	barrier schedule.Plan
	history [2 * syncEvery]signature
}

func (l *lane) push(c *Call) {
	c.next = nil
	if l.call != nil {
		l.last.next, l.last = c, c
		return
	}
	l.call, l.last = c, c
	if l.begin() {
		l.advance()
	}
}

// begin readies the first call of the queue, and reports whether it may run.
func (l *lane) begin() bool {
	g, c := l.group, l.call
	if l.done >= g.limits[l.index].calls {
		l.abort(g.limits[l.index].cause)
		return false
	}
	l.buffers[schedule.In], l.buffers[schedule.Out] = c.In, c.Out
	if c.Kind.Parted() {
		l.buffers = append(l.buffers[:schedule.Parts], make([][]byte, 2*g.layout.Size)...)
		copy(l.buffers[schedule.Parts:], c.InParts)
		copy(l.buffers[schedule.Parts+g.layout.Size:], c.OutParts)
	}
	p := l.plans.find(g, c, l.buffers)
	if int64(len(l.buffers[schedule.Scratch])) < p.Scratch {
		l.buffers[schedule.Scratch] = reduce.Bytes(make([]uint64, (p.Scratch+7)/8))
	}
	l.signature = p.signature.at(l.done)
	l.history[l.done%uint64(len(l.history))] = l.signature
	l.load(&p.Plan)
	if l.done%syncEvery == syncEvery-1 {
		if l.barrier.Steps == nil {
			g.table.Build(&l.barrier, g.layout, schedule.Shape{Kind: schedule.Barrier, Elem: 1}, nil)
		}
		l.then = p
		l.load(&l.barrier)
	}
	return len(l.early) == 0 || l.answerEarly()
}

func (l *lane) load(p *schedule.Plan) { l.steps, l.ops, l.settled = p.Steps, l.ops[:0], 0 }

// advance runs calls until one must wait.
func (l *lane) advance() {
	for {
		l.running = true
		finished := l.run()
		l.running = false
		switch {
		case l.failure != nil:
			l.group.schedule() // what the peer said before it went is read first
			return
		case !finished:
			l.group.watch()
			return
		case l.then != nil:
			l.load(&l.then.Plan)
			l.then = nil
			continue
		}
		l.done++
		if l.end(nil); l.call == nil || !l.begin() {
			return
		}
	}
}

// run takes steps, and reports whether it has taken the last.
func (l *lane) run() bool {
	budget := int64(quantum)
	for ; len(l.steps) > 0 && l.failure == nil; l.steps = l.steps[1:] {
		switch s := &l.steps[0]; s.Action {
		case schedule.Send:
			l.post(engine.Send, s.Peer, s.A)
		case schedule.Recv:
			l.post(engine.Recv, s.Peer, s.Dst)
		case schedule.Wait:
			if l.settled < s.Count {
				return false
			}
		default:
			if budget -= l.compute(s); l.moved < s.Dst.Len || budget < 0 {
				if l.moved == s.Dst.Len {
					l.steps, l.moved = l.steps[1:], 0
				}
				l.group.yield()
				return false
			}
			l.moved = 0
		}
	}
	return true
}

func (l *lane) bytes(s schedule.Span) []byte { return l.buffers[s.Buf][s.Off : s.Off+s.Len] }

// compute does the next piece of a copy or reduction, and returns its length.
func (l *lane) compute(s *schedule.Step) int64 {
	from, to := l.moved, s.Dst.Len
	dst, a := l.bytes(s.Dst), l.bytes(s.A)
	if s.Action == schedule.Copy && &dst[0] == &a[0] {
		l.moved = to
		return 0
	}
	if to-from > quantum {
		elem := int64(l.call.Type.Size)
		to = from + max(quantum/elem, 1)*elem
	}
	switch {
	case s.Action == schedule.Copy:
		copy(dst[from:to], a[from:to])
	case l.call.Op.ID == reduce.Custom:
		l.combineCustom(dst[from:to], a[from:to], l.bytes(s.B)[from:to])
	default:
		l.call.Op.Func(dst[from:to], a[from:to], l.bytes(s.B)[from:to])
	}
	l.moved = to
	return to - from
}

// combineCustom turns a panic into a failure, since it may strike on a
// goroutine that is not the caller's, with the lock held.
func (l *lane) combineCustom(dst, a, b []byte) {
	defer func() {
		if p := recover(); p != nil {
			l.failure = &Failure{l.group.layout.Rank, invalid("its operation panicked: %v", p)}
		}
	}()
	l.call.Op.Func(dst, a, b)
}

func (l *lane) post(kind engine.Kind, rank int, s schedule.Span) {
	g := l.group
	m := &g.members[rank]
	if m.gone != nil && (kind == engine.Send || g.queue.Peek(wire.Collective, m.peer, l.tag, 0) == nil) {
		l.failure = g.blame(rank, m.gone)
		return
	}
	expected := l.signature
	if len(l.call.Types) > 0 && s.Buf >= schedule.Parts {
		expected = expected.withType(l.call.Types[s.Buf-schedule.Parts].ID)
	}
	bytes := l.bytes(s)
	if kind == engine.Send && m.peer.TrySendData(wire.Collective, l.tag, uint64(expected), bytes) {
		if l.settled == len(l.ops) {
			l.settled++
		}
		l.ops = append(l.ops, nil)
		return
	}
	op := g.pool.Get()
	op.Kind, op.Space, op.Tag, op.Sink = kind, wire.Collective, l.tag, l
	op.Buffer.Bytes = bytes
	op.Context, op.Key, op.Note = uint64(expected), uint64(rank), uint32(len(l.ops))
	l.ops = append(l.ops, op)
	if kind == engine.Send {
		op.Flags, op.Data = engine.HasData, uint64(expected)
		m.peer.Post(op)
	} else {
		op.Peer = m.peer
		g.queue.Post(op)
	}
}

// Complete implements engine.Sink.
func (l *lane) Complete(op *engine.Op) {
	if (op.Err != nil || op.Data != op.Context || op.Len != int64(len(op.Buffer.Bytes))) && l.failure == nil {
		l.failure = l.diagnose(op)
	}
	l.ops[op.Note] = nil
	op.Free()
	for l.settled < len(l.ops) && l.ops[l.settled] == nil {
		l.settled++
	}
	if !l.running && (l.failure != nil || len(l.steps) > 0 && l.settled >= l.steps[0].Count) {
		l.group.schedule()
	}
}

func (l *lane) diagnose(op *engine.Op) *Failure {
	rank := int(op.Key)
	if op.Err != nil && !errors.Is(op.Err, fault.Truncated) {
		return l.group.blame(rank, op.Err)
	}
	f := l.group.mismatch(rank, signature(op.Context), signature(op.Data))
	if op.Data == op.Context {
		f.Err = fmt.Errorf("%w: it sent %d bytes for a block of %d", f.Err, op.Len, len(op.Buffer.Bytes))
		l.skipped = l.call.bytes > 0 // the signature then covers every length
	}
	return f
}

// end takes the first call off the queue, and reports its outcome.
func (l *lane) end(err error) {
	c := l.call
	l.call, c.next = c.next, nil
	l.buffers[schedule.In], l.buffers[schedule.Out] = nil, nil
	if len(l.buffers) > schedule.Parts {
		clear(l.buffers[schedule.Parts:])
		l.buffers = l.buffers[:schedule.Parts]
	}
	if len(l.buffers[schedule.Scratch]) > keptBytes {
		l.buffers[schedule.Scratch] = nil
	}
	c.Release()
	c.Err = err
	c.Done(c)
}

// abort fails every call of a lane that has reached its limit.
func (l *lane) abort(cause error) {
	l.running = true
	for _, op := range l.ops[l.settled:] {
		if op != nil {
			op.Cancel(fault.Canceled)
		}
	}
	l.running, l.skipped, l.failure, l.steps, l.then, l.moved = false, false, nil, nil, nil, 0
	for l.call != nil {
		l.end(cause)
	}
}
