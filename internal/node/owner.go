package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/loop"
)

// owner is a Node as its engine sees it.
type owner Node

func (o *owner) Watch(s *engine.Session) (engine.Watcher, error) { return o.cfg.Group.Watch(s) }

// dial is the attempts to reach one Peer.
type dial struct {
	ctx      context.Context
	cancel   context.CancelFunc
	started  time.Time
	attempts int
}

func (o *owner) Dial(p *engine.Peer, again bool) {
	d := o.dials[p]
	if d == nil {
		d = &dial{started: time.Now()}
		d.ctx, d.cancel = context.WithCancel(context.Background())
		o.dials[p] = d
	}
	// A duplicate means that the other connection is about to be welcomed, or
	// that the peer has yet to notice the end of an old one.
	var pause time.Duration
	if again {
		pause = time.Millisecond << min(d.attempts, 7)
		d.attempts++
	}
	go o.dial(p, d, pause)
}

func (o *owner) dial(p *engine.Peer, d *dial, pause time.Duration) {
	n := (*Node)(o)
	conn, hello, err := o.reach(p, d, pause)
	if err != nil {
		o.cfg.Group.Post(func() {
			if o.dials[p] == d {
				p.Fail(err)
			}
		})
		return
	}
	n.attach(conn, func() {
		if o.dials[p] == d {
			o.Engine.Attach(conn, hello, p, nil)
		} else if hello.ID == o.cfg.Transport.ID() && p.Context == o.cfg.Engine.Context || hello.Purpose == link.Connected {
			conn.Close()
		} else { // the peer may already have chosen this connection
			hello.From = p.Context
			o.Engine.Attach(conn, hello, nil, nil)
		}
	})
}

func (o *owner) reach(p *engine.Peer, d *dial, pause time.Duration) (link.Conn, link.Hello, error) {
	t, me := o.cfg.Transport, o.cfg.Engine.Context
	purpose := t.Config().Purpose
	self := link.Hello{ID: t.ID(), Name: t.Name(), From: me}
	mayBeSelf := p.Context == me && purpose != link.Connected
	if mayBeSelf && p.Name == t.Name() {
		return new(loop.Conn), self, nil
	}
	if pause > 0 {
		if time.Since(d.started) > 2*(*Node)(o).patience() {
			return nil, self, fmt.Errorf("%w: it still holds an earlier connection to us", fault.PeerLost)
		}
		select {
		case <-time.After(pause):
		case <-d.ctx.Done():
			return nil, self, errors.Join(fault.Closed, d.ctx.Err())
		}
	}
	conn, hello, err := t.Dial(d.ctx, p.Name, link.Hello{From: me, To: p.Context, Data: o.cfg.Data})
	if err == nil && mayBeSelf && hello.ID == t.ID() {
		conn.Close()
		return new(loop.Conn), self, nil
	}
	hello.Purpose = purpose
	return conn, hello, err
}

// settle ends p's dial.
func (o *owner) settle(p *engine.Peer) {
	if d := o.dials[p]; d != nil {
		d.cancel()
		delete(o.dials, p)
	}
}

func (o *owner) Admit(hello link.Hello) *engine.Peer {
	if o.cfg.Engine.Revive {
		if p := (*Node)(o).find(hello.Name, hello.From); p != nil && p.Resolve().Dialling() {
			return p.Resolve() // even if it is closed: it has injected messages to deliver
		}
		return (*Node)(o).Peer(hello.Name, hello.From)
	}
	// A name is only the peer's word, so it does not lead Connect to this Peer.
	return o.Engine.NewPeer(hello.Name, hello.From)
}

func (o *owner) Connected(p *engine.Peer, data []byte) {
	o.settle(p)
	o.cfg.Transport.Config().Logger.Debug("connected", "subsys", "ep_ctrl", "provider", p.Path(), "peer", p.Name)
	if o.cfg.Connected != nil {
		o.cfg.Connected(p, data)
	}
}

func (o *owner) Merged(from, into *engine.Peer) {
	o.settle(from)
	if !o.cfg.Engine.Revive {
		o.aliases[into] = append(o.aliases[into], from)
	}
	if o.cfg.Merged != nil {
		o.cfg.Merged(from, into)
	}
	o.checkDrained()
}

func (o *owner) Lost(p *engine.Peer, err error) {
	n := (*Node)(o)
	o.settle(p)
	if timer := o.lingers[p]; timer != nil {
		timer.Stop()
		delete(o.lingers, p)
	}
	if p.Err() != nil {
		n.Forget(p)
		for _, alias := range o.aliases[p] {
			n.Forget(alias)
		}
		delete(o.aliases, p)
	}
	o.cfg.Transport.Config().Logger.Debug("disconnected", "subsys", "ep_ctrl", "peer", p.Name, "cause", err)
	if o.cfg.Lost != nil {
		o.cfg.Lost(p, err)
	}
	o.checkDrained()
}

func (o *owner) checkDrained() {
	if o.closing && o.Engine.Drained() {
		o.cfg.Group.Wake(&o.drained)
	}
}

func (o *owner) Remote(op *engine.Op) {
	if o.cfg.Remote == nil {
		op.Free()
	} else {
		o.cfg.Remote(op)
	}
}
