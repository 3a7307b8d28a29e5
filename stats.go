package weft

import (
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/mrail"
)

// Counts are running totals, which only grow. Reads, writes and atomics are those
// that this side made. The messages of groups count too.
type Counts struct {
	Sent, SentBytes         uint64 // messages
	Received, ReceivedBytes uint64
	Reads, ReadBytes        uint64
	Writes, WrittenBytes    uint64
	Atomics                 uint64

	// CreditStalls counts the times that an operation waited for the peer to grant
	// it room, as when the peer holds many messages that it has not asked for.
	CreditStalls uint64
	// Retransmissions counts packets sent again, by rxd or by Linux's TCP.
	Retransmissions uint64
	// Discarded counts the forged, stale, repeated and malformed packets that rxd dropped.
	Discarded uint64
	// Errors counts the sends, receives and accesses that failed or were cancelled
	// once they had been posted.
	Errors uint64
}

func (c *Counts) add(o Counts) {
	*c = Counts{
		c.Sent + o.Sent, c.SentBytes + o.SentBytes, c.Received + o.Received, c.ReceivedBytes + o.ReceivedBytes,
		c.Reads + o.Reads, c.ReadBytes + o.ReadBytes, c.Writes + o.Writes, c.WrittenBytes + o.WrittenBytes,
		c.Atomics + o.Atomics, c.CreditStalls + o.CreditStalls, c.Retransmissions + o.Retransmissions,
		c.Discarded + o.Discarded, c.Errors + o.Errors,
	}
}

// Stats is an endpoint's state at one moment.
type Stats struct {
	Counts // with every peer that it has had

	Peers       []PeerStats // those that are connected, oldest first
	Disconnects uint64      // peers that were connected, and are lost or closed

	Receives     int   // posted, and waiting for a message
	Held, Budget int64 // the bytes that unasked-for messages take, and their bound
}

// PeerStats is the state of the connection to one peer.
type PeerStats struct {
	Peer *Peer
	Path string // as [Peer.Path]
	Counts

	Queued    int           // operations that wait for credit, or for room on the path
	InFlight  int           // operations that have left, and wait for the peer
	Held      int64         // its share of [Stats.Held], while it is connected
	RoundTrip time.Duration // the network's, smoothed; 0 where the path does not measure it

	Rails []RailStats // empty unless the path is "ofi_mrail"
}

// RailStats describes one rail to a peer, over all the connections that it has had.
type RailStats struct {
	Path          string // the provider in use, as in [Peer.Path]
	Local, Remote string // IP addresses
	State         RailState

	SentBytes, ReceivedBytes uint64 // with Weft's headers, and repeats
	MovedBytes               uint64 // given to this rail, and then sent again
	Failures                 int    // connections that broke

	Speed     float64       // bytes a second; 0 until bulk data has been sent on it
	RoundTrip time.Duration // 0 until measured
}

// RailState is what a rail is doing.
type RailState string

// The states of a rail.
const (
	RailUp      RailState = "up"
	RailStalled RailState = "stalled" // it owes an answer, and is avoided
	RailDown    RailState = "down"    // it has no connection
)

var railStates = [...]RailState{mrail.Up: RailUp, mrail.Stalled: RailStalled, mrail.Down: RailDown}

// pastStats is what an endpoint's connected peers do not account for.
type pastStats struct {
	counts      Counts // of peers that are gone, but for their Errors
	errors      uint64 // all of them
	disconnects uint64
}

// Stats returns e's state, also after Close. It holds up e's traffic for about a
// microsecond for each peer.
func (e *Endpoint) Stats() Stats {
	e.group.Lock()
	defer e.group.Unlock()
	stats := Stats{
		Counts: e.past.counts, Disconnects: e.past.disconnects,
		Receives: e.queue.Waiting(), Held: e.engine.Held(), Budget: e.engine.Budget(),
	}
	for _, p := range e.engine.Peers() {
		if p.Handle != nil {
			peer := peerOf(p).stats()
			stats.add(peer.Counts)
			stats.Peers = append(stats.Peers, peer)
		}
	}
	stats.Errors = e.past.errors
	return stats
}

// Stats returns p's state. Its totals stay readable after p is lost or closed.
func (p *Peer) Stats() PeerStats {
	p.endpoint.group.Lock()
	defer p.endpoint.group.Unlock()
	return p.stats()
}

func (p *Peer) stats() PeerStats {
	c, depths, health := p.peer.Counts(), p.peer.Depths(), link.HealthOf(p.conn)
	stats := PeerStats{
		Peer: p, Path: p.path,
		Counts: Counts{
			Sent: c.Sent, SentBytes: c.SentBytes, Received: c.Received, ReceivedBytes: c.ReceivedBytes,
			Reads: c.Reads, ReadBytes: c.ReadBytes, Writes: c.Writes, WrittenBytes: c.WrittenBytes,
			Atomics: c.Atomics, CreditStalls: c.CreditStalls,
			Retransmissions: health.Resent, Discarded: health.Discarded, Errors: p.errors,
		},
		Queued: depths.Queued, InFlight: depths.InFlight, Held: depths.Held, RoundTrip: health.RoundTrip,
	}
	for _, r := range mrail.Of(p.conn) {
		stats.Rails = append(stats.Rails, RailStats{
			Path: r.Provider, Local: r.Local, Remote: r.Remote, State: railStates[r.State],
			SentBytes: r.Sent, ReceivedBytes: r.Received, MovedBytes: r.Moved, Failures: r.Failures,
			Speed: r.Speed, RoundTrip: r.RoundTrip,
		})
	}
	return stats
}

// retire keeps the totals of a peer whose connection has ended.
func (e *Endpoint) retire(p *Peer) {
	e.past.counts.add(p.stats().Counts)
	e.past.disconnects++
}

// countError counts an operation that failed. p is nil for a receive from anyone.
func (e *Endpoint) countError(p *engine.Peer) {
	if e.past.errors++; p != nil && p.Handle != nil {
		peerOf(p).errors++
	}
}
