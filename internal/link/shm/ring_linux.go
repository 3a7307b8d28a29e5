package shm

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// conn is one end of the link.
type conn struct {
	me, peer *side
	awake    bool

	out      *[slotCount]slot
	written  uint64    // slots published
	freed    uint64    // slots that the peer had consumed when we last looked
	reserved uint64    // the header that Commit stores
	long     [2]uint64 // and the body, of a record in the data area

	in       *[slotCount]slot
	inData   *[dataSize]byte
	consumed uint64
	answered uint64 // written, at the last arrival

	claims
	area
	doorbell
	puller
	segment *mem.Segment
	tails   [slotCount]uint32 // dataTail as each slot left it
}

// One Poll takes so many slots, so that other peers get a turn. A long record
// counts as several.
const (
	batchSlots   = 64
	bytesPerSlot = 4 << 10
)

func (c *conn) Start(func()) link.Traits {
	return link.Traits{Path: "shm", Fd: c.fd, MaxFrame: maxFrame, Memory: true, Guarded: true, Unlocked: true}
}

func (c *conn) Reserve(n int) []byte {
	if !c.fitsInline(n) {
		return c.reserveData(n, longFrame, 0)
	}
	c.reserved = headerOf(c.written+1, n, inlineFrame)
	return inline(c.out, c.written, n)
}

// fitsInline reports whether the next slots can take a frame of n bytes.
func (c *conn) fitsInline(n int) bool {
	if n > maxInline {
		return false
	}
	rest := restOf(n)
	if c.written%slotCount+rest >= slotCount {
		return false
	}
	for c.written+rest-c.freed >= slotCount {
		if !c.reclaim() {
			return false
		}
	}
	return true
}

// reclaim takes back what the peer has consumed, and reports whether there was any.
func (c *conn) reclaim() bool {
	freed := c.peer.consumed.Load()
	if freed-c.freed-1 >= c.written-c.freed { // nothing new, or nonsense
		return false
	}
	c.freed, c.dataHead = freed, c.tails[(freed-1)%slotCount]
	return true
}

func (c *conn) Commit() {
	s := &c.out[c.written%slotCount]
	if c.reserved>>56 == inlineFrame {
		c.written += restOf(int(c.reserved >> 32))
	} else { // written late, so that the line moves only once
		link.PutHead(s.body[:], c.long[0], c.long[1])
	}
	if !c.awake {
		c.rouse()
	}
	if c.publish(s, c.reserved) {
		c.ring()
	}
}

// publish shows a record to the peer, and reports whether that may want its bell.
// written counts all of its slots but one.
func (c *conn) publish(s *slot, header uint64) bool {
	mem.RaceSync()
	mem.Release(&s.header, header)
	c.tails[c.written%slotCount] = c.dataTail
	c.written++
	return c.peer.state.Load() >= armed
}

func (c *conn) Post(first, second uint64, payload []byte) bool {
	n := link.PostHead + len(payload)
	if n > bodySize || c.written-c.freed == slotCount || !c.awake {
		return c.postReserved(first, second, payload)
	}
	s := &c.out[c.written%slotCount]
	mem.CopyShort(s.body[link.PostHead:], payload)
	link.PutHead(s.body[:], first, second)
	if c.publish(s, headerOf(c.written+1, n, inlineFrame)) {
		c.ring()
	}
	if c.claimed <= c.written+claimStride && c.written-c.answered > claimStride/2 {
		c.claimAhead()
	}
	return true
}

func (c *conn) postReserved(first, second uint64, payload []byte) bool {
	frame := c.Reserve(link.PostHead + len(payload))
	if frame == nil {
		return false
	}
	const start = bodySize - link.PostHead
	if c.reserved>>56 == inlineFrame && len(payload) > start { // the line that the peer polls comes last
		copy(frame[bodySize:], payload[start:])
		copy(frame[link.PostHead:], payload[:start])
	} else {
		c.Fill(frame[link.PostHead:], payload)
	}
	link.PutHead(frame, first, second)
	c.Commit()
	if c.reserved>>56 == inlineFrame && c.claimed <= c.written+claimStride && c.written-c.answered > claimStride {
		c.claimAhead()
	}
	return true
}

