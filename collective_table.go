package weft

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/schedule"
)

// WithAlgorithms is a collective that returns a new group of the same ranks, whose table of
// algorithms has rows first, and then the built-in ones. They are written as for
// [JoinConfig.Algorithms], and must be the same on every rank.
func (g *Group) WithAlgorithms(ctx context.Context, rows string) (*Group, error) {
	const name = "with algorithms"
	table, err := schedule.NewTable(rows)
	if err != nil {
		return nil, g.refuse(name, err)
	}
	hashes := make([][sha256.Size]byte, g.Size())
	if err := Allgather(ctx, g, [][sha256.Size]byte{sha256.Sum256([]byte(table.String()))}, hashes); err != nil {
		return nil, err
	}
	if rank := slices.IndexFunc(hashes, func(hash [sha256.Size]byte) bool { return hash != hashes[0] }); rank >= 0 {
		return nil, failure(name, nil, &collective.Failure{Rank: rank, Err: fmt.Errorf("%w: it and rank 0 give different tables", ErrMismatch)})
	}
	next, err := g.Split(ctx, 0, 0)
	if err == nil {
		next.inner.SetTable(table)
	}
	return next, err
}
