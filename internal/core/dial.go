package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/loop"
)

// A handshake blocks, so it runs on a goroutine of its own with no lock, and its
// outcome comes back to the shard as mail.

// dial is the attempts to reach one peer.
type dial struct {
	ctx      context.Context
	cancel   context.CancelFunc
	name     string
	data     []byte // the application's, for a connected endpoint
	started  time.Time
	attempts int
	claimed  bool    // the address had a claimant when the last attempt began
	target   *target // if it must reach one instance
	progress connect.Attempt
}

// Dial implements engine.Owner.
func (o *owner) Dial(p *engine.Peer, again error) {
	e := (*Endpoint)(o)
	d := e.peers.dials[p]
	if d == nil {
		d = &dial{name: p.Name, started: time.Now(), target: e.ranks.targets[p]}
		if e.receiver != nil {
			d.data = e.receiver.conn.data
		}
		d.ctx, d.cancel = context.WithCancel(connect.WithAttempt(context.Background(), &d.progress))
		e.peers.dials[p] = d
	}
	attempt, claimed := d.attempts, e.claimant(p.Name, p.Context) != nil
	d.attempts++
	d.claimed = claimed
	if e.peers.carried == p {
		return
	}
	if table := e.numbers.av; table != nil && table.Firewalled(p.Name) {
		err := ErrFirewalled
		if claimed {
			err = errUnanswered
		}
		go e.shard.Post(func() { e.dialled(p, d, arrival{}, err) })
		return
	}
	go func() {
		var a arrival
		err := d.backOff(attempt, again, e.peerTimeout())
		if err == nil && claimed && e.unanswered(d) {
			err = errUnanswered
		}
		if err == nil {
			a.conn, a.hello, err = e.reach(p, d)
		}
		switch {
		case err != nil:
			e.shard.Post(func() { e.dialled(p, d, a, err) })
		case e.spread == nil:
			a.post(e.shard, func(a arrival) { e.dialled(p, d, a, nil) })
		default:
			place := e.spread.place(a)
			a.post(e.shard, func(a arrival) { e.dialledFor(place, p, d, a) })
		}
	}()
}

// A dial starts before the instance is known, so it may end with a connection that belongs in
// another shard. The dial then fails with a redirection, and a caller of Connect, which is
// the only thing that waits on it, carries the connection there.
type redirection struct {
	to      *Endpoint
	arrival arrival
	taken   atomic.Bool
}

func (*redirection) Error() string { return "the peer belongs in another shard" }

// dialledFor is dialled for a connection that has been placed.
func (e *Endpoint) dialledFor(place *Endpoint, p *engine.Peer, d *dial, a arrival) {
	if place != e && e.peers.dials[p] == d && len(e.peers.connecting[p]) > 0 {
		p.Fail(&redirection{to: place, arrival: a})
		return
	}
	if place == e {
		e.dialled(p, d, a, nil)
	} else {
		a.conn.Close()
	}
	e.spread.release(a.hello.ID)
}

// carry ends p's dial with the connection of r, if p has none and no other caller has done so.
// p is nil if the endpoint is closing.
func (e *Endpoint) carry(r *redirection, p *engine.Peer) {
	if r.taken.Swap(true) {
		return
	}
	if p != nil && p.Path() == "" {
		e.peers.carried = p
		p.Connect()
		e.peers.carried = nil
		e.dialled(p, e.peers.dials[p], r.arrival, nil)
	} else {
		r.arrival.conn.Close()
	}
	e.spread.release(r.arrival.hello.ID)
}

// errUnanswered ends an attempt at an address that has a claimant, and no holder.
var errUnanswered = errors.New("nobody answers at the address")

var errNoAddress = fmt.Errorf("%w: it is not connected, and has no address to dial", fault.PeerLost)

// unanswered reports whether nobody can be reached at d's address. It needs no lock.
func (e *Endpoint) unanswered(d *dial) bool {
	_, err := e.node.Holder(d.ctx, d.name)
	return errors.Is(err, connect.ErrAbsent)
}

