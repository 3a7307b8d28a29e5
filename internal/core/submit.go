package core

import (
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
)

// Load is what is outstanding on a transmit context, which endpoints may share.
type Load struct{ size, ops, copied int }

// NewLoad returns a Load that takes size operations.
func NewLoad(size int) *Load { return &Load{size: size} }

// An injected operation that cannot leave at once is copied. copyCost stands for
// the Op itself, and maxCopied bounds the sum. From pollCopied on, a caller makes
// progress before it adds more.
const (
	copyCost   = 512
	maxCopied  = 16 << 20
	pollCopied = 64 * copyCost
)

// Submit starts an operation whose arguments have been checked. It returns ErrAgain
// while too many are outstanding, or too many completions unread.
func (c *Context) Submit(o *Operation) error {
	c.shard.Lock()
	defer c.shard.Unlock()
	if o.Flags&FlagPeek != 0 || o.Flags&FlagInject != 0 && c.tx.load.copied > pollCopied {
		c.shard.poll()
	}
	if err := c.check(o); err != nil {
		return err
	}
	if c.busy(o) {
		c.shard.poll()
		return ErrAgain
	}
	if o.Flags&FlagTrigger != 0 {
		return c.postpone(o, &deferred{trigger: o.Trigger})
	}
	c.shard.SetMore(o.Flags&FlagMore != 0)
	err := c.start(o, nil)
	c.shard.SetMore(false)
	return err
}

// check refuses what only the holder of the lock can know to be wrong.
func (c *Context) check(o *Operation) error {
	switch peeks := o.Flags & (FlagPeek | FlagClaim | FlagDiscard); {
	case c.state == closed:
		return errContextClosed
	case o.Kind != Recv || peeks == 0:
	case peeks == FlagPeek|FlagClaim && c.rx.claims[o.Context] != nil:
		return fault.Errorf(fault.Invalid, "context %#x has claimed a message already", o.Context)
	case peeks&FlagPeek == 0 && c.rx.claims[o.Context] == nil:
		return fault.Errorf(fault.Invalid, "context %#x has claimed no message: use FI_PEEK with FI_CLAIM first", o.Context)
	}
	return nil
}

func (c *Context) busy(o *Operation) bool {
	if o.Kind == Recv {
		return c.rx.pending >= c.rx.size || c.rx.refuses(o)
	}
	load := c.tx.load
	return load.ops >= load.size || c.tx.refuses(o) || o.Flags&FlagInject != 0 && load.copied >= maxCopied
}

// target returns the peer that o names, or nil if it is a datagram or from anyone.
func (c *Context) target(o *Operation) (*engine.Peer, error) {
	e := c.endpoint
	switch {
	case o.Kind == Recv && c.conn.state == ended && c.bound.SharedReceive == nil:
		return c.conn.peer, nil // so that it takes what had arrived, or else fails
	case o.Kind == Recv && (o.Addr == NoAddr || !c.cfg.Directed || c.mask == 0):
		return nil, nil
	case c.mask == 0 && c.conn.state != established:
		return nil, ErrNotConnected
	case c.mask == 0:
		return c.conn.peer, nil
	case e.datagrams != nil:
		to, err := e.datagrams.Destination(o.Addr)
		if err == nil && o.Flags&FlagMulticast != 0 && !to.Addr().IsMulticast() {
			err = fault.Errorf(fault.Invalid, "FI_MULTICAST is set, but %v is no multicast group", to)
		}
		return nil, err
	case c.cfg.Role == SharedReceive:
		if len(c.members) != 1 || c.members[0].endpoint.numbers.av == nil {
			return nil, unsupported("a shared context takes a source only while it serves one enabled endpoint")
		}
		e = c.members[0].endpoint
	}
	if p := e.known(o.Addr); p != nil && p.Resolve() == p {
		return p, nil
	}
	if _, context := e.numbers.av.Split(o.Addr); context != 0 && o.Kind != Recv && !c.cfg.Contexts && o.Addr != NoAddr {
		return nil, unsupported("this needs FI_NAMED_RX_CTX, which the endpoint was opened without")
	}
	return e.lookup(o.Addr)
}

