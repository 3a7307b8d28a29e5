package testprog

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// Stop sends a child SIGSTOP, and returns once every thread has stopped. Until one of them
// has taken the signal, the others could still serve a peer.
func Stop(tb testing.TB, pid int) {
	tb.Helper()
	if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
		tb.Fatal(err)
	}
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, nil, unix.WSTOPPED|unix.WNOWAIT, nil)
	}
	if err != nil {
		tb.Fatal(err)
	}
}
