package engine

import (
	"fmt"
	"slices"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// Post starts a send, write, read or atomic. It may complete before Post
// returns. What cannot leave now waits in its flow, for a connection too.
func (p *Peer) Post(op *Op) {
	p = p.Resolve()
	op.Peer, op.Len = p, op.Buffer.Len()
	if p.hooked {
		p.engine.hook.Posted(op)
	}
	if op.Kind == Atomic || op.Flags&Inject != 0 {
		if err := op.prepare(); err != nil {
			op.complete(err)
			return
		}
	}
	s := p.session
	if s != nil && (p.waiting == nil || s.mayPass(op.class(), op.Tag, op.Flags)) && (op.Flags&Fence == 0 || s.quiescent()) && s.start(op) {
		return
	}
	if err := p.Err(); err != nil {
		op.complete(err)
		return
	}
	if op.Flags&Inject != 0 {
		if err := op.ownBytes(); err != nil {
			op.complete(err)
			s.reschedule() // the attempt may have disarmed the link
			return
		}
	}
	p.enqueue(op)
	switch {
	case s == nil:
		p.Connect()
	case s.peerThrottles:
		s.reschedule() // its flow may have a Query to send
	default:
		s.wrote()
	}
}

func (p *Peer) enqueue(op *Op) {
	fs := needFlows(&p.waiting)
	fs.seq++
	op.state, op.seq = queued, fs.seq
	if op.Flags&Fence != 0 || fs.fenced.head != nil {
		fs.fenced.push(&op.place, op)
	} else {
		fs.add(op)
	}
}

// requeue puts back an access that has started, ahead of all that may have to follow it.
func (p *Peer) requeue(op *Op) {
	op.place.leave()
	op.state, op.seq = queued, 0
	f := needFlows(&p.waiting).open(op.class(), op.Tag)
	at := f.ops.head
	for at != nil && at.item.seq == 0 {
		at = at.next
	}
	f.ops.insert(&op.place, op, at)
}

// queued lists the Ops that have yet to leave, in the order of their posting.
func (p *Peer) queued() []*Op {
	ops := p.waiting.list()
	slices.SortStableFunc(ops, bySeq)
	return ops
}

func (op *Op) prepare() error {
	if op.Kind == Atomic {
		return op.prepareAtomic()
	}
	if op.Len > MaxInject || op.Kind == Read {
		return fmt.Errorf("%w: only sends, writes and atomics of at most %d bytes can be injected", fault.Invalid, MaxInject)
	}
	if op.Flags&Matched != 0 { // its bytes wait for the match
		return op.ownBytes()
	}
	return nil
}

// ownBytes replaces the poster's buffers with a copy.
func (op *Op) ownBytes() error {
	op.Extend()
	if len(op.copied) > 0 {
		return nil
	}
	n := int(op.Buffer.Len())
	op.copied = append(append(op.copied, make([]byte, n)...), op.Compare...)
	err := op.Buffer.Load(op.copied[:n], 0)
	op.Buffer, op.Compare = mem.Buffer{Bytes: op.copied[:n]}, op.copied[n:]
	return err
}

// start sends op's request, and reports whether op has left its flow.
func (s *Session) start(op *Op) bool {
	if s.behindAccesses(op.Flags) || op.Buffer.Busy() && s.putOff(op) {
		return false
	}
	if op.Kind == Send && op.extended && op.own != nil {
		return s.startHandOver(op)
	}
	if op.Kind == Send {
		return s.startSend(op)
	}
	return s.startAccess(op)
}

// startQueued starts about a quantum of the queued requests, and reports whether it started any.
func (s *Session) startQueued() (moved bool) {
	fs := s.peer.waiting
	var total int64
	for total < quantum && !s.full {
		n := s.serveFlow(fs, quantum-total)
		if n == 0 && !s.liftFence(fs) {
			break
		}
		total += n
	}
	if total >= quantum {
		s.retry = true
	}
	if s.streams != nil {
		s.lead = min(s.lead+total, 2*quantum)
	}
	tidy(&s.peer.waiting)
	return total > 0
}

// serveFlow starts requests of the first flow that can move, and returns about how
// many bytes they were. That flow then goes last, so those that found no credit or
// no room are the first to try for the next.
func (s *Session) serveFlow(fs *flowSet, limit int64) (total int64) {
	for at := fs.active.head; at != nil && total == 0 && !s.full; {
		f := at.item
		at = at.next
		for op := f.ops.first(); op != nil && total < limit; op = f.ops.first() {
			n := s.weight(op)
			if s.behindQueued(f.class, op.Flags, op.seq) || !s.start(op) {
				break
			}
			total, f.query = total+n, unqueried
		}
		switch {
		case f.ops.head == nil:
			fs.retire(f)
		case total > 0 && !fs.isParked(f):
			f.moveTo(&fs.active)
		}
	}
	return total
}

// weight estimates the bytes that starting op would copy: a header, and its payload
// unless that moves later.
func (s *Session) weight(op *Op) int64 {
	if op.listed() {
		return wire.AccessSize + wire.RangeSize*int64(len(op.ranges))
	}
	if op.Len > quantum || op.Kind == Read && s.mapped == nil {
		return wire.AccessSize
	}
	return wire.AccessSize + op.Len
}

// reschedule has the session try its flows again. It does so after every frame, so this
// is for a change on our side, such as a cancel, that may have freed what was queued.
func (s *Session) reschedule() {
	if s != nil {
		s.retry = true
		s.wrote()
	}
}

// await keeps op until the peer answers its request.
func (s *Session) await(op *Op) {
	op.Extend().state, op.session = awaiting, s
	s.pending.put(op.seq, op)
}

// finish completes an operation that was started on s.
func (s *Session) finish(op *Op, err error) {
	if err == nil && op.Kind != Atomic {
		s.countWay(op)
	}
	if s.pending.get(op.seq) == op {
		s.pending.delete(op.seq)
		if op.Kind != Send {
			*s.accessesOf(op)--
		}
		if op.listed() {
			s.lists.sent--
		}
	}
	if op.streamed {
		s.streamed--
	}
	op.Err = op.halt(err)
	if s.closeWindow(op.takeWindow(), err != nil, op) {
		op.complete(op.Err)
	}
}

// fail completes an operation that has not left.
func (op *Op) fail(err error) {
	op.place.leave()
	op.complete(err)
}

// Cancel completes op with err before it returns, unless op has completed, and
// then nothing touches its buffer. A cancelled receive consumes no message. A
// cancelled send arrives whole or never; a write or atomic may have happened. Two
// kinds complete later: a Multi receive, after the messages that are landing in it, and
// a send or write of device memory, after the piece that the peer is pulling. So does a
// receive that another shard has taken, once that has read its mail.
func (op *Op) Cancel(err error) {
	if r, ok := op.Sink.(*wildcard); ok {
		r.cancel(err)
	} else {
		op.cancel(err)
	}
}

func (op *Op) cancel(err error) {
	switch {
	case op.state == idle || op.state == draining:
	case op.state == releasing:
		op.session.hurry(op)
	case op.state == posted:
		op.endReceive(err)
	case op.state == holding:
		op.cancelHeld(err)
	case op.Kind == Recv:
		op.session.abandonCTS(op, err)
	default:
		p := op.Peer
		if op.state == queued {
			if f := p.waiting.find(op.class(), op.Tag); f != nil && p.waiting.isParked(f) {
				f.moveTo(&p.waiting.active) // to be retired, if op was its last
			}
			op.fail(err)
		} else {
			op.session.withdraw(op, err)
		}
		p.last.reschedule()
	}
}

func (s *Session) withdraw(op *Op, err error) {
	if op.Kind == Recv { // its message has arrived whole, in a shared buffer
		op.copyBuffer()
		return
	}
	if (op.Kind == Write || op.Kind == Atomic) && (op.leased || s.pending.get(op.seq) == op) {
		op.Flags |= InDoubt
	}
	if s.pending.get(op.seq) == op {
		if op.Kind != Send {
			s.abandoned++
		}
		if op.Kind == Send || op.streamed {
			s.control(wire.KindWithdraw, 0, op.seq)
		}
	}
	s.finish(op, err)
}
