//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
)

// Packets cost a large transfer a copy on each side. So the side that is to get the bytes, the
// origin, reads them by fi_read out of a window that the target has opened on them.
//
// But a read cannot be cancelled. It may land long after its receive has ended, a software provider
// goes on sending from a buffer whose registration has closed, and a read that fails may end the
// connection. Only closing the endpoint stops all that. So reads have an endpoint of their own,
// the RMA endpoint, which carries no packet and can be closed at any moment. What was under way on
// it then starts again in packets, and another is opened in the background. It is closed when:
//
//   - a window closes that the peer may still be reading;
//   - a copy is stopped, and its reads do not end within a moment;
//   - reads have stalled.
//
// shm needs none of this, since its reads end within the call. They use the endpoint of the packets.

const (
	// grace is how long a cancel waits for the reads in flight, rather than abandon them.
	grace = 3 * time.Millisecond
	// A new RMA endpoint is opened after at least reopenAfter, and after reopenFactor times
	// what the last took to open and close. So a program that keeps cancelling loses little to it.
	// On a busy host that would be many seconds, for all peers, so it is within reopenWithin.
	reopenAfter  = 100 * time.Millisecond
	reopenWithin = 2 * time.Second
	reopenFactor = 10
	// retryAfter follows a failure to open one.
	retryAfter = time.Minute
)

// conn is a link.Conn and a link.Direct.
type conn struct {
	link.Conn
	pipe *pipe
}

// rmaEndpoint is an RMA endpoint.
type rmaEndpoint struct {
	*fi.Endpoint
	addresses
	words
	number uint64 // among its Port's, from 1
	flying int    // reads
	cost   time.Duration
}

// rmaState is a Port's part in this.
type rmaState struct {
	rma       *rmaEndpoint // nil until one is wanted, and after it was closed
	rmaOpened uint64
	rmaDue    time.Time // when the next may be opened
	rmaComing bool
	rmaOpener sync.WaitGroup
}

// rmaPeer is what a pipe knows of the two RMA endpoints.
type rmaPeer struct {
	reads       fi.Reads
	announced   uint64 // the number of ours that the peer has been told, or 0
	wantsRMA    bool   // it is to be told of the next
	peerRMA     uint64 // the number of the peer's, or 0
	peerRMAName []byte
	rmaRoute    *route // to that, in ours; nil until it is read from
}

// readsFor returns how a peer is read. efa reaches one on its own host through libfabric's shm,
// where closing an endpoint does not stop the peer's process.
func (p *Port) readsFor(ch *control.Channel) fi.Reads {
	if p.endpoint.Offer.Core() == "efa" && onThisHost(ch) {
		return fi.NoReads
	}
	return p.endpoint.Reads
}

func onThisHost(ch *control.Channel) bool {
	return ch.Local.WithZone("") == ch.Remote.WithZone("") || ch.Remote.IsLoopback()
}

// needRMA returns the RMA endpoint. If there is none, it has one opened for later transfers.
func (p *Port) needRMA() *rmaEndpoint {
	switch {
	case p.rma != nil || p.rmaComing:
	case p.endpoint.Reads == fi.ByKernel:
		p.rma = &rmaEndpoint{Endpoint: p.endpoint}
	case time.Now().After(p.rmaDue):
		p.rmaComing = true
		p.rmaOpener.Go(p.openRMA)
	}
	return p.rma
}

// openRMA runs without the lock, since opening may take a second.
func (p *Port) openRMA() {
	began := time.Now()
	e, err := fi.Open(p.endpoint.Offer, 0)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rmaComing = false
	if err != nil { // as when the adapter has no context left
		p.rmaDue = time.Now().Add(retryAfter)
		return
	}
	p.rmaOpened++
	p.rma = &rmaEndpoint{Endpoint: e, number: p.rmaOpened, cost: time.Since(began)}
	for _, each := range p.pipes {
		if each.wantsRMA {
			each.announce(p.rma.number, e.Name)
		}
	}
}

