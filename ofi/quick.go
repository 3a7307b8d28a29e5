package ofi

import (
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/wire"
)

// quick is the calls that need no check and no feature but the plainest. All that
// could stand in their way is folded into it beforehand, so each tests one flag.
type quick struct {
	send, inject, recv [2]bool // by space
	read, write, fetch bool
}

// tune works quick out again, after a change to anything that it depends on.
func (ep *Endpoint) tune() {
	tx, rx := &ep.tx, &ep.rx
	live := ep.state == enabled && ep.native == nil
	rx.plain = live && ep.role != roleSharedRx && rx.tells(0) && rx.receives == nil && ep.caps&CapSourceErr == 0
	rx.sourced, rx.directed = ep.caps&CapSource != 0, Addr(ep.caps&CapDirectedRecv)&ep.mask != 0
	q, has := &ep.quick, func(caps Caps) bool { return live && ep.caps&caps == caps }
	plain := tx.tells(noteOf(tx.flags)) && tx.flags&FlagInject == 0
	for space, kind := range [...]Caps{wire.Tagged: CapTagged, wire.Untagged: CapMsg} {
		q.inject[space] = has(kind|CapSend) && tx.sends == nil && tx.order[engine.Send] == 0
		q.send[space] = q.inject[space] && plain && levelOf(tx.flags) == 0
		q.recv[space] = has(kind|CapRecv) && rx.tells(0) && rx.flags&FlagMultiRecv == 0 && ep.srx == nil && ep.conn.state != ended
	}
	q.read = has(CapRMA|CapRead) && plain && tx.reads == nil
	q.write = has(CapRMA|CapWrite) && plain && tx.writes == nil
	q.fetch = has(CapAtomic|CapRead) && plain && tx.reads == nil
	if q.recv != [2]bool{} {
		ep.lane.queue.SetBareSink(rx)
	}
}

func (ep *Endpoint) send(space wire.Space, buf []byte, dest Addr, tag, context uint64) error {
	ep.group.Lock()
	if p := ep.quickPeer(ep.quick.send[space&1], dest); p == nil || !p.TrySend(space, tag, buf) {
		return ep.postMessage(engine.Send, space, buf, dest, tag, 0, context)
	}
	ep.tx.feed.done(context, spaceFlag(space)|FlagSend)
	ep.group.Unlock()
	return nil
}

func (ep *Endpoint) inject(space wire.Space, buf []byte, dest Addr, tag uint64) error {
	ep.group.Lock()
	if ep.quick.inject[space&1] && len(buf) <= injectSize {
		if p := ep.lane.known(dest & ep.mask); p != nil && p.TrySend(space, tag, buf) {
			ep.group.Unlock()
			return nil
		}
	}
	return ep.postInjected(space, buf, dest, tag)
}

func (ep *Endpoint) recv(space wire.Space, buf []byte, src Addr, tag, ignore, context uint64) error {
	ep.group.Lock()
	l, rx := ep.lane, &ep.rx
	if ep.quick.recv[space&1] && rx.pending < rx.size && !rx.feed.full() {
		var from *engine.Peer
		if src != AddrUnspec && rx.directed {
			if from = l.known(src); from == nil {
				return ep.postMessage(engine.Recv, space, buf, src, tag, ignore, context)
			}
		}
		if b := l.queue.PostBare(from); b != nil {
			b.Tag, b.Ignore, b.Context, b.Space = tag, ignore, context, space
			b.Buf, b.From = buf, from
			rx.pending++
			l.posts++
			ep.group.Unlock()
			return nil
		}
	}
	return ep.postMessage(engine.Recv, space, buf, src, tag, ignore, context)
}

// postMessage and postInjected are the long way round, and let go of the lock.
// They are apart so that a request does not swell the frames of the calls above.
func (ep *Endpoint) postMessage(kind engine.Kind, space wire.Space, buf []byte, addr Addr, tag, ignore, context uint64) error {
	r := request{kind: kind, space: space, addr: addr, tag: tag, ignore: ignore, context: context, flags: ep.tx.flags}
	if r.buf.Bytes = buf; kind == engine.Recv {
		r.flags = ep.rx.flags
	}
	return ep.postAndUnlock(&r)
}

func (ep *Endpoint) postInjected(space wire.Space, buf []byte, dest Addr, tag uint64) error {
	r := request{kind: engine.Send, space: space, addr: dest, tag: tag, flags: FlagInject, note: noteSilent}
	r.buf.Bytes = buf
	return ep.postAndUnlock(&r)
}

// quickPeer returns the peer of an access that may go without an Op, or nil.
func (ep *Endpoint) quickPeer(allowed bool, addr Addr) *engine.Peer {
	if !allowed || ep.tx.feed.full() {
		return nil
	}
	return ep.lane.known(addr & ep.mask)
}
