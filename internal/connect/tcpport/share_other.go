//go:build !linux

package tcpport

import "syscall"

// Share has nothing to do where the listener's own SO_REUSEADDR is enough.
func Share(syscall.RawConn) error { return nil }
