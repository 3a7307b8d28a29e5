package rxd

import (
	"crypto/cipher"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/lossy"
)

const (
	// window bounds the bytes that either side keeps for one direction, and so
	// the speed: one window in each round trip.
	window = 4 << 20

	// The range of packet sizes. safePacket fits every IPv6 path and most tunnels.
	minPacket  = 512
	safePacket = 1200
	maxPacket  = 9000

	never = link.Forever
)

// half is what names and protects the packets of one direction.
type half struct {
	token uint64      // random, so that stale and blindly forged packets miss
	aead  cipher.AEAD // nil if there is no key
}

// setup is what the two sides have agreed, or measured, before the first packet.
type setup struct {
	out, in  half
	rtt      time.Duration // a first guess
	capacity int           // how many bytes can wait in the peer's socket
}

// machine is one end of a connection. Times are durations since any fixed moment.
type machine struct {
	out, in half
	tagLen  int
	nonce   [12]byte
	size    int // of a full packet

	sender   sender
	receiver receiver

	acksSent  uint64 // packets without data, which are numbered apart
	acksSeen  uint64
	parsed    packet
	discarded uint64 // packets that were forged, stale, repeated or malformed
}

func newMachine(s setup, mtu int) *machine {
	m := &machine{out: s.out, in: s.in}
	if s.out.aead != nil {
		m.tagLen = s.out.aead.Overhead()
	}
	m.size = packetSize(mtu)
	m.sender.init(s.rtt, m.size, s.capacity)
	m.receiver.init()
	return m
}

func packetSize(mtu int) int { return min(max(mtu, minPacket), maxPacket) }

// setMTU sets the size of packets from now on. What is sent again is cut anew.
func (m *machine) setMTU(mtu int) {
	m.size = packetSize(mtu)
	m.sender.congestion.cubic.setPacket(m.size)
}

// receive takes a packet, which it may change. Bytes that are next in the stream
// go straight to dst, as far as they fit, and it returns their number.
func (m *machine) receive(now time.Duration, raw, dst []byte) int {
	p := &m.parsed
	if !m.open(raw, p) || p.flags&hasAck != 0 && !m.sender.plausible(&p.ack) ||
		p.flags&hasData != 0 && !m.receiver.Accepts(p.offset, len(p.payload)) {
		m.discarded++
		return 0
	}
	if p.flags&hasAck != 0 {
		m.sender.acknowledge(now, &p.ack)
	}
	if p.flags&hasData == 0 {
		m.acksSeen = p.number + 1
		return 0
	}
	return m.receiver.take(now, p, dst)
}

// open parses raw, and reports whether it is the peer's and new.
func (m *machine) open(raw []byte, p *packet) bool {
	if len(raw) < headerLen || le.Uint64(raw) != m.in.token {
		return false
	}
	word := le.Uint64(raw[8:])
	p.flags, p.number = word&^numberMask, word&numberMask
	if p.flags&hasData != 0 && !m.receiver.seen.fresh(p.number) || p.flags&hasData == 0 && p.number < m.acksSeen {
		return false
	}
	body := raw[headerLen:]
	if m.in.aead != nil {
		le.PutUint64(m.nonce[:], word)
		var err error
		body, err = m.in.aead.Open(body[:0], m.nonce[:], body, raw[:headerLen])
		if err != nil {
			return false
		}
	}
	return p.parseBody(body)
}

// transmit fills buf, of lossy.MaxTrain bytes, with the packets that are due, and
// returns their length. All but the last have m.size bytes.
func (m *machine) transmit(now time.Duration, buf []byte) int {
	m.sender.tick(now)
	n, most := 0, m.trainPackets()
	for count := 0; count < most && m.sender.ready(); count++ {
		length := m.putData(now, buf[n:n+m.size])
		n += length
		if length < m.size {
			break
		}
	}
	if n == 0 && m.receiver.ackAt <= now {
		n = m.seal(buf, hasAck|m.acksSent, headerLen+m.receiver.putAck(now, buf[headerLen:]))
		m.acksSent++
	}
	return n
}

func (m *machine) putData(now time.Duration, buf []byte) int {
	flags, n := uint64(hasData), headerLen
	if m.receiver.ackAt != never {
		flags |= hasAck
		n += m.receiver.putAck(now, buf[n:])
	}
	overhead := n + offsetLen + m.tagLen
	number, bytes := m.sender.next(now, len(buf)-overhead, overhead)
	le.PutUint64(buf[n:], bytes.Start)
	n += offsetLen
	m.sender.Load(buf[n:n+bytes.Len()], bytes.Start)
	return m.seal(buf, flags|number, n+bytes.Len())
}

// seal finishes the packet whose body ends at buf[end], and returns its length.
func (m *machine) seal(buf []byte, word uint64, end int) int {
	le.PutUint64(buf, m.out.token)
	le.PutUint64(buf[8:], word)
	if m.out.aead != nil {
		le.PutUint64(m.nonce[:], word)
		m.out.aead.Seal(buf[headerLen:headerLen], m.nonce[:], buf[headerLen:end], buf[:headerLen])
	}
	return end + m.tagLen
}

// deadline returns when transmit next has work, if no packet comes before.
func (m *machine) deadline() time.Duration { return min(m.receiver.ackAt, m.sender.deadline()) }

// free gives up the memory of both directions. The machine is not used again.
func (m *machine) free() {
	m.sender.Free()
	m.receiver.Free()
}

// trainPackets returns how many packets may leave in one train.
func (m *machine) trainPackets() int {
	return min(max(min(m.sender.congestion.pacer.train(), lossy.MaxTrain)/m.size, 2), lossy.MaxPackets)
}

// trainload returns how many bytes of the stream fill the longest train.
func (m *machine) trainload() int {
	packets := min(lossy.MaxTrain/m.size, lossy.MaxPackets)
	return packets*(m.size-headerLen-offsetLen-m.tagLen) - ackLen
}
