package mem

// Vector is several runs of host memory, read or written as one.
type Vector struct {
	parts [][]byte
	total int64
	index int   // the part that the last window lay in
	start int64 // its offset
}

// Reset makes v the concatenation of parts. It copies the list, not the bytes.
func (v *Vector) Reset(parts [][]byte) {
	clear(v.parts)
	*v = Vector{parts: append(v.parts[:0], parts...)}
	for _, part := range parts {
		v.total += int64(len(part))
	}
}

// Share is Reset with no copy, for parts that hold total bytes. The list must not change,
// so v must not be Reset afterwards.
func (v *Vector) Share(parts [][]byte, total int64) { *v = Vector{parts: parts, total: total} }

// Parts returns the runs. The caller must not change the list.
func (v *Vector) Parts() [][]byte { return v.parts }

// Len implements Memory.
func (v *Vector) Len() int64 { return v.total }

// Source implements Memory.
func (v *Vector) Source(off, n int64) ([]byte, error) {
	if off < v.start {
		v.index, v.start = 0, 0
	}
	for off >= v.start+int64(len(v.parts[v.index])) {
		v.start += int64(len(v.parts[v.index]))
		v.index++
		for i, to := Ahead(v.index, len(v.parts)); i < to; i++ {
			Prefetch(v.parts[i])
		}
	}
	window := v.parts[v.index][off-v.start:]
	return window[:min(n, int64(len(window)))], nil
}

// Sink implements Memory.
func (v *Vector) Sink(off, n int64) ([]byte, error) { return v.Source(off, n) }

// Filled implements Memory.
func (*Vector) Filled(int) {}

// Settle implements Memory.
func (*Vector) Settle() error { return nil }
