package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
)

// A Batch moves list by list, with a few lists in flight, so starting one takes the same
// time whatever its length. Each list goes in one of three ways:
//
//   - If its region is mapped, callers and workers copy it without the lock (copier.go).
//   - Otherwise it is one Op, which carries the list.
//   - Or its blocks are an Op each, where the link is faster so or cannot carry a list. A list
//     that the target refuses is also sent again in this way, which finds its bad block.
//
// The notice is sent once every list is complete: the target has answered that it has landed
// the last byte, or this side has stored it. So it depends on no order among links or rails.

// Notice is a tagged message that follows a Batch.
type Notice struct {
	Tag  uint64
	Data []byte
}

// The window of one batch. More lists would only share the link in smaller turns.
const (
	windowLists = 8
	windowOps   = 512
	windowBytes = windowLists * maxListBytes
)

// batchRun is the work of moving a Batch once.
type batchRun struct {
	async   *Async
	peer    *Peer
	kind    Kind
	batch   *Batch
	marks   marks
	notices []Notice // those that have yet to be sent

	next   int          // the first list that has not been started, or not all claimed by copiers
	singly []blockSpan  // blocks that wait to go as an Op each
	flying []*engine.Op // each has its place here as its Note
	lists  int          // those of them that carry a list
	bytes  int64        // and the length of them all
	copying

	landed, reported int64 // bytes

	err       error
	bad       int  // the index of the block that err is about, or -1
	inDoubt   bool // a write that failed may still land
	scheduled bool // Run is due
	advancing bool
}

// blockSpan is the blocks [from, to) of a Batch. exact forbids merging them.
type blockSpan struct {
	from, to int
	exact    bool
}

// An Op of a batchRun has its first block in Context, and the one after its last in Data.
// Ignore is 1 if it carries a list.

// StartBatch starts to read or write b as a, and then to send the notices, which it keeps.
func (p *Peer) StartBatch(a *Async, kind Kind, b *Batch, notices []Notice) {
	s, after := p.endpoint.shard, b.mark()
	s.Lock()
	defer s.Unlock()
	r := p.beginBatch(a, kind, b, after, notices, b.total <= inlineCopy)
	if r.attended {
		r.help(context.Background())
		r.attended = false
	}
	if r.queued { // a worker has it, and nothing needs polling
		s.Leave()
		return
	}
	a.leave()
}

// MoveBatch is StartBatch and Wait.
func (p *Peer) MoveBatch(ctx context.Context, kind Kind, b *Batch) error {
	s, a, after := p.endpoint.shard, new(Async), b.mark()
	s.Lock()
	defer s.Unlock()
	p.beginBatch(a, kind, b, after, nil, true)
	a.wait(ctx)
	return a.result.Err
}

func (p *Peer) beginBatch(a *Async, kind Kind, b *Batch, after marks, notices []Notice, attended bool) *batchRun {
	r := &batchRun{async: a, peer: p, kind: kind, batch: b, marks: after, notices: notices, bad: -1, err: p.inner.Err()}
	r.attended = attended
	a.begin(p.endpoint.shard, r, b.total)
	r.advance()
	return r
}

// Run implements progress.Task.
func (r *batchRun) Run() {
	r.scheduled = false
	r.advance()
}

// advance starts all that the window allows. It must not be called from the engine.
func (r *batchRun) advance() {
	if r.async.ended.Load() {
		return
	}
	s := r.async.shard
	r.advancing = true
	s.SetMore(true)
	// An Op may end as it is posted, so the window alone would not bound this loop.
	for posts := 0; r.err == nil && r.step(); posts++ {
		if posts == windowOps && !r.scheduled {
			r.scheduled = true
			s.DeferRound(r)
		}
		if posts == windowOps {
			break
		}
	}
	s.SetMore(false)
	s.Flush()
	r.advancing = false
	r.settle()
}

// step starts one thing, and reports whether it could.
func (r *batchRun) step() bool {
	switch {
	case len(r.flying) >= windowOps || r.bytes >= windowBytes:
		return false
	case len(r.singly) > 0:
		r.postBlocks()
	case r.next < len(r.batch.lists):
		return r.startList(&r.batch.lists[r.next])
	case len(r.notices) > 0 && r.idle():
		r.postNotices()
	default:
		return false
	}
	return true
}

func (r *batchRun) idle() bool { return len(r.flying) == 0 && r.copiers == 0 }

func (r *batchRun) startList(l *blockList) bool {
	if r.mapped(l) {
		r.callCopiers()
		return false
	}
	if r.lists >= windowLists {
		return false
	}
	r.next, r.claimed = r.next+1, 0
	pieces := max(len(l.remote), len(l.runs))
	if pieces > 1 && !r.peer.inner.TakesList(l.remote.Len()/int64(pieces)) {
		r.singly = append(r.singly, blockSpan{from: l.from, to: l.to})
		return true
	}
	op := r.newOp(l.from, l.to)
	op.SetRanges(l.remote)
	if l.span != nil {
		op.Buffer.Indirect = r.marks.memory(l.span)
	} else {
		op.SetRuns(l.runs, l.remote.Len())
	}
	if len(l.remote) > 1 {
		op.Ignore = 1
		r.lists++
	}
	r.post(op)
	return true
}

