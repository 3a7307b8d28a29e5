package weft

import (
	"context"
	"fmt"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/core"
)

// Read fills buf from p's region at offset.
func (p *Peer) Read(ctx context.Context, key Key, offset int64, buf []byte) error {
	return p.access(ctx, "read", core.Read, key, offset, buf)
}

// Write copies data to p's region at offset, and returns once it is visible there.
func (p *Peer) Write(ctx context.Context, key Key, offset int64, data []byte) error {
	return p.access(ctx, "write", core.Write, key, offset, data)
}

func (p *Peer) access(ctx context.Context, name string, kind core.Kind, key Key, offset int64, buf []byte) error {
	err := checkAccess(ctx, offset)
	if err == nil {
		err = p.core().Access(ctx, kind, uint64(key), uint64(offset), buf)
	}
	return failure(name, p, err)
}

func checkAccess(ctx context.Context, offset int64) error {
	if offset < 0 {
		return fmt.Errorf("%w: offset %d is before the region", ErrAccess, offset)
	}
	return ctx.Err()
}

func (x *Extent) transfer(kind core.Kind, p *Peer) core.Transfer {
	return core.Transfer{Kind: kind, Peer: p.core(), Key: uint64(x.Key), Offset: uint64(x.Offset), Buffer: bufferOf(x.Buf, x.Device)}
}

// FetchAdd adds delta to the 64-bit integer at offset in p's region, and returns
// the old value. The integer must be aligned. The add is atomic with the owner's
// use of sync/atomic.
func (p *Peer) FetchAdd(ctx context.Context, key Key, offset int64, delta uint64) (uint64, error) {
	return p.atomic(ctx, "fetch-add", atomics.Sum, key, offset, delta, 0)
}

// CompareAndSwap sets the 64-bit integer at offset to value if it is old, as
// [Peer.FetchAdd] adds. It returns what it found, which is old if it swapped.
func (p *Peer) CompareAndSwap(ctx context.Context, key Key, offset int64, old, value uint64) (uint64, error) {
	return p.atomic(ctx, "compare-and-swap", atomics.CSwap, key, offset, value, old)
}

func (p *Peer) atomic(ctx context.Context, name string, operation atomics.Op, key Key, offset int64, operand, compare uint64) (uint64, error) {
	if err := checkAccess(ctx, offset); err != nil {
		return 0, failure(name, p, err)
	}
	old, err := p.core().Atomic(ctx, operation, uint64(key), uint64(offset), operand, compare)
	return old, failure(name, p, err)
}
