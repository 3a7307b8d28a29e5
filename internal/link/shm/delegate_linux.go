package shm

import (
	"unsafe"

	"github.com/weft/weft/internal/link"
)

// Each of these fails to compile unless link.Ring describes this ring.
var (
	_ = [1]int{}[slotCount-link.RingSlots]
	_ = [1]int{}[bodySize-link.RingBody]
	_ = [1]int{}[armed-link.RingAsleep]
	_ = [1]int{}[inlineFrame]
	_ = [1]int{}[longFrame<<24-link.RingApart]
	_ = [1]int{}[dataSize-link.RingData]
	_ = [1]int{}[lineSize-link.RingLine]
)

// Delegate implements link.Delegator. A side that is not awake may not publish without a fence.
func (c *conn) Delegate(r *link.Ring) bool {
	if !c.awake || c.ended != nil {
		return false
	}
	if c.written-c.freed > slotCount/2 || c.dataTail-c.dataHead > c.span/2 { // looking costs a cache miss
		c.reclaim()
	}
	r.Out, r.In = uintptr(unsafe.Pointer(c.out)), uintptr(unsafe.Pointer(c.in))
	r.Written, r.Limit, r.Read = c.written, c.freed+slotCount, c.consumed
	at := c.dataTail & (c.span - 1)
	room := min(c.span-at, c.span-(c.dataTail-c.dataHead)) // reserveData does the wrapping
	if c.span == narrowSpan && c.carried >= widenAfter {   // and the widening
		room = 0
	}
	r.OutData, r.InData = uintptr(unsafe.Pointer(c.outData)), uintptr(unsafe.Pointer(c.inData))
	r.DataAt, r.DataLimit = uint64(at), uint64(at+room)
	r.Claimed, r.RestedAt, r.DataRestedAt = c.claimed, c.restedAt, uint64(at-min(c.dataTail-c.restTail, at))
	r.ShownRead, r.PeerState = uintptr(unsafe.Pointer(&c.me.consumed)), uintptr(unsafe.Pointer(&c.peer.state))
	return true
}

// Resume implements link.Delegator.
func (c *conn) Resume(r *link.Ring) (written, read uint64) {
	written, read = r.Written-c.written, r.Read-c.consumed
	for ; c.written != r.Written; c.written++ {
		c.tails[c.written%slotCount] = c.dataTail
	}
	if used := uint32(r.DataAt) - c.dataTail&(c.span-1); used > 0 {
		// Which frames had those bytes is not known, so they are free when the last has been read.
		c.dataTail += used
		c.tails[(c.written-1)%slotCount] = c.dataTail
		c.touched = true
		if uint64(used) >= written*bulky {
			c.carried += int64(used)
		}
	}
	c.claimed, c.restedAt, c.restTail = r.Claimed, r.RestedAt, c.dataTail-uint32(r.DataAt-r.DataRestedAt)
	if written > 0 {
		c.ring()
	}
	if read > 0 {
		c.consumed = r.Read
		c.publishConsumed()
	}
	return written, read
}
