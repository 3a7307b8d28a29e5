//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
)

// A packet starts with its receiver's token, its number, how many packets its sender
// has read, and how often that has abandoned reads. One with nothing more has no number of its own.
const headerSize = 32

// chase is how long a pipe stays awake after it last moved, if the provider has
// packets on their way. They need polling, and the progress goroutine's polls are a millisecond apart.
const chase = 200 * time.Microsecond

// pipe is a stream.Pipe to one peer. Its counts are of packets.
type pipe struct {
	port       *Port
	route      *route
	token      uint64 // in packets to us
	peerToken  uint64
	packetSize int
	window     uint64 // in packets
	err        error  // reported after all that has arrived

	sent, peerHas, peerRead uint64
	inFlight                uint64 // sends that the provider has not ended
	completed               uint64 // the provider has ended the sends of this many
	mark                    link.Mark
	swallowed               bool // a Write came after the failure
	wanting                 bool // the last Write was short
	refused                 bool // and the provider was the cause
	draining, handingOff    bool // Reached has said no, for each stage

	inbox         []fi.Arrival // as long as the window
	offset        int          // into the packet that is being read
	arrived, read uint64       // in order
	told          uint64       // how many the peer has been told are read
	expected      uint64       // how many the peer has said that it sent

	wake            func()
	armed, notified bool
	chased          uint64 // a sum of counts, at chasedAt
	chasedAt        time.Time
	signalling
	progressState
	rmaPeer
	origin
	target
}

func (p *pipe) Start(wake func()) link.Traits {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	p.wake = wake
	p.notify()
	return link.Traits{Fd: -1, Striped: p.reads != fi.NoReads}
}

// handedOff comes only while a question stands, or to begin one.
func (p *pipe) handedOff() bool {
	if p.inFlight == 0 && p.err == nil { // sends complete in any order
		p.completed = p.sent
	}
	return p.mark.Passed(p.sent, max(p.completed, p.peerHas))
}

func (p *pipe) readable() bool { return p.read < p.arrived || p.err != nil }
func (p *pipe) hasRoom() bool  { return p.sent-p.peerRead < p.window }

// notify wakes the owner, if it has something to do.
func (p *pipe) notify() {
	if p.readable() || p.wanting && p.hasRoom() || p.draining && p.peerHas == p.sent || p.handingOff && p.handedOff() || p.pullsDue() {
		p.wakeOwner()
	}
}

func (p *pipe) wakeOwner() {
	if !p.notified && p.wake != nil {
		p.notified = true
		p.wake()
	}
}

func (p *pipe) fail(err error) {
	if p.err == nil {
		p.err = err
		p.wakeOwner()
	}
}

func (p *pipe) Write(a, b []byte) int {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	total, done := len(a)+len(b), 0
	p.refused = false
	for done < total && p.hasRoom() && p.err == nil {
		p.refused = p.port.endpoint.Singly && p.route.sending > 0
		if p.refused {
			break
		}
		n, err := p.transmit(a[min(done, len(a)):], b[max(done-len(a), 0):])
		p.refused = errors.Is(err, fi.ErrBusy)
		if p.refused {
			break
		}
		if err != nil {
			p.fail(err)
			break
		}
		p.sent++
		done += n
	}
	if p.err != nil {
		p.swallowed = true
		return total
	}
	p.wanting = done < total
	if done > 0 && p.peerAsleep {
		p.ring()
	}
	p.schedule(done > 0)
	return done
}

// transmit sends one packet, with what fits of a and then b.
func (p *pipe) transmit(a, b []byte) (int, error) {
	e := p.port.endpoint
	buffer, err := e.Take()
	if err != nil {
		return 0, err
	}
	packet := buffer.Bytes[:p.packetSize]
	binary.LittleEndian.PutUint64(packet, p.peerToken)
	binary.LittleEndian.PutUint64(packet[8:], p.sent)
	binary.LittleEndian.PutUint64(packet[16:], p.read)
	binary.LittleEndian.PutUint64(packet[24:], p.abandoned)
	n := copy(packet[headerSize:], a)
	n += copy(packet[headerSize+n:], b)
	buffer.Done = p
	if n == 0 {
		buffer.Done = (*dispensable)(p)
	}
	p.route.users++
	p.route.sending++
	p.inFlight++
	if err := e.Send(buffer, headerSize+n, p.route.address); err != nil {
		p.Sent(nil)
		return 0, err
	}
	p.told = p.read
	return n, nil
}

// Sent implements fi.Sender.
func (p *pipe) Sent(err error) {
	p.inFlight--
	p.route.sending--
	p.port.leave(p.route)
	if err != nil {
		p.fail(err)
	}
	if p.handingOff && p.armed && p.handedOff() {
		p.wakeOwner()
	}
}

// dispensable is the Sender of a packet with no data. It may well find its peer closed.
type dispensable pipe

func (p *dispensable) Sent(error) { (*pipe)(p).Sent(nil) }