// start starts an operation. w is the deferred work that it is, if that is counted.
func (c *Context) start(o *Operation, w *deferred) error {
	p, err := c.target(o)
	switch {
	case err != nil:
	case o.Kind == Recv:
		c.startReceive(o, p, w)
	default:
		c.startTransmit(o, p, w)
	}
	return err
}

// engineFlags returns those of a transmit.
func (c *Context) engineFlags(o *Operation) engine.Flags {
	flags := c.tx.order[o.Kind]
	switch {
	case o.Kind != Send: // an access always completes on its effect
	case o.Flags&FlagMatchComplete != 0:
		flags |= engine.Matched
	case o.Flags&(FlagTransmitComplete|FlagDeliveryComplete) != 0:
		flags |= engine.Delivered
	}
	if o.Flags&FlagRemoteCQData != 0 {
		flags |= engine.HasData
	}
	if o.Flags&FlagFence != 0 {
		flags |= engine.Fence
	}
	return flags
}

func (c *Context) startTransmit(o *Operation, p *engine.Peer, w *deferred) {
	flags, note := c.engineFlags(o), o.note()
	if len(o.Ranges) > 0 {
		o.Address, o.Key = o.Ranges[0].Addr, o.Ranges[0].Key
	}
	single := len(o.Ranges) <= 1 && w == nil && !o.Atomic.indirect()
	watched := c.tx.tells(note) || w != nil || !o.Uncounted && c.tx.counter(o.Completes()) != nil
	if single && p != nil && o.try(p, flags, watched) {
		c.tx.report(o.Context, o.Completes(), note, p, nil)
		return
	}
	if o.Flags&FlagInject != 0 {
		cost := copyCost + int(o.Len())
		flags |= engine.Inject
		if watched {
			flags |= engine.Watched
		}
		note |= uint32(cost) << noteCostShift
		c.tx.load.copied += cost
	}
	c.tx.load.ops++
	if !single {
		c.startPieces(o, p, flags, note, w)
		return
	}
	op := c.newOp(o, flags, note, &c.tx)
	o.setBuffer(op)
	if o.Kind == Atomic {
		o.Atomic.describe(op, 0, o.Len())
	}
	c.launch(op, p, o.Addr)
}

// try does an operation on the engine's fast path, if it can. watched says that its
// success is reported.
func (o *Operation) try(p *engine.Peer, flags engine.Flags, watched bool) bool {
	switch {
	case o.Buffer.Indirect != nil || len(o.Vector) > 0:
		return false
	case o.Kind == Send:
		return flags == 0 && (!watched || p.Publishes()) && p.TrySend(o.Space, o.Tag, o.Buffer.Bytes)
	case o.Kind == Read:
		return p.TryRead(flags, o.Key, o.Address, o.Buffer.Bytes)
	}
	return o.Kind == Write && p.TryWrite(flags, o.Key, o.Address, o.Buffer.Bytes)
}

func (c *Context) newOp(o *Operation, flags engine.Flags, note uint32, sink engine.Sink) *engine.Op {
	op := c.endpoint.pool.Get()
	op.Kind, op.Space, op.Flags, op.Note, op.Sink = o.Kind, o.Space, flags, note, sink
	op.Tag, op.Context, op.Key, op.Address = o.Tag, o.Context, o.Key, o.Address
	if flags&engine.HasData != 0 {
		op.Data = o.Data
	}
	c.endpoint.posts++
	return op
}

func (o *Operation) setBuffer(op *engine.Op) {
	op.Buffer = o.Buffer
	if len(o.Vector) > 0 {
		op.SetVector(o.Vector)
	}
}

func (c *Context) launch(op *engine.Op, p *engine.Peer, addr Addr) {
	switch e := c.endpoint; {
	case e.datagrams != nil:
		e.datagrams.Post(op, addr)
	case op.Kind == Recv:
		e.queue.Post(op)
	default:
		p.Post(op)
	}
}

// describe gives op the n bytes of the atomic at off.
func (a *AtomicPart) describe(op *engine.Op, off, n int64) {
	op.Extend().Operation, op.Type = a.Op, a.Type
	if a.Op.Compares() {
		op.Compare = a.Compare[off : off+n]
	}
	switch {
	case a.Fetch && n == 0:
		op.Result = []byte{} // nil would say that it does not fetch
	case a.Fetch:
		op.Result = a.Result[off : off+n]
	}
}
