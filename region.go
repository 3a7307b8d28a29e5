package weft

import "github.com/weft/weft/internal/core"

// Key names a region to peers. It is random, so only a peer that was told it
// can use it.
type Key uint64

// Access is what peers may do to a region. Atomics need both rights.
type Access uint8

// The rights.
const (
	RemoteRead  = Access(core.RightRead)
	RemoteWrite = Access(core.RightWrite)
)

func (a Access) check() error {
	if a == 0 || a&^(RemoteRead|RemoteWrite) != 0 {
		return invalid("access %#x is not RemoteRead, RemoteWrite or both", uint8(a))
	}
	return nil
}

// Region is memory that peers may reach by its key. Regions may overlap.
type Region struct{ core *core.Region }

// Expose opens any Go or mapped memory to peers. The endpoint serves their
// accesses in the background. One that faults, as on a file that has shrunk or in
// a write to read-only memory, fails with [ErrAccess] at the peer, and does no harm here.
func (e *Endpoint) Expose(mem []byte, a Access) (*Region, error) {
	return e.register("expose", core.RegionConfig{Parts: [][]byte{mem}}, a)
}

// Alloc returns a region of zeroed memory outside the Go heap. Peers on this host
// map it, if they may read it, so their accesses are plain loads and stores that
// cost this process nothing. It holds one descriptor.
func (e *Endpoint) Alloc(size int, a Access) (*Region, error) {
	if size < 0 {
		return nil, failure("alloc", nil, invalid("the size is %d, and cannot be negative", size))
	}
	return e.register("alloc", core.RegionConfig{Size: size}, a)
}

// ExposeFile opens part of a file to peers, with no mapping. The caller keeps it open until the region
// is closed, and writes past its end extend it. An access that the file cannot serve fails at the
// peer with [ErrAccess], and also [io.ErrUnexpectedEOF] if the file is short, or ENOSPC if its
// disk is full. Atomics are refused. Other traffic may wait while the disk does.
//
// On tcp in the clear, Linux sends the file's own pages. So a read that is under way, even at
// Close, may bring what is written to the file meanwhile. Reads by a [Grant] are copied, and do not.
func (e *Endpoint) ExposeFile(f FileRange, a Access) (*Region, error) {
	span, err := f.span()
	if err != nil {
		return nil, failure("expose", nil, err)
	}
	return e.register("expose", core.RegionConfig{File: &span}, a)
}

func (e *Endpoint) register(op string, cfg core.RegionConfig, a Access) (*Region, error) {
	if err := a.check(); err != nil {
		return nil, failure(op, nil, err)
	}
	cfg.Rights = core.Rights(a)
	r, err := e.core().Domain().Register(cfg)
	if err != nil {
		return nil, failure(op, nil, err)
	}
	return &Region{r}, nil
}

// Key returns the key to give to peers.
func (r *Region) Key() Key { return Key(r.core.Key()) }

// Bytes returns the region's memory, or nil if that is a device's or a file's.
func (r *Region) Bytes() []byte { return r.core.Bytes() }

// Close closes the region and revokes its grants. Once it returns no peer changes or reads
// the memory, and the slice of an [Endpoint.Alloc] is invalid.
func (r *Region) Close() error {
	r.core.Close()
	return nil
}
