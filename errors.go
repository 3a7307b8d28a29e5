package weft

import (
	"fmt"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/ofi"
)

// The kinds of failure, for [errors.Is]. A call that its context ends returns an
// error that wraps the context's.
var (
	// ErrClosed says that the endpoint, peer, region or message was closed here.
	ErrClosed = fault.Closed
	// ErrPeerLost says that the peer ended, closed, or could not be reached.
	ErrPeerLost = fault.PeerLost
	// ErrTruncated says that a message was longer than the buffer, which holds its start.
	ErrTruncated = fault.Truncated
	// ErrAccess says that the peer refused a key, a right or a range, or that its memory faulted.
	ErrAccess = fault.Access
	// ErrInDoubt comes with the error of a write or an atomic that was cancelled, or lost its
	// peer, after it had left. It may still land, until the owner calls [Grant.Revoke] or
	// [Region.Close]. A write whose error lacks it has ended for good.
	ErrInDoubt = core.ErrInDoubt
	// ErrAuth says that one side did not admit the other.
	ErrAuth = fault.Auth
	// ErrRefused says that an endpoint takes no such connection, as when it has MaxPeers.
	ErrRefused = fault.Refused
)

// Error is the type of this package's errors. It has the operation, the peer,
// libfabric's code and the cause, as Op, Peer, Code and Err.
type Error = ofi.Error

// failure gives err its operation and peer. p may be nil.
func failure(op string, p *Peer, err error) error {
	if err == nil {
		return nil
	}
	return newError(op, p, err)
}

func newError(op string, p *Peer, err error) error {
	e := &Error{Op: op, Code: ofi.ErrnoOf(err), Err: err}
	if p != nil {
		e.Peer = p.Addr()
	}
	return e
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", fault.Invalid, fmt.Sprintf(format, args...))
}
