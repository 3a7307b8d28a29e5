package tcpport

import (
	"net"
	"syscall"
)

// Release closes a listener. A child between fork and exec holds a copy of its descriptor,
// which would keep a TCP port from the next listener, so the socket is shut down first.
func Release(l net.Listener) error {
	if tcp, ok := l.(*net.TCPListener); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
		}
	}
	return l.Close()
}
