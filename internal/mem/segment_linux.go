package mem

import (
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// fixedSize are the seals that keep a peer from making our mapping fault.
const fixedSize = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// NewSegment allocates size zeroed bytes. Unless writable is set, the kernel
// lets other processes only read them.
func NewSegment(size int, writable bool) (*Segment, error) {
	header := os.Getpagesize()
	if size > math.MaxInt-header {
		return nil, os.NewSyscallError("mmap", unix.ENOMEM)
	}
	fd, err := unix.MemfdCreate("weft", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, int64(header+size)); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("ftruncate", err)
	}
	mapping, err := mapShared(fd, header+size, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	seals := fixedSize
	if !writable {
		seals |= unix.F_SEAL_FUTURE_WRITE
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil || !writable && takesWrites(fd) {
		// Kernels before 5.1 cannot seal against future writes, and gVisor takes the seal and
		// ignores it. The memory still serves its owner, and peers reach it by frames.
		unix.Close(fd)
		fd = -1
	}
	s := segmentOver(mapping, header, fd)
	s.setOffered(fd >= 0)
	return s, nil
}

// takesWrites reports whether a peer that had fd could map it to be written.
func takesWrites(fd int) bool {
	page, err := unix.Mmap(fd, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		_ = unix.Munmap(page) // it was just mapped
	}
	return !errors.Is(err, unix.EPERM)
}

// MapSegment maps a peer's segment of size bytes, and closes fd.
func MapSegment(fd int, size int64, writable bool) (*Segment, error) {
	defer unix.Close(fd)
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&fixedSize != fixedSize {
		return nil, fmt.Errorf("the peer's shared memory is not sealed (seals %#x)", seals)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	header := os.Getpagesize()
	if size < 0 || stat.Size-int64(header) != size {
		return nil, fmt.Errorf("the peer's shared memory has %d bytes, not %d", stat.Size-int64(header), size)
	}
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	mapping, err := mapShared(fd, int(stat.Size), prot)
	if err != nil {
		return nil, err
	}
	return segmentOver(mapping, header, -1), nil
}

// CloseFile gives up the descriptor, once no other peer is to map the segment.
func (s *Segment) CloseFile() {
	if s.fd >= 0 {
		s.setOffered(false)
		unix.Close(s.fd)
		s.fd = -1
	}
}

// Close unmaps the segment. Bytes is invalid afterwards.
func (s *Segment) Close() {
	s.CloseFile()
	unmapShared(s.mapping)
}
