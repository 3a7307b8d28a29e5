package engine

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// Rights is what peers may do to a region.
type Rights uint8

// The rights.
const (
	RightRead Rights = 1 << iota
	RightWrite
)

// Region is memory that peers may reach. Its fields do not change once it is added.
type Region struct {
	Key    uint64
	Rights Rights
	Base   uint64 // the address by which peers name its first byte

	// One of these three is the memory.
	Parts   [][]byte
	Segment *mem.Segment      // which local peers map, unless accesses must be reported
	Device  func() mem.Memory // returns a view for one access, of a device or a file

	Atomics bool // a Device takes atomics, by way of the host
	Brief   bool // it will soon be closed, so it is not worth a lease
	Events  bool // report every access to Owner.Remote
	Note    Sink // the owner's own, such as where those reports go

	size   int64
	ranges mem.Ranges   // the parts of the memory that it is, unless it is all
	used   *atomic.Bool // a peer has named it; nil unless it is a grant
}

func (r *Region) isGrant() bool { return r.used != nil }

// Part returns a grant: a region that is some ranges of r, and has yet to be added. Its removal
// must stop a peer that does not cooperate, so no peer maps, leases or pulls from it by its own
// processor. r is one run of memory.
func (r *Region) Part(ranges mem.Ranges, rights Rights) *Region {
	part := &Region{Rights: rights, Parts: r.Parts, Device: r.Device, used: new(atomic.Bool)}
	switch {
	case len(ranges) == 0:
		part.Parts, part.Device = [][]byte{nil}, nil
	case len(ranges) > 1:
		part.ranges = ranges
	case r.Device != nil:
		part.Device = func() mem.Memory { return r.Device().(mem.Divisible).Part(ranges[0].Off, ranges[0].Len) }
	default:
		part.Parts = [][]byte{r.Parts[0][ranges[0].Off:][:ranges[0].Len]}
	}
	return part
}

// Len returns the length of a region that has been added.
func (r *Region) Len() int64 { return r.size }

// open makes the region op's buffer.
func (r *Region) open(op *Op) {
	if r.Device != nil {
		op.Buffer.Indirect = r.Device()
	} else {
		op.SetVector(r.Parts)
	}
	if r.ranges != nil {
		op.Buffer = mem.Buffer{Indirect: (&mem.Selection{Of: op.Buffer, Ranges: r.ranges}).Memory()}
		op.scattered = r.Device == nil && r.size < minDirectRun*int64(len(r.ranges))
	}
}

// Regions is a table of regions. Engines of different progress groups may
// share one, and it is safe from any goroutine. The zero value is empty.
type Regions struct {
	mu       sync.RWMutex
	byKey    map[uint64]*Region
	peak     int // the most that byKey has held
	revokers map[*Engine]func(*Region)
}

// ErrKeyInUse is Add's error for a key that another region has.
var ErrKeyInUse = errors.New("key in use")

// Add opens r to peers: under r.Key if keyed is set, otherwise under a random key.
func (t *Regions) Add(r *Region, keyed bool) error {
	if r.Segment != nil {
		r.Parts = [][]byte{r.Segment.Bytes}
	}
	r.size = 0
	for _, part := range r.Parts {
		r.size += int64(len(part))
	}
	if r.Device != nil {
		r.size = r.Device().Len()
	}
	if r.ranges != nil {
		r.size = r.ranges.Len()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if keyed && t.byKey[r.Key] != nil {
		return fmt.Errorf("%w: another region has key %#x", ErrKeyInUse, r.Key)
	}
	for !keyed {
		var random [8]byte
		_, _ = rand.Read(random[:]) // it never fails
		r.Key = binary.LittleEndian.Uint64(random[:])
		keyed = r.Key != 0 && t.byKey[r.Key] == nil
	}
	put(&t.byKey, r.Key, r)
	t.peak = max(t.peak, len(t.byKey))
	return nil
}

func (t *Regions) find(key uint64) *Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r := t.byKey[key]
	if r != nil && r.isGrant() {
		r.used.Store(true)
	}
	return r
}

// shrink replaces a map that has mostly been emptied, since Go's never give memory back.
func (t *Regions) shrink() {
	if t.peak > 1024 && len(t.byKey) < t.peak/8 {
		t.byKey, t.peak = maps.Collect(maps.All(t.byKey)), len(t.byKey)
	}
}

// Serve notes that e uses the table. revoke must call e.Revoke under e's lock;
// nil says that e is gone.
func (t *Regions) Serve(e *Engine, revoke func(*Region)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if revoke == nil {
		delete(t.revokers, e)
	} else {
		put(&t.revokers, e, revoke)
	}
}

// Remove closes r to peers, and reports whether it was open. The caller holds no
// group's lock. When it returns no peer's access touches r, and its Segment may
// be closed.
func (t *Regions) Remove(r *Region) bool {
	t.mu.Lock()
	if t.byKey[r.Key] != r {
		t.mu.Unlock()
		return false
	}
	delete(t.byKey, r.Key)
	t.shrink()
	if r.isGrant() && !r.used.Load() { // no engine knows of it
		t.mu.Unlock()
		return true
	}
	revokers := slices.Collect(maps.Values(t.revokers))
	t.mu.Unlock()
	if r.Segment != nil {
		r.Segment.Revoke()
	}
	for _, revoke := range revokers {
		revoke(r)
	}
	return true
}

// Revoke fails the accesses in flight on a region that has left its table.
func (e *Engine) Revoke(r *Region) {
	for n := e.attached.head; n != nil; n = n.next {
		s := n.item
		if len(s.serving) > 0 {
			for _, op := range inOrder(s.serving) {
				if op.Region == r {
					s.served(op, wire.NoRegion)
				}
			}
		}
		s.endLease(r)
		if _, ok := s.shared[r]; ok {
			delete(s.shared, r)
			s.control(wire.KindUnmap, 0, r.Key)
		}
	}
}

// inOrder lists a map's values by key, so that runs repeat exactly.
func inOrder[V any](m map[uint64]V) []V {
	values := make([]V, 0, len(m))
	for _, k := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[k])
	}
	return values
}
