package core

import (
	"fmt"
	"sync"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/hook"
	"github.com/weft/weft/internal/mem"
)

// Rights is what peers may do to a region.
type Rights = engine.Rights

// The rights.
const (
	RightRead  = engine.RightRead
	RightWrite = engine.RightWrite
)

// ErrKeyInUse says that another region has the key that was asked for.
var ErrKeyInUse = engine.ErrKeyInUse

// RegionConfig describes a Region. Its memory is Parts, or Device, or Devices, or File,
// or else Size new bytes that peers on this host can map.
type RegionConfig struct {
	Parts   [][]byte
	Device  *hmem.Span
	Devices []hmem.Span
	File    *mem.FileSpan
	Size    int

	// Rights may be none. The region then takes no key, so that many may ask for the same.
	Rights Rights
	Key    uint64
	Keyed  bool // the key is Key, and not random
	// ByAddress has peers name bytes by their virtual address, and not by their offset.
	ByAddress bool
	// Base is otherwise the offset of the first byte.
	Base uint64
	// Atomics lets peers use atomics on a device.
	Atomics bool
	// Brief says that it will soon be closed, so that no peer is given a lease on it. Nor
	// does its Close end peers' mappings of device memory, which the next such region needs.
	Brief bool
}

// Region is memory that peers may reach through any endpoint of its Domain.
type Region struct {
	domain    *Domain
	watched   hook.Object
	key, base uint64
	bytes     []byte
	size      int64
	grants    grants
	device    hmem.Span // that Close has peers unmap

	mu       sync.Mutex // comes before a shard's lock
	inner    *engine.Region
	counters accessCounters
	closed   bool
}

// Register opens memory to peers.
func (d *Domain) Register(cfg RegionConfig) (*Region, error) {
	inner := &engine.Region{Key: cfg.Key, Rights: cfg.Rights, Parts: cfg.Parts, Brief: cfg.Brief, Base: cfg.Base, Atomics: cfg.Atomics}
	var address uintptr
	switch {
	case cfg.Device != nil:
		cfg.Device.Prepare() // a peer may ask for a list
		inner.Device, address = cfg.Device.Memory, cfg.Device.Address()
	case cfg.Devices != nil:
		inner.Device, address = chained(cfg.Devices), cfg.Devices[0].Address()
	case cfg.File != nil:
		inner.Device = cfg.File.Memory
	case cfg.Parts == nil:
		segment, err := mem.NewSegment(cfg.Size, cfg.Rights&RightWrite != 0)
		if err != nil {
			return nil, fmt.Errorf("%d bytes: %w", cfg.Size, connect.NameLimit(err))
		}
		inner.Segment, inner.Parts = segment, [][]byte{segment.Bytes}
		fallthrough
	default:
		address = mem.Address(inner.Parts[0])
	}
	if cfg.ByAddress {
		inner.Base = uint64(address)
	}
	if err := d.add(inner, cfg.Keyed); err != nil {
		if inner.Segment != nil {
			inner.Segment.Close()
		}
		return nil, err
	}
	r := &Region{domain: d, inner: inner, key: inner.Key, base: inner.Base, size: inner.Len(), watched: d.hooks.Opened("region")}
	if len(inner.Parts) == 1 {
		r.bytes = inner.Parts[0]
	}
	if cfg.Device != nil && !cfg.Brief {
		r.device = *cfg.Device
	}
	return r, nil
}

// chained returns views of several spans as one.
func chained(spans []hmem.Span) func() mem.Memory {
	return func() mem.Memory {
		parts := make([]mem.Buffer, len(spans))
		for i, span := range spans {
			parts[i].Indirect = span.Memory()
		}
		return mem.NewChain(parts)
	}
}

// add needs no lock.
func (d *Domain) add(r *engine.Region, keyed bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.revoked {
		return errEndpointClosed
	}
	if r.Rights == 0 {
		return nil
	}
	err := d.regions.Add(r, keyed)
	if err == nil && r.Segment != nil {
		d.segments[r.Segment] = struct{}{}
	}
	return err
}

// revokeMappings shuts out the peers that have mapped regions, which no closing of
// a connection would do, and refuses new regions. It needs no lock.
func (d *Domain) revokeMappings() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.revoked = true
	for segment := range d.segments {
		segment.Revoke()
	}
}

// Key returns the key that peers give.
func (r *Region) Key() uint64 { return r.key }

// Base returns the address that peers give for the first byte.
func (r *Region) Base() uint64 { return r.base }

// Bytes returns the memory, if it is one run of the host's.
func (r *Region) Bytes() []byte { return r.bytes }

// Count has peers' reads and writes counted. Either Counter may be nil. An access
// that meets this call fails.
func (r *Region) Count(reads, writes *Counter) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, counters := r.domain, accessCounters{reads, writes}
	counters.watch(d.shard, 1)
	r.counters.watch(d.shard, -1)
	r.counters = counters
	// A region never changes while peers can reach it, so another takes its place.
	next := *r.inner
	next.Events, next.Note = true, &counters
	if !d.regions.Remove(r.inner) {
		return nil
	}
	r.inner = &next
	return d.add(&next, true)
}

// Close closes the region. Once it returns, no peer reads or changes the memory.
func (r *Region) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.closed = true
	r.watched.Closed()
	r.grants.revokeAll()
	d := r.domain
	d.regions.Remove(r.inner)
	r.device.TryUnshare()
	if segment := r.inner.Segment; segment != nil {
		d.mu.Lock()
		delete(d.segments, segment)
		d.mu.Unlock()
		segment.Close()
	}
	r.counters.watch(d.shard, -1)
}

// accessCounters counts peers' accesses, to one region or to a whole endpoint.
type accessCounters struct{ reads, writes *Counter }

// Complete counts an access to a region, and leaves the Op to its caller. An owner waits on the
// writes for its memory to change, so they include an atomic that also fetches.
func (c *accessCounters) Complete(op *engine.Op) {
	access := remoteFlags(op)
	c.count(access, nil)
	if access == FlagAtomic|FlagRemoteRead && op.Operation.Writes() && c.writes != c.reads {
		c.writes.count(nil, nil)
	}
}

func (c *accessCounters) count(access Flags, held *shard) {
	if access&FlagRemoteRead != 0 {
		c.reads.count(nil, held)
	} else {
		c.writes.count(nil, held)
	}
}

func (c *accessCounters) watch(s *shard, delta int) {
	c.reads.watch(s, delta)
	c.writes.watch(s, delta)
}
