//go:build amd64 || arm64

package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/rdma"
)

// bootstrap makes one connection through rdma_cm. One end listens, for as long as
// that takes, and invites the other.
type bootstrap struct {
	control channel
	manager *rdma.Manager
	// attach gives an ID its queue pair, and detach closes the ID and undoes the rest.
	attach func(*rdma.ID) error
	detach func(*rdma.ID)

	// only, if valid, is the one address of this host's to use, for a rail.
	only netip.Addr

	invitation
	listeners []*rdma.ID
}

func (h *Host) newManager(reliable bool) (*rdma.Manager, error) {
	m, err := rdma.NewManager(reliable)
	if err == nil {
		m.TrafficClass = h.trafficClass
	}
	return m, err
}

// invite listens on those of the ports that it can, and tells the peer.
func (m *bootstrap) invite(number uint64, ports []port) error {
	m.invitation = newInvitation()
	failure := errors.New("no RDMA port to listen on")
	for _, p := range ports {
		id, err := m.manager.Bind(p.IP)
		if err == nil {
			m.listeners, err = append(m.listeners, id), id.Listen()
		}
		if err == nil {
			m.to = append(m.to, listener{id.Local(), uint8(p.cost)})
		} else {
			failure = fmt.Errorf("listening on %v: %w", p.IP, err)
		}
	}
	if len(m.to) == 0 {
		return failure
	}
	m.control.send(kindInvite, number, m.marshal())
	return nil
}

// accept answers the first request that has the password.
func (m *bootstrap) accept(ctx context.Context) (*rdma.ID, error) {
	for {
		e, err := m.manager.Next(ctx)
		switch {
		case err != nil:
			return nil, fmt.Errorf("waiting for the peer at %v: %w", m.to, err)
		case e.Kind != rdma.Requested:
			continue
		case !m.control.proves(e.Data, &m.invitation, roleActive):
			e.ID.Close()
			continue
		}
		for _, l := range m.listeners {
			l.Close()
		}
		err = m.attach(e.ID)
		if err == nil {
			err = e.ID.Accept(m.control.password(&m.invitation, rolePassive))
		}
		return e.ID, err
	}
}

// dial connects by the first route that answers, and tells failed of each that did not.
func (m *bootstrap) dial(ctx context.Context, routes []route, failed func(route)) (e rdma.Event, first error) {
	for i, r := range routes {
		share, cancel := ctx, context.CancelFunc(func() {})
		if deadline, ok := ctx.Deadline(); ok {
			share, cancel = context.WithTimeout(ctx, time.Until(deadline)/time.Duration(min(len(routes)-i, 3)))
		}
		e, err := m.dialOne(share, r.from, m.control.zoned(r.to))
		cancel()
		if err == nil {
			return e, nil
		}
		if ctx.Err() == nil {
			failed(r)
		}
		first = cmp.Or(first, fmt.Errorf("connecting to %v: %w", r.to, err))
	}
	return e, cmp.Or(first, errors.New("no port of this host has an address of the peer's family"))
}

func (m *bootstrap) dialOne(ctx context.Context, from netip.Addr, to netip.AddrPort) (e rdma.Event, err error) {
	id, err := m.manager.Resolve(ctx, from, to)
	if err != nil {
		return e, err
	}
	err = m.attach(id)
	if err == nil {
		err = id.Connect(m.control.password(&m.invitation, roleActive))
	}
	if err == nil {
		e, err = id.Await(ctx, rdma.Established)
	}
	if err == nil && !m.control.proves(e.Data, &m.invitation, rolePassive) {
		err = errors.New("a stranger answered")
	}
	if err != nil {
		m.detach(id)
	}
	return e, err
}

// zoned takes a link-local address to be on the link that TCP uses.
func (s channel) zoned(a netip.AddrPort) netip.AddrPort {
	if !a.Addr().IsLinkLocalUnicast() {
		return a
	}
	return netip.AddrPortFrom(a.Addr().WithZone(s.Local.Zone()), a.Port())
}

// establish makes the first connection beside the control channel. finish runs at each
// end once its ID has a peer, and gets the dialler's event. With plain set, that
// connection will carry plain text, so under TLS it must stay on this host.
func (h *Host) establish(ctx context.Context, m *bootstrap, plain bool, finish func(context.Context, *rdma.ID, *rdma.Event) error) error {
	s := m.control
	if s.Dialler {
		return h.acceptInvitation(ctx, m, plain, finish)
	}
	if err := m.invite(0, h.choose(s.Local, m.only)); err != nil {
		return s.refuse(err)
	}
	return s.agree(ctx, func(ctx context.Context) error {
		id, err := m.accept(ctx)
		if err != nil {
			return err
		}
		return finish(ctx, id, nil)
	})
}

