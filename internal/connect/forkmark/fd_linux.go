package forkmark

import "golang.org/x/sys/unix"

// Signal is the mark. It is set as the signal for O_ASYNC, which Weft never turns on, and
// is one that no program asks for.
const Signal = 16

// FD marks a descriptor.
func FD(fd int) {
	if Enabled {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, Signal) // a sandbox may refuse, and the socket still works
	}
}
