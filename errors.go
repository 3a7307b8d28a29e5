package weft

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/collective"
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

// RankError is why a group's call failed, for [errors.As].
type RankError struct {
	// Rank died, gave up, disagreed, or was missing at a deadline. It may be the caller's own.
	Rank int
	Err  error // says which
}

// Error names the rank and the cause.
func (e *RankError) Error() string { return (*collective.Failure)(e).Error() }

// Unwrap returns the cause.
func (e *RankError) Unwrap() error { return e.Err }

// ExtentError is the failure of one extent of a batch, for [errors.As].
type ExtentError struct {
	Index int // the extent's place in the list that the batch was made of
	Err   error
}

// Error names the extent and the cause.
func (e *ExtentError) Error() string { return (*core.ExtentError)(e).Error() }

// Unwrap returns the cause.
func (e *ExtentError) Unwrap() error { return e.Err }

// exported returns err, in which [errors.As] also finds this package's types for the
// errors that the layers below made. Its text stays the same.
func exported(err error) error {
	if f, ok := errors.AsType[*collective.Failure](err); ok {
		err = fault.Errorf((*RankError)(f), "%w", err)
	}
	if x, ok := errors.AsType[*core.ExtentError](err); ok {
		err = fault.Errorf((*ExtentError)(x), "%w", err)
	}
	return err
}

// failure gives err its operation and peer. p may be nil.
func failure(op string, p *Peer, err error) error {
	if err == nil {
		return nil
	}
	return newError(op, p, err)
}

func newError(op string, p *Peer, err error) error {
	e := &Error{Op: op, Code: ofi.ErrnoOf(err), Err: exported(err)}
	if p != nil {
		e.Peer = p.Addr()
	}
	return e
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", fault.Invalid, fmt.Sprintf(format, args...))
}
