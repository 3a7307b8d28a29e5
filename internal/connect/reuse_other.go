//go:build !linux

package connect

import "syscall"

// sharePort has nothing to do where the listener's own SO_REUSEADDR is enough.
func sharePort(_, _ string, _ syscall.RawConn) error { return nil }
