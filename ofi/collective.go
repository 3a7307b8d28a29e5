package ofi

import (
	"math"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/job"
)

// CollectiveOp is a kind of collective (enum fi_collective_op).
type CollectiveOp uint32

// The values of [CollectiveOp], which are libfabric's.
const (
	CollectiveBarrier       CollectiveOp = iota // FI_BARRIER
	CollectiveBroadcast                         // FI_BROADCAST
	CollectiveAlltoall                          // FI_ALLTOALL
	CollectiveAllreduce                         // FI_ALLREDUCE
	CollectiveAllgather                         // FI_ALLGATHER
	CollectiveReduceScatter                     // FI_REDUCE_SCATTER
	CollectiveReduce                            // FI_REDUCE
	CollectiveScatter                           // FI_SCATTER
	CollectiveGather                            // FI_GATHER
)

var collectives = [...]struct {
	name            string
	kind            schedule.Kind
	reduces, rooted bool
}{
	{"barrier", schedule.Barrier, false, false},
	{"broadcast", schedule.Broadcast, false, true},
	{"alltoall", schedule.Alltoall, false, false},
	{"allreduce", schedule.Allreduce, true, false},
	{"allgather", schedule.Allgather, false, false},
	{"reduce_scatter", schedule.ReduceScatter, true, false},
	{"reduce", schedule.Reduce, true, true},
	{"scatter", schedule.Scatter, false, true},
	{"gather", schedule.Gather, false, true},
}

// CollectiveAttr is the limits of a collective (struct fi_collective_attr).
type CollectiveAttr struct {
	Count      int // the most values in a buffer
	Size       int // the bytes in one
	MaxMembers int
}

// QueryCollective returns the limits of a collective, or [EOPNOTSUPP] if there is
// no such one (fi_query_collective). op counts only in those that reduce, and t in
// all but the barrier.
func (d *Domain) QueryCollective(coll CollectiveOp, op AtomicOp, t Datatype) (CollectiveAttr, error) {
	const name = "query_collective"
	if coll > CollectiveGather {
		return CollectiveAttr{}, errorf(name, EOPNOTSUPP, "%d is no kind of collective", coll)
	}
	if o, err := providerOf(name, d.info); err != nil || o.offer(d.info.EP.Type).Caps&CapCollective == 0 {
		return CollectiveAttr{}, errorf(name, EOPNOTSUPP, "provider %s has no collectives on %v", d.info.Fabric.ProvName, d.info.EP.Type)
	}
	elem, _, err := (&operands{coll: coll, op: op, datatype: t}).resolve(name)
	if err != nil {
		return CollectiveAttr{}, err
	}
	return CollectiveAttr{Count: math.MaxInt / elem.Size, Size: elem.Size, MaxMembers: job.MaxMembers}, nil
}

// Barrier completes once every member has posted it (fi_barrier, fi_barrier2).
//
// In every collective, flags may have FlagCompletion. The buffers hold values of
// type t, as [BytesOf] gives them, and may overlap. One that only the root uses is
// ignored elsewhere. A root is a member's address in the vector.
//
// Any but a broadcast may need scratch space of twice its whole vector. If Linux would
// not grant that, it fails with [ENOMEM], and the other members wait for this one.
func (g *Group) Barrier(flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveBarrier}, flags, context)
}

// Broadcast copies the root's buf to every other member's (fi_broadcast).
func (g *Group) Broadcast(buf []byte, root Addr, t Datatype, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveBroadcast, result: buf, root: root, datatype: t}, flags, context)
}

// Alltoall puts block j of member i's buf in block i of member j's result (fi_alltoall).
func (g *Group) Alltoall(buf, result []byte, t Datatype, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveAlltoall, buf: buf, result: result, datatype: t}, flags, context)
}

// Allreduce combines all members' buf, value by value, into every member's result
// (fi_allreduce). op is from [AtomicMin] to [AtomicBXor]. All get the same bits.
func (g *Group) Allreduce(buf, result []byte, t Datatype, op AtomicOp, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveAllreduce, buf: buf, result: result, datatype: t, op: op}, flags, context)
}

