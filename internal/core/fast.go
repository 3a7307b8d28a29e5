package core

import (
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/engine"
)

// The plainest calls go to the engine's fast path with no Operation and no check,
// as the blocking calls do. So that this cannot drift from the general path, what
// qualifies is worked out beforehand by that path's own rules: the client checks a
// sample of each call and states the longest that would pass, and core asks the
// functions that Submit uses what the sample would need.

// Defaults is what the calls that take no flags do.
type Defaults struct {
	Send, Inject, Recv    [2]Plain // by Space
	Read, Write, FetchAdd Plain
	// MinMultiRecv is the room below which a buffer for many messages is released.
	MinMultiRecv int
}

// Plain describes a call on one run of host memory. The zero value is one that the
// client refuses.
type Plain struct {
	Flags Flags
	Below int // the client accepts the call for every shorter length
}

// General is a client's general path, which checks a plain call and submits it.
// Core calls it, without the lock, when the fast path cannot be taken. If the client
// made that choice, every message would cost one more call, and 5% of the rate.
type General interface {
	Message(kind Kind, space Space, buf []byte, addr Addr, tag, ignore, context uint64) error
	Inject(space Space, buf []byte, dest Addr, tag uint64) error
	Access(kind Kind, buf []byte, addr Addr, address, key, context uint64) error
}

// fastPaths holds, for each plain call, the length below which it may skip Submit.
type fastPaths struct {
	send, inject, recv    [2]int
	read, write, fetchAdd int
}

// SetDefaults replaces c's Defaults.
func (c *Context) SetDefaults(d Defaults) {
	c.shard.Lock()
	defer c.shard.Unlock()
	c.defaults = d
	c.chooseFastPaths()
}

// chooseFastPaths comes after a change to anything that they depend on.
func (c *Context) chooseFastPaths() {
	d, rx := &c.defaults, &c.rx
	c.fast, rx.plain, c.bypassable = fastPaths{}, false, false
	if c.state != enabled || c.endpoint.datagrams != nil || c.cfg.Role == SharedReceive {
		return
	}
	rx.plain = rx.tells(0) && rx.receives == nil && !c.cfg.Strangers
	rx.sources, rx.directed = c.cfg.Sources, c.cfg.Directed && c.mask != 0
	for space := range c.fast.send {
		c.fast.send[space] = c.fastBelow(d.Send[space], Operation{Kind: Send})
		c.fast.inject[space] = c.fastBelow(d.Inject[space], Operation{Kind: Send, Silent: true})
		if plain := d.Recv[space]; plain.Flags&^FlagCompletion == 0 && rx.tells(0) && c.conn.state != ended {
			c.fast.recv[space] = plain.Below
		}
	}
	c.fast.read = c.fastBelow(d.Read, Operation{Kind: Read})
	c.fast.write = c.fastBelow(d.Write, Operation{Kind: Write})
	c.fast.fetchAdd = c.fastBelow(d.FetchAdd, Operation{Kind: Atomic, Atomic: AtomicPart{Fetch: true}})
	if c.fast.recv != [2]int{} {
		c.endpoint.queue.SetBareSink(rx)
	}
	c.bypassable, c.limits = c.cfg.Role == Whole && c.mask != 0 && c.bound.SharedReceive == nil, c.bypassLimits()
}

// fastBelow returns plain.Below if the success of such a transmit takes nothing but
// what its fast path does: a completion, or none for an inject. Otherwise it is 0.
func (c *Context) fastBelow(plain Plain, sample Operation) int {
	sample.Flags = plain.Flags
	passed := c.tx.order[sample.Kind] // the fast path of an access keeps the order itself
	if sample.Kind == Send {
		passed = 0
	}
	if c.engineFlags(&sample) != passed || c.tx.counter(sample.Completes()) != nil || c.tx.tells(sample.note()) == sample.Silent {
		return 0
	}
	return plain.Below
}

// fastPeer returns the peer of a transmit of n bytes that may take its fast path, or nil.
func (c *Context) fastPeer(n, below int, addr Addr) *engine.Peer {
	if n >= below || c.tx.ring.full() {
		return nil
	}
	return c.endpoint.known(addr & c.mask)
}

// Send does a plain send.
func (c *Context) Send(space Space, buf []byte, dest Addr, tag, context uint64) error {
	c.shard.Lock()
	if p := c.fastPeer(len(buf), c.fast.send[space&1], dest); p != nil && p.Publishes() && p.TrySend(space, tag, buf) {
		c.tx.ring.push().transmitted(context, spaceFlag(space)|FlagSend)
		c.shard.Unlock()
		return nil
	}
	c.shard.Unlock()
	return c.cfg.General.Message(Send, space, buf, dest, tag, 0, context)
}

// Inject does a plain send that leaves no completion.
func (c *Context) Inject(space Space, buf []byte, dest Addr, tag uint64) error {
	c.shard.Lock()
	if len(buf) < c.fast.inject[space&1] {
		if p := c.endpoint.known(dest & c.mask); p != nil && p.TrySend(space, tag, buf) {
			c.shard.Unlock()
			return nil
		}
	}
	c.shard.Unlock()
	return c.cfg.General.Inject(space, buf, dest, tag)
}

