//go:build !linux

package tcpport

import "net"

// Release closes a listener.
func Release(l net.Listener) error { return l.Close() }
