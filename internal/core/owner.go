package core

import (
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
)

// owner is an Endpoint as its engine sees it. These methods run inside the engine.
type owner Endpoint

// Admit implements engine.Owner.
func (o *owner) Admit(hello link.Hello) *engine.Peer {
	e := (*Endpoint)(o)
	if p := e.ranks.expected(hello.ID); p != nil {
		return p
	}
	if !e.reconnect { // a name is only the peer's word, so it does not lead Connect to this Peer
		return e.engine.NewPeer(hello.Name, hello.From)
	}
	return e.peerFor(hello)
}

// Connected implements engine.Owner.
func (o *owner) Connected(p *engine.Peer, proved *link.Identity, data []byte) {
	e := (*Endpoint)(o)
	e.endDial(p)
	e.node.Config().Logger.Info("connected", "subsys", "ep_ctrl", "provider", p.Path(), "peer", p.Name)
	peer := e.adopt(p)
	if e.reconnect {
		peer.instance = p.ID()
		e.noteHolder(p)
		return
	}
	peer.path, peer.conn, peer.done = p.Path(), p.Conn(), make(chan struct{})
	peer.identity = proved
	e.ranks.connected(peer)
	if e.receiver != nil {
		e.receiver.connected(p, data)
	}
}

// Merged implements engine.Owner.
func (o *owner) Merged(from, into *engine.Peer) {
	e := (*Endpoint)(o)
	e.endDial(from)
	if e.reconnect {
		e.rename(from, into)
	} else {
		e.peers.aliases[into] = append(e.peers.aliases[into], from)
	}
	e.checkDrained()
}

// Lost implements engine.Owner.
func (o *owner) Lost(p *engine.Peer, err error) {
	e, t := (*Endpoint)(o), &o.peers
	e.endDial(p)
	if timer := t.lingering[p]; timer != nil {
		timer.Stop()
		delete(t.lingering, p)
	}
	if p.Err() != nil {
		t.forget(p)
		for _, alias := range t.aliases[p] {
			t.forget(alias)
		}
		delete(t.aliases, p)
	}
	e.node.Config().Logger.Debug("disconnected", "subsys", "ep_ctrl", "peer", p.Name, "cause", err)
	if e.reconnect {
		e.dropInstance(p)
		e.depart(p)
	} else if peer := peerOf(p); peer != nil {
		e.retire(peer)
		peer.end()
	}
	if !e.reconnect && e.receiver != nil {
		e.receiver.disconnected(p, err)
	}
	e.checkDrained()
}

func (e *Endpoint) checkDrained() {
	if e.stopping && e.engine.Drained() {
		e.shard.Duty.Wake(&e.drained)
	}
}

// Remote implements engine.Owner.
func (o *owner) Remote(op *engine.Op) {
	switch {
	case o.receiver != nil:
		o.receiver.rx.accessed(op)
	case op.Flags&engine.HasData != 0 && !o.blocking: // its sender's credit bounds these
		o.early.Push(op)
	default: // only its region counts it
		if counters := op.Region.Note; counters != nil {
			counters.Complete(op)
		}
		op.Free()
	}
}
