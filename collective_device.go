package weft

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	device "github.com/weft/weft/internal/hmem"
)

// DeviceFloat is a type of element that a device reduces.
type DeviceFloat interface{ float32 | BFloat16 | Float16 }

// BroadcastDevice is [Broadcast] for device memory.
//
// Each collective on device memory is ordered after the streams of its buffers, and has
// ended when it returns. Every rank makes the same call. The input is the output, or this
// rank's own block of it, or the reverse, or else they do not overlap.
func BroadcastDevice(ctx context.Context, g *Group, buf hmem.Buffer, root int) error {
	c := deviceCall{g: g, name: "broadcast", in: device.Span(buf), out: device.Span(buf), terms: [3]int64{0, int64(root)}}
	if root < 0 || root >= g.Size() {
		return g.refuse(c.name, invalid("the root is %d, and there are %d ranks", root, g.Size()))
	}
	// Each rank takes one slice from the root and the rest from the others, so that the root sends each byte once.
	return c.run(ctx, 0, func() error {
		if g.rank == root {
			return nil
		}
		off, n := c.slice(g.rank)
		return c.readAll(ctx, func(rank int) (device.Span, Key, int64) {
			if rank != root {
				return device.Span{}, 0, 0
			}
			return c.out.Cut(off, n), c.keys[rank][0], off
		})
	}, func() error {
		if g.rank == root {
			return nil
		}
		return c.readSlices(ctx)
	})
}

// AllgatherDevice is [Allgather] for device memory.
func AllgatherDevice(ctx context.Context, g *Group, in, out hmem.Buffer) error {
	c, n := deviceCall{g: g, name: "allgather", in: device.Span(in), out: device.Span(out), terms: [3]int64{1}}, in.Len()
	if out.Len() != n*int64(g.Size()) {
		return g.refuse(c.name, invalid("the output has %d bytes, and %d ranks give %d each", out.Len(), g.Size(), n))
	}
	return c.run(ctx, -n*int64(g.rank), func() error {
		return cmp.Or(c.out.Cut(n*int64(g.rank), n).Fill(c.in), c.readAll(ctx, func(rank int) (device.Span, Key, int64) {
			return c.out.Cut(n*int64(rank), n), c.keys[rank][0], 0
		}))
	})
}

// AlltoallDevice is [Alltoall] for device memory. The input and the output do not overlap.
func AlltoallDevice(ctx context.Context, g *Group, in, out hmem.Buffer) error {
	c, n := deviceCall{g: g, name: "alltoall", in: device.Span(in), out: device.Span(out), terms: [3]int64{2}}, in.Len()/int64(g.Size())
	if out.Len() != in.Len() || in.Len()%int64(g.Size()) != 0 {
		return g.refuse(c.name, invalid("an input of %d bytes and an output of %d are not the same %d blocks", in.Len(), out.Len(), g.Size()))
	}
	own := n * int64(g.rank)
	return c.run(ctx, in.Len(), func() error {
		return cmp.Or(c.out.Cut(own, n).Fill(c.in.Cut(own, n)), c.readAll(ctx, func(rank int) (device.Span, Key, int64) {
			return c.out.Cut(n*int64(rank), n), c.keys[rank][0], own
		}))
	})
}

// AllreduceDevice is [Allreduce] for device memory that holds elements of type T. The device
// combines them, in the order of the ranks and in float32, so all ranks get the same bits.
// op is [Sum], [Prod], [Min], [Max] or [Avg].
func AllreduceDevice[T DeviceFloat](ctx context.Context, g *Group, in, out hmem.Buffer, op Op) error {
	c := deviceCall{g: g, name: "allreduce", in: device.Span(in), out: device.Span(out), terms: [3]int64{3}}
	if err := c.describe(floatOf[T](), op, 1); err != nil {
		return g.refuse(c.name, err)
	}
	return c.run(ctx, 0, func() error {
		off, n := c.slice(g.rank)
		return c.reduce(ctx, c.out.Cut(off, n), off)
	}, func() error { return c.readSlices(ctx) })
}

// ReduceScatterDevice is [ReduceScatter] for device memory, as [AllreduceDevice] is [Allreduce].
func ReduceScatterDevice[T DeviceFloat](ctx context.Context, g *Group, in, out hmem.Buffer, op Op) error {
	c := deviceCall{g: g, name: "reduce-scatter", in: device.Span(in), out: device.Span(out), terms: [3]int64{4}}
	if err := c.describe(floatOf[T](), op, g.Size()); err != nil {
		return g.refuse(c.name, err)
	}
	own := out.Len() * int64(g.rank)
	return c.run(ctx, own, func() error { return c.reduce(ctx, c.out, own) })
}

func floatOf[T DeviceFloat]() device.Float {
	switch any(*new(T)).(type) {
	case BFloat16:
		return device.BFloat16
	case Float16:
		return device.Float16
	}
	return device.Float32
}

// deviceCall is a collective on device memory. The algorithms for the host's pass bytes through
// buffers of their own, which a device's must not touch. So each rank opens its buffers to
// the others, and reads what it needs of theirs. Collectives on the host swap the keys, keep
// the steps apart, and bring the group's rules on mismatches and failures with them.
type deviceCall struct {
	g       *Group
	name    string
	in, out device.Span
	terms   [3]int64 // on which the ranks must agree: the collective; its root or its type; its operation
	keys    [][2]Key // of each rank's input and output
}

