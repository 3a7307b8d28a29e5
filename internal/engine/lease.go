package engine

import (
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

// On an RDMA link, a region that a peer keeps coming back to is leased to it, as a local
// one is mapped: the peer's reads and large writes then leave this side's processor out.
// Whatever a lease would refuse, or fails to do, goes by frames, so that errors
// have one source.

// maxLeases bounds a session's leases each way. Further regions are reached by frames.
const maxLeases = 1024

// lease is a region of the peer's that our adapter can reach.
type lease struct {
	base   uint64
	size   int64
	rights Rights
	rkey   []byte
}

// lending is a region of ours that is leased to the peer, or may come to be.
type lending struct {
	window    link.Window
	wait, gap int // accesses until the next try, which back off while tries fail
}

// leasable reports whether a lease would serve an access of that kind and size.
// A write that fits a frame is as quick by frames, and there happens exactly once.
func (s *Session) leasable(write bool, n int64) bool {
	return n > 0 && (!write || n > int64(s.traits.MaxFrame-wire.AccessSize))
}

// offerLease leases the region of a peer's access, where that gives it no more than
// frames would. The first access brings none, since many regions see only one.
func (s *Session) offerLease(op *Op) {
	e, r := s.engine, op.Region
	if op.Kind == RemoteAtomic || op.Flags&HasData != 0 || !s.leasable(op.Kind == RemoteWrite, op.Len) ||
		r.Events || e.events || r.Rights&RightRead == 0 || r.Rights&e.denied != 0 || len(r.Parts) > 1 || r.isGrant() || r.Brief {
		return
	}
	g := s.lent[r]
	switch {
	case g == nil && len(s.lent) < maxLeases:
		put(&s.lent, r, new(lending))
		return
	case g == nil || g.window != nil && g.window.Valid():
		return
	case g.window != nil:
		s.closeWindow(g.window, false, nil)
	case g.wait > 0:
		g.wait--
		return
	}
	var rkey []byte
	terms := link.Terms{Standing: true, Writable: r.Rights&RightWrite != 0, Stable: r.Segment != nil}
	rkey, g.window = s.direct.Expose(e.rkey[:0], op.Buffer, terms)
	if g.window == nil {
		g.gap = min(2*g.gap+1, 1<<10)
		g.wait = g.gap
		return
	}
	g.gap = 0
	s.send(&wire.Control{Kind: wire.KindMap, Code: uint8(r.Rights), Words: [3]uint64{r.Key, r.Base, uint64(r.size)}, Payload: rkey})
}

// endLease shuts a region to the peer's adapter.
func (s *Session) endLease(r *Region) {
	if g := s.lent[r]; g != nil {
		delete(s.lent, r)
		if g.window != nil {
			s.closeWindow(g.window, false, nil)
		}
		if g.window != nil || g.gap > 0 { // an earlier lease may be known
			s.control(wire.KindUnmap, 0, r.Key)
		}
	}
}

func (s *Session) onLease(c *wire.Control) error {
	key := c.Words[0]
	if len(c.Payload) > link.MaxRKey || int64(c.Words[2]) < 0 || len(s.leases) >= maxLeases && s.leases[key] == nil {
		return violation("it offered a lease that this link cannot take")
	}
	put(&s.leases, key, &lease{c.Words[1], int64(c.Words[2]), Rights(c.Code), append([]byte(nil), c.Payload...)})
	return nil
}

// startLeased hands an access to the adapter, if it may.
func (s *Session) startLeased(op *Op) bool {
	l, write, need := s.leases[op.Key], op.Kind == Write, RightRead
	if l == nil || op.Kind == Atomic || op.unleased || !s.leasable(write, op.Len) || s.state != open {
		return false
	}
	if write {
		need = RightWrite
	}
	off, status := locate(l.rights, need, l.base, l.size, op.Address, op.Len)
	if status != wire.OK || s.abandoned > 0 || op.Flags&HasData != 0 ||
		op.Flags&AfterAccess != 0 && s.requests > 0 || op.Flags&AfterSends != 0 && s.acked < s.sent {
		return false
	}
	op.Extend()
	_, op.stop = s.direct.Copy(link.Copy{Local: op.Buffer, End: op.Len, RKey: l.rkey, Remote: off, Write: write, Done: op.whenCopied()})
	if op.stop == nil {
		return false
	}
	op.place.leave()
	s.leased.push(&op.place, op)
	s.streamed++
	op.state, op.session, op.streamed, op.leased = moving, s, true, true
	s.wrote()
	return true
}

// ReadLeased is TryRead for a leased region. It holds the lock for a round trip, so it is for a
// caller that would wait anyway, while nobody else does.
func (p *Peer) ReadLeased(key, address uint64, buf []byte) bool {
	s, n := p.idle(0), int64(len(buf))
	if s == nil || s.leases == nil || s.state != open || s.abandoned > 0 || n == 0 {
		return false
	}
	reader, ok := s.direct.(link.Reader)
	l := s.leases[key]
	if !ok || l == nil {
		return false
	}
	off, status := locate(l.rights, RightRead, l.base, l.size, address, n)
	if status != wire.OK || !reader.ReadNow(buf, l.rkey, off) {
		return false
	}
	p.count(Read, n)
	p.ways().unmapped += uint64(n)
	s.countDirect(n)
	return true
}

// leaseEnded completes an access that the adapter has done, or sends it by frames.
func (s *Session) leaseEnded(op *Op, ok bool) {
	s.retry = true
	if ok {
		s.peer.count(op.Kind, op.Len)
		s.finish(op, nil)
		return
	}
	s.streamed--
	op.streamed, op.leased, op.unleased = false, false, true
	s.peer.requeue(op)
}
