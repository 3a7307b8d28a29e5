package weft

import (
	"time"

	"github.com/weft/weft/internal/core"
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

// Stats is an endpoint's state at one moment. It marshals to JSON.
type Stats struct {
	Counts // with every peer that it has had

	Peers       []PeerStats // those that are connected, oldest first
	Disconnects uint64      // peers that were connected, and are lost or closed

	Receives     int   // posted, and waiting for a message
	Held, Budget int64 // the bytes that unasked-for messages take, and their bound
	HeldForLost  int64 // the part of Held that came from peers that are now lost

	// DroppedMessages counts the unread messages of lost peers that were given up because
	// the budget ran short. Those that [Peer.Close] frees are not counted.
	DroppedMessages, DroppedBytes uint64
}

// PeerStats is the state of the connection to one peer.
type PeerStats struct {
	Peer *Peer  `json:"-"`
	Addr string // as [Peer.Addr]
	Path string // as [Peer.Path]
	Counts

	Queued    int           // operations that wait for credit, or for room on the path
	InFlight  int           // operations that have left, and wait for the peer
	Held      int64         // its share of [Stats.Held], while it is connected
	RoundTrip time.Duration // the network's, smoothed; 0 where the path does not measure it
	Streams   int           // further tcp connections that are open for bulk data

	Rails []RailStats // empty unless the path is "ofi_mrail"

	Ways Ways // how its bytes have moved
	// Detours has a sentence for each reason that a faster way was not taken: by the choice of
	// a provider, or for some transfer since. The wording may change.
	Detours []string
}

// Ways divides the bytes that a peer's [Counts] have, sent, received, read and written, by the
// way that they moved. The fastest is first.
type Ways struct {
	Mapped  uint64 // in memory that both have mapped: a region from Alloc, or a borrowed buffer
	OneCopy uint64 // straight from one side's memory to the other's, by the kernel, a device or an RDMA adapter
	Staged  uint64 // copied into a ring or a bounce buffer, and out again
	Socket  uint64 // through the kernel's network stack
}

// RailStats describes one rail to a peer, over all the connections that it has had.
type RailStats struct {
	Path          string // the provider in use, as in [Peer.Path]
	Local, Remote string // IP addresses
	State         RailState

	SentBytes, ReceivedBytes uint64 // with Weft's headers, and repeats
	MovedBytes               uint64 // given to this rail, and then sent again
	CopiedBytes              uint64 // that this side had its RDMA adapter read or write, beside those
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

// Stats returns e's state, also after Close. It holds up e's traffic for about a
// microsecond for each peer.
func (e *Endpoint) Stats() Stats {
	s := e.core().Stats()
	stats := Stats{
		Counts: Counts(s.Counts), Disconnects: s.Disconnects, Receives: s.Receives, Held: s.Held, Budget: s.Budget,
		HeldForLost: s.HeldForLost, DroppedMessages: s.Dropped.Messages, DroppedBytes: s.Dropped.Bytes,
	}
	for _, p := range s.Peers {
		stats.Peers = append(stats.Peers, peerStats(p))
	}
	return stats
}

// Stats returns p's state. Its totals stay readable after p is lost or closed.
func (p *Peer) Stats() PeerStats { return peerStats(p.core().Stats()) }

func peerStats(s core.PeerStats) PeerStats {
	stats := PeerStats{
		Peer: (*Peer)(s.Peer), Addr: s.Peer.Name(), Path: s.Peer.Path(), Counts: Counts(s.Counts),
		Queued: s.Queued, InFlight: s.InFlight, Held: s.Held, RoundTrip: s.RoundTrip, Streams: s.Streams, Ways: Ways(s.Ways), Detours: s.Detours,
	}
	for _, r := range s.Rails {
		stats.Rails = append(stats.Rails, RailStats{
			Path: r.Provider, Local: r.Local, Remote: r.Remote, State: railStates[r.State],
			SentBytes: r.Sent, ReceivedBytes: r.Received, MovedBytes: r.Moved, CopiedBytes: r.Copied, Failures: r.Failures,
			Speed: r.Speed, RoundTrip: r.RoundTrip,
		})
	}
	return stats
}
