package mem

// Scattered is Memory that is several runs of the host's, which can be used where they lie.
type Scattered interface {
	// AppendRuns appends those that hold the n bytes at off. It is safe from any goroutine,
	// also during the Memory's other calls.
	AppendRuns(runs [][]byte, off, n int64) [][]byte
}

// InPlace reports whether b has AppendRuns.
func (b *Buffer) InPlace() bool {
	if s, ok := b.Indirect.(*Selection); ok {
		return s.Of.InPlace()
	}
	_, scattered := b.Indirect.(Scattered)
	return scattered || b.Indirect == nil
}

// AppendRuns is Scattered.AppendRuns for either kind.
func (b *Buffer) AppendRuns(runs [][]byte, off, n int64) [][]byte {
	if b.Indirect != nil {
		return b.Indirect.(Scattered).AppendRuns(runs, off, n)
	}
	return append(runs, b.Bytes[off:off+n])
}

// AppendRuns implements Scattered.
func (v *Vector) AppendRuns(runs [][]byte, off, n int64) [][]byte {
	for _, part := range v.parts {
		if size := int64(len(part)); off < size && n > 0 {
			runs = append(runs, part[off:min(off+n, size)])
			n -= size - off
		}
		off = max(off-int64(len(part)), 0)
	}
	return runs
}
