package shm

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// A writer goes round the start of its data area. A span longer than a core's own
// cache doubles the bandwidth, because the bytes then pass through the cache that
// the cores share, and not from one core's to the other's. That costs memory, so
// only links that carry much are wide, and only so many of a process's.
const (
	narrowSpan = 256 << 10
	wideSpan   = 2 << 20
	widenAfter = 2 << 20 // bytes
	bulky      = 1 << 10 // the shortest record that counts towards that
	maxWide    = 16
	trimAfter  = time.Second // how long the data area stays resident unused
)

var wideLinks atomic.Int32

// area is the writer's view of its data area.
type area struct {
	outData  *[dataSize]byte
	span     uint32
	dataTail uint32 // bytes handed out, wrapping
	dataHead uint32 // and those given back
	carried  int64  // bytes since the last trim
	touched  bool   // it has pages
	idleTail uint32 // dataTail, since idleAt
	idleAt   time.Duration
	mem.Copier
}

func (c *conn) reserveData(n, kind int, id uint64) []byte {
	if c.span == narrowSpan && c.carried >= widenAfter && !c.widen() {
		return nil
	}
	size := uint32(n+lineSize-1) &^ (lineSize - 1)
	start := c.dataTail
	if at := start & (c.span - 1); at+size > c.span { // a record never wraps
		start += c.span - at
	}
	if c.written-c.freed == slotCount && !c.reclaim() || !c.hasRoom(start+size) {
		return nil
	}
	c.dataTail = start + size
	c.touched = true
	if size >= bulky {
		c.carried += int64(size)
	}
	start &= c.span - 1
	c.reserved, c.long = headerOf(c.written+1, n, kind), [2]uint64{uint64(start), id}
	return c.outData[start:][:n]
}

// hasRoom reports whether the data area is free up to end.
func (c *conn) hasRoom(end uint32) bool {
	for end-c.dataHead > c.span {
		if !c.reclaim() {
			return false
		}
	}
	return true
}

// widen makes the link wide if it may. It returns false if the reader must first
// be done with the narrow span.
func (c *conn) widen() bool {
	if wideLinks.Load() >= maxWide {
		c.carried = 0 // it asks again later
		return true
	}
	if !c.emptied() {
		return false
	}
	wideLinks.Add(1)
	c.span = wideSpan
	_ = unix.Madvise(wholePages(c.outData[:wideSpan]), unix.MADV_POPULATE_WRITE) // or each page faults
	return true
}

// emptied reports whether the reader is done with all that is in the data area.
func (c *conn) emptied() bool {
	c.reclaim()
	return c.dataHead == c.dataTail
}

func (a *area) narrow() {
	if a.span == wideSpan {
		wideLinks.Add(-1)
	}
	a.span, a.carried = narrowSpan, 0
}

// trim gives the data area's pages back to the kernel once it has lain unused,
// and returns when to try again.
func (c *conn) trim() time.Duration {
	if c.idleTail != c.dataTail {
		c.idleTail, c.idleAt = c.dataTail, now()
		return trimAfter
	}
	if now()-c.idleAt < trimAfter || !c.emptied() {
		return trimAfter
	}
	c.narrow()
	c.touched = false
	_ = unix.Madvise(wholePages(c.outData[:]), unix.MADV_REMOVE) // failing costs only memory
	return link.Forever
}
