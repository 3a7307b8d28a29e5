package mem

import "sort"

// Range is the Len bytes at Off in some memory. At is where they start in a run of Ranges.
type Range struct{ Off, Len, At int64 }

// Ranges is parts of some memory, taken one after another.
type Ranges []Range

// Add appends the n bytes at off. It merges them with the last range if they adjoin it.
func (rs Ranges) Add(off, n int64) Ranges {
	if last := len(rs) - 1; last >= 0 && rs[last].Off+rs[last].Len == off {
		rs[last].Len += n
		return rs
	}
	return append(rs, Range{off, n, rs.Len()})
}

// Len returns how many bytes they have together.
func (rs Ranges) Len() int64 {
	if len(rs) == 0 {
		return 0
	}
	return rs[len(rs)-1].At + rs[len(rs)-1].Len
}

// find returns the range that has the byte at off.
func (rs Ranges) find(off int64) int {
	return sort.Search(len(rs), func(i int) bool { return off < rs[i].At+rs[i].Len })
}

// Selection is some Ranges of a Buffer, read or written as one. They lie within it.
type Selection struct {
	Of     Buffer
	Ranges Ranges

	index int // the range that the last window lay in
}

// Len implements Memory.
func (s *Selection) Len() int64 { return s.Ranges.Len() }

// locate returns where in Of the byte at off lies, and how many of n follow it there.
func (s *Selection) locate(off, n int64) (int64, int64) {
	rs := s.Ranges
	if off >= rs[s.index].At+rs[s.index].Len {
		s.index++
		for i, to := Ahead(s.index, len(rs)); i < to && s.Of.Indirect == nil; i++ {
			Prefetch(s.Of.Bytes[rs[i].Off:])
		}
	}
	if r := &rs[s.index]; off < r.At || off >= r.At+r.Len {
		s.index = rs.find(off)
	}
	r := &rs[s.index]
	return r.Off + off - r.At, min(n, r.At+r.Len-off)
}

// Source implements Memory.
func (s *Selection) Source(off, n int64) ([]byte, error) { return s.Of.Source(s.locate(off, n)) }

// Sink implements Memory.
func (s *Selection) Sink(off, n int64) ([]byte, error) { return s.Of.Sink(s.locate(off, n)) }

// Filled implements Memory.
func (s *Selection) Filled(n int) { s.Of.Filled(n) }

// Settle implements Memory.
func (s *Selection) Settle() error { return s.Of.Settle() }

// AppendRuns implements Scattered, if Of is InPlace.
func (s *Selection) AppendRuns(runs [][]byte, off, n int64) [][]byte {
	for i := s.Ranges.find(off); n > 0; i++ {
		r := s.Ranges[i]
		part := min(n, r.At+r.Len-off)
		if part > 0 {
			runs = s.Of.AppendRuns(runs, r.Off+off-r.At, part)
		}
		off, n = off+part, n-part
	}
	return runs
}

// Span is a run of bytes that the CPU does not reach, as on a device or in a file. Unlike a
// Memory it has no state, so any number of operations can share it.
type Span interface {
	Len() int64
	// Memory returns a view for one operation.
	Memory() Memory
}

// Gatherer is a Span that one operation can move together with others.
type Gatherer interface {
	Span
	// Joins reports whether Gather can take other along with this one.
	Joins(other Span) bool
	// Gather returns the spans, of which this is the first, as one. It is called once for
	// a prepared batch, so it can work out whatever its views will share.
	Gather(spans []Span) Span
}

// Selector is Memory that moves many Ranges of itself faster than a Selection would.
type Selector interface {
	// Select returns them for one operation. It does not keep the list.
	Select(Ranges) Memory
}

// Memory returns s, or the same bytes as Of itself selects them.
func (s *Selection) Memory() Memory {
	if of, ok := s.Of.Indirect.(Selector); ok {
		return of.Select(s.Ranges)
	}
	return s
}

// Queued is a Span that earlier work in some queue, such as a device's stream, may be using.
type Queued interface {
	// Queue returns a value that is equal for the Spans of one queue.
	Queue() any
	// Mark returns the work that is in the queue now. It needs no lock.
	Mark() Ordered
	// MemoryAfter is Span.Memory for an operation that comes after a Mark of the queue's.
	MemoryAfter(Ordered) Memory
}
