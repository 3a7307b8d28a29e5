package core

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/fault"
)

// The kinds of failure that only posted operations have. Package fault has the rest.
var (
	ErrAgain         = errors.New("try again")
	ErrAvailable     = errors.New("a failure is to be read first")
	ErrState         = errors.New("not allowed in this state")
	ErrBusy          = errors.New("in use")
	ErrNotFound      = errors.New("not found")
	ErrNotConnected  = errors.New("the endpoint is not connected")
	ErrConnected     = errors.New("the endpoint has been used for a connection already")
	ErrAborted       = errors.New("the connection could not be polled")
	ErrNoMessage     = errors.New("no such message has arrived")
	ErrFirewalled    = errors.New("the peer is behind a firewall, and has no connection to this endpoint")
	ErrUnknownSender = errors.New("the message arrived, but its sender is not in the address vector")
)

// ErrInDoubt goes with the error of a write or an atomic that had left, and had no answer.
var ErrInDoubt = errors.New("it may still land, until the owner revokes the grant or closes the region")

var (
	errEndpointClosed = fmt.Errorf("the endpoint is %w", fault.Closed)
	errPeerClosed     = fmt.Errorf("the peer was %w by this side", fault.Closed)
	errCancelled      = fmt.Errorf("%w by the application", fault.Canceled)
	errContextClosed  = closedError("endpoint")
)

func closedError(what string) error { return fault.Errorf(ErrState, "the %s is closed", what) }

func unsupported(format string, args ...any) error {
	return fault.Errorf(errors.ErrUnsupported, format, args...)
}
