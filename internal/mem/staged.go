package mem

import "sync"

// staging is a buffer that bytes pass through, which is held only while it is in use.
type staging struct {
	buffer *[stagingSize]byte
	window []byte // the part of it that holds the bytes at start
	start  int64
}

// stagingSize keeps the extra copy within a core's cache.
const stagingSize = 112 << 10

var stagings = sync.Pool{New: func() any { return new([stagingSize]byte) }}

// room returns at most n bytes from the start of the buffer.
func (s *staging) room(n int64) []byte {
	if s.buffer == nil {
		s.buffer = stagings.Get().(*[stagingSize]byte)
	}
	return s.buffer[:min(n, stagingSize)]
}

// held returns at most n bytes at off, or nil if the window lacks them.
func (s *staging) held(off, n int64) []byte {
	if at := off - s.start; at >= 0 && at < int64(len(s.window)) {
		return s.window[at:min(at+n, int64(len(s.window)))]
	}
	return nil
}

func (s *staging) release() {
	if s.buffer != nil {
		stagings.Put(s.buffer)
	}
	s.buffer, s.window = nil, nil
}

// Staged is host memory, seen through a staging buffer. It is for memory that may fault, where
// code such as a cipher could not go on after that. It is also for memory in many short runs,
// where each run would otherwise cost a system call.
type Staged struct {
	Buffer Buffer
	// NonTemporal has what is filled stored round the caches.
	NonTemporal bool

	staging
	err error // of a Filled
}

// Len implements Memory.
func (s *Staged) Len() int64 { return s.Buffer.Len() }

// Source implements Memory. Bytes that are asked for again are not copied again.
func (s *Staged) Source(off, n int64) ([]byte, error) {
	if window := s.held(off, n); window != nil {
		return window, nil
	}
	s.window = nil
	room := s.room(n)
	if err := Guard(func() { _ = s.Buffer.Load(room, off) }); err != nil { // host memory fails in no other way
		return nil, err
	}
	s.window, s.start = room, off
	return room, nil
}

// Sink implements Memory.
func (s *Staged) Sink(off, n int64) ([]byte, error) {
	if s.err != nil {
		return nil, s.err
	}
	s.window, s.start = nil, off
	return s.room(n), nil
}

// Filled implements Memory. The next Sink or Settle reports a fault.
func (s *Staged) Filled(n int) {
	s.err = Guard(func() {
		for src, off := s.buffer[:n], s.start; len(src) > 0; {
			dst, _ := s.Buffer.Sink(off, int64(len(src))) // host memory does not fail
			CopyPiece(dst, src[:len(dst)], s.NonTemporal)
			src, off = src[len(dst):], off+int64(len(dst))
		}
	})
	if s.NonTemporal {
		Fence()
	}
	s.release()
}

// Settle implements Memory.
func (s *Staged) Settle() error {
	s.release()
	return s.err
}

// CopyPiece copies one of many pieces, whose slices are of one length. With nonTemporal, one that
// is long enough goes round the caches, and only a later Fence orders its stores.
func CopyPiece(dst, src []byte, nonTemporal bool) {
	const shortest = 1 << 10
	if nonTemporal && len(src) >= shortest {
		CopyUnordered(dst, src)
	} else {
		copy(dst, src)
	}
}
