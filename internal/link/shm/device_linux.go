package shm

import (
	"encoding/binary"
	"runtime"
	"time"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// Device memory is always pulled, by the device's own copy out of the sender's
// allocation. That copy may go straight into a region, where a check afterwards
// would come too late, and the sender may free the memory once it has retracted.
// So the receiver raises a flag around each piece, and Retract waits for it.
const (
	deviceTicketSize = 8 + hmem.TicketSize
	_                = uint(link.MaxTicket - deviceTicketSize)
	// pullPatience bounds that wait, for a peer that is stopped or has died.
	pullPatience = time.Second
)

func (c *conn) offerDevice(ticket []byte, src mem.Buffer) []byte {
	offer := hmem.Offer(binary.LittleEndian.AppendUint64(ticket, c.me.retracts.Load()), src)
	if len(offer)-len(ticket) != deviceTicketSize {
		return ticket
	}
	c.offeredDevice = true
	return offer
}

func (c *conn) pullDevice(dst mem.Buffer, off, end int64, ticket []byte) (n int64) {
	retracts := binary.LittleEndian.Uint64(ticket)
	if c.peer.retracts.Load() != retracts {
		return 0
	}
	pull, ok := hmem.Open(dst, end, ticket[8:], c.sameProcess)
	if !ok {
		return 0
	}
	defer pull.Close()
	if c.me.pulling.Store(1); c.peer.retracts.Load() == retracts {
		n = pull.Copy(off)
	}
	if c.me.pulling.Store(0); c.peer.retracts.Load() != retracts {
		return 0
	}
	return n
}

// awaitPull returns when the peer has finished the piece that it is pulling.
func (c *conn) awaitPull() {
	for start := time.Now(); c.peer.pulling.Load() != 0 && c.ended == nil; {
		switch waited := time.Since(start); {
		case waited > pullPatience:
			c.peer.pulling.Store(0) // so that the next Retract does not wait as long again
		case waited > time.Millisecond:
			time.Sleep(100 * time.Microsecond)
		default:
			runtime.Gosched()
		}
	}
}