func (h *Host) acceptInvitation(ctx context.Context, m *bootstrap, plain bool, finish func(context.Context, *rdma.ID, *rdma.Event) error) error {
	s := m.control
	body, err := s.expect(ctx, kindInvite)
	if err == nil {
		m.invitation, err = parseInvitation(body)
	}
	if err != nil {
		return err
	}
	if plain && s.Encrypted { // TCP may have reached another host through a local port
		m.to = slices.DeleteFunc(m.to, func(a listener) bool { return !h.has(a.Addr()) })
		if len(m.to) == 0 {
			return s.refuse(errors.New("it cannot encrypt, and TLS is set"))
		}
	}
	return s.agree(ctx, func(ctx context.Context) error {
		if deadline, ok := ctx.Deadline(); ok { // leave time for another provider
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
			defer cancel()
		}
		e, err := m.dial(ctx, h.routes(h.choose(s.Local, m.only), m.to, s.Local, s.Remote), h.failed)
		if err != nil {
			return err
		}
		return finish(ctx, e.ID, &e)
	})
}

// Connect makes a link beside the channel, which it takes over even if it fails.
func (h *Host) Connect(ctx context.Context, ch *control.Channel) (link.Conn, error) {
	return h.connect(ctx, ch, netip.Addr{})
}

func (h *Host) connect(ctx context.Context, ch *control.Channel, only netip.Addr) (link.Conn, error) {
	c := &conn{control: channel{ch}, host: h, credits: window}
	// A peer may hold a remote key of the rail that this link replaces, which must not fit.
	c.targetQPs = rand.Uint64() >> 1
	c.ctx, c.cancel = context.WithCancel(context.Background())
	var err error
	c.manager, err = h.newManager(true)
	if err == nil {
		m := &bootstrap{control: c.control, manager: c.manager, attach: c.attach, detach: func(*rdma.ID) { c.detach() }, only: only}
		err = h.establish(ctx, m, true, func(ctx context.Context, id *rdma.ID, e *rdma.Event) (err error) {
			if e == nil {
				_, err = id.Await(ctx, rdma.Established)
			}
			return err
		})
	}
	if err != nil {
		c.free()
		return nil, err
	}
	c.qp.Hasten()
	c.local = c.id.Local().Addr()
	if c.local.IsLinkLocalUnicast() {
		c.local = c.local.WithZone(c.control.Local.Zone())
	}
	c.port = h.describe(rdma.Port{IP: c.local, Device: c.pool.device, Number: c.id.PortNumber()})
	return c, nil
}

// wishedInline fills four of an mlx5 adapter's 64-byte blocks. Beyond that the
// adapter fetches bytes as fast as the processor pushes them.
const wishedInline = 236

func (c *conn) attach(id *rdma.ID) error {
	c.id = id
	d, err := id.Device()
	if err != nil {
		return err
	}
	c.pool, err = c.host.join(d)
	if err != nil {
		return err
	}
	if c.nextSegment() == nil { // the first frame must find room
		return errors.New("every buffer to send from is in use")
	}
	c.events, err = d.NewEvents()
	if err != nil {
		return err
	}
	// A peer that ignores its credit must not overflow the queue, or buffers would be lost.
	c.cq, err = d.NewCQ(sendDepth+c.pool.inboxSlabs*slabSegments+1, c.events)
	if err != nil {
		return err
	}
	c.qp, err = id.NewQP(rdma.Queues{
		CQ: c.cq, Shared: c.pool.shared, Sends: sendDepth + 1, Receives: slabSegments, Inline: wishedInline, Timeout: c.control.Timeout,
	})
	if err != nil {
		return err
	}
	if c.pool.shared != nil {
		c.inbox, c.receives = &c.pool.inbox, c.pool.shared.Receives()
		return nil
	}
	c.inbox, c.receives = new(inbox), c.qp.Receives()
	return c.inbox.grow(d, c.receives)
}

// detach undoes attach, as far as it got.
func (c *conn) detach() {
	if c.qp != nil && c.pool.shared != nil {
		c.reclaim()
	}
	if c.id != nil {
		c.id.Close()
	}
	if c.cq != nil {
		c.cq.Close()
	}
	if c.events != nil {
		c.events.Close()
	}
	if c.inbox != nil && c.pool.shared == nil {
		c.inbox.close()
	}
	if c.pool != nil {
		c.dropSegments()
		c.pool.leave()
	}
	c.id, c.qp, c.cq, c.events, c.inbox, c.pool = nil, nil, nil, nil, nil, nil
}

// reclaim gives the shared queue back the buffers that this link has taken from it.
// A request that is posted to a halted queue pair is flushed after all its other
// sends. That says nothing of a receive that is under way, for which the adapter has an event.
func (c *conn) reclaim() {
	const last = receiveBit - 1
	c.qp.Halt()
	c.qp.Write(last, rdma.Span{}, 0, 0, rdma.Signaled)
	flushed := c.qp.Post() != nil
	d, over := c.pool.device, !c.local.IsValid() // one that never connected took none
	spin(100*time.Millisecond, func() bool {
		over = over || d.TookLastReceive(c.qp)
		done := c.completions()
		for i := range done {
			if id := done[i].ID; id == last || id == rdma.Nobody {
				flushed = true
			} else if id&receiveBit != 0 {
				c.recycle(id)
			}
		}
		return len(done) == 0 && flushed && over
	})
	if !over {
		d.NeverTells()
	}
	c.repost()
}
