//go:build amd64 || arm64

package verbs

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma"
)

// Cached registrations grant peers nothing. A loan opens its exact bytes through
// memory windows, which answer on one lane alone. An adapter without windows gets a
// registration for each loan instead, and makes no standing ones.
//
// A ticket is the lane's number, the address and the length, in 8 bytes each, then a
// 4-byte key for each rdma.MaxWindow bytes.
const (
	ticketHeader = 3 * 8
	maxKeys      = (link.MaxTicket - ticketHeader) / 4

	// minLoan is where the two copies of a segmented message start to cost more
	// than opening a window and shutting it. The CPU is slower to reach a device.
	minLoan       = 128 << 10
	minDeviceLoan = 16 << 10
	maxWindows    = 2048

	// A window's key comes round after 256 bindings. The peer may keep a standing
	// ticket until it reads that it is void, so half as many in a row end the lane.
	maxUnheard = 128
)

// lender is the part of a conn that opens memory to the peer.
type lender struct {
	lending  *lending
	offered  atomic.Pointer[lane] // one that is set up, and not yet taken
	offering atomic.Bool
	leftAt   atomic.Uint64 // the latest lane that the peer has left
	lanes    uint64
	spare    []*loan
}

// lending is a lane to our memory. Its send queue holds only bindings, which the
// adapter completes by itself.
type lending struct {
	*lane
	side *side
	all  []*opening
	idle []*opening
}

// opening is a window, and how many standing loans in a row it has served.
type opening struct {
	*rdma.Window
	unheard int
}

// Shut implements pincache.Guard.
func (l *lending) Shut() {
	if l.halt() {
		go l.side.say(shut, l.number, nil)
	}
}

// laneOut returns the lane to lend through. If there is none it starts on one.
func (c *conn) laneOut() *lending {
	if l := c.lending; l != nil {
		if !l.halted.Load() && c.leftAt.Load() != l.number {
			return l
		}
		c.endLending()
	}
	busy := c.offering.Load()
	if l := c.offered.Swap(nil); l != nil {
		c.lending = &lending{lane: l, side: c.side}
	} else if !busy && c.err == nil {
		c.lanes++
		number := c.lanes
		c.offering.Store(true)
		c.inBackground(func(ctx context.Context) {
			defer c.offering.Store(false)
			if l := c.offerLane(ctx, number); l != nil {
				c.offered.Store(l)
			} else {
				<-ctx.Done() // no second try any sooner
			}
		})
	}
	return c.lending
}

// endLending spoils every loan so far.
func (c *conn) endLending() {
	l := c.lending
	if c.lending = nil; l.halt() && !c.closed {
		c.side.say(shut, l.number, nil)
	}
	for _, w := range l.all { // first: a bound window holds its queue pair
		w.Close()
	}
	l.close()
}

func (c *conn) closeLender() {
	if c.lending != nil {
		c.endLending()
	}
	if l := c.offered.Swap(nil); l != nil {
		l.close()
	}
}

// settle posts bindings and waits for them. If they fail it ends the lane.
func (c *conn) settle() bool {
	l := c.lending
	l.qp.Signal()
	for patience, posted := newPatience(time.Second), l.qp.Post() == nil; posted; {
		if done := l.cq.Poll(); len(done) > 0 && done[0].Status == 0 {
			return true
		} else if len(done) > 0 || !patience.wait() {
			break
		}
	}
	c.endLending()
	return false
}

type loan struct {
	conn     *conn
	through  *lending
	hold     hold
	windows  []*opening
	standing bool
}

func (c *conn) Lend(ticket []byte, b mem.Buffer, terms link.Terms) ([]byte, link.Loan) {
	n, windows := b.Len(), c.err == nil && c.pool.windows
	least := int64(minLoan)
	if b.Far != nil {
		least = minDeviceLoan
	}
	if c.err != nil || n == 0 || n > maxKeys*rdma.MaxWindow || terms.Standing && !windows || !terms.Standing && n < least || !registrable(b) {
		return ticket, nil
	}
	through := c.laneOut()
	if through == nil {
		return ticket, nil
	}
	var own rdma.Access
	if !windows {
		own = rdma.RemoteRead
	}
	h, ok := c.pool.hold(b, n, own, terms)
	if !ok {
		return ticket, nil
	}
	if terms.Writable && !h.writable || terms.Standing && !h.entry.Guard(through) {
		h.entry.Release()
		return ticket, nil
	}
	o := takeSpare(&c.spare)
	*o = loan{c, through, h, o.windows[:0], terms.Standing}
	if windows && !o.bind(n, terms.Writable) {
		o.release()
		return ticket, nil
	}
	ticket = le.AppendUint64(le.AppendUint64(le.AppendUint64(ticket, through.number), uint64(h.address)), uint64(n))
	for i := 0; int64(i)*rdma.MaxWindow < n; i++ {
		key := h.memory.RemoteKey
		if windows {
			key = o.windows[i].Key
		}
		ticket = le.AppendUint32(ticket, key)
	}
	return ticket, o
}

func takeSpare[T any](spare *[]*T) *T {
	n := len(*spare)
	if n == 0 {
		return new(T)
	}
	item := (*spare)[n-1]
	*spare = (*spare)[:n-1]
	return item
}

func (o *loan) bind(n int64, writable bool) bool {
	l, need := o.through, int((n+rdma.MaxWindow-1)/rdma.MaxWindow)
	for len(l.idle) < need {
		if len(l.all) >= maxWindows {
			return false
		}
		w, err := o.conn.pool.device.NewWindow()
		if err != nil {
			return false
		}
		l.all = append(l.all, &opening{Window: w})
		l.idle = append(l.idle, l.all[len(l.all)-1])
	}
	access := rdma.RemoteRead
	if writable {
		access |= rdma.RemoteWrite
	}
	for off := int64(0); off < n; off += rdma.MaxWindow {
		w := takeSpare(&l.idle)
		o.windows = append(o.windows, w)
		l.qp.Bind(w.Window, o.hold.memory, o.hold.address+uintptr(off), min(n-off, rdma.MaxWindow), access)
	}
	return o.conn.settle()
}

func (o *loan) Spoilt() bool {
	l := o.through
	return l.halted.Load() || o.conn.leftAt.Load() == l.number
}

func (o *loan) End(abrupt bool) {
	c, l := o.conn, o.through
	for _, w := range o.windows {
		if w.unheard++; !o.standing {
			w.unheard = 0
		}
		abrupt = abrupt || w.unheard >= maxUnheard
	}
	switch {
	case c.lending != l:
	case abrupt || o.Spoilt():
		c.endLending()
	case len(o.windows) > 0:
		for _, w := range o.windows {
			l.qp.Unbind(w.Window)
		}
		l.idle = append(l.idle, o.windows...)
		c.settle()
	}
	o.release()
}

func (o *loan) release() {
	if o.standing {
		o.hold.entry.Unguard(o.through)
	}
	o.hold.entry.Release()
	o.hold = hold{}
	o.conn.spare = append(o.conn.spare, o)
}
