package mrail

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/link/spool"
)

// outbound is the stream to the peer.
type outbound struct {
	data     spool.Buffer
	acked    uint64       // the peer has every byte below
	assigned uint64       // bytes below have been given to a rail
	written  uint64       // bytes below have been taken from the caller
	limit    uint64       // the peer has room for bytes below
	again    spool.Ranges // bytes whose rail failed or stalled
}

func (o *outbound) room() int {
	return min(window-int(o.written-o.acked), backlog-int(o.written-o.assigned))
}

func (o *outbound) write(p []byte) int {
	p = p[:min(len(p), o.room())]
	o.data.Store(p, o.written)
	o.written += uint64(len(p))
	return len(p)
}

// pending returns the bytes that next need a rail.
func (o *outbound) pending() spool.Range {
	if len(o.again) > 0 {
		return o.again[0]
	}
	return spool.Range{Start: o.assigned, End: min(o.written, o.limit)}
}

func (o *outbound) acknowledge(h *header) {
	o.limit = max(o.limit, h.received+uint64(h.room))
	if h.received > o.acked {
		o.acked = h.received
		o.data.Release(o.acked)
		o.again.Trim(o.acked)
	}
}

// reclaim takes back what r has not delivered.
func (p *pipe) reclaim(r *rail) {
	for _, piece := range r.pieces {
		if piece.Start = max(piece.Start, p.out.acked); piece.Start < piece.End {
			p.out.again.Add(piece.Range)
			r.slot.Moved += uint64(piece.Len())
		}
	}
	r.pieces = r.pieces[:0]
}

// send gives the rails all that is due and that they have room for.
func (p *pipe) send(now time.Duration) {
	up := 0
	for _, r := range p.rails {
		r.refused, r.stalled = false, r.stalled || r.stallAt() <= now
		if !r.stalled {
			up++
		}
	}
	// When all are stalled, it is most likely the peer that is not polling.
	for _, r := range p.rails {
		if len(r.pieces) > 0 && (r.stalled && up > 0 || p.outrun(r)) {
			p.reclaim(r)
		}
	}
	busy := false
	for bytes := p.out.pending(); bytes.Len() > 0; bytes = p.out.pending() {
		r := p.choose(now, bytes.Len(), up)
		if r == nil {
			break
		}
		bytes.End = bytes.Start + uint64(p.give(r, bytes))
		if r.refused = bytes.Len() == 0; !r.refused {
			r.carry(now, bytes)
			p.out.again.Trim(bytes.End)
			p.out.assigned, busy = max(p.out.assigned, bytes.End), true
		}
	}
	for _, r := range p.rails {
		if r.pingCount == 0 || busy && len(p.rails) > 1 && r.acked >= r.pingCount && r.load() < minPiece && r.pingDue(now) {
			if p.frame(r, ping, spool.Range{}) {
				r.charge(now, 1)
				r.pingAt, r.pingCount = now, r.sent
			}
		} else if r.ackAt <= now {
			p.frame(r, 0, spool.Range{})
		}
		if r.dirty {
			r.dirty = false
			r.Flush()
		}
	}
}

// outrun reports whether r has far too much to do, and another rail would do it
// much sooner. That happens before r's speed is known, or when it drops.
func (p *pipe) outrun(r *rail) bool {
	left := r.finish(0)
	return left > 4*horizon+2*r.rtt && slices.ContainsFunc(p.rails, func(other *rail) bool {
		return !other.stalled && other.measured && other.finish(r.load()) < left/4
	})
}

// choose returns the rail that would deliver the next piece of n bytes first, or
// nil if it is better to wait. up is the number of rails that are not stalled.
func (p *pipe) choose(now time.Duration, n, up int) *rail {
	var best *rail
	bestTime, soonest := never, never
	for _, r := range p.rails {
		if r.stalled && up > 0 {
			continue
		}
		if n >= minPiece && r.load() < minPiece && !r.refused && now-r.bulkAt >= stale {
			return r // a rail that is never chosen would never be measured
		}
		finish := r.finish(min(n, maxPiece))
		soonest = min(soonest, finish)
		if finish < bestTime && !r.refused && (up == 0 || !r.full()) {
			best, bestTime = r, finish
		}
	}
	if bestTime-soonest > horizon {
		return nil
	}
	return best
}

// give offers r a leading part of bytes, and returns how many it took.
func (p *pipe) give(r *rail, bytes spool.Range) int {
	if bytes.Len() <= maxInline {
		if p.frame(r, 0, bytes) {
			return bytes.Len()
		}
		return 0
	}
	n := r.Stream(pieceID(bytes.Start, r.serial), p.out.data.Span(bytes.Start, min(bytes.Len(), r.pieceSize())))
	if n > 0 {
		r.serial++
	}
	return n
}

// frame queues a frame on r, and reports whether it had room.
func (p *pipe) frame(r *rail, flags uint8, bytes spool.Range) bool {
	b := r.Reserve(headerLen + bytes.Len())
	if b == nil {
		r.refused = true
		return false
	}
	p.in.offered = p.in.read + window
	h := header{flags, r.got, p.in.received, uint32(p.in.offered - p.in.received), bytes.Start}
	h.put(b)
	p.out.data.Load(b[headerLen:], bytes.Start)
	r.Commit()
	r.told, r.ackAt, r.dirty = r.got, never, true
	return true
}