// Allgather puts all members' buf, in order, in every member's result (fi_allgather).
func (g *Group) Allgather(buf, result []byte, t Datatype, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveAllgather, buf: buf, result: result, datatype: t}, flags, context)
}

// ReduceScatter combines all members' buf, and puts block i of that in member i's
// result (fi_reduce_scatter).
func (g *Group) ReduceScatter(buf, result []byte, t Datatype, op AtomicOp, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveReduceScatter, buf: buf, result: result, datatype: t, op: op}, flags, context)
}

// Reduce combines all members' buf into the root's result (fi_reduce).
func (g *Group) Reduce(buf, result []byte, root Addr, t Datatype, op AtomicOp, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveReduce, buf: buf, result: result, root: root, datatype: t, op: op}, flags, context)
}

// Scatter puts block i of the root's buf in member i's result (fi_scatter).
func (g *Group) Scatter(buf, result []byte, root Addr, t Datatype, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveScatter, buf: buf, result: result, root: root, datatype: t}, flags, context)
}

// Gather puts all members' buf, in order, in the root's result (fi_gather).
func (g *Group) Gather(buf, result []byte, root Addr, t Datatype, flags Flags, context uint64) error {
	return g.post(&operands{coll: CollectiveGather, buf: buf, result: result, root: root, datatype: t}, flags, context)
}

// operands is any collective's arguments.
type operands struct {
	coll        CollectiveOp
	buf, result []byte
	root        Addr
	datatype    Datatype
	op          AtomicOp
}

func (o *operands) resolve(name string) (elem *reduce.Type, op reduce.Op, err error) {
	if o.coll == CollectiveBarrier {
		return reduce.Byte, op, nil
	}
	elem = reduce.Number(o.datatype.inner())
	if elem == nil {
		return nil, op, errorf(name, EOPNOTSUPP, "Go has no type for %v", o.datatype)
	}
	if collectives[o.coll].reduces {
		if op, err = reduce.Standard(o.op.inner(), elem); err != nil {
			return nil, op, errorf(name, EOPNOTSUPP, "%v is not a reduction of %v", o.op, o.datatype)
		}
	}
	return elem, op, nil
}

// scratch returns twice the whole vector: once for a copy of an input that the result overlaps,
// and once for partial results. In a tree, a member that is not the root holds others' blocks too.
func (o *operands) scratch(members int) uint64 {
	block, blocks := len(o.buf), 1
	switch o.coll {
	case CollectiveGather, CollectiveAllgather:
		blocks = members
	case CollectiveScatter:
		block, blocks = len(o.result), members
	}
	return 2 * min(uint64(block), math.MaxInt64/2/uint64(blocks)) * uint64(blocks)
}

// checkScratch asks the system for a large amount first, since Go ends a process whose
// allocation is refused.
func checkScratch(name string, size uint64) error {
	const large = 64 << 20
	if size < large {
		return nil
	}
	if err := tryAllocating(int(min(size, math.MaxInt))); err != nil {
		return errorf(name, ENOMEM, "it may need %d bytes of scratch space: %w", size, err)
	}
	return nil
}

func (g *Group) post(o *operands, flags Flags, context uint64) error {
	ep, about := g.ep, &collectives[o.coll]
	name := about.name
	elem, op, err := o.resolve(name)
	if err != nil {
		return err
	}
	root, member := 0, true
	if about.rooted {
		root, member = g.ranks[o.root]
	}
	switch {
	case flags&^(FlagCompletion|FlagMore|levelFlags) != 0:
		return checkFlags(name, flags, FlagCompletion|FlagMore|levelFlags)
	case !member:
		return errorf(name, EINVAL, "the root, %#x, is not a member", uint64(o.root))
	case len(o.buf)%elem.Size != 0 || len(o.result)%elem.Size != 0:
		return errorf(name, EINVAL, "%d and %d bytes are not both whole numbers of %v", len(o.buf), len(o.result), o.datatype)
	}
	if err := checkScratch(name, o.scratch(len(g.ranks))); err != nil {
		return err
	}
	call := collective.Call{Kind: about.kind, Root: root, Type: elem, Op: op, In: o.buf, Out: o.result}
	return outcome(name, g.core.Submit(&call, name, core.Flags(flags)|ep.defaultFlags(core.Send), context))
}
