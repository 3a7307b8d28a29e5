package ofi

import (
	"fmt"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

var errCancelled = fmt.Errorf("%w by the application", fault.Canceled)

// cancelIndex finds Ops by their contexts. Posting does not keep it up, so it is
// built when a cancel needs it, and its Ops may have ended or been used again.
type cancelIndex struct {
	ops   map[uint64][]*engine.Op
	posts uint64 // the lane's, when it was built
}

// Cancel ends an outstanding operation that has that context, with [ECANCELED] in
// its queue (fi_cancel). If there is none, as when it has just completed, Cancel
// fails with [ENOENT]. A cancelled receive consumes no message, and a cancelled
// send arrives whole or never. A cancelled write or atomic may have happened.
func (ep *Endpoint) Cancel(context uint64) error {
	ep.group.Lock()
	defer ep.group.Unlock()
	if ep.state == closed {
		return closedError("cancel", "endpoint")
	}
	if ep.domain.work.cancelTriggered(ep, context) || ep.cancelPosted(context) || ep.cancelCollective(context) {
		return nil
	}
	return errorf("cancel", ENOENT, "no outstanding operation has the context %#x", context)
}

func (ep *Endpoint) cancelPosted(context uint64) bool {
	if ep.native != nil {
		return ep.native.cancel(context, errCancelled)
	}
	index := &ep.cancels
	if ep.cancelIndexed(context) {
		return true
	}
	if index.ops != nil && index.posts == ep.lane.posts {
		return false
	}
	index.ops, index.posts = make(map[uint64][]*engine.Op), ep.lane.posts
	for _, op := range ep.inFlight() {
		if ep.posted(op) {
			index.ops[op.Context] = append(index.ops[op.Context], op)
		}
	}
	return ep.cancelIndexed(context)
}

func (ep *Endpoint) cancelIndexed(context uint64) (found bool) {
	live := func(op *engine.Op) bool {
		return op.Cancellable() && op.Context == context && ep.posted(op) && !injected(op)
	}
	ops := ep.cancels.ops[context]
	for ; len(ops) > 0 && !found; ops = ops[1:] {
		op := ops[0]
		if found = live(op); !found {
			continue
		}
		piece, whole := op.Note&notePiece != 0, op.Tag
		op.Cancel(errCancelled)
		for i := 1; piece && i < len(ops); i++ {
			if other := ops[i]; live(other) && other.Note&notePiece != 0 && other.Tag == whole {
				other.Cancel(errCancelled)
			}
		}
	}
	if len(ops) == 0 {
		delete(ep.cancels.ops, context)
	} else {
		ep.cancels.ops[context] = ops
	}
	return found
}

// injected reports whether op is as good as done, for its poster.
func injected(op *engine.Op) bool { return op.Flags&engine.Inject != 0 && op.Note&noteSilent != 0 }

// inFlight lists the Ops that may be ep's, with the receives that wait first.
func (ep *Endpoint) inFlight() []*engine.Op {
	var ops []*engine.Op
	if ep.srx == nil {
		ops = ep.lane.queue.Posted()
	}
	for _, e := range append([]*Endpoint{ep}, ep.members...) {
		if e.lane.node != nil {
			ops = append(ops, e.lane.node.Engine.Pending()...)
		}
	}
	return ops
}

// posted reports whether an Op of the lane's is one of ep's calls.
func (ep *Endpoint) posted(op *engine.Op) bool {
	switch {
	case op.Space == wire.Collective || isPart(op):
		return false
	case op.Kind == engine.Recv:
		return ep.role != roleTx && ep.srx == nil
	}
	return ep.role == roleWhole || ep.role == roleTx
}
