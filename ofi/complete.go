package ofi

import (
	"cmp"
	"errors"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/wire"
)

// The bits of an Op's Note.
const (
	noteAsked     = 1 << iota // it has FlagCompletion
	noteSilent                // its success leaves no entry
	noteUncounted             // the endpoint's counters pass it over
	noteMulti                 // a buffer for many messages, or one of those messages
	notePiece                 // one of several Ops that make one access, which their Tag names
)

// noteCostShift is where a Note keeps what its operation adds to load.copied.
const noteCostShift = 8

// side is what the two directions of an endpoint have in common.
type side struct {
	feed      *feed // nil if no queue is bound
	size      int   // the operations that may be outstanding
	flags     Flags // of the calls that take none
	selective bool
	cq        *CQ
	ep        *Endpoint
}

// tells reports whether the success of an operation leaves an entry.
func (s *side) tells(note uint32) bool {
	return s.feed != nil && note&noteSilent == 0 && (!s.selective || note&noteAsked != 0)
}

// fail leaves the entry of an operation that ended with err.
func (s *side) fail(entry CQErrEntry, op string, p *engine.Peer, err error) {
	if s.feed == nil {
		return
	}
	e, ok := err.(*Error) //nolint:errorlint // only an Error itself has its operation
	if !ok {
		e = wrapError(op, "", err)
		if p != nil {
			e.Peer = p.Name
		}
		if e.Code == EACCES && errors.Is(err, fault.Invalid) { // a misaligned atomic
			e.Code = EINVAL
		}
	}
	entry.Err = e
	s.feed.fail(entry)
}

// transmitter is the sink of an endpoint's sends, accesses and atomics.
type transmitter struct {
	side
	load                 *load
	sends, reads, writes *Counter
	order                [engine.Atomic + 1]engine.Flags // by kind
}

// load is what is outstanding on a transmit context.
type load struct{ ops, copied int }

// An injected operation that cannot leave at once is copied. copyCost stands for
// the Op itself, and maxCopied bounds the sum.
const (
	copyCost  = 512
	maxCopied = 16 << 20
)

// keepOrder has each kind of operation wait for what it must follow. Sends
// always follow sends.
func (t *transmitter) keepOrder(order Order) {
	const (
		reads  = OrderRAR | OrderRAW | OrderRMARAR | OrderRMARAW
		writes = OrderWAR | OrderWAW | OrderRMAWAR | OrderRMAWAW
		atomic = OrderAtomicRAR | OrderAtomicRAW | OrderAtomicWAR | OrderAtomicWAW
	)
	for kind, after := range map[engine.Kind]struct{ access, sends Order }{
		engine.Send:   {OrderSAR | OrderSAW, 0},
		engine.Read:   {reads, OrderRAS},
		engine.Write:  {writes, OrderWAS},
		engine.Atomic: {OrderRAR | OrderRAW | OrderWAR | OrderWAW | atomic, OrderRAS | OrderWAS},
	} {
		if order&after.access != 0 {
			t.order[kind] |= engine.AfterAccess
		}
		if order&after.sends != 0 {
			t.order[kind] |= engine.AfterSends
		}
	}
}

func spaceFlag(space wire.Space) Flags {
	if space == wire.Tagged {
		return FlagTagged
	}
	return FlagMsg
}

func transmitFlags(kind engine.Kind, space wire.Space, fetches bool) Flags {
	switch {
	case kind == engine.Send:
		return spaceFlag(space) | FlagSend
	case kind == engine.Read:
		return FlagRMA | FlagRead
	case kind == engine.Write:
		return FlagRMA | FlagWrite
	case fetches:
		return FlagAtomic | FlagRead
	}
	return FlagAtomic | FlagWrite
}