var deviceOps = [...]standardOp{device.Sum: Sum, device.Prod: Prod, device.Min: Min, device.Max: Max, device.Avg: Avg}

// describe checks a reduction whose input is some times as long as its output.
func (c *deviceCall) describe(kind device.Float, op Op, times int) error {
	standard, ok := op.(standardOp)
	combiner, size := slices.Index(deviceOps[:], standard), kind.Size()
	switch {
	case !ok || combiner < 0:
		return invalid("a device reduces only by Sum, Prod, Min, Max and Avg")
	case c.in.Len() != c.out.Len()*int64(times):
		return invalid("the input has %d bytes, and should have %d", c.in.Len(), c.out.Len()*int64(times))
	case (c.out.Len()|int64(c.in.Address()|c.out.Address()))%size != 0:
		return invalid("the buffers do not hold whole, aligned elements of %d bytes", size)
	}
	c.terms[1], c.terms[2] = int64(kind), int64(combiner)
	return nil
}

// run does the steps, each once all ranks have done the one before. The buffers may overlap
// only if the output starts that many bytes after the input.
func (c *deviceCall) run(ctx context.Context, inPlace int64, steps ...func() error) error {
	g, apart := c.g, int64(c.out.Address()-c.in.Address())
	if apart != inPlace && apart < c.in.Len() && -apart < c.out.Len() {
		return g.refuse(c.name, invalid("the input and the output overlap"))
	}
	if err := cmp.Or(c.in.Await(ctx), c.out.Await(ctx)); err != nil {
		return g.refuse(c.name, err)
	}
	c.in, c.out = c.in.On(device.Ready), c.out.On(device.Ready)
	type hello struct {
		Terms [3]int64
		Len   int64
		Keys  [2]Key
	}
	ours, all := hello{Terms: c.terms, Len: c.in.Len()}, make([]hello, g.Size())
	for i, buf := range []device.Span{c.in, c.out}[:len(steps)] { // only a second step reads outputs
		region, err := g.Endpoint().register(c.name, core.RegionConfig{Device: &buf, Brief: true}, RemoteRead)
		if err != nil {
			return g.refuse(c.name, err)
		}
		defer region.Close()
		ours.Keys[i] = region.Key()
	}
	if err := Allgather(ctx, g, []hello{ours}, all); err != nil {
		return err
	}
	for rank, theirs := range all {
		if theirs.Terms != ours.Terms || theirs.Len != ours.Len {
			return g.refuse(c.name, fmt.Errorf("%w: rank %d made another call on device memory, or gave %d bytes and not %d", ErrMismatch, rank, theirs.Len, ours.Len))
		}
		c.keys = append(c.keys, theirs.Keys)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return g.refuse(c.name, err)
		}
		if err := Barrier(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// deviceAlignment keeps the slices and the pieces of a buffer as aligned as the buffer is.
const deviceAlignment = 256

// slice returns the part of the output that a rank makes.
func (c *deviceCall) slice(rank int) (off, n int64) {
	total, unit := c.out.Len(), int64(deviceAlignment*c.g.Size())
	each := (total + unit - 1) / unit * deviceAlignment
	off = min(each*int64(rank), total)
	return off, min(each, total-off)
}

func (c *deviceCall) readSlices(ctx context.Context) error {
	return c.readAll(ctx, func(rank int) (device.Span, Key, int64) {
		off, n := c.slice(rank)
		return c.out.Cut(off, n), c.keys[rank][1], off
	})
}

// readAll reads from all the other ranks at once. Each starts with the next, so that they do
// not all start with the same one.
func (c *deviceCall) readAll(ctx context.Context, from func(rank int) (into device.Span, key Key, offset int64)) error {
	var reads []*Request
	for i := 1; i < c.g.Size(); i++ {
		rank := (c.g.rank + i) % c.g.Size()
		if into, key, offset := from(rank); into.Len() > 0 {
			reads = append(reads, c.g.Peer(rank).startExtent("read", core.Read, Extent{Key: key, Offset: offset, Device: hmem.Buffer(into)}, nil))
		}
	}
	return WaitAll(ctx, reads...)
}

// reduce fills dst with the combination of the bytes at off in every rank's input.
func (c *deviceCall) reduce(ctx context.Context, dst device.Span, off int64) error {
	if dst.Len() == 0 {
		return nil
	}
	room, release, err := dst.Workspace()
	if err != nil {
		return err
	}
	defer release()
	ranks := c.g.Size()
	stride := room.Len() / int64(ranks) / deviceAlignment * deviceAlignment
	if stride == 0 {
		return invalid("a device reduces over at most %d ranks", room.Len()/deviceAlignment)
	}
	for done := int64(0); done < dst.Len() && err == nil; done += stride {
		n := min(stride, dst.Len()-done)
		err = c.readAll(ctx, func(rank int) (device.Span, Key, int64) {
			return room.Cut(stride*int64(rank), n), c.keys[rank][0], off + done
		})
		if err == nil {
			err = dst.Cut(done, n).Reduce(device.Float(c.terms[1]), device.Combiner(c.terms[2]), room, stride, ranks, c.g.rank, c.in.Cut(off+done, n))
		}
	}
	return err
}