// take files a packet, which may have overtaken others.
func (p *pipe) take(a fi.Arrival) {
	number, read := binary.LittleEndian.Uint64(a.Bytes[8:]), binary.LittleEndian.Uint64(a.Bytes[16:])
	p.heard = true
	p.learn(read, read)
	p.onAbandoned(binary.LittleEndian.Uint64(a.Bytes[24:]))
	p.onPrompt()
	p.schedule(true)
	switch slot := &p.inbox[number%p.window]; {
	case a.Len == headerSize || p.err != nil:
		p.port.endpoint.Release(a.Buffer)
	case number-p.read >= p.window || slot.Buffer != nil:
		p.port.endpoint.Release(a.Buffer)
		p.fail(fmt.Errorf("%w: packet %d is repeated, or outside the %d from %d", fault.Protocol, number, p.window, p.read))
	default:
		*slot = a
		for p.arrived-p.read < p.window && p.inbox[p.arrived%p.window].Buffer != nil {
			p.arrived++
		}
	}
}

// learn takes the peer's word on how many of our packets it has, and has read.
func (p *pipe) learn(has, read uint64) {
	if has > p.sent || read > has {
		p.fail(fmt.Errorf("%w: it claims to have %d packets and to have read %d, of %d sent", fault.Protocol, has, read, p.sent))
		return
	}
	p.peerHas, p.peerRead = max(p.peerHas, has), max(p.peerRead, read)
}

func (p *pipe) Read(a, b []byte) (int, error) {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	p.notified, p.port.polled = false, true
	p.handingOff, p.draining = false, p.draining && p.peerHas < p.sent
	p.setArmed(false)
	if p.read == p.arrived {
		p.port.progress(p)
		if p.read == p.arrived {
			return 0, p.err
		}
	}
	n := p.copyOut(a)
	n += p.copyOut(b)
	if p.read-p.told >= p.window/2 && p.err == nil {
		p.giveCredit()
	}
	return n, nil
}

func (p *pipe) copyOut(to []byte) (n int) {
	for n < len(to) && p.read < p.arrived {
		packet := &p.inbox[p.read%p.window]
		copied := copy(to[n:], packet.Bytes[headerSize+p.offset:packet.Len])
		n += copied
		p.offset += copied
		if headerSize+p.offset == packet.Len {
			p.port.endpoint.Release(packet.Buffer)
			*packet, p.offset = fi.Arrival{}, 0
			p.read++
		}
	}
	return n
}

func (p *pipe) giveCredit() {
	if !p.peerAsleep {
		if _, err := p.transmit(nil, nil); err == nil {
			return
		}
	}
	p.ring()
}

// Buffered is false, since the progress goroutine wakes a pipe that has more.
func (p *pipe) Buffered() bool { return false }

func (p *pipe) Arm(room bool) link.Wait {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	if p.readable() || room && p.hasRoom() && !p.refused || p.handingOff && p.handedOff() || p.chasing() || p.pullsDue() {
		return link.Wait{}
	}
	// While another pipe is polled, it finds our packets and no ring is needed.
	p.setArmed(true)
	if p.port.awake == 0 {
		for _, each := range p.port.active {
			each.requestRing()
		}
	}
	return link.Wait{After: link.Forever}
}

func (p *pipe) chasing() bool {
	limit := chase
	if len(p.pulls) > 0 || p.serves() {
		limit = readChase
	} else if !p.refused && p.inFlight == 0 && p.expected <= p.arrived {
		return false
	}
	if moves := p.sent + p.arrived + p.expected - p.inFlight + p.readsEnded + p.prompts; moves != p.chased {
		p.chased, p.chasedAt = moves, time.Now()
	}
	return time.Since(p.chasedAt) < limit
}

func (p *pipe) setArmed(armed bool) {
	if armed && !p.armed {
		p.port.awake--
	} else if !armed && p.armed {
		p.port.awake++
	}
	p.armed = armed
}

// Reached counts a packet as handed off once the provider has completed it, and as
// arrived once the peer's process has it. A completion proves less.
func (p *pipe) Reached(stage link.Stage) bool {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	if stage == link.HandedOff {
		p.handingOff = !p.handedOff()
		return p.mark.Answer(!p.handingOff && !p.swallowed)
	}
	was := p.draining
	p.draining = p.peerHas < p.sent
	if p.draining && !was {
		p.ping()
	}
	return !p.draining && !p.swallowed
}

func (p *pipe) Health() link.Health { return link.Health{Fetched: p.fetched.Load()} }

func (p *pipe) Close() error {
	port := p.port
	port.mu.Lock()
	p.wake = nil
	p.closeRMA()
	if p.sent+p.arrived > 0 {
		p.signal(kindPong) // so that the peer knows which of its packets have arrived
	}
	p.fail(fault.Closed)
	p.setArmed(true)
	delete(port.pipes, p.token)
	port.closedAt = time.Now()
	p.schedule(true)
	for i := range p.inbox {
		if p.inbox[i].Buffer != nil {
			port.endpoint.Release(p.inbox[i].Buffer)
		}
	}
	p.inbox, p.arrived = nil, p.read
	if p.route != nil {
		port.leave(p.route)
	}
	port.mu.Unlock()
	err := p.control.Close()
	p.serving.Wait()
	port.Release()
	return err
}
