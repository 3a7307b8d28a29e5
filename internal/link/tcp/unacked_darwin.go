package tcp

import "golang.org/x/sys/unix"

// unacked returns how many bytes the peer's kernel has yet to acknowledge.
func unacked(fd uintptr) (int, error) {
	return unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NWRITE)
}