var callNames = map[Flags]string{
	FlagMsg | FlagSend: "send", FlagTagged | FlagSend: "tsend", FlagMsg | FlagRecv: "recv", FlagTagged | FlagRecv: "trecv",
	FlagRMA | FlagRead: "read", FlagRMA | FlagWrite: "write", FlagAtomic | FlagRead: "fetch_atomic", FlagAtomic | FlagWrite: "atomic",
}

// Complete implements engine.Sink.
func (t *transmitter) Complete(op *engine.Op) {
	t.load.ops--
	t.load.copied -= int(op.Note >> noteCostShift)
	flags := transmitFlags(op.Kind, op.Space, op.Kind == engine.Atomic && op.Result != nil)
	t.report(op.Context, flags, op.Note, op.Peer, op.Err)
	op.Free()
}

func (t *transmitter) report(context uint64, flags Flags, note uint32, p *engine.Peer, err error) {
	switch {
	case t.ep.state == closed:
		return
	case err != nil:
		t.fail(CQErrEntry{CQEntry: CQEntry{Context: context, Flags: flags, Source: AddrNotAvail}}, callNames[flags], p, err)
	case t.tells(note):
		t.feed.done(context, flags)
	}
	c := t.writes
	if flags&FlagSend != 0 {
		c = t.sends
	} else if flags&FlagRead != 0 {
		c = t.reads
	}
	if c != nil && note&noteUncounted == 0 {
		c.count(err, t.ep.group)
	}
}

// receiver is the sink of an endpoint's receives.
type receiver struct {
	side
	pending  int
	plain    bool // a success needs an entry and nothing else
	sourced  bool // the entry names its sender
	directed bool // a receive's source counts
	least    int  // FI_OPT_MIN_MULTI_RECV
	receives *Counter
	remote   regionCounters
	claims   map[uint64]*engine.Message // by the context of the peek
}

func (r *receiver) reports() bool { return r.cq != nil || r.receives != nil }

func receiveFlags(op *engine.Op) Flags {
	return spaceFlag(op.Space) | FlagRecv | Flags(op.Flags&engine.HasData)*FlagRemoteCQData
}

// isPart reports whether op is a message in a buffer for many.
func isPart(op *engine.Op) bool { return op.Note&noteMulti != 0 && op.Flags&engine.Multi == 0 }

// Received implements engine.BareSink.
func (r *receiver) Received(from *engine.Peer, space wire.Space, tag, context uint64, n int) {
	f := r.feed
	if !r.plain || f.unready() {
		r.receivedFully(from, space, tag, context, n)
		return
	}
	r.pending--
	s := f.claim()
	s.context, s.data, s.tag, s.flags, s.len, s.source = context, 0, tag, spaceFlag(space)|FlagRecv, int64(n), AddrNotAvail
	if r.sourced {
		s.source = r.ep.lane.source(from)
	}
}

func (r *receiver) receivedFully(from *engine.Peer, space wire.Space, tag, context uint64, n int) {
	op := r.Dress(context)
	op.Kind, op.Peer, op.Space, op.Tag, op.Context, op.Len = engine.Recv, from, space, tag, context, int64(n)
	r.Complete(op)
}

// Dress implements engine.BareSink.
func (r *receiver) Dress(uint64) *engine.Op {
	op := r.ep.lane.pool.GetLean()
	op.Sink = r
	return op
}

