package weft

import (
	"context"
	"math/bits"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/job"
)

// Barrier returns once every rank has called it.
func Barrier(ctx context.Context, g *Group) error {
	return whole[byte](ctx, g, schedule.Barrier, nil, nil, nil, 0)
}

// Broadcast copies the root's buf to every other rank's.
//
// In every collective, T is a number or bool, or an array or struct of them. The
// input may overlap the output in any way. A buffer that only the root uses is
// ignored on the other ranks, and may be nil there.
func Broadcast[T any](ctx context.Context, g *Group, buf []T, root int) error {
	return whole(ctx, g, schedule.Broadcast, nil, buf, nil, root)
}

// Reduce combines all ranks' in, element by element, into the root's out.
func Reduce[T any](ctx context.Context, g *Group, in, out []T, op Op, root int) error {
	return whole(ctx, g, schedule.Reduce, in, out, op, root)
}

// Allreduce combines all ranks' in, element by element, into every rank's out.
// All get the same bits, and so does another run with the same inputs, table of
// algorithms and placement of ranks on hosts and caches.
func Allreduce[T any](ctx context.Context, g *Group, in, out []T, op Op) error {
	return whole(ctx, g, schedule.Allreduce, in, out, op, 0)
}

// ReduceScatter combines all ranks' in, which is Size times as long as out, and
// gives rank i the i'th block of the result.
func ReduceScatter[T any](ctx context.Context, g *Group, in, out []T, op Op) error {
	return whole(ctx, g, schedule.ReduceScatter, in, out, op, 0)
}

// ReduceScatterv is [ReduceScatter] for blocks of different lengths: rank i gets
// the combination of all ranks' in[i].
func ReduceScatterv[T any](ctx context.Context, g *Group, in [][]T, out []T, op Op) error {
	c, err := begin[T](g, schedule.ReduceScatterv, 0)
	if err != nil {
		return err
	}
	c.InParts, c.Out = appendParts(c.InParts, in), reduce.Bytes(out)
	c.Op, err = resolve[T](op, c.Type)
	return g.run(ctx, err)
}

// Scan gives rank i the combination of the in of ranks 0 to i.
func Scan[T any](ctx context.Context, g *Group, in, out []T, op Op) error {
	return whole(ctx, g, schedule.Scan, in, out, op, 0)
}

// Exscan gives rank i the combination of the in of ranks 0 to i-1. It leaves
// rank 0's out as it is.
func Exscan[T any](ctx context.Context, g *Group, in, out []T, op Op) error {
	return whole(ctx, g, schedule.Exscan, in, out, op, 0)
}

// Gather puts all ranks' in, in rank order, in the root's out.
func Gather[T any](ctx context.Context, g *Group, in, out []T, root int) error {
	return whole(ctx, g, schedule.Gather, in, out, nil, root)
}

// Gatherv puts rank i's in in the root's out[i], which must be as long.
func Gatherv[T any](ctx context.Context, g *Group, in []T, out [][]T, root int) error {
	return parted(ctx, g, schedule.Gatherv, in, nil, nil, out, root)
}

// Scatter puts the i'th block of the root's in in rank i's out.
func Scatter[T any](ctx context.Context, g *Group, in, out []T, root int) error {
	return whole(ctx, g, schedule.Scatter, in, out, nil, root)
}

// Scatterv puts the root's in[i] in rank i's out, which must be as long.
func Scatterv[T any](ctx context.Context, g *Group, in [][]T, out []T, root int) error {
	return parted(ctx, g, schedule.Scatterv, nil, out, in, nil, root)
}

// Allgather puts all ranks' in, in rank order, in every rank's out.
func Allgather[T any](ctx context.Context, g *Group, in, out []T) error {
	return whole(ctx, g, schedule.Allgather, in, out, nil, 0)
}

// Allgatherv puts rank i's in in every rank's out[i], which must be as long.
func Allgatherv[T any](ctx context.Context, g *Group, in []T, out [][]T) error {
	return parted(ctx, g, schedule.Allgatherv, in, nil, nil, out, 0)
}