// announce sends a kindRMA: the number of our RMA endpoint (8 bytes) and its name on the fabric,
// or 0 to say that it has closed.
func (p *pipe) announce(number uint64, name []byte) {
	if p.announced != number && p.err == nil {
		p.announced, p.wantsRMA = number, false
		p.control.Send(kindRMA, append(binary.LittleEndian.AppendUint64(nil, number), name...))
	}
}

// awaitRMA has the peer told of our next RMA endpoint. If that is being opened, a kindRMA of 0 and one
// more byte has the peer open its own meanwhile.
func (p *pipe) awaitRMA() {
	if !p.wantsRMA && p.port.rmaComing {
		p.control.Send(kindRMA, make([]byte, 8+1))
	}
	p.wantsRMA = true
}

func (p *pipe) onAnnouncement(body []byte) error {
	if len(body) < 8 || len(body) > 8+fi.MaxName || p.reads == fi.ByKernel {
		return control.Unexpected(kindRMA, body)
	}
	if p.err != nil {
		return p.err
	}
	p.leaveRMARoute()
	p.peerRMA, p.peerRMAName = binary.LittleEndian.Uint64(body), slices.Clone(body[8:])
	p.endPulls()
	if len(body) > 8 && p.reads != fi.NoReads {
		p.port.needRMA()
	}
	return nil
}

func (p *pipe) leaveRMARoute() {
	if p.rmaRoute != nil {
		p.port.rma.leave(p.rmaRoute)
		p.rmaRoute = nil
	}
}

// progressRMA drives an RMA endpoint that is not also the endpoint of the packets.
func (p *Port) progressRMA() bool {
	if p.rma == nil || p.rma.Endpoint == p.endpoint {
		return false
	}
	_, moved, err := p.rma.Poll()
	if err != nil {
		p.abandonRMA()
	}
	return moved
}

// settle drives the RMA endpoint until done reports true, or for the grace.
func (p *Port) settle(done func() bool) {
	for began := time.Now(); p.rma != nil && !done() && time.Since(began) < grace; {
		p.progressRMA()
	}
}

// resetRMA closes the RMA endpoint. Each peer whose reads are abandoned has to close its own in
// turn, so those that are about to end get the time to.
func (p *Port) resetRMA() {
	p.settle(func() bool { return p.rma.flying == 0 })
	p.abandonRMA()
}

// abandonRMA closes the RMA endpoint at once. Nothing of it touches a program's memory afterwards.
func (p *Port) abandonRMA() {
	r, began := p.rma, time.Now()
	if r == nil {
		return
	}
	p.rma = nil
	r.Close()
	for _, each := range p.pipes {
		each.rmaRoute = nil
		each.abandonPulls()
		each.announce(0, nil)
	}
	p.rmaDue = time.Now().Add(min(max(reopenAfter, reopenFactor*(r.cost+time.Since(began))), reopenWithin))
}

// releaseRMA is for a Port that has no users left.
func (p *Port) releaseRMA() {
	p.rmaOpener.Wait()
	if p.rma != nil && p.rma.Endpoint != p.endpoint {
		p.rma.Close()
	}
}

// closeRMA ends a closing pipe's copies and windows.
func (p *pipe) closeRMA() {
	for len(p.pulls) > 0 {
		p.pulls[0].halt()
	}
	for w := range p.windows {
		w.shut(true)
	}
	p.leaveRMARoute()
}

// Poll also drives the RMA endpoint, for the reads of either side.
func (c *conn) Poll(r link.Receiver, ready bool) (bool, error) {
	moved, err := c.Conn.Poll(r, ready)
	p := c.pipe
	if err != nil || len(p.pulls) == 0 && !p.serves() { // only the owner's calls add or remove any
		return moved, err
	}
	p.port.mu.Lock()
	before := p.readsEnded
	p.port.progressRMA()
	p.postReads()
	moved = moved || p.readsEnded != before
	p.port.mu.Unlock()
	for u := p.nextEnded(); u != nil; u = p.nextEnded() {
		u.done(u.ok)
		moved = true
	}
	return moved, nil
}
