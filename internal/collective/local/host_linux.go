package local

import (
	"fmt"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/mem"
)

var processID = os.Getpid()

func fileOf(s *mem.Segment) (f file, ok bool) {
	var stat unix.Stat_t
	if s == nil || s.Fd() < 0 || unix.Fstat(s.Fd(), &stat) != nil {
		return file{}, false
	}
	return file{int32(s.Fd()), stat.Ino, int64(len(s.Bytes))}, true
}

// open maps a segment of another process, through /proc, so that the two need no connection. The kernel
// allows that only to the same user. In another PID namespace the number names some other process, whose
// descriptor may be a device that acts on being opened. So the file is identified before it is opened.
func (f file) open(pid int, writable bool) (*mem.Segment, error) {
	path, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", pid, f.fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open", err)
	}
	defer unix.Close(path)
	var stat unix.Stat_t
	name := fmt.Sprint("/proc/self/fd/", path)
	if target, _ := os.Readlink(name); target != "/memfd:weft (deleted)" || unix.Fstat(path, &stat) != nil || stat.Ino != f.inode {
		return nil, fmt.Errorf("descriptor %d of process %d is not the memory that was offered", f.fd, pid)
	}
	mode := unix.O_RDONLY
	if writable {
		mode = unix.O_RDWR
	}
	fd, err := unix.Open(name, mode|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open", err)
	}
	return mem.MapSpareSegment(fd, f.size, writable)
}

// doorbell is a datagram socket with an abstract name. One descriptor rings every rank, and a poller can
// sleep on it beside its links, as it could not on a futex. A stranger's datagram only causes a look.
type doorbell struct {
	fd int
	id uint64
}

type doorbellName = unix.SockaddrUnix

func nameDoorbell(id uint64) doorbellName {
	return doorbellName{Name: fmt.Sprintf("@weft/group/%016x", id)}
}

func (d *doorbell) open() (err error) {
	d.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	d.id = rand.Uint64() | 1
	name := nameDoorbell(d.id)
	if err := unix.Bind(d.fd, &name); err != nil {
		d.close()
		return os.NewSyscallError("bind", err)
	}
	return nil
}

var chime = []byte{0}

// ring fails if the rank is gone or has been rung already, which do not matter. It also fails when
// hundreds of ranks have yet to answer, so a sleeper looks again now and then in any case.
func (d *doorbell) ring(name *doorbellName) { _ = unix.Sendto(d.fd, chime, unix.MSG_NOSIGNAL, name) }

func (d *doorbell) drain() {
	var b byte
	for range 16 { // a flood must not hold the poller
		if _, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(d.fd), uintptr(unsafe.Pointer(&b)), 1); errno != 0 {
			return
		}
	}
}

func (d *doorbell) close() { unix.Close(d.fd) }