// postBlocks posts the next block that goes singly, with those that adjoin it on both sides.
func (r *batchRun) postBlocks() {
	span, blocks := &r.singly[0], r.batch.blocks
	first, to := blocks[span.from], span.from+1
	for ; !span.exact && first.Span == nil && to < span.to; to++ {
		next := &blocks[to]
		if next.Offset != first.Offset+first.len() || !adjoins(first.Host, next.Host) {
			break
		}
		first.Host = first.Host[:len(first.Host)+len(next.Host)]
	}
	op := r.newOp(span.from, to)
	op.Address = uint64(first.Offset)
	if first.Span != nil {
		op.Buffer.Indirect = r.marks.memory(first.Span)
	} else {
		op.Buffer.Bytes = first.Host
	}
	span.from = to
	if to == span.to {
		r.singly = r.singly[1:]
	}
	r.post(op)
}

func (r *batchRun) postNotices() {
	notices := r.notices
	r.notices = nil
	for _, notice := range notices {
		op := r.peer.endpoint.pool.Get()
		op.Kind, op.Tag, op.Buffer.Bytes = Send, notice.Tag, notice.Data
		r.post(op)
	}
}

func (r *batchRun) newOp(from, to int) *engine.Op {
	op := r.peer.endpoint.pool.Get()
	op.Kind, op.Key, op.Context, op.Data = r.kind, r.batch.blocks[from].Key, uint64(from), uint64(to)
	if r.batch.total >= MinNonTemporal {
		op.Flags = engine.NonTemporal
	}
	return op
}

func (r *batchRun) post(op *engine.Op) {
	op.Sink, op.Note = r, uint32(len(r.flying))
	r.flying, r.bytes = append(r.flying, op), r.bytes+op.Buffer.Len()
	r.peer.inner.Post(op)
}

// Complete implements engine.Sink.
func (r *batchRun) Complete(op *engine.Op) {
	last := len(r.flying) - 1
	r.flying[op.Note], r.flying[last].Note = r.flying[last], op.Note
	r.flying[last] = nil
	r.flying, r.bytes, r.lists = r.flying[:last], r.bytes-op.Len, r.lists-int(op.Ignore)
	r.inDoubt = r.inDoubt || op.Flags&engine.InDoubt != 0
	from, to := int(op.Context), int(op.Data)
	switch {
	case op.Kind == Send && op.Err != nil:
		r.fail(-1, fmt.Errorf("the notice: %w", op.Err))
	case op.Kind == Send:
	case op.Err == nil:
		r.landed += op.Len
		r.peer.inner.CountExtents(r.kind, to-from-1)
	case r.peer.inner.Err() != nil || errors.Is(op.Err, fault.PeerLost):
		r.fail(-1, op.Err)
	case to-from > 1:
		r.singly = append(r.singly, blockSpan{from, to, true})
	default:
		r.fail(r.batch.blocks[from].index, op.Err)
	}
	op.Free()
	if !r.advancing && !r.settle() && !r.scheduled {
		r.scheduled = true
		r.async.shard.Defer(r)
	}
}

// fail stops the batch from starting anything more. Of bad blocks, the first is reported.
func (r *batchRun) fail(bad int, err error) {
	if r.err == nil || bad >= 0 && bad < r.bad && errors.Is(err, fault.Access) {
		r.err, r.bad = err, bad
	}
}

// settle ends the request if nothing is left to wait for, and reports whether it has ended.
func (r *batchRun) settle() bool {
	if r.async.ended.Load() {
		return true
	}
	if !r.idle() || r.err == nil && (r.next < len(r.batch.lists) || len(r.singly) > 0 || len(r.notices) > 0) {
		return false
	}
	err := r.err
	if err != nil {
		r.peer.endpoint.countError(r.peer.inner)
	}
	if r.bad >= 0 {
		err = &ExtentError{Index: r.bad, Err: err}
	}
	if err != nil && r.inDoubt {
		err = fmt.Errorf("%w: %w", err, ErrInDoubt)
	}
	r.async.end(Result{Peer: r.peer, Err: err})
	return true
}

func (r *batchRun) explain(err error) error {
	if len(r.flying) == 0 {
		return err
	}
	return explainSent(r.flying[0], err)
}

func (r *batchRun) cancel(err error) {
	err = r.explain(err)
	r.fail(-1, err)
	r.stopped.Store(true)
	// One that is slow to end stays where it is, and the others move down as they end.
	for i := len(r.flying) - 1; i >= 0; i-- {
		if i < len(r.flying) {
			r.flying[i].Cancel(err)
		}
	}
	r.settle()
}

func (r *batchRun) progress() int64 {
	n := r.landed
	for _, op := range r.flying {
		if op.Kind != Send {
			n += op.Moved()
		}
	}
	r.reported = min(max(r.reported, n), r.batch.total) // blocks that are sent again must not make it fall
	return r.reported
}

// ExtentError is the failure of one extent of a batch.
type ExtentError struct {
	Index int // in the list that the batch was made of
	Err   error
}

func (e *ExtentError) Error() string { return fmt.Sprintf("extent %d: %v", e.Index, e.Err) }

// Unwrap returns the cause.
func (e *ExtentError) Unwrap() error { return e.Err }
