//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"context"
	"unsafe"

	"github.com/weft/weft"
)

var ops = [...]weft.Op{
	C.WEFT_SUM: weft.Sum, C.WEFT_PROD: weft.Prod, C.WEFT_MIN: weft.Min, C.WEFT_MAX: weft.Max,
	C.WEFT_AVG: weft.Avg, C.WEFT_AND: weft.And, C.WEFT_OR: weft.Or, C.WEFT_XOR: weft.Xor,
}

// elementType makes collectives on host memory, with one type of element.
type elementType interface {
	run(context.Context, *weft.Group, *C.capi_collective) error
	start(*weft.Group, *C.capi_collective) (*weft.Request, error)
}

var elementTypes = [...]elementType{
	C.WEFT_UINT8: typed[uint8]{}, C.WEFT_UINT16: typed[uint16]{}, C.WEFT_UINT32: typed[uint32]{}, C.WEFT_UINT64: typed[uint64]{},
	C.WEFT_INT8: typed[int8]{}, C.WEFT_INT16: typed[int16]{}, C.WEFT_INT32: typed[int32]{}, C.WEFT_INT64: typed[int64]{},
	C.WEFT_FLOAT16: typed[weft.Float16]{}, C.WEFT_BFLOAT16: typed[weft.BFloat16]{},
	C.WEFT_FLOAT32: typed[float32]{}, C.WEFT_FLOAT64: typed[float64]{}, C.WEFT_BOOL: typed[bool]{},
}

func checkCollective(h handle, c *C.capi_collective) (*group, error) {
	switch {
	case c == nil:
		return nil, invalid("the collective is NULL")
	case c.kind > C.WEFT_ALLTOALLV:
		return nil, invalid("%d is no kind of collective", int32(c.kind))
	case uint(c._type) >= uint(len(elementTypes)):
		return nil, invalid("%d is no type of element", int32(c._type))
	case uint(c.op) >= uint(len(ops)):
		return nil, invalid("%d is no operation", int32(c.op))
	}
	return lookUp[*group](h, "group")
}

//export capiRun
func capiRun(t *C.capi_thread, h C.weft_group, c *C.capi_collective, timeout C.int) C.int {
	g, err := checkCollective(h, c)
	if err != nil {
		return report(t, err)
	}
	if c.in.device || c.out.device {
		return report(t, newTask().start(timeout, func(ctx context.Context) error { return runOnDevice(ctx, g.Group, c) }).finish(t))
	}
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	return report(t, elementTypes[c._type].run(ctx, g.Group, c))
}

//export capiStart
func capiStart(t *C.capi_thread, h C.weft_group, c *C.capi_collective, result *C.weft_request) C.int {
	g, err := checkCollective(h, c)
	if err := cmp.Or(err, needs(result)); err != nil {
		return report(t, err)
	}
	r, err := elementTypes[c._type].start(g.Group, c)
	if err == nil {
		*result = publish(&transfer{r, source{endpoint: g.endpoint}})
	}
	return report(t, err)
}

type typed[T any] struct{}

// arguments is a weft_collective's buffers, as elements.
type arguments[T any] struct {
	in, out             []T
	inBlocks, outBlocks [][]T
	err                 error // of the first that is bad
}

func (a *arguments[T]) set(c *C.capi_collective) error {
	a.in, a.out = a.elements(&c.in), a.elements(&c.out)
	if c.kind >= C.WEFT_REDUCE_SCATTERV {
		a.inBlocks, a.outBlocks = a.blocks(c.in_blocks, c.in_count), a.blocks(c.out_blocks, c.out_count)
	}
	return a.err
}

func (a *arguments[T]) elements(b *C.struct_weft_buffer) []T {
	bytes, err := hostBytes(&b.data, b.size)
	first, size := unsafe.Pointer(unsafe.SliceData(bytes)), unsafe.Sizeof(*new(T))
	switch {
	case bool(b.device):
		err = errNotOnDevice
	case (uintptr(first)|uintptr(len(bytes)))%size != 0:
		err = invalid("a buffer does not hold whole, aligned elements of %d bytes", size)
	case err == nil:
		return unsafe.Slice((*T)(first), uintptr(len(bytes))/size)
	}
	a.err = cmp.Or(a.err, err)
	return nil
}

func (a *arguments[T]) blocks(first *C.struct_weft_buffer, count C.size_t) [][]T {
	buffers, err := array[C.struct_weft_buffer](first, count)
	a.err = cmp.Or(a.err, err)
	blocks := make([][]T, len(buffers))
	for i := range buffers {
		blocks[i] = a.elements(&buffers[i])
	}
	return blocks
}

