//go:build amd64 || arm64

package verbs

import (
	"context"
	"fmt"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link/lossy"
	"github.com/weft/weft/internal/rdma"
)

// How many packets can wait at each end. An adapter drops those that find no buffer.
const (
	pathReceives = 128
	pathSends    = 64
)

// Path is a lossy.Path over an unreliable datagram queue pair. Anybody on the fabric
// can send to it, as to a UDP port.
type Path struct {
	qp       *rdma.QP
	receives *rdma.Receives
	in, out  *rdma.CQ
	events   *rdma.Events
	route    *rdma.Route
	slab     *rdma.Slab // the receive buffers, then the send buffers
	slot     int
	mtu      int

	arrived           []rdma.Completion
	holding           bool // in may have completions that raised no event
	lent              int  // the buffer that the caller has, plus one
	posted, completed uint64

	manager *rdma.Manager
}

var _ lossy.Path = (*Path)(nil)

// ConnectPath makes a Path beside the channel, which stays the caller's.
func (h *Host) ConnectPath(ctx context.Context, ch *control.Channel) (*Path, error) {
	manager, err := h.newManager(false)
	if err != nil {
		return nil, err
	}
	p := &Path{manager: manager}
	m := &bootstrap{control: channel{ch}, manager: manager, attach: p.attach, detach: func(id *rdma.ID) { id.Close(); p.detach() }}
	err = h.establish(ctx, m, false, func(ctx context.Context, id *rdma.ID, e *rdma.Event) error {
		if e == nil {
			return p.awaitGreeting(ctx, id, m)
		}
		return p.greet(ctx, e, m)
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Path) attach(id *rdma.ID) error {
	d, err := id.Device()
	if err != nil {
		return err
	}
	_, p.mtu, err = id.Port()
	if err != nil {
		return err
	}
	p.slot = (rdma.Header + p.mtu + 63) &^ 63
	p.slab, err = d.NewSlab((pathReceives + pathSends) * p.slot)
	if err != nil {
		return err
	}
	p.events, err = d.NewEvents()
	if err != nil {
		return err
	}
	p.in, err = d.NewCQ(pathReceives, p.events)
	if err != nil {
		return err
	}
	p.out, err = d.NewCQ(pathSends, nil)
	if err != nil {
		return err
	}
	p.qp, err = id.NewQP(rdma.Queues{CQ: p.out, ReceiveCQ: p.in, Sends: pathSends, Receives: pathReceives, Inline: wishedInline})
	if err != nil {
		return fmt.Errorf("%s has no datagram service: %w", d.Name, err)
	}
	p.receives = p.qp.Receives()
	for i := range pathReceives {
		p.recycle(i)
	}
	p.in.Arm()
	return p.receives.Post()
}

// rdma_cm gives the dialler its route. The listener takes the way back from a
// greeting, which is the password and an MTU, and answers with its own.

func (p *Path) greeting(m *bootstrap, role string) []byte {
	return le.AppendUint16(m.control.password(&m.invitation, role), uint16(p.mtu))
}

// greeted reports whether packet is the peer's greeting, and then takes the lower MTU.
func (p *Path) greeted(packet []byte, m *bootstrap, role string) bool {
	ok := len(packet) == passwordSize+2 && m.control.proves(packet, &m.invitation, role)
	if ok {
		p.mtu = min(p.mtu, max(int(le.Uint16(packet[passwordSize:])), 256))
	}
	return ok
}

func (p *Path) greet(ctx context.Context, e *rdma.Event, m *bootstrap) (err error) {
	p.route, err = e.Route()
	if err != nil {
		return err
	}
	hello := p.greeting(m, roleActive)
	for i := 0; ctx.Err() == nil; i++ {
		if i%50 == 0 {
			p.Send(hello, len(hello))
		}
		if packet := p.Recv(); p.greeted(packet, m, rolePassive) {
			return nil
		} else if packet == nil {
			time.Sleep(200 * time.Microsecond)
		}
	}
	return fmt.Errorf("no datagram went to the peer and back: %w", context.Cause(ctx))
}

func (p *Path) awaitGreeting(ctx context.Context, id *rdma.ID, m *bootstrap) (err error) {
	for ctx.Err() == nil {
		c, packet := p.next()
		if !p.greeted(packet, m, roleActive) {
			if packet == nil {
				time.Sleep(200 * time.Microsecond)
			}
			continue
		}
		p.route, err = id.RouteBack(*c, p.slab.Bytes[int(c.ID)*p.slot:])
		if err != nil {
			return err
		}
		answer := p.greeting(m, rolePassive)
		for range 3 { // nobody will ask again
			p.Send(answer, len(answer))
		}
		return nil
	}
	return fmt.Errorf("no datagram came from the peer: %w", context.Cause(ctx))
}

// Send implements lossy.Path. No event tells of room, so it waits for the adapter,
// which needs nothing of the peer to finish a datagram.
func (p *Path) Send(train []byte, size int) int {
	for rest := train; len(rest) > 0 && size <= p.mtu; {
		if p.posted-p.completed == pathSends && !p.makeRoom() {
			break
		}
		off := (pathReceives + int(p.posted%pathSends)) * p.slot
		n := copy(p.slab.Bytes[off:off+size], rest)
		rest = rest[n:]
		var flags rdma.Flags
		if n <= p.qp.Inline {
			flags = rdma.Inline
		}
		p.posted++
		if p.posted%(pathSends/4) == 0 {
			flags |= rdma.Signaled
		}
		p.qp.SendTo(p.posted, p.slab.Span(off, n), p.route, flags)
		if p.qp.Len() == rdma.Batch {
			_ = p.qp.Post() // as good as lost
		}
	}
	_ = p.qp.Post()
	return len(train)
}

func (p *Path) makeRoom() bool {
	_ = p.qp.Post()
	return spin(200*time.Microsecond, func() bool {
		if done := p.out.Poll(); len(done) > 0 {
			p.completed = min(done[len(done)-1].ID, p.posted)
		}
		return p.posted-p.completed < pathSends
	})
}

func (p *Path) recycle(buffer int) {
	p.receives.Add(uint64(buffer), p.slab.Span(buffer*p.slot, p.slot))
	if p.receives.Len() >= repostBatch {
		_ = p.receives.Post() // then nothing more arrives, and the peer is lost
	}
}

// Recv implements lossy.Path.
func (p *Path) Recv() []byte {
	_, packet := p.next()
	return packet
}

func (p *Path) next() (*rdma.Completion, []byte) {
	if p.lent != 0 {
		p.recycle(p.lent - 1)
		p.lent = 0
	}
	if len(p.arrived) == 0 {
		// The event stays unread, and Fd readable, until the queue is found empty.
		p.arrived = p.in.Poll()
		if len(p.arrived) == 0 && p.events.Take(p.in) {
			p.in.Arm()
			p.arrived, p.holding = p.in.Poll(), true
		}
		p.holding = p.holding && len(p.arrived) == rdma.Batch
	}
	for len(p.arrived) > 0 {
		c := &p.arrived[0]
		p.arrived = p.arrived[1:]
		if c.Status == 0 {
			p.lent = int(c.ID) + 1
			return c, p.slab.Bytes[int(c.ID)*p.slot:][rdma.Header:c.Len]
		}
	}
	return nil, nil
}

// Holding implements lossy.Path.
func (p *Path) Holding() bool { return len(p.arrived) > 0 || p.holding }

// Rest implements lossy.Path. Registered memory stays.
func (*Path) Rest() {}

// LimitQueue implements lossy.Path. The queue pair is this path's alone, and short.
func (*Path) LimitQueue(int) {}

// MTU implements lossy.Path.
func (p *Path) MTU() int { return p.mtu }

// Capacity returns how many bytes can wait at either end.
func (p *Path) Capacity() int { return (pathReceives - repostBatch) * p.mtu }

// Fd implements lossy.Path.
func (p *Path) Fd() int { return p.events.Fd() }

// Close implements lossy.Path.
func (p *Path) Close() error {
	if p.manager != nil {
		p.manager.Close()
		p.manager = nil
		p.detach()
	}
	return nil
}

func (p *Path) detach() {
	if p.route != nil {
		p.route.Close()
	}
	for _, cq := range []*rdma.CQ{p.in, p.out} {
		if cq != nil {
			cq.Close()
		}
	}
	if p.events != nil {
		p.events.Close()
	}
	if p.slab != nil {
		p.slab.Close()
	}
	*p = Path{manager: p.manager, mtu: p.mtu}
}
