// Package spool keeps the part of a byte stream that a reliable link may have
// to send again, or that has arrived out of order.
package spool

import "sync"

// pageSize trades the memory held for one small message against the length of
// the pieces in which bulk data moves.
const pageSize = 128 << 10

type page [pageSize]byte

var pool = sync.Pool{New: func() any { return new(page) }}

// Buffer is a sliding window on a stream, addressed by stream offset. It holds
// memory only where it holds bytes. The zero value is empty, at offset 0.
//
// No offset may lie below the last Release, and the caller bounds how far above.
type Buffer struct {
	start uint64  // the offset of pages[0][0]
	end   uint64  // no byte at or past this offset has been lent
	pages []*page // nil where nothing was written
}

// Span returns the memory for the n > 0 bytes at off, or for a leading part of
// them. Bytes that were never written hold another stream's leftovers.
func (b *Buffer) Span(off uint64, n int) []byte {
	index, at := int((off-b.start)/pageSize), int((off-b.start)%pageSize)
	for index >= len(b.pages) {
		b.pages = append(b.pages, nil)
	}
	if b.pages[index] == nil {
		b.pages[index] = pool.Get().(*page)
	}
	n = min(n, pageSize-at)
	b.end = max(b.end, off+uint64(n))
	return b.pages[index][at : at+n]
}

// Store copies src to off.
func (b *Buffer) Store(src []byte, off uint64) {
	for len(src) > 0 {
		n := copy(b.Span(off, len(src)), src)
		src, off = src[n:], off+uint64(n)
	}
}

// Load fills dst from off.
func (b *Buffer) Load(dst []byte, off uint64) {
	for len(dst) > 0 {
		n := copy(dst, b.Span(off, len(dst)))
		dst, off = dst[n:], off+uint64(n)
	}
}

// Release forgets the bytes below off.
func (b *Buffer) Release(off uint64) {
	if off >= b.end {
		b.drop(len(b.pages))
		b.start, b.end = off, off
	} else if n := (off - b.start) / pageSize; n > 0 {
		b.drop(int(n))
		b.start += n * pageSize
	}
}

// Free forgets every byte.
func (b *Buffer) Free() { b.Release(b.end) }

func (b *Buffer) drop(n int) {
	for _, p := range b.pages[:n] {
		if p != nil {
			pool.Put(p)
		}
	}
	kept := copy(b.pages, b.pages[n:])
	clear(b.pages[kept:])
	b.pages = b.pages[:kept]
}