// backOff waits before a further attempt, if the last was turned away with cause. It
// returns cause once the dial has had its time. It needs no lock.
func (d *dial) backOff(attempt int, cause error, timeout time.Duration) error {
	if cause == nil {
		return nil
	}
	if engine.Duplicate(cause) { // the peer may take a timeout of its own to notice the end of an old connection
		timeout *= 2
	}
	if time.Since(d.started) > timeout {
		return cause
	}
	pause := time.Millisecond << min(attempt, 7)
	select {
	case <-time.After(pause/2 + rand.N(pause/2)):
		return nil
	case <-d.ctx.Done():
		return errors.Join(fault.Closed, d.ctx.Err())
	}
}

// reach makes one connection to p. It needs no lock.
func (e *Endpoint) reach(p *engine.Peer, d *dial) (link.Conn, link.Hello, error) {
	if d.target != nil {
		return e.node.DialInstance(d.ctx, d.target.id, d.target.routes)
	}
	purpose := e.node.Config().Purpose
	self := link.Hello{ID: e.node.ID(), Name: e.node.Name(), From: e.index}
	mayBeSelf := p.Context == e.index && purpose != link.Connected
	if mayBeSelf && d.name == self.Name && !e.node.Vacated() {
		return new(loop.Conn), self, nil
	}
	if e.reconnect && connect.Unlisted(d.name) {
		return nil, self, errNoAddress
	}
	conn, hello, err := e.node.Dial(d.ctx, d.name, link.Hello{From: e.index, To: p.Context, Data: d.data})
	if err == nil && mayBeSelf && hello.ID == self.ID {
		conn.Close()
		return new(loop.Conn), self, nil
	}
	hello.Purpose = purpose
	if e.reconnect {
		hello.Name, hello.Standing = d.name, link.Confirmed
	}
	return conn, hello, err
}

// dialled takes the outcome of reach. By now p may have given up that dial.
func (e *Endpoint) dialled(p *engine.Peer, d *dial, a arrival, err error) {
	wanted := e.peers.dials[p] == d
	switch {
	case wanted && errors.Is(err, errUnanswered):
		if claimant := e.claimant(p.Name, p.Context); claimant != nil {
			p.Merge(claimant)
		} else { // it has left, or is no longer alone
			(*owner)(e).Dial(p, nil)
		}
	case err != nil:
		if wanted {
			p.Fail(err)
		}
	case e.stopped:
		a.conn.Close()
	case wanted:
		if d.target != nil {
			p.Name = a.hello.Name // the route that worked
		}
		e.engine.Attach(a.conn, a.hello, p, nil)
	case a.foreign() && a.hello.Purpose != link.Connected: // libfabric may already have sent on it
		e.engine.Attach(a.conn, a.hello, nil, nil)
	default:
		a.conn.Close()
	}
}

// endDial stops dialling p, and wakes those who wait for that.
func (e *Endpoint) endDial(p *engine.Peer) {
	if d := e.peers.dials[p]; d != nil {
		d.cancel()
		delete(e.peers.dials, p)
	}
	e.wakeConnecting(p)
}

// accept takes a connection that came in.
func (e *Endpoint) accept(a arrival) {
	switch {
	case e.stopped || e.engine == nil && (e.stopping || len(e.waiting) >= maxWaiting):
		a.conn.Close()
	case e.engine == nil:
		e.waiting = append(e.waiting, a)
	case a.hello.Purpose == link.Connected: // only a Listener takes those
		e.engine.Reject(a.conn, nil)
	case a.hello.ID == e.node.ID() && a.hello.From == e.index:
		a.conn.Close() // our own dial, which a loop replaces
	case e.reconnect:
		e.checkName(a)
	default:
		e.attach(a)
	}
}

// attach hands the engine a connection that came in. An engine that has closed drops it.
func (e *Endpoint) attach(a arrival) {
	if !e.engine.HasRoomFor(a.hello.ID) {
		e.node.WarnFull(a.hello.Name)
	}
	e.engine.Attach(a.conn, a.hello, nil, nil)
}
