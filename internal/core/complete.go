package core

import (
	"errors"

	"github.com/weft/weft/internal/dgram"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
)

// direction is what a Context's transmits and receives have in common.
type direction struct {
	ring      *ring // nil if no queue is bound
	selective bool
	context   *Context
}

// tells reports whether the success of an operation leaves a completion.
func (d *direction) tells(note uint32) bool {
	return d.ring != nil && note&noteSilent == 0 && (!d.selective || note&noteAsked != 0)
}

// refuses reports whether o must wait for the queue to be read. A silent operation
// can only add a failure, so only failures hold it back.
func (d *direction) refuses(o *Operation) bool {
	switch r := d.ring; {
	case r == nil:
		return false
	case o.Silent:
		return uint(len(r.failures)) >= r.limit
	default:
		return r.full()
	}
}

// fail reports an operation that has failed. p is its peer, or nil.
func (d *direction) fail(f Failure, p *engine.Peer) {
	if d.ring == nil {
		return
	}
	if p != nil {
		f.Peer = p.Name
	}
	d.ring.fail(f)
}

// transmitter is the sink of a Context's sends, accesses and atomics.
type transmitter struct {
	direction
	load                 *Load
	sends, reads, writes *Counter
	order                [Atomic + 1]engine.Flags // by kind
}

// Complete implements engine.Sink.
func (t *transmitter) Complete(op *engine.Op) {
	t.load.ops--
	t.load.copied -= int(op.Note >> noteCostShift)
	flags := transmitFlags(op.Kind, op.Space, op.Kind == Atomic && op.Result != nil)
	t.report(op.Context, flags, op.Note, op.Peer, op.Err)
	op.Free()
}

func (t *transmitter) report(context uint64, flags Flags, note uint32, p *engine.Peer, err error) {
	switch {
	case t.context.state == closed:
		return
	case err != nil:
		t.fail(Failure{Completion: Completion{Context: context, Flags: flags, Source: NoAddr}, Op: callNames[flags], Err: err}, p)
	case t.tells(note):
		t.ring.push().transmitted(context, flags)
	}
	if note&noteUncounted == 0 {
		t.counter(flags).count(err, t.context.shard)
	}
}

// counter returns the one that counts a transmit that completes with flags, or nil.
func (t *transmitter) counter(flags Flags) *Counter {
	switch {
	case flags&FlagSend != 0:
		return t.sends
	case flags&FlagRead != 0:
		return t.reads
	}
	return t.writes
}

// receiver is the sink of a Context's receives.
type receiver struct {
	direction
	pending, size int
	plain         bool // a success needs a completion and nothing else
	sources       bool // the completion names its sender
	directed      bool // a receive's source counts
	receives      *Counter
	remote        accessCounters
	claims        map[uint64]*engine.Message // by the context of the peek
}

func (r *receiver) reports() bool { return r.ring != nil || r.receives != nil }

// isPart reports whether op is a message in a buffer for many.
func isPart(op *engine.Op) bool { return op.Note&noteMulti != 0 && op.Flags&engine.Multi == 0 }

// Received implements engine.BareSink.
func (r *receiver) Received(from *engine.Peer, space Space, tag, context uint64, n int) {
	ring := r.ring
	if !r.plain || ring.unready() {
		r.receivedFully(from, space, tag, context, n)
		return
	}
	r.pending--
	s := ring.next()
	s.context, s.data, s.tag, s.flags, s.len, s.source = context, 0, tag, spaceFlag(space)|FlagRecv, int64(n), NoAddr
	if r.sources {
		s.source = r.context.endpoint.source(from)
	}
}

func (r *receiver) receivedFully(from *engine.Peer, space Space, tag, context uint64, n int) {
	op := r.Promote(context)
	op.Kind, op.Peer, op.Space, op.Tag, op.Context, op.Len = Recv, from, space, tag, context, int64(n)
	r.Complete(op)
}

// Promote implements engine.BareSink.
func (r *receiver) Promote(uint64) *engine.Op {
	op := r.context.endpoint.pool.GetLean()
	op.Sink = r
	return op
}

