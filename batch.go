package weft

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
	device "github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
)

// Extent is a run of a peer's region, and the local bytes that go with it.
type Extent struct {
	Key    Key
	Offset int64
	Buf    []byte
	Device hmem.Buffer // unless empty, it is used in place of Buf
	File   FileRange   // likewise
}

// FileRange is the Len bytes at Offset in a file, which needs no mapping. On tcp in the clear,
// Linux sends a long one with no copy through this process. A file that ends first fails the request with [io.ErrUnexpectedEOF], and one that
// cannot be written with the system's error, such as ENOSPC. Nothing is synced to disk.
type FileRange struct {
	File        *os.File
	Offset, Len int64
}

func (f FileRange) span() (mem.FileSpan, error) {
	switch {
	case f.File == nil:
		return mem.FileSpan{}, invalid("the file is nil")
	case f.Offset < 0 || f.Len < 0 || f.Len > math.MaxInt64-f.Offset:
		return mem.FileSpan{}, invalid("no file has %d bytes at offset %d", f.Len, f.Offset)
	}
	return mem.FileSpan{File: f.File, Off: f.Offset, Size: f.Len}, nil
}

// PoolExtent is an [Extent] as three integers, for [NewPoolBatch]. A slice of them has the layout
// of an array of int64 with three columns.
type PoolExtent struct {
	Local  int64 // the offset in the local pool
	Remote int64 // the offset in the peer's region
	Len    int64
}

// Batch is a list of extents that is ready to move. Preparing one takes time for each extent,
// and starting it does not. It keeps the extents' memory, and no copy of their bytes. It can be
// started any number of times, also at once, in either direction and to any peer.
//
// The extents move in no fixed order, so those that are written to must not overlap. Neighbours
// in the list that are also neighbours in memory are merged. If an extent fails, the error
// is an [ExtentError], and the others may or may not be done.
type Batch batch

type batch = core.Batch

// NewBatch prepares extents, which may have different keys and kinds of memory.
func NewBatch(extents []Extent) (*Batch, error) {
	b, err := prepare(extents)
	return (*Batch)(b), failure("batch", nil, err)
}

func prepare(extents []Extent) (*core.Batch, error) {
	blocks := make([]core.Block, len(extents))
	for i := range extents {
		if err := extents[i].describe(&blocks[i]); err != nil {
			return nil, &core.ExtentError{Index: i, Err: err}
		}
	}
	return core.NewBatch(blocks), nil
}

func (x *Extent) describe(b *core.Block) (err error) {
	b.Key, b.Offset = uint64(x.Key), x.Offset
	switch {
	case x.Offset < 0:
		return checkAccess(context.Background(), x.Offset)
	case x.File.Len != 0 && x.Device.Len() > 0:
		return invalid("it has both a file and device memory")
	case x.File.Len != 0:
		b.Span, err = x.File.span()
	case x.Device.Len() > 0:
		b.Span = device.Span(x.Device)
	default:
		b.Host = x.Buf
	}
	return err
}

// NewPoolBatch prepares extents that lie in one local pool, and in the one region that key names.
func NewPoolBatch(key Key, pool []byte, extents []PoolExtent) (*Batch, error) {
	return newPoolBatch(key, int64(len(pool)), extents, func(b *core.Block, off, n int64) { b.Host = pool[off : off+n] })
}

// NewDevicePoolBatch is [NewPoolBatch] for a pool in device memory.
func NewDevicePoolBatch(key Key, pool hmem.Buffer, extents []PoolExtent) (*Batch, error) {
	return newPoolBatch(key, pool.Len(), extents, func(b *core.Block, off, n int64) {
		if n > 0 {
			b.Span = device.Span(pool).Cut(off, n)
		}
	})
}

