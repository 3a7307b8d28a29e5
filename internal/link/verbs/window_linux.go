//go:build amd64 || arm64

package verbs

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma"
)

// A remote key of a cached registration would let the peer reach the whole buffer for as
// long as it stays cached. So those registrations grant peers nothing. A link.Window opens
// its exact bytes through memory windows, whose keys work on one queue pair alone. Where
// no window can be bound, an exposure gets a registration of its own: on an adapter without
// windows, for a dma-buf, and for read-only memory. Only a device's may then be standing.
//
// A remote key is the RMA queue pair's number, the address and the length, in 8 bytes each,
// then a 4-byte remote key for each rdma.MaxWindow bytes.
const (
	rkeyHeader = 3 * 8
	maxKeys    = (link.MaxRKey - rkeyHeader) / 4

	// minWindow is where the two copies of a segmented message start to cost more
	// than binding a window and invalidating it. The CPU is slower to reach a device.
	minWindow       = 128 << 10
	minDeviceWindow = 16 << 10
	maxWindows      = 2048

	// bindTimeout is for an adapter that has stopped. A binding takes microseconds.
	bindTimeout = time.Second

	// A window's key repeats after 256 bindings, and a peer keeps the key of a standing
	// exposure until it reads that the exposure has ended. So that an old key never opens new
	// memory, the queue pair ends once a window has served this many of those in a row.
	maxRebinds = 128
)

// target is the part of a conn that opens memory to the peer.
type target struct {
	targetQP    *targetQP
	offered     atomic.Pointer[rmaQP] // one that is set up, and not yet taken
	offering    atomic.Bool
	originEnded atomic.Uint64 // the latest RMA queue pair that the peer has left
	targetQPs   uint64
	spare       []*exposure
}

// targetQP is an RMA queue pair to our memory. Its send queue holds only bindings, which
// the adapter completes by itself.
type targetQP struct {
	*rmaQP
	control channel
	all     []*memoryWindow
	idle    []*memoryWindow

	posted, completed, lastBind uint64   // counts of requests
	batches                     []uint64 // where each one that will complete ends
	progressAt                  time.Time
}

// memoryWindow is a window, and how many standing exposures in a row it has served.
type memoryWindow struct {
	*rdma.Window
	rebinds int
}

// Shut implements pincache.Guard.
func (l *targetQP) Shut() {
	if l.halt() {
		l.control.send(kindTargetEnded, l.number, nil)
	}
}

// currentTarget returns the queue pair to expose memory through. If there is none it starts
// to set one up, and returns nil.
func (c *conn) currentTarget() *targetQP {
	if l := c.targetQP; l != nil {
		if !l.halted.Load() && c.originEnded.Load() != l.number {
			return l
		}
		c.endTargetQP()
	}
	busy := c.offering.Load()
	if l := c.offered.Swap(nil); l != nil {
		c.targetQP = &targetQP{rmaQP: l, control: c.control}
	} else if !busy && c.err == nil {
		c.targetQPs++
		number := c.targetQPs
		c.offering.Store(true)
		c.inBackground(func(ctx context.Context) {
			defer c.offering.Store(false)
			if l := c.offerTargetQP(ctx, number); l != nil {
				c.offered.Store(l)
			} else {
				<-ctx.Done() // no second try any sooner
			}
		})
	}
	return c.targetQP
}

// endTargetQP invalidates every exposure so far.
func (c *conn) endTargetQP() {
	l := c.targetQP
	c.targetQP = nil
	if l.halt() && !c.closed {
		c.control.send(kindTargetEnded, l.number, nil)
	}
	for _, w := range l.all { // first: a bound window holds its queue pair
		w.Close()
	}
	l.close()
}

func (c *conn) closeTarget() {
	if c.targetQP != nil {
		c.endTargetQP()
	}
	if l := c.offered.Swap(nil); l != nil {
		l.close()
	}
}

// postBindings posts the n requests that were added. If that fails it ends the queue pair.
func (c *conn) postBindings(n int) bool {
	l := c.targetQP
	l.qp.Signal()
	if l.qp.Post() != nil {
		c.endTargetQP()
		return false
	}
	if len(l.batches) == 0 {
		l.progressAt = time.Now()
	}
	l.posted += uint64(n)
	l.batches = append(l.batches, l.posted)
	return true
}

// reapBindings takes the completions of bindings. If one has failed, or the adapter is
// stuck, it ends the queue pair.
func (c *conn) reapBindings() {
	l := c.targetQP
	if l == nil || len(l.batches) == 0 {
		return
	}
	done := l.cq.Poll()
	failed := slices.ContainsFunc(done, func(d rdma.Completion) bool { return d.Status != 0 })
	switch {
	case failed || len(done) == 0 && time.Since(l.progressAt) > bindTimeout:
		c.endTargetQP()
	case len(done) > 0:
		l.completed, l.progressAt = l.batches[len(done)-1], time.Now()
		l.batches = slices.Delete(l.batches, 0, len(done))
	}
}