// Complete implements engine.Sink.
func (r *receiver) Complete(op *engine.Op) {
	if op.Err == nil && op.Note == 0 && op.Flags == 0 && r.plain && !r.ring.unready() {
		r.Received(op.Peer, op.Space, op.Tag, op.Context, int(op.Len))
		op.Free()
		return
	}
	if !isPart(op) {
		r.pending--
	}
	if op.Extra != nil && op.Claimed != nil { // it was cancelled, and may be tried again
		r.keepClaim(op.Context, op.Claimed)
	}
	to, sender := r.reporter(op.Peer), dgram.Sender{Number: NoAddr}
	if e := to.context.endpoint; op.Peer != nil && to.context.cfg.Sources && e.numbers.av != nil {
		sender.Number = e.source(op.Peer)
		if sender.Number == NoAddr && !e.hasNumber(op.Peer) {
			sender.Name = op.Peer.Name
		}
	} else if e.datagrams != nil {
		sender = e.datagrams.Sender()
	}
	to.report(op, sender.Number, sender.Name)
}

// reporter returns who reports a receive from p, which may be nil. For a shared
// context that is the endpoint where the message arrived, if it can.
func (r *receiver) reporter(p *engine.Peer) *receiver {
	if r.context.cfg.Role != SharedReceive {
		return r
	}
	if peer := peerOf(p); peer != nil {
		if c := peer.endpoint.receiver; c.state != closed && c.rx.reports() {
			return &c.rx
		}
	}
	if !r.reports() {
		for _, member := range r.context.members {
			if member.rx.reports() {
				return &member.rx
			}
		}
	}
	return r
}

// report ends a receive whose sender has that number and name.
func (r *receiver) report(op *engine.Op, source Addr, name string) {
	c := r.context
	if c.state == closed {
		op.Free()
		return
	}
	flags := spaceFlag(op.Space) | FlagRecv
	f := Failure{Completion: Completion{Context: op.Context, Flags: flags, Len: int(op.Len), Data: op.Data, Tag: op.Tag, Source: source}, Err: op.Err}
	if op.Flags&engine.HasData != 0 {
		f.Flags |= FlagRemoteCQData
	}
	note, entered := op.Note, r.ring != nil
	if c.cfg.MarksLast && isPart(op) && f.Err == nil && (source != NoAddr || !c.cfg.Strangers) {
		if whole := op.Releases(); whole != nil {
			f.Flags, note = f.Flags|FlagMultiRecv, note|noteAsked
			whole.Note |= noteSilent
		}
	}
	if op.Flags&engine.Multi != 0 { // the release of a buffer is always told, and is no message
		f.Completion, note = Completion{Context: op.Context, Flags: FlagMultiRecv, Source: NoAddr}, note&noteSilent|noteAsked|noteUncounted
	} else if f.Err == nil && source == NoAddr && name != "" && c.cfg.Strangers {
		f.Err, f.Peer = ErrUnknownSender, name
	}
	switch {
	case f.Err != nil:
		f.Op = callNames[flags]
		if room := int(op.Buffer.Len()); errors.Is(f.Err, fault.Truncated) {
			f.Len, f.Overflow = room, f.Len-room
		} else if op.Err != nil {
			f.Len = 0
		}
		if isPart(op) {
			f.Buf = op.Buffer.Bytes
		}
		r.fail(f, op.Peer)
	case r.tells(note):
		r.ring.add(f.Completion)
	default:
		entered = false
	}
	if entered && isPart(op) {
		r.ring.hold(op)
	} else {
		op.Free()
	}
	if note&noteUncounted == 0 {
		r.receives.count(f.Err, c.shard)
	}
}

func remoteFlags(op *engine.Op) Flags {
	switch {
	case op.Kind == engine.RemoteRead:
		return FlagRMA | FlagRemoteRead
	case op.Kind == engine.RemoteWrite:
		return FlagRMA | FlagRemoteWrite
	case op.Flags&engine.Fetched != 0:
		return FlagAtomic | FlagRemoteRead
	}
	return FlagAtomic | FlagRemoteWrite
}

// accessed reports a peer's access.
func (r *receiver) accessed(op *engine.Op) {
	c, flags, region := r.context, remoteFlags(op), op.Region.Note
	tells := op.Flags&engine.HasData != 0 && r.ring != nil && c.state != closed
	if tells {
		entry := Completion{Flags: flags | FlagRemoteCQData, Len: int(op.Len), Data: op.Data, Source: NoAddr}
		if c.cfg.Sources {
			entry.Source = c.endpoint.source(op.Peer)
		}
		r.ring.add(entry)
		r.ring.hold(op)
	}
	if c.state != closed {
		r.remote.count(flags, c.shard)
	}
	if region != nil {
		region.Complete(op)
	}
	if !tells {
		op.Free()
	}
}
