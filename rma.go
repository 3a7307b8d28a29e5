package weft

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// Extent is a run of a peer's region, and the local bytes that go with it.
type Extent struct {
	Key    Key
	Offset int64
	Buf    []byte
	Device hmem.Buffer // unless empty, it is used in place of Buf
}

// Read fills buf from p's region at offset.
func (p *Peer) Read(ctx context.Context, key Key, offset int64, buf []byte) error {
	return p.access(ctx, "read", engine.Read, Extent{Key: key, Offset: offset, Buf: buf})
}

// Write copies data to p's region at offset, and returns once it is visible there.
func (p *Peer) Write(ctx context.Context, key Key, offset int64, data []byte) error {
	return p.access(ctx, "write", engine.Write, Extent{Key: key, Offset: offset, Buf: data})
}

func (p *Peer) access(ctx context.Context, name string, kind engine.Kind, x Extent) error {
	if err := checkAccess(ctx, x.Offset); err != nil {
		return failure(name, p.peer, err)
	}
	e := p.endpoint
	e.group.Lock()
	if kind == engine.Read && p.peer.TryRead(0, uint64(x.Key), uint64(x.Offset), x.Buf) ||
		kind == engine.Write && p.peer.TryWrite(0, uint64(x.Key), uint64(x.Offset), x.Buf) {
		e.group.Unlock()
		return nil
	}
	c := e.newCall()
	return c.run(ctx, name, p, c.access(kind, x))
}

func checkAccess(ctx context.Context, offset int64) error {
	if offset < 0 {
		return fmt.Errorf("%w: offset %d is before the region", ErrAccess, offset)
	}
	return ctx.Err()
}

func (c *call) access(kind engine.Kind, x Extent) *engine.Op {
	op := onDevice(c.add(kind, x.Buf), x.Device)
	op.Key, op.Address = uint64(x.Key), uint64(x.Offset)
	return op
}

// ReadMany reads any number of extents, in no fixed order and many at a time. If
// one fails the error gives its index, and the others may or may not be done.
func (p *Peer) ReadMany(ctx context.Context, extents []Extent) error {
	return failure("read", p.peer, p.accessMany(ctx, engine.Read, extents))
}

// WriteMany is [Peer.ReadMany] for writes. It returns once all are visible.
func (p *Peer) WriteMany(ctx context.Context, extents []Extent) error {
	return failure("write", p.peer, p.accessMany(ctx, engine.Write, extents))
}

// Extents go in batches, which bound the operations in flight. Accesses to mapped
// memory are done as they are posted, so after each stretch of those the lock is
// let go and the context looked at.
const (
	extentBatch   = 4 * wire.MaxRequests
	mappedStretch = 1 << 20
)

func (p *Peer) accessMany(ctx context.Context, kind engine.Kind, extents []Extent) error {
	var flags engine.Flags
	var total int64
	for i := range extents {
		if err := checkAccess(context.Background(), extents[i].Offset); err != nil {
			return fmt.Errorf("extent %d: %w", i, err)
		}
		if total += int64(len(extents[i].Buf)); total >= engine.MinUncached {
			flags = engine.Uncached
		}
	}
	for done := 0; done < len(extents); {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := p.accessBatch(ctx, kind, flags, extents[done:])
		if done += n; err != nil {
			return fmt.Errorf("extent %d: %w", done, err)
		}
	}
	return ctx.Err()
}

// accessBatch does the first n extents, or fails at the one with index n.
func (p *Peer) accessBatch(ctx context.Context, kind engine.Kind, flags engine.Flags, extents []Extent) (n int, err error) {
	c := p.endpoint.begin()
	defer c.end()
	for copied := 0; n < min(len(extents), extentBatch) && copied < mappedStretch; n++ {
		pending := c.pending
		op := c.access(kind, extents[n])
		op.Flags = flags
		if p.peer.Post(op); c.pending == pending {
			copied += int(op.Len)
		}
	}
	c.wait(ctx)
	for i, op := range c.ops {
		if op.Err != nil {
			return i, op.Err
		}
	}
	return n, nil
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
		return 0, failure(name, p.peer, err)
	}
	e := p.endpoint
	e.group.Lock()
	if operation == atomics.Sum {
		if old, ok := p.peer.TryFetchAdd(0, uint64(key), uint64(offset), operand); ok {
			e.group.Unlock()
			return old, nil
		}
	}
	c := e.newCall()
	defer c.end()
	op := c.access(engine.Atomic, Extent{Key: key, Offset: offset, Buf: binary.LittleEndian.AppendUint64(c.words[0][:0], operand)}).Extend()
	op.Operation, op.Type = operation, atomics.Uint64
	op.Compare, op.Result = binary.LittleEndian.AppendUint64(c.words[1][:0], compare), c.words[2][:]
	p.peer.Post(op)
	if c.wait(ctx); op.Err != nil {
		return 0, failure(name, p.peer, op.Err)
	}
	return binary.LittleEndian.Uint64(op.Result), nil
}
