package weft

import (
	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
)

// StartAllreduce starts an [Allreduce].
//
// The collectives of a Group run one after another, in the order in which they were started or
// called, and any number may be outstanding. A rank may start one that the others call. They
// progress while the program computes. To cancel one breaks the group, as a context that ends does.
// The input may be read at once, so it must not be the output of a request that is outstanding.
// [Request.Progress] counts none of its bytes until it ends.
func StartAllreduce[T any](g *Group, in, out []T, op Op) *Request {
	return start(g, schedule.Allreduce, arguments[T]{in: in, out: out, op: op})
}

// StartBarrier starts a [Barrier], in the way of [StartAllreduce].
func StartBarrier(g *Group) *Request { return start(g, schedule.Barrier, arguments[byte]{}) }

// StartBroadcast starts a [Broadcast], in the way of [StartAllreduce].
func StartBroadcast[T any](g *Group, buf []T, root int) *Request {
	return start(g, schedule.Broadcast, arguments[T]{out: buf, root: root})
}

// StartReduce starts a [Reduce], in the way of [StartAllreduce].
func StartReduce[T any](g *Group, in, out []T, op Op, root int) *Request {
	return start(g, schedule.Reduce, arguments[T]{in: in, out: out, op: op, root: root})
}

// StartReduceScatter starts a [ReduceScatter], in the way of [StartAllreduce].
func StartReduceScatter[T any](g *Group, in, out []T, op Op) *Request {
	return start(g, schedule.ReduceScatter, arguments[T]{in: in, out: out, op: op})
}

// StartReduceScatterv starts a [ReduceScatterv], in the way of [StartAllreduce].
func StartReduceScatterv[T any](g *Group, in [][]T, out []T, op Op) *Request {
	return start(g, schedule.ReduceScatterv, arguments[T]{inParts: in, out: out, op: op})
}

// StartScan starts a [Scan], in the way of [StartAllreduce].
func StartScan[T any](g *Group, in, out []T, op Op) *Request {
	return start(g, schedule.Scan, arguments[T]{in: in, out: out, op: op})
}

// StartExscan starts an [Exscan], in the way of [StartAllreduce].
func StartExscan[T any](g *Group, in, out []T, op Op) *Request {
	return start(g, schedule.Exscan, arguments[T]{in: in, out: out, op: op})
}

// StartGather starts a [Gather], in the way of [StartAllreduce].
func StartGather[T any](g *Group, in, out []T, root int) *Request {
	return start(g, schedule.Gather, arguments[T]{in: in, out: out, root: root})
}

// StartGatherv starts a [Gatherv], in the way of [StartAllreduce].
func StartGatherv[T any](g *Group, in []T, out [][]T, root int) *Request {
	return start(g, schedule.Gatherv, arguments[T]{in: in, outParts: out, root: root})
}

// StartScatter starts a [Scatter], in the way of [StartAllreduce].
func StartScatter[T any](g *Group, in, out []T, root int) *Request {
	return start(g, schedule.Scatter, arguments[T]{in: in, out: out, root: root})
}

// StartScatterv starts a [Scatterv], in the way of [StartAllreduce].
func StartScatterv[T any](g *Group, in [][]T, out []T, root int) *Request {
	return start(g, schedule.Scatterv, arguments[T]{inParts: in, out: out, root: root})
}

// StartAllgather starts an [Allgather], in the way of [StartAllreduce].
func StartAllgather[T any](g *Group, in, out []T) *Request {
	return start(g, schedule.Allgather, arguments[T]{in: in, out: out})
}

// StartAllgatherv starts an [Allgatherv], in the way of [StartAllreduce].
func StartAllgatherv[T any](g *Group, in []T, out [][]T) *Request {
	return start(g, schedule.Allgatherv, arguments[T]{in: in, outParts: out})
}

// StartAlltoall starts an [Alltoall], in the way of [StartAllreduce].
func StartAlltoall[T any](g *Group, in, out []T) *Request {
	return start(g, schedule.Alltoall, arguments[T]{in: in, out: out})
}

// StartAlltoallv starts an [Alltoallv], in the way of [StartAllreduce].
func StartAlltoallv[T any](g *Group, in, out [][]T) *Request {
	return start(g, schedule.Alltoallv, arguments[T]{inParts: in, outParts: out})
}

// arguments is those of any collective.
type arguments[T any] struct {
	in, out           []T
	inParts, outParts [][]T
	op                Op
	root              int
}

func start[T any](g *Group, kind schedule.Kind, a arguments[T]) *Request {
	c := collective.Call{
		Kind: kind, Root: a.root, In: reduce.Bytes(a.in), Out: reduce.Bytes(a.out),
		InParts: appendParts(nil, a.inParts), OutParts: appendParts(nil, a.outParts),
	}
	var err error
	c.Type, err = elementType[T]()
	if err == nil && kind.Reduces() {
		c.Op, err = resolve[T](a.op, c.Type)
	}
	r := newRequest(kind.String(), nil)
	if err == nil {
		err = errBusy
		if g.busy.CompareAndSwap(false, true) {
			err = g.call.Start(&r.async, c)
			g.busy.Store(false)
		}
	}
	if err != nil {
		return r.fail(g.refusal(r.name, err))
	}
	return r
}
