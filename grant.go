package weft

import (
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/mem"
)

// Grant is a key of its own for part of a [Region], to give to a peer for one transfer. Revoking
// it is the fence after which that memory can be used again, whatever the peer is doing.
//
// A mapping could not be taken back from a peer that is stopped in the middle of a copy, so
// peers never map a grant: this process moves its bytes, as it does those of [Endpoint.Expose].
type Grant grant

type grant = core.Grant

// Range is the Len bytes at Offset in a region.
type Range struct{ Offset, Len int64 }

// Grant opens the length bytes at offset in r, with rights that r has. Peers name the first of
// them as offset 0.
func (r *Region) Grant(offset, length int64, a Access) (*Grant, error) {
	return r.GrantRanges([]Range{{offset, length}}, a)
}

// GrantRanges is [Region.Grant] for scattered parts of r, such as the pages of one request.
// Peers see them as one run of bytes, in that order, from offset 0.
func (r *Region) GrantRanges(ranges []Range, a Access) (*Grant, error) {
	if err := a.check(); err != nil {
		return nil, failure("grant", nil, err)
	}
	size := r.core.Len()
	var merged mem.Ranges
	for i, x := range ranges {
		if x.Offset < 0 || x.Len < 0 || x.Len > size-x.Offset || merged.Len()+x.Len < 0 {
			return nil, failure("grant", nil, invalid("range %d: the region of %d bytes does not have %d at offset %d", i, size, x.Len, x.Offset))
		}
		merged = merged.Add(x.Offset, x.Len)
	}
	g, err := r.core.Grant(merged, core.Rights(a))
	return (*Grant)(g), failure("grant", nil, err)
}

// Key returns the key to give to the peer.
func (g *Grant) Key() Key { return Key((*core.Grant)(g).Key()) }

// Revoke ends g. Once it returns, no byte lands through g's key and none is read, and accesses
// that were under way fail with [ErrAccess]. It does not wait for any peer, and disturbs no other
// key. It may be called again. Closing a region revokes its grants.
func (g *Grant) Revoke() { (*core.Grant)(g).Revoke() }
