package pincache

import (
	"encoding/binary"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// monitor learns from userfaultfd that watched memory was unmapped, moved or
// discarded. The thread that did it waits until the event has been read, and
// events are read under mu. Ranges are registered for write protection, which is
// never turned on, so no fault ever comes here.
type monitor struct {
	entries map[*Entry]struct{}
	file    *os.File // open while there are entries
	fd      uintptr
}

var watch monitor

// From linux/userfaultfd.h.
const (
	userModeOnly = 1
	apiVersion   = 0xaa
	eventRemap   = 0x14
	wantedEvents = 1<<2 | 1<<3 | 1<<6 // remap, remove and unmap
	modeProtect  = 2
	messageSize  = 32

	ioctlAPI        = 0xc018aa3f
	ioctlRegister   = 0xc020aa00
	ioctlUnregister = 0x8010aa01
	ioctlProtect    = 0xc018aa06
)

func (m *monitor) ioctl(request uintptr, words ...uintptr) unix.Errno {
	var argument [4]uintptr
	copy(argument[:], words)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, m.fd, request, uintptr(unsafe.Pointer(&argument)))
	return errno
}

// Watchable says why memory that is not Go's cannot be cached on this host.
func Watchable() error {
	var m monitor
	if err := m.open(); err != nil {
		return err
	}
	defer m.file.Close()
	page, err := unix.Mmap(-1, 0, int(pageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	start := uintptr(unsafe.Pointer(&page[0]))
	if errno := m.ioctl(ioctlRegister, start, pageSize, modeProtect); errno != 0 {
		err = os.NewSyscallError("userfaultfd for write protection", errno)
	}
	m.ioctl(ioctlUnregister, start, pageSize) // or munmap would wait for a reader
	_ = unix.Munmap(page)
	return err
}

func (m *monitor) open() error {
	const flags = unix.O_CLOEXEC | unix.O_NONBLOCK
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, flags|userModeOnly, 0, 0) // which needs no privilege
	if errno == unix.EINVAL {
		fd, _, errno = unix.Syscall(unix.SYS_USERFAULTFD, flags, 0, 0)
	}
	if errno == 0 {
		m.fd = fd
		if errno = m.ioctl(ioctlAPI, apiVersion, wantedEvents); errno != 0 {
			unix.Close(int(fd))
		}
	}
	if errno != 0 {
		return os.NewSyscallError("userfaultfd", errno)
	}
	m.file = os.NewFile(fd, "userfaultfd")
	return nil
}

var pageSize = uintptr(os.Getpagesize())

func (e *Entry) pages() (start, end uintptr) {
	return e.start &^ (pageSize - 1), (e.end + pageSize - 1) &^ (pageSize - 1)
}

// add watches e's pages, and reports whether it could.
func (m *monitor) add(e *Entry) bool {
	if m.file == nil {
		if m.open() != nil {
			return false
		}
		m.entries = make(map[*Entry]struct{})
		go m.run(m.file)
	}
	start, end := e.pages()
	ok := m.ioctl(ioctlRegister, start, end-start, modeProtect) == 0
	if ok {
		m.entries[e] = struct{}{}
	}
	m.rest()
	return ok
}

// remove stops watching e, and its pages unless another entry has some of them.
func (m *monitor) remove(e *Entry) {
	if _, ok := m.entries[e]; !ok {
		return
	}
	delete(m.entries, e)
	start, end := e.pages()
	for other := range m.entries {
		if from, to := other.pages(); from < end && start < to {
			return
		}
	}
	m.ioctl(ioctlUnregister, start, end-start) // it fails if they have gone
	m.rest()
}

// rest closes a monitor with nothing to watch, which frees any thread that waits for it.
func (m *monitor) rest() {
	if len(m.entries) == 0 && m.file != nil {
		go m.file.Close() // it waits for run, which may wait for mu
		m.file = nil
	}
}

// settled reports that no change is on its way to the monitor. Another thread can
// map an address again before the munmap that freed it has raised its event, but
// the kernel refuses this call all the while.
func (m *monitor) settled() bool { return m.file != nil && m.ioctl(ioctlProtect) != unix.EAGAIN }

func (m *monitor) run(file *os.File) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { // it ends with the file
			mu.Lock()
			var evicted []*Entry
			for m.file == file && m.pending() {
				evicted = m.read(evicted)
			}
			mu.Unlock()
			if len(evicted) > 0 {
				go free(evicted)
			}
			return false
		})
	}
}

func (m *monitor) pending() bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(m.fd), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR {
			return n > 0
		}
	}
}

// read takes one event. Its range is not known until its thread has been let go,
// so every guard of watched memory is told first.
func (m *monitor) read(evicted []*Entry) []*Entry {
	for e := range m.entries {
		for g := range e.guards {
			g.Shut()
		}
	}
	var message [messageSize]byte
	if n, _ := unix.Read(int(m.fd), message[:]); n != messageSize {
		runtime.Gosched()
		return evicted
	}
	word := func(i int) uintptr { return uintptr(binary.NativeEndian.Uint64(message[8*i:])) }
	start, end := word(1), word(2)
	if message[0] == eventRemap {
		end = start + word(3)
	}
	for e := range m.entries {
		if e.start < end && start < e.end {
			e.lasting = false
			evicted = e.evict(evicted)
		}
	}
	return evicted
}

// anonymous reports whether the pages of a registered range are this process's
// own. Those of a file can be replaced with no event, by truncating it.
func anonymous(start, end uintptr) bool {
	const fileOrShared = 1 << 61
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return false
	}
	defer pagemap.Close()
	words := make([]byte, 4096)
	for page, last := start/pageSize, (end-1)/pageSize; page <= last; page += uintptr(len(words) / 8) {
		words = words[:min(uintptr(len(words)), 8*(last-page+1))]
		if _, err := pagemap.ReadAt(words, int64(8*page)); err != nil {
			return false
		}
		for i := 0; i < len(words); i += 8 {
			if binary.NativeEndian.Uint64(words[i:])&fileOrShared != 0 {
				return false
			}
		}
	}
	return true
}
