// Package backstage gives the module's other packages the inside of a
// weft.Endpoint, with nothing added to its public API.
package backstage

import (
	"context"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// Endpoint is the inside of a weft.Endpoint.
type Endpoint struct {
	Group       *progress.Group
	Engine      *engine.Engine
	PeerTimeout time.Duration
	// Connect is weft.Endpoint.Connect. The caller does not hold the lock.
	Connect func(ctx context.Context, addr string) (*engine.Peer, error)
}

// Door is for embedding. It has no exported field or method to promote.
type Door struct{ inside *Endpoint }

// NewDoor returns the Door to e.
func NewDoor(e Endpoint) Door { return Door{&e} }

func (d Door) open() *Endpoint { return d.inside }

// Of returns what lies behind the Door that e embeds.
func Of(e interface{ open() *Endpoint }) *Endpoint { return e.open() }
