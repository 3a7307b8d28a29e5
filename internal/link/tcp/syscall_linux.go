package tcp

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
)

// These calls bypass the scheduler, which is right only because they never
// block. The kernel uses each pointer during the call alone, and within the
// length of the slice that it came from.

func send(fd int, a, b []byte) (int, unix.Errno) {
	const flags = unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT
	if len(b) == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(len(a)), flags, 0, 0)
		return int(n), errno
	}
	return transfer(unix.SYS_SENDMSG, fd, a, b, flags)
}

func receive(fd int, a, b []byte) (int, unix.Errno) {
	if len(b) == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(len(a)), unix.MSG_DONTWAIT, 0, 0)
		return int(n), errno
	}
	return transfer(unix.SYS_RECVMSG, fd, a, b, unix.MSG_DONTWAIT)
}

func transfer(call uintptr, fd int, a, b []byte, flags uintptr) (int, unix.Errno) {
	vector := [2]unix.Iovec{{Base: unsafe.SliceData(a)}, {Base: unsafe.SliceData(b)}}
	vector[0].SetLen(len(a))
	vector[1].SetLen(len(b))
	header := unix.Msghdr{Iov: &vector[0], Iovlen: 2}
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&header)), flags)
	return int(n), errno
}

func sendRuns(fd int, head []byte, runs [][]byte) (int, unix.Errno) {
	var vector [1 + link.MaxRuns]unix.Iovec
	vector[0].Base = unsafe.SliceData(head)
	vector[0].SetLen(len(head))
	for i, run := range runs {
		vector[1+i].Base = unsafe.SliceData(run)
		vector[1+i].SetLen(len(run))
	}
	header := unix.Msghdr{Iov: &vector[0]}
	header.SetIovlen(1 + len(runs))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&header)), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	return int(n), errno
}