// Binding reports whether a window is yet to be bound. Its key must not reach the peer
// before then, so frames wait.
func (c *conn) Binding() bool {
	c.reapBindings()
	return c.targetQP != nil && c.targetQP.completed < c.targetQP.lastBind
}

func (l *targetQP) hasRoom(n int) bool { return l.posted-l.completed+uint64(n) <= rmaDepth }

// exposure is a link.Window, made of as many memory windows as its length needs.
type exposure struct {
	conn     *conn
	through  *targetQP
	hold     hold
	windows  []*memoryWindow
	standing bool
	closing  bool
	unbound  uint64 // the request that invalidates its last key, once posted
}

func (c *conn) Expose(rkey []byte, b mem.Buffer, terms link.Terms) ([]byte, link.Window) {
	n, windows := b.Len(), c.err == nil && c.pool.windows
	least := int64(minWindow)
	if b.Indirect != nil {
		least = minDeviceWindow
	}
	if c.err != nil || n == 0 || n > maxKeys*rdma.MaxWindow || terms.Standing && !windows && b.Indirect == nil || !terms.Standing && n < least || !registrable(b) {
		return rkey, nil
	}
	c.reapBindings()
	through := c.currentTarget()
	if through == nil {
		return rkey, nil
	}
	h, ok := c.pool.hold(b, n, use{terms, rights(terms), windows})
	if !ok {
		return rkey, nil
	}
	if terms.Writable && !h.writable() || terms.Standing && !h.entry.Guard(through) {
		h.entry.Release()
		return rkey, nil
	}
	o := takeSpare(&c.spare)
	*o = exposure{conn: c, through: through, hold: h, windows: o.windows[:0], standing: terms.Standing}
	windows = h.bindable()
	if windows && !o.bind(n, rights(terms)) {
		o.release()
		return rkey, nil
	}
	rkey = le.AppendUint64(le.AppendUint64(le.AppendUint64(rkey, through.number), uint64(h.address)), uint64(n))
	for i := 0; int64(i)*rdma.MaxWindow < n; i++ {
		key := h.memory.RemoteKey
		if windows {
			key = o.windows[i].Key
		}
		rkey = le.AppendUint32(rkey, key)
	}
	return rkey, o
}

func rights(terms link.Terms) rdma.Access {
	if terms.Writable {
		return rdma.RemoteRead | rdma.RemoteWrite
	}
	return rdma.RemoteRead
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

func (o *exposure) bind(n int64, access rdma.Access) bool {
	l, need := o.through, int((n+rdma.MaxWindow-1)/rdma.MaxWindow)
	if !l.hasRoom(need) {
		return false
	}
	for len(l.idle) < need {
		if len(l.all) >= maxWindows {
			return false
		}
		w, err := o.conn.pool.device.NewWindow()
		if err != nil {
			return false
		}
		l.all = append(l.all, &memoryWindow{Window: w})
		l.idle = append(l.idle, l.all[len(l.all)-1])
	}
	for off := int64(0); off < n; off += rdma.MaxWindow {
		w := takeSpare(&l.idle)
		o.windows = append(o.windows, w)
		l.qp.Bind(w.Window, o.hold.memory, o.hold.address+uintptr(off), min(n-off, rdma.MaxWindow), access)
	}
	l.lastBind = l.posted + uint64(need)
	return o.conn.postBindings(need)
}

func (o *exposure) Valid() bool {
	l := o.through
	return !l.halted.Load() && o.conn.originEnded.Load() != l.number
}

func (o *exposure) Close(abrupt bool) bool {
	c, l := o.conn, o.through
	if !o.closing {
		o.closing = true
		// The key of a registration may be that of the next one, while the peer still has it.
		abrupt = o.countRebinds() >= maxRebinds || o.standing && len(o.windows) == 0 || abrupt
	}
	c.reapBindings()
	switch {
	case c.targetQP != l:
	case abrupt || !o.Valid():
		c.endTargetQP()
	case o.unbound == 0 && len(o.windows) > 0 && l.hasRoom(len(o.windows)):
		for _, w := range o.windows {
			l.qp.Unbind(w.Window)
		}
		l.idle = append(l.idle, o.windows...)
		o.unbound = l.posted + uint64(len(o.windows))
		c.postBindings(len(o.windows))
	}
	if c.targetQP == l && len(o.windows) > 0 && (o.unbound == 0 || l.completed < o.unbound) {
		return false
	}
	o.release()
	return true
}

// countRebinds notes that o's windows have served it, and returns their highest count.
func (o *exposure) countRebinds() (most int) {
	for _, w := range o.windows {
		w.rebinds++
		if !o.standing {
			w.rebinds = 0
		}
		most = max(most, w.rebinds)
	}
	return most
}

func (o *exposure) release() {
	if o.standing {
		o.hold.entry.Unguard(o.through)
	}
	o.hold.entry.Release()
	o.hold = hold{}
	o.conn.spare = append(o.conn.spare, o)
}