// Complete implements engine.Sink.
func (r *receiver) Complete(op *engine.Op) {
	if op.Err == nil && op.Note == 0 && op.Flags == 0 && r.plain && !r.feed.unready() {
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
	to, source, from := r.reporter(op.Peer), AddrNotAvail, ""
	if op.Peer != nil && to.ep.caps&CapSource != 0 && to.ep.lane.av != nil {
		source, from = to.ep.lane.source(op.Peer), op.Peer.Name
	} else if r.ep.native != nil {
		source, from = r.ep.native.sender()
	}
	to.report(op, source, from)
}

// reporter returns who reports a receive from p, which may be nil. For a shared
// context that is the endpoint where the message arrived, if it can.
func (r *receiver) reporter(p *engine.Peer) *receiver {
	if r.ep.role != roleSharedRx {
		return r
	}
	if p != nil {
		if c, ok := p.Handle.(*contact); ok && c.lane.rx.state != closed && c.lane.rx.rx.reports() {
			return &c.lane.rx.rx
		}
	}
	if !r.reports() {
		for _, member := range r.ep.members {
			if member.rx.reports() {
				return &member.rx
			}
		}
	}
	return r
}

// report ends a receive.
func (r *receiver) report(op *engine.Op, source Addr, from string) {
	if r.ep.state == closed {
		op.Free()
		return
	}
	err, note, entered := op.Err, op.Note, r.feed != nil
	if err == nil && source == AddrNotAvail && from != "" && r.ep.caps&CapSourceErr != 0 && op.Flags&engine.Multi == 0 {
		err = &Error{Op: "recv", Peer: from, Code: EADDRNOTAVAIL, Err: errors.New("the message arrived, but its sender is not in the address vector")}
	}
	entry := CQEntry{Context: op.Context, Flags: receiveFlags(op), Len: int(op.Len), Data: op.Data, Tag: op.Tag, Source: source}
	name := entry.Flags &^ FlagRemoteCQData
	if op.Flags&engine.Multi != 0 { // the release of a buffer is always told, and is no message
		entry, note = CQEntry{Context: op.Context, Flags: FlagMultiRecv, Source: AddrNotAvail}, noteAsked|noteUncounted
	}
	switch {
	case err != nil:
		failure := CQErrEntry{CQEntry: entry}
		if room := int(op.Buffer.Len()); errors.Is(err, fault.Truncated) {
			failure.Len, failure.Overflow = room, entry.Len-room
		} else if op.Err != nil {
			failure.Len = 0
		}
		if isPart(op) {
			failure.Buf = op.Buffer.Bytes
		}
		r.fail(failure, callNames[name], op.Peer, err)
	case r.tells(note):
		r.feed.add(entry)
	default:
		entered = false
	}
	if entered && isPart(op) {
		r.feed.hold(op)
	} else {
		op.Free()
	}
	if note&noteUncounted == 0 {
		r.receives.count(err, r.ep.group)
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
	ep, flags, region := r.ep, remoteFlags(op), op.Region.Note
	tells := op.Flags&engine.HasData != 0 && r.feed != nil && ep.state != closed
	if tells {
		entry := CQEntry{Flags: flags | FlagRemoteCQData, Len: int(op.Len), Data: op.Data, Source: AddrNotAvail}
		if ep.caps&CapSource != 0 {
			entry.Source = ep.lane.source(op.Peer)
		}
		r.feed.add(entry)
		r.feed.hold(op)
	}
	if ep.state != closed {
		r.remote.count(flags, ep.group)
	}
	if region != nil {
		region.Complete(op)
	}
	if !tells {
		op.Free()
	}
}

// joint is the sink of an operation that is several Ops, or has more to do when
// it ends. The last Op to end stands for them all.
type joint struct {
	sink    engine.Sink
	left    int
	err     error
	bearer  *engine.Op // of the remote CQ data, which waits for the others
	results []byte     // of an atomic, in one run
	into    [][]byte   // where they belong
	work    *work
}

// Complete implements engine.Sink.
func (j *joint) Complete(op *engine.Op) {
	if isPart(op) {
		j.sink.Complete(op)
		return
	}
	if j.err = cmp.Or(j.err, op.Err); op == j.bearer {
		j.bearer = nil
	} else if j.bearer != nil && j.err != nil {
		conceal(j.bearer)
	}
	if j.left--; j.left > 0 {
		op.Free()
		return
	}
	if op.Err = j.err; j.err == nil {
		rest := j.results
		for _, part := range j.into {
			rest = rest[copy(part, rest):]
		}
	}
	j.sink.Complete(op)
	if j.work != nil {
		j.work.finish(j.err)
	}
}