func (typed[T]) run(ctx context.Context, g *weft.Group, c *C.capi_collective) error {
	var a arguments[T]
	if err := a.set(c); err != nil {
		return err
	}
	switch op, root := ops[c.op], int(c.root); c.kind {
	case C.WEFT_BROADCAST:
		return weft.Broadcast(ctx, g, a.out, root)
	case C.WEFT_REDUCE:
		return weft.Reduce(ctx, g, a.in, a.out, op, root)
	case C.WEFT_ALLREDUCE:
		return weft.Allreduce(ctx, g, a.in, a.out, op)
	case C.WEFT_REDUCE_SCATTER:
		return weft.ReduceScatter(ctx, g, a.in, a.out, op)
	case C.WEFT_SCAN:
		return weft.Scan(ctx, g, a.in, a.out, op)
	case C.WEFT_EXSCAN:
		return weft.Exscan(ctx, g, a.in, a.out, op)
	case C.WEFT_GATHER:
		return weft.Gather(ctx, g, a.in, a.out, root)
	case C.WEFT_SCATTER:
		return weft.Scatter(ctx, g, a.in, a.out, root)
	case C.WEFT_ALLGATHER:
		return weft.Allgather(ctx, g, a.in, a.out)
	case C.WEFT_ALLTOALL:
		return weft.Alltoall(ctx, g, a.in, a.out)
	case C.WEFT_REDUCE_SCATTERV:
		return weft.ReduceScatterv(ctx, g, a.inBlocks, a.out, op)
	case C.WEFT_GATHERV:
		return weft.Gatherv(ctx, g, a.in, a.outBlocks, root)
	case C.WEFT_SCATTERV:
		return weft.Scatterv(ctx, g, a.inBlocks, a.out, root)
	case C.WEFT_ALLGATHERV:
		return weft.Allgatherv(ctx, g, a.in, a.outBlocks)
	case C.WEFT_ALLTOALLV:
		return weft.Alltoallv(ctx, g, a.inBlocks, a.outBlocks)
	}
	return weft.Barrier(ctx, g)
}

func (typed[T]) start(g *weft.Group, c *C.capi_collective) (*weft.Request, error) {
	var a arguments[T]
	if err := a.set(c); err != nil {
		return nil, err
	}
	switch op, root := ops[c.op], int(c.root); c.kind {
	case C.WEFT_BROADCAST:
		return weft.StartBroadcast(g, a.out, root), nil
	case C.WEFT_REDUCE:
		return weft.StartReduce(g, a.in, a.out, op, root), nil
	case C.WEFT_ALLREDUCE:
		return weft.StartAllreduce(g, a.in, a.out, op), nil
	case C.WEFT_REDUCE_SCATTER:
		return weft.StartReduceScatter(g, a.in, a.out, op), nil
	case C.WEFT_SCAN:
		return weft.StartScan(g, a.in, a.out, op), nil
	case C.WEFT_EXSCAN:
		return weft.StartExscan(g, a.in, a.out, op), nil
	case C.WEFT_GATHER:
		return weft.StartGather(g, a.in, a.out, root), nil
	case C.WEFT_SCATTER:
		return weft.StartScatter(g, a.in, a.out, root), nil
	case C.WEFT_ALLGATHER:
		return weft.StartAllgather(g, a.in, a.out), nil
	case C.WEFT_ALLTOALL:
		return weft.StartAlltoall(g, a.in, a.out), nil
	case C.WEFT_REDUCE_SCATTERV:
		return weft.StartReduceScatterv(g, a.inBlocks, a.out, op), nil
	case C.WEFT_GATHERV:
		return weft.StartGatherv(g, a.in, a.outBlocks, root), nil
	case C.WEFT_SCATTERV:
		return weft.StartScatterv(g, a.inBlocks, a.out, root), nil
	case C.WEFT_ALLGATHERV:
		return weft.StartAllgatherv(g, a.in, a.outBlocks), nil
	case C.WEFT_ALLTOALLV:
		return weft.StartAlltoallv(g, a.inBlocks, a.outBlocks), nil
	}
	return weft.StartBarrier(g), nil
}

var errNotOnDevice = invalid("the collectives on device memory are the blocking broadcast, allgather, alltoall, " +
	"allreduce and reduce-scatter, with one input and one output on the device")

func runOnDevice(ctx context.Context, g *weft.Group, c *C.capi_collective) error {
	var in, out buffer
	if err := cmp.Or(in.set(&c.in), out.set(&c.out)); err != nil {
		return err
	}
	if in.host != nil || out.host != nil {
		return errNotOnDevice
	}
	switch c.kind {
	case C.WEFT_BROADCAST:
		return weft.BroadcastDevice(ctx, g, out.device, int(c.root))
	case C.WEFT_ALLGATHER:
		return weft.AllgatherDevice(ctx, g, in.device, out.device)
	case C.WEFT_ALLTOALL:
		return weft.AlltoallDevice(ctx, g, in.device, out.device)
	case C.WEFT_ALLREDUCE, C.WEFT_REDUCE_SCATTER:
	default:
		return errNotOnDevice
	}
	switch c._type {
	case C.WEFT_FLOAT16:
		return reduceOnDevice[weft.Float16](ctx, g, c, &in, &out)
	case C.WEFT_BFLOAT16:
		return reduceOnDevice[weft.BFloat16](ctx, g, c, &in, &out)
	case C.WEFT_FLOAT32:
		return reduceOnDevice[float32](ctx, g, c, &in, &out)
	}
	return invalid("a device reduces only float32, bfloat16 and float16")
}

func reduceOnDevice[T weft.DeviceFloat](ctx context.Context, g *weft.Group, c *C.capi_collective, in, out *buffer) error {
	if c.kind == C.WEFT_ALLREDUCE {
		return weft.AllreduceDevice[T](ctx, g, in.device, out.device, ops[c.op])
	}
	return weft.ReduceScatterDevice[T](ctx, g, in.device, out.device, ops[c.op])
}