func newPoolBatch(key Key, size int64, extents []PoolExtent, place func(b *core.Block, off, n int64)) (*Batch, error) {
	prepared := make([]core.Block, len(extents))
	for i, b := range extents {
		err := checkAccess(context.Background(), b.Remote)
		if b.Local < 0 || b.Len < 0 || b.Len > size-b.Local {
			err = invalid("the local pool of %d bytes does not have %d at offset %d", size, b.Len, b.Local)
		}
		if err != nil {
			return nil, failure("batch", nil, &core.ExtentError{Index: i, Err: err})
		}
		prepared[i].Key, prepared[i].Offset = uint64(key), b.Remote
		place(&prepared[i], b.Local, b.Len)
	}
	return (*Batch)(core.NewBatch(prepared)), nil
}

// Len returns how many bytes b moves.
func (b *Batch) Len() int64 { return (*core.Batch)(b).Len() }

// String says how many extents b has, and into how many runs of the peer's memory they merged.
func (b *Batch) String() string {
	c := (*core.Batch)(b)
	return fmt.Sprintf("%d bytes in %d extents, merged into %d", c.Len(), c.Blocks(), c.Ranges())
}

// Notice is a tagged message that is sent to a batch's target once the whole batch has
// succeeded: after the last byte of a write is visible there, or that of a read has arrived
// here. The target takes it with any receive. Notices of different batches keep no order.
type Notice struct {
	Tag  Tag
	Data []byte // Weft's until the request ends
}

// StartWrite starts to write b to p, and then sends the notices in order. The request ends
// when the bytes are visible there, and the notices are sent as by [Peer.Send].
func (p *Peer) StartWrite(b *Batch, notices ...Notice) *Request {
	return p.startBatch("write", core.Write, (*core.Batch)(b), notices)
}

// StartRead is [Peer.StartWrite] for a read.
func (p *Peer) StartRead(b *Batch, notices ...Notice) *Request {
	return p.startBatch("read", core.Read, (*core.Batch)(b), notices)
}

// StartWriteAt starts a [Peer.Write], as a batch of one extent.
func (p *Peer) StartWriteAt(key Key, offset int64, data []byte, notices ...Notice) *Request {
	return p.startExtent("write", core.Write, Extent{Key: key, Offset: offset, Buf: data}, notices)
}

// StartReadAt starts a [Peer.Read], as a batch of one extent.
func (p *Peer) StartReadAt(key Key, offset int64, buf []byte, notices ...Notice) *Request {
	return p.startExtent("read", core.Read, Extent{Key: key, Offset: offset, Buf: buf}, notices)
}

func (p *Peer) startExtent(name string, kind core.Kind, x Extent, notices []Notice) *Request {
	b, err := prepare([]Extent{x})
	if err != nil {
		return newRequest(name, p).fail(err)
	}
	return p.startBatch(name, kind, b, notices)
}

func (p *Peer) startBatch(name string, kind core.Kind, b *core.Batch, notices []Notice) *Request {
	r := newRequest(name, p)
	if b == nil {
		return r.fail(invalid("the batch is nil"))
	}
	kept := slices.Grow([]core.Notice(nil), len(notices))
	for _, n := range notices {
		kept = append(kept, core.Notice{Tag: uint64(n.Tag), Data: n.Data})
	}
	p.core().StartBatch(&r.async, kind, b, kept)
	return r
}

// ReadMany prepares extents as a [Batch], reads it, and waits for that.
func (p *Peer) ReadMany(ctx context.Context, extents []Extent) error {
	return failure("read", p, p.moveMany(ctx, core.Read, extents))
}

// WriteMany is [Peer.ReadMany] for writes. It returns once all are visible.
func (p *Peer) WriteMany(ctx context.Context, extents []Extent) error {
	return failure("write", p, p.moveMany(ctx, core.Write, extents))
}

func (p *Peer) moveMany(ctx context.Context, kind core.Kind, extents []Extent) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b, err := prepare(extents)
	if err != nil {
		return err
	}
	return p.core().MoveBatch(ctx, kind, b)
}
