package stripe

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// maxVector is Linux's IOV_MAX.
const maxVector = 1024

// readVector is c.Read into several runs.
func readVector(c *net.TCPConn, runs [][]byte) (n int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	if waited := raw.Read(func(fd uintptr) bool {
		n, err = unix.Readv(int(fd), runs[:min(len(runs), maxVector)])
		return err != unix.EAGAIN //nolint:errorlint // Readv returns a bare Errno
	}); waited != nil {
		return 0, waited
	}
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}
