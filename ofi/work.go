package ofi

import (
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// Trigger holds an operation back until a counter's successes reach a threshold
// (struct fi_trigger_threshold). Those on one counter start in the order of their
// thresholds, and then of their calls.
type Trigger struct {
	Counter   *Counter
	Threshold uint64
}

// WorkOp is what a [Work] does (enum fi_trigger_op).
type WorkOp uint32

// The values of [WorkOp], which are libfabric's.
const (
	WorkRecv          WorkOp = iota // FI_OP_RECV
	WorkSend                        // FI_OP_SEND
	WorkTRecv                       // FI_OP_TRECV
	WorkTSend                       // FI_OP_TSEND
	WorkRead                        // FI_OP_READ
	WorkWrite                       // FI_OP_WRITE
	WorkAtomic                      // FI_OP_ATOMIC
	WorkFetchAtomic                 // FI_OP_FETCH_ATOMIC
	WorkCompareAtomic               // FI_OP_COMPARE_ATOMIC
	WorkCounterSet                  // FI_OP_CNTR_SET
	WorkCounterAdd                  // FI_OP_CNTR_ADD
)

// Work is an operation that a domain does later (struct fi_deferred_work).
type Work struct {
	// Trigger starts it. Here the counter's failures count as well.
	Trigger    Trigger
	Completion *Counter // counts a transfer when it ends; may be nil
	Op         WorkOp

	// A transfer has an Endpoint, Flags, and the description that suits Op. Without
	// FlagCompletion, the endpoint neither counts it nor reports its success.
	Endpoint *Endpoint
	Flags    Flags
	Msg      Msg
	RMA      RMAMsg
	Atomic   AtomicMsg

	// WorkCounterSet and WorkCounterAdd change Counter by Value.
	Counter *Counter
	Value   uint64
}

func (w *Work) request() request {
	switch w.Op {
	case WorkRecv:
		return w.Msg.request(engine.Recv, wire.Untagged, w.Flags)
	case WorkSend:
		return w.Msg.request(engine.Send, wire.Untagged, w.Flags)
	case WorkTRecv:
		return w.Msg.request(engine.Recv, wire.Tagged, w.Flags)
	case WorkTSend:
		return w.Msg.request(engine.Send, wire.Tagged, w.Flags)
	case WorkRead:
		return w.RMA.request(engine.Read, w.Flags)
	case WorkWrite:
		return w.RMA.request(engine.Write, w.Flags)
	}
	return w.Atomic.request(atomicForm(w.Op-WorkAtomic), w.Flags)
}

// QueueWork queues w, and keeps its address as its name (FI_QUEUE_WORK). An
// endpoint needs [CapTrigger].
func (d *Domain) QueueWork(w *Work) error {
	const op = "queue_work"
	switch {
	case w == nil:
		return nilError(op, "Work")
	case w.Op > WorkCounterAdd:
		return errorf(op, ENOSYS, "there is no operation %d", w.Op)
	case w.Op >= WorkCounterSet && w.Completion != nil:
		return errorf(op, EINVAL, "a change to a counter takes no completion counter")
	case w.Op >= WorkCounterSet && w.Counter == nil:
		return nilError(op, "counter to change")
	case w.Op >= WorkCounterSet:
		return d.work.add(op, d, &work{name: w, group: d.group, trigger: w.Trigger, counter: w.Counter, op: w.Op, value: w.Value})
	case w.Endpoint == nil:
		return nilError(op, "endpoint")
	}
	ep, r := w.Endpoint, w.request()
	if err := d.owns(op, "endpoint", ep.domain); err != nil {
		return err
	}
	if r.flags |= FlagTrigger; r.flags&FlagCompletion == 0 {
		r.note = noteSilent | noteUncounted
	}
	ep.group.Lock()
	defer ep.group.Unlock()
	if err := ep.check(&r); err != nil {
		return err
	}
	return d.work.addTransfer(ep, &r, &work{name: w, trigger: w.Trigger, counter: w.Completion})
}

// CancelWork drops w with no completion, or fails with [ENOENT] if it has started
// (FI_CANCEL_WORK).
func (d *Domain) CancelWork(w *Work) error {
	if !d.work.cancel(w) {
		return errorf("cancel_work", ENOENT, "that work is not waiting")
	}
	return nil
}

// FlushWork drops the work that waits on c, or if c is nil all of it (FI_FLUSH_WORK).
func (d *Domain) FlushWork(c *Counter) {
	d.work.drop(func(w *work) bool { return w.name != nil && (c == nil || w.trigger.Counter == c) })
}
