package collective

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

const (
	// In a broadcast or a gather some ranks only send, so they could run any number of
	// calls ahead: they would flood the others, and forget the signatures that those
	// ask about. So a channel starts every syncEvery'th call with a barrier.
	syncEvery = 256
	// quantum is the copying and reducing that a channel does before the links are
	// polled again. It trades the latency of other work against turns of the loop.
	quantum = 256 << 10
	// keptBytes is the most working memory that is kept between calls.
	keptBytes = 8 << 20
)

// channel runs calls one after another. Its messages between two ranks match in
// the order sent, so they need only the channel's tag.
type channel struct {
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
	// A rank that stops withdraws a large piece, and its next piece may then land in
	// that one's receive. That looks like a mismatch, but is none. skipped says that
	// failure is of this kind, and that the control message with the reason is on its way.
	skipped bool

	stall
	plans   plans
	barrier schedule.Plan
	history [2 * syncEvery]signature
}

func (ch *channel) push(c *Call) {
	c.next = nil
	if ch.call != nil {
		ch.last.next, ch.last = c, c
		return
	}
	ch.call, ch.last = c, c
	if ch.begin() {
		ch.advance()
	}
}

// begin readies the first call of the queue, and reports whether it may run.
func (ch *channel) begin() bool {
	g, c := ch.group, ch.call
	if ch.done >= g.limits[ch.index].calls {
		ch.abort(g.limits[ch.index].cause)
		return false
	}
	ch.buffers[schedule.In], ch.buffers[schedule.Out] = c.In, c.Out
	if c.Kind.Parted() {
		ch.buffers = append(ch.buffers[:schedule.Parts], make([][]byte, 2*g.layout.Size)...)
		copy(ch.buffers[schedule.Parts:], c.InParts)
		copy(ch.buffers[schedule.Parts+g.layout.Size:], c.OutParts)
	}
	p := ch.plans.find(g, c, ch.buffers)
	if int64(len(ch.buffers[schedule.Scratch])) < p.Scratch {
		ch.buffers[schedule.Scratch] = reduce.Bytes(make([]uint64, (p.Scratch+7)/8))
	}
	ch.signature = p.signature.at(ch.done)
	ch.history[ch.done%uint64(len(ch.history))] = ch.signature
	ch.load(&p.Plan)
	if ch.done%syncEvery == syncEvery-1 {
		if ch.barrier.Steps == nil {
			g.table.Build(&ch.barrier, g.layout, schedule.Shape{Kind: schedule.Barrier, Elem: 1}, nil)
		}
		ch.then = p
		ch.load(&ch.barrier)
	}
	return len(ch.early) == 0 || ch.answerEarly()
}

func (ch *channel) load(p *schedule.Plan) { ch.steps, ch.ops, ch.settled = p.Steps, ch.ops[:0], 0 }

// advance runs calls until one must wait.
func (ch *channel) advance() {
	for {
		ch.running = true
		finished := ch.run()
		ch.running = false
		switch {
		case ch.failure != nil:
			ch.group.schedule() // what the peer said before it went is read first
			return
		case !finished:
			ch.group.watch()
			return
		case ch.then != nil:
			ch.load(&ch.then.Plan)
			ch.then = nil
			continue
		}
		ch.done++
		ch.end(nil)
		if ch.call == nil || !ch.begin() {
			return
		}
	}
}

// run takes steps, and reports whether it has taken the last.
func (ch *channel) run() bool {
	budget := int64(quantum)
	for ; len(ch.steps) > 0 && ch.failure == nil; ch.steps = ch.steps[1:] {
		switch s := &ch.steps[0]; s.Action {
		case schedule.Send:
			ch.post(engine.Send, s.Peer, s.A)
		case schedule.Recv:
			ch.post(engine.Recv, s.Peer, s.Dst)
		case schedule.Wait:
			if ch.settled < s.Count {
				return false
			}
		default:
			budget -= ch.compute(s)
			if ch.moved < s.Dst.Len || budget < 0 {
				if ch.moved == s.Dst.Len {
					ch.steps, ch.moved = ch.steps[1:], 0
				}
				ch.group.yield()
				return false
			}
			ch.moved = 0
		}
	}
	return true
}

func (ch *channel) bytes(s schedule.Span) []byte { return ch.buffers[s.Buf][s.Off : s.Off+s.Len] }

