package shm

// A line that the reader has read must be won back before it can be written, which
// takes as long as the reader's fetching it. So the writer guesses that it will next
// send what it last sent, and stores a byte in those lines while it has time. Only
// free lines are claimed, and never a slot's header. A prefetch does not serve: on
// Zen 4 even PREFETCHW leaves a shared line shared.

// Claiming more than this gains nothing.
const (
	claimStride = 8 // slots
	claimBurst  = 32
	claimBytes  = 16<<10 + 128
)

type claims struct {
	claimed  uint64 // the slots up to this one have been
	restedAt uint64 // written, at the last empty poll
	restTail uint32 // and dataTail
}

// claimSlots claims the slots that would be published as from+1 to end.
func (c *conn) claimSlots(from, end uint64) {
	if end-c.freed > slotCount {
		c.reclaim()
	}
	for i := from; i < min(end, c.freed+slotCount); i++ {
		c.out[i%slotCount].body[0] = 0
	}
}

// claimAhead runs ahead of a burst. Stores this close together wait for their lines
// at the same time, and those of one message after another do not.
func (c *conn) claimAhead() {
	from := max(c.claimed, c.written+claimStride)
	c.claimed = from + claimStride
	c.claimSlots(from, c.claimed)
}

// claimAtRest prepares for as much as was written since the last rest.
func (c *conn) claimAtRest() {
	slots, bytes := c.written-c.restedAt, min(c.dataTail-c.restTail, claimBytes)
	c.restedAt, c.restTail = c.written, c.dataTail
	if slots > 1 { // the first is the one that the peer polls
		from := max(c.claimed, c.written+1)
		c.claimed = max(from, c.written+min(slots, claimBurst))
		c.claimSlots(from, c.claimed)
	}
	if bytes == 0 || c.NonTemporal() || !c.touched || !c.hasRoom(c.dataTail+bytes) {
		return
	}
	for at := uint32(0); at < bytes; at += lineSize {
		c.outData[(c.dataTail+at)&(c.span-1)] = 0
	}
}