// Stream publishes nothing if data faults. The next record then frees the room as well.
func (c *conn) Stream(id uint64, data []byte) int {
	room := c.reserveData(min(len(data), pieceSize), piece, id)
	if room != nil {
		c.Fill(room, data[:len(room)])
		c.Commit()
	}
	return len(room)
}

func (*conn) Flush() {}

func (c *conn) Poll(r link.Receiver, ready bool) (bool, error) {
	if ready {
		c.readSocket()
	}
	if !c.awake {
		c.rouse()
	}
	if !c.arrived() {
		if c.restedAt != c.written {
			c.claimAtRest()
		}
		return false, c.ended // set before the look at the ring, so nothing is left in it
	}
	// What answers our last write is mostly alone, and the line of the next slot
	// may be with the writer: the wait for it would hold up our own answer.
	left := batchSlots
	if c.answered != c.written && !ready {
		c.answered, left = c.written, 1
	}
	for {
		mem.RaceSync()
		s := &c.in[c.consumed%slotCount]
		var err error
		if n := s.header.Load() >> 32; n <= bodySize { // the kind is 0
			err = r.Frame(s.body[:n])
			c.consumed++
		} else if n <= maxInline {
			err = c.deliverInline(r, int(n))
		} else {
			left -= int(n&0xffffff) / bytesPerSlot
			err = c.deliverLong(r, s, int(n&0xffffff), int(n>>24))
			c.consumed++
			c.publishConsumed()
		}
		if err != nil {
			return true, err
		}
		left--
		if left <= 0 || !c.arrived() {
			break
		}
	}
	c.publishConsumed()
	return true, nil
}

// deliverInline hands over a frame of several slots.
func (c *conn) deliverInline(r link.Receiver, n int) error {
	rest := restOf(n)
	if c.consumed%slotCount+rest >= slotCount {
		return fmt.Errorf("%w: its ring holds a frame of %d bytes that runs past the last slot", fault.Protocol, n)
	}
	err := r.Frame(inline(c.in, c.consumed, n))
	c.consumed++
	for range rest {
		// Bytes of the frame lie where a header will, and must not pass for it.
		if h := &c.in[c.consumed%slotCount].header; uint32(h.Load()) == uint32(c.consumed+1+slotCount) {
			h.Store(uint64(uint32(c.consumed + 1)))
		}
		c.consumed++
	}
	return err
}

// arrived reports whether the next slot is published.
func (c *conn) arrived() bool {
	return uint32(c.in[c.consumed%slotCount].header.Load()) == uint32(c.consumed+1)
}

func (c *conn) publishConsumed() {
	mem.Release(&c.me.consumed, c.consumed)
	if c.peer.state.Load() == armedForRoom {
		c.ring()
	}
}

func (c *conn) deliverLong(r link.Receiver, s *slot, n, kind int) error {
	start := binary.LittleEndian.Uint64(s.body[:])
	if n == 0 || start > dataSize || uint64(n) > dataSize-start || kind != piece && (kind != longFrame || n > maxFrame) {
		return fmt.Errorf("%w: its ring holds a record of kind %d with %d bytes at offset %d", fault.Protocol, kind, n, start)
	}
	bytes := c.inData[start:][:n]
	if kind == longFrame {
		return r.Frame(bytes)
	}
	id := binary.LittleEndian.Uint64(s.body[8:])
	err := link.Land(r, id, bytes)
	c.timePiece(id, n)
	return err
}

func (c *conn) Health() link.Health {
	if c.pid != 0 {
		return link.Health{}
	}
	return link.Health{Detour: "large messages from the peer are copied twice, through the ring: it is in another PID namespace, " +
		"or process_vm_readv is forbidden (another user, kernel.yama.ptrace_scope, seccomp)"}
}

// Reached is always true: the peer's mapping keeps the ring alive.
func (*conn) Reached(link.Stage) bool { return true }

func (c *conn) Close() error {
	if c.segment == nil {
		return nil
	}
	c.me.retracts.Add(1)
	c.narrow()
	c.closeSocket()
	if c.courier != nil {
		c.courier.Close()
	}
	c.segment.Close()
	c.segment, c.ended = nil, io.ErrClosedPipe
	return nil
}
