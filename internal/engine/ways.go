package engine

import (
	"math/bits"

	"github.com/weft/weft/internal/mem"
)

// Weft takes the fastest way that works, and so can be several times slower than its user
// expects with nothing having failed. Each Peer therefore counts its bytes by the way that they
// went, and remembers each reason for which a faster way was passed over.

// Ways divides the bytes of a Peer's Counts, as weft.Ways describes. The engine does not
// know whether a link is a socket, so it leaves Socket to its owner.
type Ways struct{ Mapped, OneCopy, Staged, Socket uint64 }

// ways is what Ways is worked out from. The paths of small messages and of mapped accesses
// count nothing here: their bytes are what is left of the totals.
type ways struct {
	unmapped uint64 // bytes of accesses that did not use a mapping
	direct   uint64 // bytes that were copied once, from memory to memory
	handed   uint64 // bytes of messages that stayed in their shared buffers
	detours  detour
	link     string // why the provider is not a faster one
}

func (p *Peer) ways() *ways {
	if p.tally == nil {
		p.tally = new(ways)
	}
	return p.tally
}

// noted is ways for reading, which costs an idle peer nothing.
func (p *Peer) noted() ways {
	if p.tally == nil {
		return ways{}
	}
	return *p.tally
}

func (p *Peer) noteProvider(detour string) {
	if detour != p.noted().link {
		p.ways().link = detour
	}
}

func (w *ways) copiedOut(n int64) {
	w.handed -= uint64(n)
	w.direct += uint64(n)
}

// Ways returns p's bytes by their way.
func (p *Peer) Ways() Ways {
	c, w := &p.counts, p.noted()
	return Ways{
		Mapped: c.ReadBytes + c.WrittenBytes - w.unmapped + w.handed, OneCopy: w.direct,
		Staged: c.SentBytes + c.ReceivedBytes + w.unmapped - w.handed - w.direct,
	}
}

// countWay notes how a send, a write or a read of ours went, as it succeeds.
func (s *Session) countWay(op *Op) {
	if op.state == copying {
		return
	}
	w := s.peer.ways()
	if op.Kind != Send {
		w.unmapped += uint64(op.Len)
	}
	// The peer pulled what was offered, unless it asked for a stream. A read that was pulled is no longer landing.
	switch _, onDevice := op.Buffer.Indirect.(mem.Ordered); {
	case op.leased || op.offered && op.end == 0 || op.Kind == Read && op.streamed && op.state == awaiting:
		s.countDirect(op.Len)
	case onDevice && (op.streamed || op.Kind == Send):
		s.noteDetour(deviceStaged)
	case op.Kind != Send && op.streamed && s.sharer != nil && s.mapped[op.Key] == nil && w.detours&mappingFailed == 0:
		s.noteDetour(regionUnmapped)
	}
}

func (s *Session) countDirect(n int64) { s.peer.ways().direct += uint64(n) }

// detour is a set of reasons for a slower way.
type detour uint8

const (
	regionUnmapped detour = 1 << iota
	mappingFailed
	buffersInUse
	bufferUnmapped
	bufferThrottled
	deviceStaged

	// unforeseen are those that the program could not have known of.
	unforeseen = mappingFailed | buffersInUse
)

var detourTexts = [...]string{
	"a region of the peer's is reached through the ring: only memory from Alloc that may be read is mapped, and a grant never is",
	"shared memory of the peer's is not mapped: this process is short of mappings (vm.max_map_count) or of descriptors",
	"a borrowed buffer was copied: the peer's shared buffers, at most 64 and 256 MiB, were all in use",
	"a borrowed buffer was copied: the peer had not mapped it yet, or could not",
	"a borrowed buffer was copied: the peer holds too many messages that it has not asked for",
	"device memory was staged through the host's: neither an adapter nor the peer's driver could reach it over this link",
}

func (s *Session) noteDetour(d detour) {
	w := s.peer.ways()
	if w.detours&d != 0 {
		return
	}
	w.detours |= d
	if report := s.engine.onDetour; report != nil {
		report(s.peer, detourTexts[bits.TrailingZeros8(uint8(d))], d&unforeseen != 0)
	}
}

// Detours returns each reason for which p's bytes have not taken a faster way.
func (p *Peer) Detours() (reasons []string) {
	w := p.noted()
	if w.link != "" {
		reasons = append(reasons, w.link)
	}
	for i, text := range detourTexts {
		if w.detours&(1<<i) != 0 {
			reasons = append(reasons, text)
		}
	}
	return reasons
}