// Recv posts a plain receive.
func (c *Context) Recv(space Space, buf []byte, src Addr, tag, ignore, context uint64) error {
	c.shard.Lock()
	e, rx := c.endpoint, &c.rx
	var from *engine.Peer
	directed := src != NoAddr && rx.directed
	if directed {
		from = e.known(src)
	}
	if len(buf) < c.fast.recv[space&1] && rx.pending < rx.size && !rx.ring.full() && (from != nil || !directed) {
		if b := e.queue.PostBare(from); b != nil {
			b.Tag, b.Ignore, b.Context, b.Space = tag, ignore, context, space
			b.Buf, b.From = buf, from
			rx.pending++
			e.posts++
			c.shard.Unlock()
			return nil
		}
	}
	c.shard.Unlock()
	return c.cfg.General.Message(Recv, space, buf, src, tag, ignore, context)
}

// Read does a plain read. Its fast path is for a mapped region.
func (c *Context) Read(buf []byte, src Addr, address, key, context uint64) error {
	c.shard.Lock()
	if p := c.fastPeer(len(buf), c.fast.read, src); p != nil && p.TryRead(c.tx.order[Read], key, address, buf) {
		if c.tx.ring.unready() { // push, which is not inlined
			c.tx.ring.prepare()
		}
		c.tx.ring.next().transmitted(context, FlagRMA|FlagRead)
		c.shard.Unlock()
		return nil
	}
	done := len(buf) > engine.MaxLockedCopy && c.accessPinned(Read, c.fast.read, buf, src, address, key, context)
	c.shard.Unlock()
	if done {
		return nil
	}
	return c.cfg.General.Access(Read, buf, src, address, key, context)
}

// Write is Read for a write.
func (c *Context) Write(buf []byte, dest Addr, address, key, context uint64) error {
	c.shard.Lock()
	if p := c.fastPeer(len(buf), c.fast.write, dest); p != nil && p.TryWrite(c.tx.order[Write], key, address, buf) {
		c.tx.ring.push().transmitted(context, FlagRMA|FlagWrite)
		c.shard.Unlock()
		return nil
	}
	done := len(buf) > engine.MaxLockedCopy && c.accessPinned(Write, c.fast.write, buf, dest, address, key, context)
	c.shard.Unlock()
	if done {
		return nil
	}
	return c.cfg.General.Access(Write, buf, dest, address, key, context)
}

// TryFetchAdd adds to a 64-bit integer in a mapped region, and stores the old value
// in result. If it returns false nothing has happened, and the caller submits an Operation.
func (c *Context) TryFetchAdd(delta uint64, result *uint64, dest Addr, address, key, context uint64) bool {
	c.shard.Lock()
	if p := c.fastPeer(8, c.fast.fetchAdd, dest); p != nil {
		if old, ok := p.TryFetchAdd(c.tx.order[Atomic], key, address, delta); ok {
			*result = old
			if c.tx.ring.unready() { // push, which is not inlined
				c.tx.ring.prepare()
			}
			c.tx.ring.next().transmitted(context, FlagAtomic|FlagRead)
			c.shard.Unlock()
			return true
		}
	}
	c.shard.Unlock()
	return false
}

// PostFetchAdd is for an addition that TryFetchAdd has declined. It sends that to the peer with
// no Operation and no check, and reports whether it could. Each slice has 8 bytes.
func (c *Context) PostFetchAdd(delta, result []byte, dest Addr, address, key, context uint64) bool {
	c.shard.Lock()
	p := c.fastPeer(8, c.fast.fetchAdd, dest)
	if p == nil || !c.mayPostFetchAdd() {
		c.shard.Unlock()
		return false
	}
	p.Post(c.newFetchAdd(delta, result, address, key, context))
	c.shard.bypass.Load().offerLater(c)
	c.shard.Unlock()
	return true
}

func (c *Context) mayPostFetchAdd() bool {
	return c.fast.fetchAdd > 8 && c.defaults.FetchAdd.Flags&(FlagInject|FlagMore) == 0 && c.tx.load.ops < c.tx.load.size
}

// newFetchAdd returns the Op of a plain addition, and counts it as posted.
func (c *Context) newFetchAdd(delta, result []byte, address, key, context uint64) *engine.Op {
	op := c.endpoint.pool.Get().Extend()
	op.Kind, op.Flags, op.Sink, op.Context = Atomic, c.tx.order[Atomic], &c.tx, context
	op.Key, op.Address, op.Buffer.Bytes = key, address, delta
	op.Operation, op.Type, op.Result = atomics.Sum, atomics.Uint64, result
	if c.defaults.FetchAdd.Flags&FlagCompletion != 0 {
		op.Note = noteAsked
	}
	c.tx.load.ops++
	c.endpoint.posts++
	return op
}
