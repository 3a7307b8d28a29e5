package core

import (
	"slices"

	"github.com/weft/weft/internal/connect/av"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// Operations name a peer by its number in an address vector. Asking the vector
// takes a lock and a hash, so the endpoint keeps the peers that it has looked up.

type numbering struct {
	av       *av.Table
	further  map[Addr]*engine.Peer // as Endpoint.numbered, for an Addr that names a context
	departed []*engine.Peer        // lost peers that have no number, and whose messages wait
	sweepAt  int
}

// known returns the peer at addr if it has been looked up, or else nil.
func (e *Endpoint) known(addr Addr) *engine.Peer {
	if addr < Addr(len(e.numbered)) {
		return e.numbered[addr]
	}
	return nil
}

// lookup returns the peer at an address of the vector.
func (e *Endpoint) lookup(addr Addr) (*engine.Peer, error) {
	n := &e.numbers
	p := e.known(addr)
	if p == nil {
		p = n.further[addr]
	}
	if p != nil && p.Resolve() == p {
		return p, nil
	}
	name, err := n.av.Lookup(addr)
	if err != nil {
		return nil, err
	}
	_, context := n.av.Split(addr)
	p = e.peerAt(name, context)
	e.settleClaim(name, context)
	switch {
	case n.av.Shared(): // another process may give the number away
	case context != 0:
		n.further[addr] = p
	default:
		if size := int(addr) + 1; size > len(e.numbered) {
			e.numbered = slices.Grow(e.numbered, size-len(e.numbered))[:size]
		}
		e.numbered[addr] = p
	}
	return p, nil
}

// Forget drops what the endpoint keeps for numbers that have left its vector.
func (e *Endpoint) Forget(addrs ...Addr) {
	e.shard.Lock()
	defer e.shard.Unlock()
	if e.numbers.av == nil {
		return
	}
	for _, addr := range addrs {
		number, _ := e.numbers.av.Split(addr)
		if p := e.known(number); p != nil {
			e.numbered[number] = nil
			e.depart(p)
		}
	}
	clear(e.numbers.further)
}

// source returns what completions call p: its number in the address vector, or the ID that the
// application gave it there, or NoAddr.
func (e *Endpoint) source(p *engine.Peer) Addr {
	table := e.numbers.av
	if table == nil {
		return NoAddr
	}
	peer, version := e.adopt(p), table.Version()
	if peer.version != version || table.Shared() {
		peer.number, peer.version = table.Number(p.Name), version
		for i := 0; i < len(peer.aliases) && peer.number == NoAddr; i++ {
			peer.number = table.Number(peer.aliases[i])
		}
		peer.source = table.Source(peer.number)
		e.settleClaim(peer.claims, p.Context)
	}
	return peer.source
}

// hasNumber reports whether p is in the address vector.
func (e *Endpoint) hasNumber(p *engine.Peer) bool {
	return e.source(p) != NoAddr || e.numbers.av != nil && e.adopt(p).number != NoAddr
}

// depart forgets peers that have no connection, no number and no message waiting,
// so that those who come and go leave nothing behind.
func (e *Endpoint) depart(p *engine.Peer) {
	if e.release(p) {
		return
	}
	n := &e.numbers
	n.departed = append(n.departed, p)
	if len(n.departed) > n.sweepAt {
		seen := make(map[*engine.Peer]bool)
		n.departed = slices.DeleteFunc(n.departed, func(p *engine.Peer) bool {
			twice := seen[p]
			seen[p] = true
			return twice || e.release(p)
		})
		n.sweepAt = 2 * len(n.departed)
	}
}

// release forgets p if it can, and returns false if only its messages prevent that.
func (e *Endpoint) release(p *engine.Peer) bool {
	const anyTag = 1<<64 - 1
	if p.Path() != "" || p.Dialling() || e.hasNumber(p) {
		return true
	}
	for _, space := range [...]wire.Space{wire.Tagged, wire.Untagged, wire.Collective} {
		if e.queue.Peek(space, p, 0, anyTag) != nil {
			return false
		}
	}
	e.peers.forget(p)
	return true
}