// Alltoall puts block j of rank i's in in block i of rank j's out.
func Alltoall[T any](ctx context.Context, g *Group, in, out []T) error {
	return whole(ctx, g, schedule.Alltoall, in, out, nil, 0)
}

// Alltoallv puts rank i's in[j] in rank j's out[i], which must be as long.
func Alltoallv[T any](ctx context.Context, g *Group, in, out [][]T) error {
	return parted(ctx, g, schedule.Alltoallv, nil, nil, in, out, 0)
}

// Block is a slice of any type of element, for [Alltoallw]. The zero value is
// empty, and empty blocks match whatever their types.
type Block struct {
	bytes []byte
	elem  *reduce.Type
	err   error
}

// BlockOf returns the Block that s is. It does not copy s.
func BlockOf[T any](s []T) Block {
	elem, err := elementType[T]()
	return Block{reduce.Bytes(s), elem, err}
}

// Alltoallw is [Alltoallv] where each pair of ranks has its own type of element.
func Alltoallw(ctx context.Context, g *Group, in, out []Block) error {
	c, err := begin[byte](g, schedule.Alltoallv, 0)
	if err != nil {
		return err
	}
	add := func(parts [][]byte, blocks []Block) [][]byte {
		for _, b := range blocks {
			if b.err != nil {
				err = b.err
			}
			if len(b.bytes) == 0 {
				b.elem = reduce.Byte
			}
			parts, c.Types = append(parts, b.bytes), append(c.Types, b.elem)
		}
		return parts
	}
	c.InParts = add(c.InParts, in)
	c.OutParts = add(c.OutParts, out)
	return g.run(ctx, err)
}

func begin[T any](g *Group, kind schedule.Kind, root int) (*collective.Call, error) {
	elem, err := elementType[T]()
	return g.begin(kind, root, elem, err)
}

// shortcut is a recent call that can be repeated without being checked and planned again.
type shortcut struct {
	elem    any // a nil pointer to the type
	what    uint64
	in, out int
	*collective.Shortcut
}

// whole makes a call whose buffers are one slice each. op is nil unless the kind reduces.
func whole[T any](ctx context.Context, g *Group, kind schedule.Kind, in, out []T, op Op, root int) error {
	if !g.busy.CompareAndSwap(false, true) {
		return g.refuse(kind.String(), errBusy)
	}
	standard, isStandard := op.(standardOp)
	what := uint64(root)<<16 | uint64(standard)<<8 | uint64(kind)
	s := &g.shortcuts[uint(root+5*int(kind)+3*int(standard)+bits.Len(uint(len(out))))%uint(len(g.shortcuts))]
	repeats := uint(root) < job.MaxRanks && (isStandard || !kind.Reduces())
	if _, same := s.elem.(*T); same && repeats && s.what == what && s.in == len(in) && s.out == len(out) &&
		ctx.Err() == nil && g.call.TryShortcut(s.Shortcut, reduce.Bytes(in), reduce.Bytes(out)) {
		g.busy.Store(false)
		return nil
	}
	elem, err := elementType[T]()
	c := g.describe(kind, root, elem)
	c.In, c.Out = reduce.Bytes(in), reduce.Bytes(out)
	if err == nil && kind.Reduces() {
		c.Op, err = resolve[T](op, elem)
	}
	err = g.carryOut(ctx, err)
	if err == nil && repeats && c.Shortcut != nil {
		*s = shortcut{(*T)(nil), what, len(in), len(out), c.Shortcut}
	}
	g.busy.Store(false)
	return err
}

func parted[T any](ctx context.Context, g *Group, kind schedule.Kind, in, out []T, inParts, outParts [][]T, root int) error {
	c, err := begin[T](g, kind, root)
	if err != nil {
		return err
	}
	c.In, c.Out = reduce.Bytes(in), reduce.Bytes(out)
	c.InParts, c.OutParts = appendParts(c.InParts, inParts), appendParts(c.OutParts, outParts)
	return g.run(ctx, nil)
}

func appendParts[T any](parts [][]byte, blocks [][]T) [][]byte {
	for _, b := range blocks {
		parts = append(parts, reduce.Bytes(b))
	}
	return parts
}
