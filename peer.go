package weft

import (
	"context"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/ofi"
)

// Peer is one instance of a remote endpoint: the same pointer however it was
// reached, so every part of a program that connects to it shares one connection. Once lost it
// stays lost, and [Endpoint.Connect] reaches its successor.
type Peer peer

type peer = core.Peer

// core returns nil for nil.
func (p *Peer) core() *core.Peer { return (*core.Peer)(p) }

// Connect returns the peer at addr, which is its [Endpoint.Addr] or a host:port.
// If nobody is there yet it keeps trying, for PeerTimeout.
func (e *Endpoint) Connect(ctx context.Context, addr string) (*Peer, error) {
	p, err := e.core().Connect(ctx, addr)
	if err != nil {
		return nil, &Error{Op: "connect", Peer: addr, Code: ofi.ErrnoOf(err), Err: err}
	}
	return (*Peer)(p), nil
}

// Addr returns the address that p was dialled at or, if it connected to us, the
// one that it says it has. [Peer.Identity] has what was proved.
func (p *Peer) Addr() string { return p.core().Name() }

// Path returns the provider in use, such as "shm" or "tcp". It is "self" for an
// endpoint's connection to itself.
func (p *Peer) Path() string { return p.core().Path() }

// Done returns a channel that is closed when p is lost or closed.
func (p *Peer) Done() <-chan struct{} { return p.core().Done() }

// Err returns nil until Done is closed, and then why it was.
func (p *Peer) Err() error { return failure("connection", p, p.core().Err()) }

// Close ends the connection for everyone who holds p. It fails p's pending calls with [ErrClosed],
// frees its messages that have not been received, even if it is lost, and returns at once.
// Completed sends have PeerTimeout to arrive; the other side then finds us lost.
func (p *Peer) Close() error {
	p.core().Close()
	return nil
}
