package tcp

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/mem"
)

// Room implements stream.GatherPipe. It leaves an eighth of the buffer for the kernel's overhead.
func (s *socket) Room() int {
	size, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	if err != nil {
		return 0
	}
	queued, _ := unacked(uintptr(s.fd)) // a wrong estimate only costs a copy
	return size - size/8 - queued
}

// WriteRuns implements stream.GatherPipe. It leaves a failure for the next Write to find again.
func (s *socket) WriteRuns(head []byte, runs [][]byte) int {
	if s.broken != 0 {
		return 0
	}
	mem.RaceSync()
	n, errno := sendRuns(s.fd, head, runs)
	s.host.Sent()
	if errno != 0 {
		return 0
	}
	return n
}

// WriteFile implements stream.GatherPipe. It leaves a failure of either side for the caller's read
// of the rest, or the Write after that, to find again.
func (s *socket) WriteFile(f *os.File, off int64, n int) (sent int) {
	raw, err := f.SyscallConn()
	if err != nil || s.broken != 0 {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { sent, _ = unix.Sendfile(s.fd, int(fd), &off, n) })
	s.host.Sent()
	return max(sent, 0)
}
