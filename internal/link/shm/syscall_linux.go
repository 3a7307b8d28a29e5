package shm

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/mem"
)

// The calls here are made by hand so that they do not allocate. Every pointer in
// them is to a local variable or an argument, which outlives the call.

// receive reads without waiting. It returns the descriptor that came, or -1.
func receive(socket int, bytes []byte) (n, fd int, err error) {
	var control struct {
		header unix.Cmsghdr
		fds    [2]int32 // the padding has room for a second
	}
	iov := unix.Iovec{Base: &bytes[0]}
	iov.SetLen(len(bytes))
	msg := unix.Msghdr{Iov: &iov, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control))}
	msg.SetControllen(unix.CmsgLen(4)) // the kernel closes any more than one
	r, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(socket), uintptr(unsafe.Pointer(&msg)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return 0, -1, errno
	}
	if h := control.header; int(h.Len) == unix.CmsgLen(4) && h.Level == unix.SOL_SOCKET && h.Type == unix.SCM_RIGHTS {
		return int(r), int(control.fds[0]), nil
	}
	return int(r), -1, nil
}

// readProcess copies dst from address in process pid, and in the same call, and
// so from the same process, the word at cookieAt.
func readProcess(pid int, dst []byte, address, cookieAt uint64) (cookie uint64, err error) {
	local := [2]unix.Iovec{{Base: (*byte)(unsafe.Pointer(&cookie)), Len: 8}, {Base: unsafe.SliceData(dst)}}
	local[1].SetLen(len(dst))
	remote := [2]unix.RemoteIovec{{Base: uintptr(cookieAt), Len: 8}, {Base: uintptr(address), Len: len(dst)}}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(pid),
		uintptr(unsafe.Pointer(&local)), 2, uintptr(unsafe.Pointer(&remote)), 2, 0)
	if errno != 0 {
		return 0, errno
	}
	if int(n) != 8+len(dst) {
		return 0, unix.EFAULT
	}
	return cookie, nil
}

// wholePages returns the pages that lie wholly inside b.
func wholePages(b []byte) []byte {
	page := os.Getpagesize()
	b = b[-mem.Address(b)&uintptr(page-1):]
	return b[:len(b)&^(page-1)]
}