// compute does the next piece of a copy or reduction, and returns its length.
func (ch *channel) compute(s *schedule.Step) int64 {
	from, to := ch.moved, s.Dst.Len
	dst, a := ch.bytes(s.Dst), ch.bytes(s.A)
	if s.Action == schedule.Copy && &dst[0] == &a[0] {
		ch.moved = to
		return 0
	}
	if to-from > quantum && s.Action <= schedule.Combine {
		elem := int64(ch.call.Type.Size)
		to = from + max(quantum/elem, 1)*elem
	}
	switch {
	case s.Action == schedule.Copy:
		copy(dst[from:to], a[from:to])
	case s.Action == schedule.Widen:
		ch.call.Op.Widen(dst, a)
	case s.Action == schedule.Finish:
		ch.call.Op.Finish(dst, a, s.Count)
	case s.Action == schedule.Fold:
		operands := slices.Collect(slices.Chunk(ch.bytes(s.B), len(dst)))[:ch.group.layout.Size]
		operands[ch.group.layout.Rank] = a
		ch.call.Op.Fold(dst, operands, nil)
	case ch.call.Op.ID == reduce.Custom:
		ch.combineCustom(dst[from:to], a[from:to], ch.bytes(s.B)[from:to])
	default:
		ch.call.Op.Func(dst[from:to], a[from:to], ch.bytes(s.B)[from:to])
	}
	ch.moved = to
	return to - from
}

// combineCustom turns a panic into a failure, since it may strike on a
// goroutine that is not the caller's, with the lock held.
func (ch *channel) combineCustom(dst, a, b []byte) {
	defer func() {
		if p := recover(); p != nil {
			ch.failure = &Failure{ch.group.layout.Rank, invalid("its operation panicked: %v", p)}
		}
	}()
	ch.call.Op.Func(dst, a, b)
}

func (ch *channel) post(kind engine.Kind, rank int, s schedule.Span) {
	g := ch.group
	m := g.member(rank)
	if m.gone != nil && (kind == engine.Send || g.queue.Peek(wire.Collective, m.peer, ch.tag, 0) == nil) {
		ch.failure = g.blame(rank, m.gone)
		return
	}
	expected := ch.signature
	if len(ch.call.Types) > 0 && s.Buf >= schedule.Parts {
		expected = expected.withType(ch.call.Types[s.Buf-schedule.Parts].ID)
	}
	bytes := ch.bytes(s)
	if kind == engine.Send && m.peer.TrySendData(wire.Collective, ch.tag, uint64(expected), bytes) {
		if ch.settled == len(ch.ops) {
			ch.settled++
		}
		ch.ops = append(ch.ops, nil)
		return
	}
	op := g.pool.Get()
	op.Kind, op.Space, op.Tag, op.Sink = kind, wire.Collective, ch.tag, ch
	op.Buffer.Bytes = bytes
	op.Context, op.Key, op.Note = uint64(expected), uint64(rank), uint32(len(ch.ops))
	ch.ops = append(ch.ops, op)
	if kind == engine.Send {
		op.Flags, op.Data = engine.HasData, uint64(expected)
		m.peer.Post(op)
	} else {
		op.Peer = m.peer
		g.queue.Post(op)
	}
}

// Complete implements engine.Sink.
func (ch *channel) Complete(op *engine.Op) {
	if (op.Err != nil || op.Data != op.Context || op.Len != int64(len(op.Buffer.Bytes))) && ch.failure == nil {
		ch.failure = ch.diagnose(op)
	}
	ch.ops[op.Note] = nil
	op.Free()
	for ch.settled < len(ch.ops) && ch.ops[ch.settled] == nil {
		ch.settled++
	}
	if !ch.running && (ch.failure != nil || len(ch.steps) > 0 && ch.settled >= ch.steps[0].Count) {
		ch.group.schedule()
	}
}

func (ch *channel) diagnose(op *engine.Op) *Failure {
	rank := int(op.Key)
	if op.Err != nil && !errors.Is(op.Err, fault.Truncated) {
		return ch.group.blame(rank, op.Err)
	}
	f := ch.group.mismatch(rank, signature(op.Context), signature(op.Data))
	if op.Data == op.Context {
		f.Err = fmt.Errorf("%w: it sent %d bytes for a block of %d", f.Err, op.Len, len(op.Buffer.Bytes))
		ch.skipped = ch.call.bytes > 0 // the signature then covers every length
	}
	return f
}

// end takes the first call off the queue, and reports its outcome.
func (ch *channel) end(err error) {
	c := ch.call
	ch.call, c.next = c.next, nil
	ch.buffers[schedule.In], ch.buffers[schedule.Out] = nil, nil
	if len(ch.buffers) > schedule.Parts {
		clear(ch.buffers[schedule.Parts:])
		ch.buffers = ch.buffers[:schedule.Parts]
	}
	if len(ch.buffers[schedule.Scratch]) > keptBytes {
		ch.buffers[schedule.Scratch] = nil
	}
	c.Release()
	c.Err = err
	c.Done(c)
}

// abort fails every call of a channel that has reached its limit.
func (ch *channel) abort(cause error) {
	ch.group.reported(cause)
	ch.running = true
	for _, op := range ch.ops[ch.settled:] {
		if op != nil {
			op.Cancel(fault.Canceled)
		}
	}
	ch.running, ch.skipped, ch.failure, ch.steps, ch.then, ch.moved = false, false, nil, nil, nil, 0
	for ch.call != nil {
		ch.end(cause)
	}
}
