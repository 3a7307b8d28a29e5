package core

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/mrail"
	"github.com/weft/weft/internal/link/rxd"
	"github.com/weft/weft/internal/link/tcp"
	"github.com/weft/weft/internal/link/xnet"
)

// Counts are running totals, as weft.Counts describes them.
type Counts struct {
	Sent, SentBytes         uint64
	Received, ReceivedBytes uint64
	Reads, ReadBytes        uint64
	Writes, WrittenBytes    uint64
	Atomics                 uint64
	CreditStalls            uint64
	Retransmissions         uint64
	Discarded               uint64
	Errors                  uint64
}

func (c *Counts) add(o Counts) {
	*c = Counts{
		c.Sent + o.Sent, c.SentBytes + o.SentBytes, c.Received + o.Received, c.ReceivedBytes + o.ReceivedBytes,
		c.Reads + o.Reads, c.ReadBytes + o.ReadBytes, c.Writes + o.Writes, c.WrittenBytes + o.WrittenBytes,
		c.Atomics + o.Atomics, c.CreditStalls + o.CreditStalls, c.Retransmissions + o.Retransmissions,
		c.Discarded + o.Discarded, c.Errors + o.Errors,
	}
}

// Stats is an endpoint's state at one moment, as weft.Stats describes it.
type Stats struct {
	Counts
	Peers        []PeerStats
	Disconnects  uint64
	Departed     int // lost peers that are kept for their messages, and have no number
	Receives     int
	Held, Budget int64
	HeldForLost  int64
	Dropped      engine.Dropped
}

// PeerStats is the state of the connection to one peer.
type PeerStats struct {
	Peer *Peer
	Counts
	engine.Depths
	RoundTrip time.Duration
	Streams   int
	Rails     []mrail.Stats
	Ways      engine.Ways
	Detours   []string
}

// pastStats is what an endpoint's connected peers do not account for.
type pastStats struct {
	counts      Counts // of peers that are gone, but for their Errors
	errors      uint64 // all of them
	disconnects uint64
}

// Stats returns the endpoint's state, also after Close.
func (e *Endpoint) Stats() (stats Stats) {
	var errors uint64
	for _, member := range e.shards() {
		member.shard.Lock()
		member.addStats(&stats)
		errors += member.past.errors
		if member == e {
			e.queue.EachListed(func(*engine.Op) { stats.Receives++ })
		}
		member.shard.Unlock()
	}
	stats.Errors = errors
	return stats
}

// addStats adds those of one shard.
func (e *Endpoint) addStats(stats *Stats) {
	stats.add(e.past.counts)
	stats.Disconnects += e.past.disconnects
	stats.Departed += len(e.numbers.departed)
	stats.Receives += e.queue.Waiting()
	if e.engine == nil {
		return
	}
	heldForLost, dropped := e.engine.Departed()
	stats.Held, stats.HeldForLost, stats.Budget = stats.Held+e.engine.Held(), stats.HeldForLost+heldForLost, e.engine.Budget()
	stats.Dropped.Messages += dropped.Messages
	stats.Dropped.Bytes += dropped.Bytes
	for _, p := range e.engine.Peers() {
		if peer := peerOf(p); peer != nil {
			stats.Peers = append(stats.Peers, peer.stats())
			stats.add(stats.Peers[len(stats.Peers)-1].Counts)
		}
	}
}

// Stats returns p's state. Its totals stay readable after p is lost or closed.
func (p *Peer) Stats() PeerStats {
	p.endpoint.shard.Lock()
	defer p.endpoint.shard.Unlock()
	return p.stats()
}

func (p *Peer) stats() PeerStats {
	c, health := p.inner.Counts(), link.Health{}
	if p.conn != nil {
		p.inner.AwaitPiece()
		health = p.conn.Health()
	}
	detours := p.inner.Detours()
	if health.Detour != "" {
		detours = append(detours, health.Detour)
	}
	return PeerStats{
		Peer: p,
		Counts: Counts{
			Sent: c.Sent, SentBytes: c.SentBytes, Received: c.Received, ReceivedBytes: c.ReceivedBytes,
			Reads: c.Reads, ReadBytes: c.ReadBytes, Writes: c.Writes, WrittenBytes: c.WrittenBytes,
			Atomics: c.Atomics, CreditStalls: c.CreditStalls,
			Retransmissions: health.Resent, Discarded: health.Discarded, Errors: p.errors.Load(),
		},
		Depths: p.inner.Depths(), RoundTrip: health.RoundTrip, Streams: health.Streams, Rails: mrail.Of(p.conn), Ways: p.ways(), Detours: detours,
	}
}

// OverSockets reports whether all the bytes of a provider go through sockets.
func OverSockets(path string) bool {
	return path == tcp.Name || path == rxd.Name || path == mrail.Name || path == xnet.Path
}

func (p *Peer) ways() engine.Ways {
	w := p.inner.Ways()
	if OverSockets(p.path) && !mrail.OverAdapters(p.conn) {
		return engine.Ways{Socket: w.OneCopy + w.Staged}
	}
	return w
}

// retire keeps the totals of a peer whose connection has ended.
func (e *Endpoint) retire(p *Peer) {
	e.past.counts.add(p.stats().Counts)
	e.past.disconnects++
}

// countError counts an operation that failed. p is nil for a receive from anyone.
func (e *Endpoint) countError(p *engine.Peer) {
	e.past.errors++
	if peer := peerOf(p); peer != nil {
		peer.errors.Add(1)
	}
}

// onDetour returns the engine's OnDetour, which logs each reason once for the endpoint.
func (e *Endpoint) onDetour() func(*engine.Peer, string, bool) {
	var logged []string
	return func(p *engine.Peer, reason string, unforeseen bool) {
		if slices.Contains(logged, reason) {
			return
		}
		logged = append(logged, reason)
		level := slog.LevelInfo
		if unforeseen {
			level = slog.LevelWarn
		}
		e.node.Config().Logger.Log(context.Background(), level, "took a slower way", "subsys", "ep_data", "peer", p.Name, "cause", reason)
	}
}
