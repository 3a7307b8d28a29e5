//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"sync"

	"github.com/weft/weft/internal/connect/control"
)

// Many providers have nothing to sleep on, and most never report a peer's death. So the
// control channel is the doorbell too, and tells what has arrived.
//
// After the hello, each message but kindRMA is a signal: three counts, of the packets that its sender
// has sent, has and has read.
const (
	kindHello   control.Kind = 1 + iota
	kindAsleep               // I have stopped polling: ring with your next packet
	kindRing                 // packets are on their way
	kindPing                 // take in what has reached you, and answer
	kindPong                 // the answer
	kindHeard                // your first packet has crossed the fabric
	kindRMA                  // see announce
	kindProcess              // see connectShm

	signalSize = 3 * 8
)

// signalling is a pipe's state on its control channel.
type signalling struct {
	control *control.Channel
	serving sync.WaitGroup

	asleep, peerAsleep bool // the next packet comes with a ring
	pinging            bool // a ping is unanswered
	heard, peerHeard   bool // a packet has crossed the fabric
}

func (p *pipe) signal(kind control.Kind) {
	if p.err != nil {
		return
	}
	var b [signalSize]byte
	for i, count := range [...]uint64{p.sent, p.arrived, p.read} {
		binary.LittleEndian.PutUint64(b[8*i:], count)
	}
	p.told = p.read
	p.control.Send(kind, b[:])
}

func (p *pipe) ring() {
	p.peerAsleep = false
	p.signal(kindRing)
}

// requestRing asks for a ring with the next packet, unless one is on its way.
func (p *pipe) requestRing() {
	if !p.asleep && p.expected <= p.arrived {
		p.asleep = true
		p.signal(kindAsleep)
	}
}

// ping has the peer's process take what has reached it, and give its counts.
func (p *pipe) ping() {
	if !p.pinging {
		p.pinging = true
		p.signal(kindPing)
	}
}

// serveControl answers the control channel, and ends the pipe when that ends.
func (p *pipe) serveControl() {
	err := p.control.Serve(func(kind control.Kind, body []byte) error {
		p.port.mu.Lock()
		defer p.port.mu.Unlock()
		if kind == kindRMA {
			return p.onAnnouncement(body)
		}
		if len(body) != signalSize {
			return control.Unexpected(kind, body)
		}
		p.onSignal(kind, body)
		return p.err
	})
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	if p.err == nil {
		p.port.drain() // the peer's last packets come before the news of its end
		p.fail(err)
	}
}

func (p *pipe) onSignal(kind control.Kind, body []byte) {
	count := func(i int) uint64 { return binary.LittleEndian.Uint64(body[8*i:]) }
	has := count(1)
	news := count(0) > p.expected || has > p.peerHas
	p.expected = max(p.expected, count(0))
	p.learn(has, count(2))
	switch kind {
	case kindAsleep:
		p.peerAsleep = true
		if has < p.sent || p.promptCrossed() {
			p.ring()
		}
	case kindRing:
		p.asleep = false
		if p.expected > p.arrived {
			p.wakeOwner()
		}
		p.onPrompt()
		news = news || p.serves()
	case kindPing:
		p.port.drain()
		p.signal(kindPong)
	case kindPong:
		p.onPong()
	case kindHeard:
		p.peerHeard = true
	default:
		p.fail(control.Unexpected(kind, body))
	}
	p.schedule(news)
	if p.armed && !p.refused {
		p.notify()
	}
}
