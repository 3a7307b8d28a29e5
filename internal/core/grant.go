package core

import (
	"container/list"
	"fmt"
	"sync"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
)

// Grant is part of a Region under a key of its own, which no peer maps or leases.
type Grant struct {
	region  *Region
	inner   *engine.Region
	place   *list.Element // in Region.grants
	revoker sync.Once
}

// grants is a Region's Grants. Its mutex comes last of all.
type grants struct {
	mu   sync.Mutex
	open list.List
}

var errRegionClosed = fmt.Errorf("the region is %w", fault.Closed)

// Len returns the Region's length in bytes.
func (r *Region) Len() int64 { return r.size }

// Grant opens ranges, which lie within r, and keeps the list.
func (r *Region) Grant(ranges mem.Ranges, rights Rights) (*Grant, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return nil, errRegionClosed
	case rights&^r.inner.Rights != 0:
		return nil, fault.Errorf(fault.Invalid, "a grant cannot have a right that its region lacks")
	}
	g := &Grant{region: r, inner: r.inner.Part(ranges, rights)}
	if err := r.domain.add(g.inner, false); err != nil {
		return nil, err
	}
	r.grants.mu.Lock()
	defer r.grants.mu.Unlock()
	g.place = r.grants.open.PushBack(g)
	return g, nil
}

// Key returns the key that peers give.
func (g *Grant) Key() uint64 { return g.inner.Key }

// Revoke closes the Grant. Once it returns, no peer reads or changes the memory by its key.
// That holds for each of several calls at once, so the later ones wait for the first.
func (g *Grant) Revoke() {
	g.revoker.Do(func() {
		g.region.domain.regions.Remove(g.inner)
		all := &g.region.grants
		all.mu.Lock()
		defer all.mu.Unlock()
		all.open.Remove(g.place)
	})
}

// revokeAll revokes every Grant.
func (all *grants) revokeAll() {
	for {
		all.mu.Lock()
		first := all.open.Front()
		all.mu.Unlock()
		if first == nil {
			return
		}
		first.Value.(*Grant).Revoke()
	}
}
