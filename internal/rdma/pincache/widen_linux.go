package pincache

import (
	"math/bits"
	"unsafe"
)

// A KV cache is one allocation that is moved in thousands of slices. An entry for each would
// overflow the cache, and every miss is a call into the driver. So once a second slice of
// an aligned block is asked for, the whole block is registered. A lone buffer is not widened,
// which would pin memory to no purpose.

// The blocks trade the time of one registration against their number.
const (
	hostBlock   = 32 << 20
	deviceBlock = 256 << 20
)

// Widen returns the Range to Get in place of r, and whether it is wider. For a device's
// memory, start and end bound the allocation.
func (c *Cache) Widen(r Range, start, end uintptr) (Range, bool) {
	key, block := r.key(), uintptr(deviceBlock)
	if r.Bytes != nil {
		// Of memory that is not Go's, only what the slice can grow into is known to be there.
		start, end = key.start, key.start+uintptr(cap(r.Bytes))
		if base := heapBase(r.Bytes); base != 0 {
			start = base
		}
		block = 1 << (bits.Len64(uint64(min(max(c.limits.Bytes/8, 1), hostBlock))) - 1)
	}
	first, last := key.start&^(block-1), (key.end+block-1)&^(block-1)
	start, end = max(start, first), min(end, last)
	if r.Own || r.Stable || start == key.start && end == key.end || !c.missesBeside(&key, first, last) {
		return r, false
	}
	if r.Bytes != nil {
		if !OnHeap(r.Bytes) && !anonymous(key.start, key.end) { // it is not kept, so every transfer would pin the block
			return r, false
		}
		r.Bytes = unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(&r.Bytes[0]), -int(key.start-start))), end-start)
	}
	r.Address, r.Len = start, int64(end-start)
	return r, true
}

// missesBeside reports whether no entry holds key, but one lies partly between two addresses.
func (c *Cache) missesBeside(key *Entry, first, last uintptr) bool {
	mu.Lock()
	defer mu.Unlock()
	i := c.after(key)
	for _, e := range c.sorted[max(i-1, 0):min(i+1, len(c.sorted))] {
		if e.device == key.device && e.start < last && first < e.end {
			return c.find(key) == nil
		}
	}
	return false
}
