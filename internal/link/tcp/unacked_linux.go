package tcp

import "golang.org/x/sys/unix"

// unacked returns how many bytes the peer's kernel has yet to acknowledge. gVisor cannot
// say. Its bytes then count as arrived once it has them, as on Windows, since otherwise
// every close would wait out the timeout and report a loss.
func unacked(fd uintptr) (int, error) {
	n, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
	switch err {
	case unix.ENOTTY, unix.EOPNOTSUPP, unix.ENOSYS:
		return 0, nil
	}
	return n, err
}
