package mrail

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/link/retransmit"
)

// reclaim takes back what r has not delivered.
func (p *pipe) reclaim(r *rail) {
	for _, piece := range r.pieces {
		r.slot.Moved += uint64(p.out.MarkLost(piece.Range))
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
		if len(r.stripes) > 0 && r.stalled && up > 0 {
			r.failStripes()
		}
	}
	busy, held := false, len(p.heldFor) > 0 && p.binding()
	for bytes := p.out.Next(); bytes.Len() > 0 && !held; bytes = p.out.Next() {
		r := p.choose(now, bytes.Len(), up)
		if r == nil {
			break
		}
		bytes.End = bytes.Start + uint64(p.give(r, bytes))
		r.refused = bytes.Len() == 0
		if !r.refused {
			r.carry(now, bytes)
			p.out.MarkSent(bytes)
			busy = true
		}
	}
	for _, r := range p.rails {
		due := busy && r.pingDue(now) || len(r.stripes) > 0 && now-r.pingAt >= watchEvery
		if r.pingCount == 0 || due && len(p.rails) > 1 && r.acked >= r.pingCount && r.load() < minPiece {
			if p.frame(r, ping, retransmit.Range{}) {
				r.charge(now, 1)
				r.pingAt, r.pingCount = now, r.sent
			}
		} else if r.ackAt <= now {
			p.frame(r, 0, retransmit.Range{})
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
func (p *pipe) give(r *rail, bytes retransmit.Range) int {
	if bytes.Len() <= maxInline {
		if p.frame(r, 0, bytes) {
			return bytes.Len()
		}
		return 0
	}
	bytes.End = min(bytes.End, bytes.Start+uint64(r.pieceSize()))
	n := r.Stream(pieceID(bytes.Start, r.serial), p.out.Span(bytes))
	if n > 0 {
		r.serial++
	}
	return n
}

// frame queues a frame on r, and reports whether it had room.
func (p *pipe) frame(r *rail, flags uint8, bytes retransmit.Range) bool {
	b := r.Reserve(headerLen + bytes.Len())
	if b == nil {
		r.refused = true
		return false
	}
	h := header{flags, r.got, p.in.Ack(), bytes.Start}
	h.put(b)
	p.out.Load(b[headerLen:], bytes.Start)
	r.Commit()
	r.told, r.ackAt, r.dirty = r.got, never, true
	return true
}
