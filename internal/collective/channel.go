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
	// In a broadcast or a gather some ranks only send, so they could run any number of
	// calls ahead: they would flood the others, and forget the signatures that those
	// ask about. So a channel starts every syncEvery'th call with a barrier.
	syncEvery = 256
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
	// Ranks that each only send, as two that take themselves for the root do, never compare their
	// signatures. So a signature also covers past, a hash of the earlier ones.
	past uint64

	steps   []schedule.Step // what remains of the running plan
	current *plan           // the running call's own
	stage   stage
	work    Work
	moved   int64 // how far the Work had got when it was last returned
	budget  int64 // how much more may be done under the lock before the links are polled
	buffers [][]byte
	ops     []*engine.Op // the plan's transfers so far; nil once they have ended
	settled int          // all transfers before this one have ended
	failure *Failure     // of a transfer
	running bool
	// A rank that stops withdraws a large piece, and its next piece may then land in
	// that one's receive. That looks like a mismatch, but is none. skipped says that
	// failure is of this kind, and that the control message with the reason is on its way.
	skipped bool

	sharing
	stall
	plans   plans
	barrier schedule.Plan
	history [2 * syncEvery]signature
}

// stage says which plan of a call is running.
type stage uint8

const (
	calling   stage = iota // its own
	syncing                // the barrier before it
	offering               // the first round of setting up shared memory
	attaching              // the second
)

func newChannel(g *Group, index int) *channel {
	ch := &channel{group: g, index: index, tag: g.id<<channelBits | uint64(index), buffers: make([][]byte, schedule.Parts)}
	ch.layout, ch.awaits, ch.work.channel = g.layout, nobody, ch
	ch.layout.Shared = g.host != nil && g.layout.Hosts != nil
	return ch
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
	if c.Kind.Parted() {
		ch.buffers = append(ch.buffers[:schedule.Parts], make([][]byte, 2*g.layout.Size)...)
		copy(ch.buffers[schedule.Parts:], c.InParts)
		copy(ch.buffers[schedule.Parts+g.layout.Size:], c.OutParts)
	}
	p := ch.plan()
	ch.signature = p.signature.at(ch.past)
	ch.history[ch.done%uint64(len(ch.history))] = ch.signature
	switch {
	case p.Shared && ch.arena == nil:
		ch.offerMemory()
	case ch.done%syncEvery == syncEvery-1:
		ch.sync()
	default:
		ch.load(&p.Plan)
	}
	return len(ch.early) == 0 || ch.answerEarly()
}

// plan returns the running call's own plan, and readies the buffers for it.
func (ch *channel) plan() *plan {
	ch.stage, ch.buffers[schedule.In], ch.buffers[schedule.Out] = calling, ch.call.In, ch.call.Out
	ch.current = ch.plans.find(ch.group.table, &ch.layout, ch.call, ch.buffers)
	ch.call.Shortcut = ch.current.shortcut
	return ch.current
}

func (ch *channel) sync() {
	if ch.barrier.Steps == nil {
		layout := ch.layout
		layout.Shared = ch.arena != nil
		ch.group.table.Build(&ch.barrier, layout, schedule.Shape{Kind: schedule.Barrier, Elem: 1}, nil)
	}
	ch.stage = syncing
	ch.load(&ch.barrier)
}

func (ch *channel) load(p *schedule.Plan) {
	if int64(len(ch.buffers[schedule.Scratch])) < p.Scratch {
		ch.buffers[schedule.Scratch] = reduce.Bytes(make([]uint64, (p.Scratch+7)/8))
	}
	ch.steps, ch.ops, ch.settled = p.Steps, ch.ops[:0], 0
}

// nextStage loads the plan that follows one which was not the call's own.
func (ch *channel) nextStage() {
	switch ch.stage {
	case offering:
		ch.attachMemory()
		return
	case attaching:
		ch.joinMemory()
		if ch.done%syncEvery == syncEvery-1 {
			ch.sync()
			return
		}
	}
	ch.load(&ch.plan().Plan)
}

// resume is advance for a channel that may have failed meanwhile.
func (ch *channel) resume() {
	if ch.failure == nil {
		ch.advance()
	}
}

// advance runs calls until one must wait.
func (ch *channel) advance() {
	ch.budget = quantum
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
		case ch.stage != calling:
			ch.nextStage()
			continue
		}
		ch.done, ch.past = ch.done+1, mix(ch.past, uint64(ch.signature))
		ch.end(nil)
		if ch.call == nil || !ch.begin() {
			return
		}
	}
}

// run takes steps, and reports whether it has taken the last.
func (ch *channel) run() bool {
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
			if !ch.takeStep(s) {
				return false
			}
		}
	}
	return true
}

func (ch *channel) bytes(s schedule.Span) []byte { return ch.buffers[s.Buf][s.Off : s.Off+s.Len] }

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
	if !ch.running && (ch.failure != nil || len(ch.steps) > 0 && ch.steps[0].Action == schedule.Wait && ch.settled >= ch.steps[0].Count) {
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
	ch.work.abandon()
	ch.releaseMemory()
	ch.running = true
	for _, op := range ch.ops[ch.settled:] {
		if op != nil {
			op.Cancel(fault.Canceled)
		}
	}
	ch.running, ch.skipped, ch.failure, ch.steps, ch.moved = false, false, nil, nil, 0
	for ch.call != nil {
		ch.end(cause)
	}
}
