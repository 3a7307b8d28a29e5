package mem

import (
	"sync/atomic"
	"unsafe"
)

// Segment is memory that processes on one host can map. A mapping cannot be
// taken back, so a page before the bytes holds a flag that the owner sets when
// it is done with them, and a segment is never reused.
type Segment struct {
	Bytes   []byte
	mapping []byte
	flag    *atomic.Uint32 // the first word of mapping, which is aligned to a page
	fd      int
}

func segmentOver(mapping []byte, header, fd int) *Segment {
	return &Segment{Bytes: mapping[header:], mapping: mapping, flag: (*atomic.Uint32)(unsafe.Pointer(&mapping[0])), fd: fd}
}

// Fd returns the descriptor by which a peer maps the segment, or -1 if it cannot.
func (s *Segment) Fd() int { return s.fd }

// Revoke tells every peer to stop using the segment.
func (s *Segment) Revoke() { s.flag.Store(1) }

// Revoked reports whether the owner has revoked the segment.
func (s *Segment) Revoked() bool { return s.flag.Load() != 0 }

// Returns is the word in which the receiver of a shared buffer counts the times that it has given
// it back. It has a cache line to itself.
func (s *Segment) Returns() *atomic.Uint64 { return Word(s.mapping[64:]) }

// PrefetchReturns starts to fetch that line, to be written to or only read.
func (s *Segment) PrefetchReturns(write bool) {
	if write {
		prefetchToWrite(&s.mapping[64])
	} else {
		prefetch(&s.mapping[64])
	}
}

// Words returns Bytes, which start on a page, as integers.
func (s *Segment) Words() []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(s.Bytes))), len(s.Bytes)/8)
}

// Address returns where b starts, for alignment checks and for a peer's pull.
func Address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Word returns the first eight bytes of b, which must be aligned, as an integer.
func Word(b []byte) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&b[:8][0])) }
