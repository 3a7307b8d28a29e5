//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"context"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/mem"
)

type (
	region struct{ *weft.Region }
	grant  struct{ *weft.Grant }
	batch  struct{ *weft.Batch }
)

func (r region) close(*C.capi_thread) error { return r.Close() }
func (batch) close(*C.capi_thread) error    { return nil }

func (g grant) close(*C.capi_thread) error {
	g.Revoke()
	return nil
}

func accessOf(bits C.int) (a weft.Access, err error) {
	if bits == 0 || bits&^(C.WEFT_REMOTE_READ|C.WEFT_REMOTE_WRITE) != 0 {
		return 0, invalid("access %#x is not the right to read, to write, or both", int(bits))
	}
	if bits&C.WEFT_REMOTE_READ != 0 {
		a |= weft.RemoteRead
	}
	if bits&C.WEFT_REMOTE_WRITE != 0 {
		a |= weft.RemoteWrite
	}
	return a, nil
}

//export capiExpose
func capiExpose(t *C.capi_thread, h C.weft_endpoint, memory *C.struct_weft_buffer, access C.int, result *C.weft_region) C.int {
	var b buffer
	e, err := lookUp[*endpoint](h, "endpoint")
	rights, badRights := accessOf(access)
	if err := cmp.Or(err, badRights, b.set(memory), needs(result)); err != nil {
		return report(t, err)
	}
	var r *weft.Region
	if b.onDevice() {
		r, err = e.ExposeDevice(b.device, rights)
	} else {
		r, err = e.Expose(b.host, rights)
	}
	if err == nil {
		*result = publish(region{r})
	}
	return report(t, err)
}

//export capiAlloc
func capiAlloc(t *C.capi_thread, h C.weft_endpoint, size C.size_t, access C.int, memory *C.uintptr_t, result *C.weft_region) C.int {
	e, err := lookUp[*endpoint](h, "endpoint")
	rights, badRights := accessOf(access)
	if err := cmp.Or(err, badRights, needs(memory), needs(result)); err != nil {
		return report(t, err)
	}
	r, err := e.Alloc(int(size), rights)
	if err == nil {
		*memory, *result = C.uintptr_t(mem.Address(r.Bytes())), publish(region{r})
	}
	return report(t, err)
}

//export capiGrantRanges
func capiGrantRanges(t *C.capi_thread, h C.weft_region, first *C.capi_range, count C.size_t, access C.int, result *C.weft_grant) C.int {
	r, err := lookUp[region](h, "region")
	ranges, badRanges := array[weft.Range](first, count)
	rights, badRights := accessOf(access)
	if err := cmp.Or(err, badRanges, badRights, needs(result)); err != nil {
		return report(t, err)
	}
	g, err := r.GrantRanges(ranges, rights)
	if err == nil {
		*result = publish(grant{g})
	}
	return report(t, err)
}

//export capiKey
func capiKey(t *C.capi_thread, h C.weft_handle, key *C.uint64_t) C.int {
	o, err := lookUp[interface{ Key() weft.Key }](h, "region or grant")
	if err := cmp.Or(err, needs(key)); err != nil {
		return report(t, err)
	}
	*key = C.uint64_t(o.Key())
	return 0
}

//export capiAccess
func capiAccess(t *C.capi_thread, write C.bool, h C.weft_peer, key C.uint64_t, offset C.int64_t, local *C.struct_weft_buffer, timeout C.int) C.int {
	var b buffer
	p, err := lookUp[*peer](h, "peer")
	if err := cmp.Or(err, b.set(local)); err != nil {
		return report(t, err)
	}
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	switch key, offset := weft.Key(key), int64(offset); {
	case b.onDevice() && bool(write):
		err = p.WriteDevice(ctx, key, offset, b.device)
	case b.onDevice():
		err = p.ReadDevice(ctx, key, offset, b.device)
	case bool(write):
		err = p.Write(ctx, key, offset, b.host)
	default:
		err = p.Read(ctx, key, offset, b.host)
	}
	return report(t, err)
}

func runAtomic(t *C.capi_thread, h handle, timeout C.int, found *C.uint64_t, apply func(context.Context, *peer) (uint64, error)) C.int {
	p, err := lookUp[*peer](h, "peer")
	if err := cmp.Or(err, needs(found)); err != nil {
		return report(t, err)
	}
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	old, err := apply(ctx, p)
	*found = C.uint64_t(old)
	return report(t, err)
}

//export capiFetchAdd
func capiFetchAdd(t *C.capi_thread, h C.weft_peer, key C.uint64_t, offset C.int64_t, delta C.uint64_t, timeout C.int, found *C.uint64_t) C.int {
	return runAtomic(t, h, timeout, found, func(ctx context.Context, p *peer) (uint64, error) {
		return p.FetchAdd(ctx, weft.Key(key), int64(offset), uint64(delta))
	})
}

//export capiCompareAndSwap
func capiCompareAndSwap(t *C.capi_thread, h C.weft_peer, key C.uint64_t, offset C.int64_t, old, value C.uint64_t, timeout C.int, found *C.uint64_t) C.int {
	return runAtomic(t, h, timeout, found, func(ctx context.Context, p *peer) (uint64, error) {
		return p.CompareAndSwap(ctx, weft.Key(key), int64(offset), uint64(old), uint64(value))
	})
}

//export capiNewBatch
func capiNewBatch(t *C.capi_thread, key C.uint64_t, pool *C.struct_weft_buffer, first *C.capi_extent, count C.size_t, result *C.weft_batch) C.int {
	var b buffer
	extents, err := array[weft.PoolExtent](first, count)
	if err := cmp.Or(err, b.set(pool), needs(result)); err != nil {
		return report(t, err)
	}
	if len(extents) >= largeBatch {
		ballast()
	}
	var prepared *weft.Batch
	if b.onDevice() {
		prepared, err = weft.NewDevicePoolBatch(weft.Key(key), b.device, extents)
	} else {
		prepared, err = weft.NewPoolBatch(weft.Key(key), b.host, extents)
	}
	if err == nil {
		*result = publish(batch{prepared})
	}
	return report(t, err)
}

//export capiStartBatch
func capiStartBatch(t *C.capi_thread, write C.bool, to C.weft_peer, h C.weft_batch, first *C.capi_notice, count C.size_t, result *C.weft_request) C.int {
	p, err := lookUp[*peer](to, "peer")
	b, badBatch := lookUp[batch](h, "batch")
	given, badNotices := array[C.capi_notice](first, count)
	err = cmp.Or(err, badBatch, badNotices, needs(result))
	notices := make([]weft.Notice, len(given))
	for i := 0; i < len(given) && err == nil; i++ {
		notices[i].Tag = weft.Tag(given[i].tag)
		notices[i].Data, err = hostBytes(&given[i].data, given[i].size)
	}
	if err != nil {
		return report(t, err)
	}
	start := p.StartRead
	if write {
		start = p.StartWrite
	}
	*result = publish(&transfer{start(b.Batch, notices...), source{endpoint: p.endpoint}})
	return 0
}
