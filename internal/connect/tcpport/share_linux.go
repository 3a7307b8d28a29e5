package tcpport

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Share readies a socket that is about to dial, so that it keeps its port from nobody.
//
// The kernel may give a dial the very port that another rank of the job is about to listen
// on. A listener can still have it, even while the connection lasts, if both sockets have
// SO_REUSEADDR.
//
// Package net binds before it connects, and a port that bind chooses serves one connection
// until its TIME_WAIT ends. That would limit a host to 28,000 dials a minute. A port that
// connect chooses serves one for each destination.
func Share(c syscall.RawConn) error {
	return c.Control(func(fd uintptr) { // the dial works without either
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	})
}
