package ofi

import (
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// quick is the calls that need no check and no feature but the plainest. All that
// could stand in their way is folded into it beforehand, so each tests one bit.
type quick uint16

// The bits for messages are shifted by their space.
const (
	quickSend   quick = 1 << 0
	quickInject quick = 1 << 2
	quickRecv   quick = 1 << 4
	quickRead   quick = 1 << 6
	quickWrite  quick = 1 << 7
	quickFetch  quick = 1 << 8
)

// tune works quick out again, after a change to anything that it depends on.
func (ep *Endpoint) tune() {
	tx, rx := &ep.tx, &ep.rx
	live := ep.state == enabled && ep.native == nil
	rx.plain = live && ep.role != roleSharedRx && rx.tells(0) && rx.receives == nil && ep.caps&CapSourceErr == 0
	rx.sourced = ep.caps&CapSource != 0
	ep.quick = 0
	allow := func(q quick, caps Caps, ok bool) {
		if ok && live && ep.caps&caps == caps {
			ep.quick |= q
		}
	}
	plain := tx.tells(noteOf(tx.flags)) && tx.flags&FlagInject == 0
	for space, kind := range [...]Caps{wire.Tagged: CapTagged, wire.Untagged: CapMsg} {
		unordered := tx.sends == nil && tx.order[engine.Send] == 0
		allow(quickSend<<space, kind|CapSend, plain && unordered && levelOf(tx.flags) == 0)
		allow(quickInject<<space, kind|CapSend, unordered)
		allow(quickRecv<<space, kind|CapRecv, rx.tells(0) && rx.flags&FlagMultiRecv == 0 && ep.srx == nil && ep.conn.state != ended)
	}
	allow(quickRead, CapRMA|CapRead, plain && tx.reads == nil)
	allow(quickWrite, CapRMA|CapWrite, plain && tx.writes == nil)
	allow(quickFetch, CapAtomic|CapRead, plain && tx.reads == nil)
}

func (ep *Endpoint) send(space wire.Space, buf []byte, dest Addr, tag, context uint64) error {
	g := ep.group
	g.Lock()
	if ep.quick&(quickSend<<(space&1)) != 0 && !ep.tx.feed.full() {
		if p := ep.lane.known(dest & ep.mask); p != nil && p.TrySend(space, tag, buf) {
			ep.tx.feed.done(context, spaceFlag(space)|FlagSend)
			g.Unlock()
			return nil
		}
	}
	r := request{kind: engine.Send, space: space, addr: dest, tag: tag, context: context, flags: ep.tx.flags}
	r.buf.Bytes = buf
	return ep.postAndUnlock(&r)
}

func (ep *Endpoint) inject(space wire.Space, buf []byte, dest Addr, tag uint64) error {
	g := ep.group
	g.Lock()
	if ep.quick&(quickInject<<(space&1)) != 0 && len(buf) <= injectSize {
		if p := ep.lane.known(dest & ep.mask); p != nil && p.TrySend(space, tag, buf) {
			g.Unlock()
			return nil
		}
	}
	r := request{kind: engine.Send, space: space, addr: dest, tag: tag, flags: FlagInject, note: noteSilent}
	r.buf.Bytes = buf
	return ep.postAndUnlock(&r)
}

func (ep *Endpoint) recv(space wire.Space, buf []byte, src Addr, tag, ignore, context uint64) error {
	g, l, rx := ep.group, ep.lane, &ep.rx
	g.Lock()
	if ep.quick&(quickRecv<<(space&1)) != 0 && rx.pending < rx.size && !rx.feed.full() {
		var from *engine.Peer
		anyone := src == AddrUnspec || Addr(ep.caps&CapDirectedRecv)&ep.mask == 0
		if !anyone {
			from = l.known(src)
		}
		if anyone || from != nil {
			op := l.pool.GetReceive()
			op.Space, op.Peer, op.Tag, op.Ignore = space, from, tag, ignore
			op.Buffer.Bytes, op.Context, op.Sink = buf, context, rx
			rx.pending++
			l.posts++
			l.queue.Post(op)
			g.Unlock()
			return nil
		}
	}
	r := request{kind: engine.Recv, space: space, addr: src, tag: tag, ignore: ignore, context: context, flags: rx.flags}
	r.buf.Bytes = buf
	return ep.postAndUnlock(&r)
}

// quickPeer returns the peer of an access that may go without an Op, or nil.
func (ep *Endpoint) quickPeer(q quick, addr Addr) *engine.Peer {
	if ep.quick&q == 0 || ep.tx.feed.full() {
		return nil
	}
	return ep.lane.known(addr & ep.mask)
}
