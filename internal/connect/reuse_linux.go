package connect

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// sharePort is a net.Dialer's Control. The kernel may give a dial the very port that
// another rank of the job is about to listen on. A listener can still have it, even while
// the connection lasts, if both sockets have SO_REUSEADDR.
func sharePort(_, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // the dial works without
	})
}
