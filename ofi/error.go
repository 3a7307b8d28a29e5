package ofi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
)

// Error is a failure with its reason. [errors.Is] finds its code, its cause,
// and the error of package weft that means the same, such as weft.ErrPeerLost.
type Error struct {
	Op   string // the operation, such as "tsend"
	Peer string // the peer's address, if there is a peer
	Code Errno
	Err  error // the cause
}

func (e *Error) Error() string {
	text := e.Op
	if e.Peer != "" {
		text += " with " + e.Peer
	}
	cause := e.Err
	if cause == nil {
		cause = e.Code
	}
	// The code stays on the first line of a cause that has several.
	first, rest, more := strings.Cut(cause.Error(), "\n")
	code := " (" + e.Code.name() + ")"
	if inner, ok := errors.AsType[*Error](cause); ok {
		first = strings.Replace(first, " ("+inner.Code.name()+")", "", 1)
	}
	text += ": " + first + code
	if more {
		text += "\n" + rest
	}
	return text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Is reports whether target is the error's code, or the kind of failure that
// the code stands for.
func (e *Error) Is(target error) bool {
	if code, ok := target.(Errno); ok {
		return code == e.Code
	}
	for _, k := range kindCodes {
		if k.err == target {
			return k.code == e.Code
		}
	}
	return false
}

// As lets [errors.As] take the code into an *Errno.
func (e *Error) As(target any) bool {
	code, ok := target.(*Errno)
	if ok {
		*code = e.Code
	}
	return ok
}

// errorf returns an error that has a sentence for its cause.
func errorf(op string, code Errno, format string, args ...any) *Error {
	return &Error{Op: op, Code: code, Err: fmt.Errorf(format, args...)}
}

// wrapError gives an error from a lower layer its operation, peer and code.
func wrapError(op, peer string, err error) *Error {
	if at, ok := errors.AsType[*fault.AtPeer](err); ok {
		peer = at.Peer
	}
	return &Error{Op: op, Peer: peer, Code: ErrnoOf(err), Err: err}
}

// outcome is what a call returns when core has returned err.
func outcome(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrAgain):
		return EAGAIN
	case errors.Is(err, core.ErrAvailable):
		return EAVAIL
	}
	return wrapError(op, "", err)
}

type errorCode struct {
	err  error
	code Errno
}

// kindCodes has the more telling kinds first, as an error may wrap several: a
// peer that is lost because it was refused.
var kindCodes = []errorCode{
	{fault.Auth, EKEYREJECTED},
	{fault.Refused, ECONNREFUSED},
	{fault.Protocol, EREMOTEIO},
	{fault.PeerLost, ECONNRESET},
	{fault.Truncated, ETRUNC},
	{fault.Access, EACCES},
	{fault.Canceled, ECANCELED},
	{fault.Closed, ESHUTDOWN},
	{fault.Invalid, EINVAL},
}

var otherCodes = []errorCode{
	{core.ErrState, EOPBADSTATE},
	{core.ErrBusy, EBUSY},
	{core.ErrNotFound, ENOENT},
	{core.ErrNotConnected, ENOTCONN},
	{core.ErrConnected, EISCONN},
	{core.ErrAborted, ECONNABORTED},
	{core.ErrNoMessage, ENOMSG},
	{core.ErrUnknownSender, EADDRNOTAVAIL},
	{core.ErrFirewalled, EFIREWALLADDR},
	{core.ErrKeyInUse, ENOKEY},
	{context.Canceled, ECANCELED},
	{context.DeadlineExceeded, ETIMEDOUT},
	{os.ErrDeadlineExceeded, ETIMEDOUT},
	{syscall.EADDRINUSE, EADDRINUSE},
	{syscall.EADDRNOTAVAIL, EADDRNOTAVAIL},
	{syscall.ECONNREFUSED, ECONNREFUSED},
	{syscall.ECONNRESET, ECONNRESET},
	{syscall.EFAULT, EFAULT},
	{syscall.EHOSTUNREACH, EHOSTUNREACH},
	{syscall.EINVAL, EINVAL},
	{syscall.EMFILE, EMFILE},
	{syscall.EMSGSIZE, EMSGSIZE},
	{syscall.ENETDOWN, ENETDOWN},
	{syscall.ENETUNREACH, ENETUNREACH},
	{syscall.ENFILE, EMFILE},
	{syscall.ENOBUFS, ENOBUFS},
	{syscall.ENOMEM, ENOMEM},
	{syscall.ENOSPC, ENOSPC},
	{syscall.ETIMEDOUT, ETIMEDOUT},
	{os.ErrPermission, EPERM},
	{os.ErrNotExist, ENOENT},
	{errors.ErrUnsupported, EOPNOTSUPP},
}

// ErrnoOf returns the code for an error from this package or from package
// weft. It is zero for nil, and EOTHER when no code fits.
func ErrnoOf(err error) Errno {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[Errno](err); ok {
		return code
	}
	for _, table := range [][]errorCode{kindCodes, otherCodes} {
		for _, k := range table {
			if errors.Is(err, k.err) {
				return k.code
			}
		}
	}
	return EOTHER
}
