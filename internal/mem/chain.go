package mem

import "cmp"

// Chain is Buffers of any kinds, read or written as one. Each must be Divisible or the host's.
type Chain struct {
	parts []Buffer
	total int64
	index int   // the part that the last window lay in, which alone may hold a staging buffer
	start int64 // its offset
	err   error // the first failure to settle a part since the last Settle
}

// NewChain returns the concatenation of parts, and keeps the list.
func NewChain(parts []Buffer) *Chain {
	c := &Chain{parts: parts}
	for i := range parts {
		c.total += parts[i].Len()
	}
	return c
}

// Len implements Memory.
func (c *Chain) Len() int64 { return c.total }

// seek returns the part that holds off, the offset in it, and how many of n bytes it has.
func (c *Chain) seek(off, n int64) (*Buffer, int64, int64) {
	last := c.index
	if off < c.start {
		c.index, c.start = 0, 0
	}
	for off >= c.start+c.parts[c.index].Len() {
		c.start += c.parts[c.index].Len()
		c.index++
	}
	if c.index != last {
		c.err = cmp.Or(c.err, c.parts[last].Settle())
	}
	part := &c.parts[c.index]
	return part, off - c.start, min(n, c.start+part.Len()-off)
}

// Source implements Memory.
func (c *Chain) Source(off, n int64) ([]byte, error) {
	part, off, n := c.seek(off, n)
	return part.Source(off, n)
}

// Sink implements Memory.
func (c *Chain) Sink(off, n int64) ([]byte, error) {
	part, off, n := c.seek(off, n)
	return part.Sink(off, n)
}

// Filled implements Memory.
func (c *Chain) Filled(n int) { c.parts[c.index].Filled(n) }

// Settle implements Memory.
func (c *Chain) Settle() error {
	err := c.err
	c.err = nil
	if len(c.parts) == 0 {
		return err
	}
	return cmp.Or(err, c.parts[c.index].Settle())
}

// Part implements Divisible.
func (c *Chain) Part(off, n int64) Memory {
	var parts []Buffer
	for i := range c.parts {
		size := c.parts[i].Len()
		if from, to := max(off, 0), min(off+n, size); from < to {
			part, _ := c.parts[i].Part(from, to-from)
			parts = append(parts, part)
		}
		off -= size
	}
	return NewChain(parts)
}
