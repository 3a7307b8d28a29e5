package shm

import (
	"sync/atomic"
	"unsafe"
)

// Sizes trade resident memory for how far a writer can run ahead. A piece is
// small enough for the two copies of a large message to overlap early, and large
// enough for its slot not to matter.
const (
	lineSize  = 64
	slotCount = 256
	bodySize  = lineSize - 8
	maxInline = bodySize + 4*lineSize
	dataSize  = 4 << 20 // of which a writer uses as much as it likes
	pieceSize = 32 << 10
	maxFrame  = 64<<10 + 128
)

// shared is the layout of the memfd, after the page that mem.Segment keeps. Side
// 0 is the dialler. Each side writes its own entry of each array.
type shared struct {
	sides [2]side
	_     [4096 - 2*unsafe.Sizeof(side{})]byte
	slots [2][slotCount]slot
	data  [2][dataSize]byte
}

// side holds one end's words, apart by how often they change. The gaps allow for
// processors that fetch lines in pairs.
type side struct {
	state    atomic.Uint64 // a doorbell state; the peer changes it to rung
	_        [2*lineSize - 8]byte
	consumed atomic.Uint64 // how many of the peer's slots this side is done with
	_        [2*lineSize - 8]byte
	retracts atomic.Uint64
	cookieAt atomic.Uint64 // where this process keeps cookie in its private memory
	cookie   atomic.Uint64
	pulling  atomic.Uint64 // 1 while this side copies out of the peer's device memory
	_        [2*lineSize - 32]byte
}

// slot is one cache line, so a small frame arrives together with the word that
// the reader polls.
type slot struct {
	// header is the low 32 bits of the slot's number, counting from 1, then 24
	// bits of length, then a kind.
	header atomic.Uint64
	// body is an inline frame, which may run on over the whole of the next slots; or
	// the offset of the bytes in the data area, and for a piece its transfer's id.
	body [bodySize]byte
}

// restOf returns how many further slots an inline frame of n bytes takes.
func restOf(n int) uint64 { return uint64(n+lineSize-bodySize-1) / lineSize }

// inline returns the frame of n bytes that starts after that many slots.
func inline(ring *[slotCount]slot, after uint64, n int) []byte {
	return (*[slotCount * lineSize]byte)(unsafe.Pointer(ring))[after%slotCount*lineSize+lineSize-bodySize:][:n]
}

const (
	inlineFrame = iota
	longFrame
	piece
)

func headerOf(number uint64, n, kind int) uint64 {
	return uint64(uint32(number)) | uint64(n)<<32 | uint64(kind)<<56
}

const sharedSize = int(unsafe.Sizeof(shared{}))

// sharedAt views a mapping, which is aligned to a page and outside the Go heap.
func sharedAt(mapping []byte) *shared { return (*shared)(unsafe.Pointer(&mapping[:sharedSize][0])) }
