package mrail

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// Over RDMA adapters, the stream would cost a large transfer two copies on each side. So
// memory is opened on the rails that are nearest to it, and a copy is cut into a stripe for
// each. If a rail fails or stalls, so does the copy, and the engine then sends its bytes by
// the stream, which survives that.
//
// A remote key is, for each of some rails: its slot, its cost at the owner and the length of
// its own key (a byte each), and that key.

// Adapter is a rail with link.Traits.RDMA.
type Adapter interface {
	link.Direct
	// Cost says how ill the rail suits b, by its speed and its distance, from 0 to 255.
	Cost(b mem.Buffer) int
	// Binding reports whether a remote key that Expose has returned does not work yet.
	Binding() bool
}

const (
	stripeHeader = 3
	// minStripe is where a second rail starts to be worth its window and its requests.
	minStripe = 256 << 10
	// watchEvery is how often a rail that has a copy in flight is pinged, to notice a stall.
	watchEvery = 100 * time.Millisecond
	// bindTick is how soon frames that wait for a window are looked at again.
	bindTick = 50 * time.Microsecond
	// A peer keeps a lease on just the rails that it was made with. So one is put off this
	// many times for the sake of a rail that is still setting up its queue pair.
	maxPutOff = 6
)

// directConn is a Conn that is a link.Direct.
type directConn struct{ *Conn }

// OverAdapters reports whether c is a link over rails that has been given any over RDMA.
func OverAdapters(c link.Conn) bool {
	_, direct := c.(directConn)
	return direct
}

// direct is the state of a pipe's one-sided transfers.
type direct struct {
	turn      int // rotates the rails that are as good as each other
	putOff    int
	copied    []*stripedCopy   // whose Done is due
	abandoned []*stripedWindow // whose keys were never given out, until they have closed
	heldFor   []*rail          // frames wait for their windows, since a key may go by another rail
	key       [link.MaxRKey]byte
}

// choice is a rail for one transfer.
type choice struct {
	*rail
	cost int
	key  []byte
}

// usable reports whether r can take a one-sided transfer. If every rail is stalled, it is
// most likely the peer that is not polling, which such a transfer does not need.
func (p *pipe) usable(r *rail) bool {
	return r.adapter != nil && (!r.stalled || !slices.ContainsFunc(p.rails, func(other *rail) bool { return !other.stalled }))
}

// rank sorts choices, and returns how many of the first are equal and worth a stripe of n bytes.
func (p *pipe) rank(choices []choice, n int64) (best int) {
	if len(choices) == 0 {
		return 0
	}
	slices.SortFunc(choices, func(a, b choice) int { return a.cost - b.cost })
	for best < len(choices) && choices[best].cost == choices[0].cost {
		best++
	}
	p.turn = (p.turn + 1) % (1 << 20)
	for _, part := range [...][]choice{choices[:p.turn%best], choices[p.turn%best : best], choices[:best]} {
		slices.Reverse(part)
	}
	return int(min(int64(best), max(n/minStripe, 1)))
}

// Expose implements link.Direct. A standing window is also opened on rails that are further
// from the memory, since they may be the nearer to the peer's.
func (c directConn) Expose(rkey []byte, b mem.Buffer, terms link.Terms) ([]byte, link.Window) {
	p := c.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	choices := make([]choice, 0, MaxRails+1)
	for _, r := range p.rails {
		if p.usable(r) {
			choices = append(choices, choice{rail: r, cost: r.adapter.Cost(b)})
		}
	}
	if n := p.rank(choices, b.Len()); !terms.Standing {
		choices = choices[:n]
	}
	w, start, last, missed := new(stripedWindow), len(rkey), 0, false
	for _, each := range choices {
		if len(rkey)-start+last > link.MaxRKey { // the keys of one buffer have one length
			break
		}
		key, opened := each.adapter.Expose(p.key[:0], b, terms)
		if opened == nil {
			missed = true
			continue
		}
		w.parts, last = append(w.parts, opened), stripeHeader+len(key)
		rkey = append(append(rkey, byte(each.number), byte(each.cost), byte(len(key))), key...)
		if !slices.Contains(p.heldFor, each.rail) {
			p.heldFor = append(p.heldFor, each.rail)
		}
	}
	if len(w.parts) == 0 {
		return rkey, nil
	}
	if len(rkey)-start > link.MaxRKey || terms.Standing && missed && p.putOff < maxPutOff {
		p.putOff++
		p.abandoned = append(p.abandoned, w)
		return rkey[:start], nil
	}
	if terms.Standing && !missed {
		p.putOff = 0
	}
	return rkey, w
}

// binding reports whether frames must wait.
func (p *pipe) binding() bool {
	p.heldFor = slices.DeleteFunc(p.heldFor, func(r *rail) bool { return r.slot.rail != r || !r.adapter.Binding() })
	return len(p.heldFor) > 0
}

// stripedWindow is the windows of one buffer on several rails.
type stripedWindow struct {
	parts []link.Window // those that are not closed
}

