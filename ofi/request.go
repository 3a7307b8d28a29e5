package ofi

import (
	"errors"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/engine"
	device "github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// request is any call that posts, in one form.
type request struct {
	kind  engine.Kind
	space wire.Space
	note  uint32
	flags Flags
	addr  Addr

	tag, ignore, data, context uint64

	buf mem.Buffer
	iov [][]byte // in place of buf, if there are several

	address, key uint64
	remote       []RMAIOV // in place of those, for the calls that take a list

	atomic  atomicPart
	trigger Trigger
}

func (r *request) setBuffers(iov [][]byte, onDevice hmem.Buffer) {
	switch {
	case onDevice.Len() > 0:
		r.buf, r.iov = device.Span(onDevice).Buffer(), iov
	case len(iov) == 1:
		r.buf.Bytes = iov[0]
	default:
		r.iov = iov
	}
}

func sizeOf(iov [][]byte) (n int64) {
	for _, part := range iov {
		n += int64(len(part))
	}
	return n
}

// len returns the bytes that the operation acts on.
func (r *request) len() int64 {
	if r.kind == engine.Atomic && r.atomic.op == AtomicRead {
		return r.atomic.resultLen()
	}
	return r.buf.Len() + sizeOf(r.iov)
}

// completes returns the flags of its completion, which are also the capabilities
// that it needs.
func (r *request) completes() Flags {
	if r.kind == engine.Recv {
		return spaceFlag(r.space) | FlagRecv
	}
	return transmitFlags(r.kind, r.space, r.atomic.form != plainAtomic)
}

func (r *request) name() string { return callNames[r.completes()] }

func (r *request) errorf(code Errno, format string, args ...any) error {
	return errorf(r.name(), code, format, args...)
}

const (
	anyCallFlags = FlagCompletion | FlagMore | FlagTrigger
	levelFlags   = FlagInjectComplete | FlagTransmitComplete | FlagDeliveryComplete | FlagMatchComplete
)

func (r *request) allowedFlags() Flags {
	switch r.kind {
	case engine.Recv:
		return anyCallFlags | FlagMultiRecv | FlagPeek | FlagClaim | FlagDiscard
	case engine.Read:
		return anyCallFlags | levelFlags | FlagFence
	case engine.Send:
		return anyCallFlags | levelFlags | FlagFence | FlagInject | FlagRemoteCQData | FlagMulticast
	}
	return anyCallFlags | levelFlags | FlagFence | FlagInject | FlagRemoteCQData
}

func noteOf(flags Flags) uint32 {
	if flags&FlagCompletion != 0 {
		return noteAsked
	}
	return 0
}

// levelOf returns when a send completes. Accesses always do on their effect.
func levelOf(flags Flags) engine.Flags {
	switch {
	case flags&FlagMatchComplete != 0:
		return engine.Matched
	case flags&(FlagTransmitComplete|FlagDeliveryComplete) != 0:
		return engine.Delivered
	}
	return 0
}

func missingCap(op string, caps Caps) error {
	return errorf(op, EOPNOTSUPP, "this needs %v, which the endpoint was opened without", caps)
}

// check refuses a request that is wrong whatever the load.
func (ep *Endpoint) check(r *request) error {
	// These flags have the bits of the capabilities that they need.
	need := Caps(r.completes() | r.flags&(FlagMultiRecv|FlagTrigger|FlagFence|FlagMulticast))
	if r.buf.Far != nil {
		need |= CapHMEM
	}
	switch {
	case ep.state == closed:
		return closedError(r.name(), "endpoint")
	case ep.state == disabled:
		return r.errorf(EOPBADSTATE, "the endpoint is not enabled")
	case r.flags&^r.allowedFlags() != 0:
		return checkFlags(r.name(), r.flags, r.allowedFlags())
	case need&^ep.caps != 0:
		return missingCap(r.name(), need&^ep.caps)
	case len(r.iov) > iovLimit || len(r.remote) > iovLimit:
		return r.errorf(EINVAL, "a vector has %d entries, and the limit is %d", max(len(r.iov), len(r.remote)), iovLimit)
	case r.buf.Far != nil && len(r.iov) > 0:
		return r.errorf(EINVAL, "both IOV and Device are set")
	case r.kind == engine.Recv:
		return ep.checkReceive(r)
	case r.flags&FlagInject != 0 && r.len() > injectSize:
		return r.errorf(EMSGSIZE, "%d bytes cannot be injected: the limit is %d", r.len(), injectSize)
	case ep.info.EP.MaxMsgSize > 0 && r.len() > ep.info.EP.MaxMsgSize:
		return r.errorf(EMSGSIZE, "%d bytes are more than the endpoint's limit of %d", r.len(), ep.info.EP.MaxMsgSize)
	case r.kind == engine.Atomic:
		if err := r.checkAtomic(); err != nil {
			return err
		}
	}
	if r.remote != nil {
		return r.checkRemote()
	}
	return nil
}

func (r *request) checkRemote() error {
	left := r.len()
	for _, part := range r.remote {
		if part.Len < 0 || r.kind == engine.Atomic && part.Len%r.atomic.datatype.Size() != 0 {
			return r.errorf(EINVAL, "a remote range has a length of %d", part.Len)
		}
		left -= min(int64(part.Len), left)
	}
	if left > 0 || len(r.remote) == 0 {
		return r.errorf(EINVAL, "the %d remote ranges hold %d bytes, and the local buffers %d", len(r.remote), r.len()-left, r.len())
	}
	return nil
}

// target returns the peer that r names, or nil if it is for a carrier or from anyone.
func (ep *Endpoint) target(r *request) (*engine.Peer, error) {
	switch {
	case r.kind == engine.Recv && ep.conn.state == ended && ep.srx == nil:
		return ep.conn.peer, nil // so that it takes what had arrived, or else fails
	case r.kind == engine.Recv && (r.addr == AddrUnspec || ep.caps&CapDirectedRecv == 0 || ep.mask == 0):
		r.addr = AddrUnspec
		return nil, nil
	case ep.mask == 0 && ep.conn.state != established:
		return nil, r.errorf(ENOTCONN, "the endpoint is not connected")
	case ep.mask == 0:
		return ep.conn.peer, nil
	case ep.native != nil:
		return nil, ep.native.check(r.addr, r.flags)
	case ep.role == roleSharedRx:
		if len(ep.members) != 1 || ep.members[0].lane.av == nil {
			return nil, r.errorf(EOPNOTSUPP, "a shared context takes a source only while it serves one enabled endpoint")
		}
		ep = ep.members[0]
	}
	if p := ep.lane.known(r.addr); p != nil && p.Resolve() == p {
		return p, nil
	}
	if _, context := ep.lane.av.split(r.addr); context != 0 && r.kind != engine.Recv && ep.caps&CapNamedRxCtx == 0 && r.addr != AddrUnspec {
		return nil, missingCap(r.name(), CapNamedRxCtx)
	}
	p, err := ep.lane.peer("", r.addr)
	if e, ok := errors.AsType[*Error](err); ok {
		e.Op = r.name()
	}
	return p, err
}

// post checks and starts r.
func (ep *Endpoint) post(r *request) error {
	ep.group.Lock()
	return ep.postAndUnlock(r)
}

// postWithDefaults adds the flags of the calls that take none.
func (ep *Endpoint) postWithDefaults(r *request) error {
	ep.group.Lock()
	if r.kind == engine.Recv {
		r.flags |= ep.rx.flags
	} else {
		r.flags |= ep.tx.flags & r.allowedFlags()
	}
	return ep.postAndUnlock(r)
}

// backlog is the copied load from which a call makes progress before it adds more.
const backlog = 64 * copyCost

func (ep *Endpoint) postAndUnlock(r *request) error {
	defer ep.group.Unlock()
	if r.flags&FlagPeek != 0 || r.flags&FlagInject != 0 && ep.tx.load.copied > backlog {
		ep.group.Progress()
	}
	if err := ep.check(r); err != nil {
		return err
	}
	if ep.busy(r) {
		ep.group.Progress()
		return EAGAIN
	}
	if r.flags&FlagTrigger != 0 {
		return ep.domain.work.trigger(ep, r)
	}
	return ep.start(r, nil)
}

func (ep *Endpoint) busy(r *request) bool {
	s, outstanding := &ep.tx.side, ep.tx.load.ops
	if r.kind == engine.Recv {
		s, outstanding = &ep.rx.side, ep.rx.pending
	}
	return outstanding >= s.size || s.feed != nil && s.feed.refuses(r.note) ||
		r.flags&FlagInject != 0 && ep.tx.load.copied >= maxCopied
}

// start starts a request that has been checked. w is the work that it is, or nil.
func (ep *Endpoint) start(r *request, w *work) error {
	p, err := ep.target(r)
	if err != nil {
		return err
	}
	r.note |= noteOf(r.flags)
	if r.kind == engine.Recv {
		return ep.startReceive(r, p, w)
	}
	flags := ep.tx.order[r.kind]
	if r.kind == engine.Send {
		flags |= levelOf(r.flags)
	}
	if r.flags&FlagRemoteCQData != 0 {
		flags |= engine.HasData
	}
	if r.flags&FlagFence != 0 {
		flags |= engine.Fence
	}
	if len(r.remote) > 0 {
		r.address, r.key = r.remote[0].Addr, r.remote[0].Key
	}
	single := len(r.remote) <= 1 && w == nil && len(r.atomic.results) == 0
	if single && p != nil && r.try(p, flags) {
		ep.tx.report(r.context, r.completes(), r.note, p, nil)
		return nil
	}
	if r.flags&FlagInject != 0 {
		cost := copyCost + int(r.len())
		flags |= engine.Inject
		r.note |= uint32(cost) << noteCostShift
		ep.tx.load.copied += cost
	}
	ep.tx.load.ops++
	if !single {
		ep.startPieces(r, p, flags, w)
		return nil
	}
	op := ep.newOp(r, flags, &ep.tx)
	if op.Buffer = r.buf; len(r.iov) > 0 {
		op.SetVector(r.iov)
	}
	if r.kind == engine.Atomic {
		r.atomic.describe(op, 0, r.len())
	}
	ep.launch(op, p, r.addr)
	return nil
}

// try does a request without an Op, if it can.
func (r *request) try(p *engine.Peer, flags engine.Flags) bool {
	switch {
	case r.buf.Far != nil || len(r.iov) > 0:
		return false
	case r.kind == engine.Send:
		return flags == 0 && p.TrySend(r.space, r.tag, r.buf.Bytes)
	case r.kind == engine.Read:
		return p.TryRead(flags, r.key, r.address, r.buf.Bytes)
	}
	return r.kind == engine.Write && p.TryWrite(flags, r.key, r.address, r.buf.Bytes)
}

func (ep *Endpoint) newOp(r *request, flags engine.Flags, sink engine.Sink) *engine.Op {
	op := ep.lane.pool.Get()
	op.Kind, op.Space, op.Flags, op.Note, op.Sink = r.kind, r.space, flags, r.note, sink
	op.Tag, op.Context, op.Key, op.Address = r.tag, r.context, r.key, r.address
	if flags&engine.HasData != 0 {
		op.Data = r.data
	}
	ep.lane.posts++
	return op
}

func (ep *Endpoint) launch(op *engine.Op, p *engine.Peer, addr Addr) {
	if ep.native != nil {
		ep.native.post(op, addr)
	} else {
		p.Post(op)
	}
}

// startPieces posts an Op for each remote range. The last one follows the others,
// and is the one that the target counts. It carries the data, if they succeeded.
func (ep *Endpoint) startPieces(r *request, p *engine.Peer, flags engine.Flags, w *work) {
	remote, left := r.remote, r.len()
	if len(remote) == 0 {
		remote = []RMAIOV{{Addr: r.address, Len: int(left), Key: r.key}}
	}
	j := &joint{sink: &ep.tx, left: len(remote), work: w}
	if len(r.atomic.results) > 0 {
		j.results, j.into = make([]byte, left), append([][]byte(nil), r.atomic.results...)
		r.atomic.result = j.results
	}
	parts, whole := cursor{rest: r.iov}, ep.lane.posts
	var off int64
	for i, to := range remote {
		n := min(int64(to.Len), left)
		op := ep.newOp(r, flags, j)
		if op.Key, op.Address = to.Key, to.Addr; len(remote) > 1 {
			op.Note, op.Tag = op.Note|notePiece, whole
		}
		switch {
		case i < len(remote)-1 || j.err != nil:
			conceal(op)
		case i > 0 && flags&engine.HasData != 0:
			op.Flags, j.bearer = op.Flags|engine.AfterAccess|engine.AfterReplies, op
		case i > 0:
			op.Flags |= engine.AfterAccess
		}
		if i > 0 {
			op.Flags &^= engine.Fence
		}
		switch {
		case r.kind == engine.Atomic && r.atomic.op == AtomicRead:
		case len(r.iov) > 0:
			op.SetVector(parts.take(n))
		case len(remote) == 1:
			op.Buffer = r.buf
		default:
			op.Buffer, _ = r.buf.Part(off, n) // only a vector has no parts
		}
		if r.kind == engine.Atomic {
			r.atomic.describe(op, off, n)
		}
		off, left = off+n, left-n
		ep.launch(op, p, r.addr)
	}
}

// conceal keeps the target from reporting an access.
func conceal(op *engine.Op) { op.Flags = op.Flags&^engine.HasData | engine.Unreported }

// cursor cuts a vector into shorter ones.
type cursor struct {
	rest [][]byte
	off  int64 // in the first
}

func (c *cursor) take(n int64) (parts [][]byte) {
	for n > 0 {
		part := c.rest[0][c.off:]
		if int64(len(part)) > n {
			c.off += n
			return append(parts, part[:n])
		}
		parts, n = append(parts, part), n-int64(len(part))
		c.rest, c.off = c.rest[1:], 0
	}
	return parts
}

// atomicPart is what a request has if it is an atomic.
type atomicPart struct {
	form            atomicForm
	op              AtomicOp
	datatype        Datatype
	compare, result []byte
	results         [][]byte // in place of result, if there are several
}

func (a *atomicPart) resultLen() int64 { return int64(len(a.result)) + sizeOf(a.results) }

// describe gives op the n bytes of the atomic at off.
func (a *atomicPart) describe(op *engine.Op, off, n int64) {
	op.Extend().Operation, op.Type = atomics.Op(a.op), atomics.Type(a.datatype)
	if a.form == compareAtomic {
		op.Compare = a.compare[off : off+n]
	}
	if a.form != plainAtomic {
		if op.Result = a.result[off : off+n]; n == 0 {
			op.Result = []byte{} // nil would say that it does not fetch
		}
	}
}
