// Package fault holds the kinds of failure that every layer shares. An error
// wraps one kind and adds its cause: fmt.Errorf("%w: ...", fault.Access).
package fault

import "errors"

// The kinds. The public packages export some of these same values.
//
//nolint:staticcheck // the package's name stands for the prefix Err
var (
	Closed    = errors.New("closed")
	PeerLost  = errors.New("peer lost")
	Truncated = errors.New("message truncated")
	Access    = errors.New("remote access refused")
	Auth      = errors.New("authentication failed")
	Canceled  = errors.New("canceled")
	Refused   = errors.New("connection refused")
	Invalid   = errors.New("invalid argument")
	Protocol  = errors.New("protocol violation")
)