func (w *stripedWindow) Valid() bool {
	return !slices.ContainsFunc(w.parts, func(part link.Window) bool { return !part.Valid() })
}

func (w *stripedWindow) Close(abrupt bool) bool {
	w.parts = slices.DeleteFunc(w.parts, func(part link.Window) bool { return part.Close(abrupt) })
	return len(w.parts) == 0
}

// stripedCopy is a copy in flight.
type stripedCopy struct {
	pipe    *pipe
	done    func(ok bool) // nil once it is stopped
	stripes []*stripe
	left    int
	failed  bool
}

type stripe struct {
	whole *stripedCopy
	rail  *rail
	stop  func() // nil once it has ended
}

// Copy implements link.Direct.
func (c directConn) Copy(what link.Copy) (int64, func()) {
	p := c.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	choices := make([]choice, 0, link.MaxRKey/stripeHeader)
	for rest := what.RKey; len(rest) >= stripeHeader && len(rest) >= stripeHeader+int(rest[2]); rest = rest[stripeHeader+int(rest[2]):] {
		if number := int(rest[0]); number < len(p.slots) && p.slots[number] != nil {
			if r := p.slots[number].rail; r != nil && p.usable(r) {
				choices = append(choices, choice{r, int(rest[1]) + r.adapter.Cost(what.Local), rest[stripeHeader:][:rest[2]]})
			}
		}
	}
	count := p.rank(choices, what.End)
	if _, divisible := what.Local.Part(0, 0); !divisible {
		count = min(count, 1)
	}
	whole, off := &stripedCopy{pipe: p, done: what.Done}, int64(0)
	for next := 0; off < what.End; {
		if len(choices) == 0 {
			whole.halt()
			return 0, nil
		}
		n := what.End - off
		if count > 1 {
			n = min(n, (n/int64(count)+4095)&^4095)
		}
		next %= len(choices)
		if whole.start(choices[next], what, off, n) {
			off, count, next = off+n, count-1, next+1
		} else {
			choices = slices.Delete(choices, next, next+1)
		}
	}
	return 0, whole.stop
}

// start hands n bytes at off to a rail, and reports whether it took them.
func (c *stripedCopy) start(by choice, what link.Copy, off, n int64) bool {
	s := &stripe{whole: c, rail: by.rail}
	if n < what.End {
		what.Local, _ = what.Local.Part(off, n)
	}
	what.Remote, what.End, what.RKey, what.Done = what.Remote+off, n, by.key, s.end
	_, s.stop = by.adapter.Copy(what)
	if s.stop == nil {
		return false
	}
	c.stripes = append(c.stripes, s)
	c.left++
	if by.stripes == nil {
		by.stripes = make(map[*stripe]struct{})
	}
	by.stripes[s], by.dirty = struct{}{}, true
	by.slot.Copied += uint64(n)
	return true
}

// end runs within a rail's Poll, under the pipe's lock, which Done may need.
func (s *stripe) end(ok bool) {
	c := s.whole
	s.stop = nil
	delete(s.rail.stripes, s)
	c.left--
	c.failed = c.failed || !ok
	if c.left == 0 {
		c.pipe.copied = append(c.pipe.copied, c)
	}
}

func (c *stripedCopy) stop() {
	c.pipe.mu.Lock()
	defer c.pipe.mu.Unlock()
	c.halt()
}

func (c *stripedCopy) halt() {
	c.done = nil
	for _, s := range c.stripes {
		if s.stop != nil {
			s.stop()
			s.stop = nil
			delete(s.rail.stripes, s)
		}
	}
}

// failStripes ends the copies that r has.
func (r *rail) failStripes() {
	for s := range r.stripes {
		s.stop()
		s.end(false)
	}
}

func (c directConn) Start(wake func()) link.Traits {
	traits := c.Conn.Start(wake)
	traits.Polled, traits.RDMA = true, true // an adapter's descriptor tells nothing until it is armed
	return traits
}

func (c directConn) Flush() {
	c.Conn.Flush()
	p := c.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rails {
		if r.dirty {
			r.dirty = false
			r.Flush()
		}
	}
}

// Poll needs no lock for the list of ended copies, which only the owner's calls touch.
func (c directConn) Poll(r link.Receiver, ready bool) (bool, error) {
	moved, err := c.Conn.Poll(r, ready)
	d := &c.pipe.direct
	d.abandoned = slices.DeleteFunc(d.abandoned, func(w *stripedWindow) bool { return w.Close(false) })
	for len(d.copied) > 0 {
		whole := d.copied[0]
		d.copied, moved = d.copied[1:], true
		if whole.done != nil {
			whole.done(!whole.failed)
		}
	}
	return moved, err
}

// directWait returns how soon one-sided transfers need a poll.
func (p *pipe) directWait() time.Duration {
	switch {
	case len(p.copied) > 0:
		return 0
	case len(p.heldFor)+len(p.abandoned) > 0:
		return bindTick
	case slices.ContainsFunc(p.rails, func(r *rail) bool { return len(r.stripes) > 0 }):
		return watchEvery
	}
	return never
}
