package engine

import (
	"errors"
	"slices"

	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// A message's latency grows with its size only because its bytes are copied. On one host a
// sender can instead fill a buffer that both sides have mapped, and send an eager message that
// names it. The receiver takes the buffer itself, or a plain receive copies out of it.
//
// Each buffer is a Segment that one peer alone has mapped, so no other sees its bytes. The
// receiver counts in the Segment's header the times that it has given the buffer up, first when
// it has mapped it. The buffer is free while that count is one more than its sends. So giving
// it back takes no frame, and no message names a buffer that could not be mapped.

// maxSharedBytes bounds a peer's shared buffers together, unless there is only one.
const maxSharedBytes = 256 << 20

// sharedBuffers is a session's buffers, by their numbers on the wire.
type sharedBuffers struct {
	ours   [wire.MaxBuffers]*OwnBuffer
	theirs [wire.MaxBuffers]*PeerBuffer
	top    int // ours has none from here on
	bytes  int64
}

// OwnBuffer is a shared buffer that this side fills.
type OwnBuffer struct {
	segment *mem.Segment
	session *Session // nil once that has ended, or given the buffer up
	number  int
	sends   uint64
	held    bool // by the program
}

// PeerBuffer is a shared buffer that the peer fills.
type PeerBuffer struct {
	segment *mem.Segment
	returns uint64
	held    bool     // by a Message, or by the program
	message *Message // that holds it
	charged bool     // its message's bytes count against the budget
	dropped bool     // its owner has given it up
}

// SharesBuffers reports whether p can take a shared buffer.
func (p *Peer) SharesBuffers() bool { return p.session != nil && p.session.sharer != nil && !p.hooked }

func (s *Session) needBuffers() *sharedBuffers {
	if s.buffers == nil {
		s.buffers = new(sharedBuffers)
	}
	return s.buffers
}

// Bytes returns all of the buffer. It needs no lock.
func (b *OwnBuffer) Bytes() []byte { return b.segment.Bytes }

// Mapped reports whether the peer has the buffer mapped, and does not hold it.
func (b *OwnBuffer) Mapped() bool { return b.segment.Returns().Load() == b.sends+1 }

// idle reports whether neither side holds b. The peer may have yet to map it.
func (b *OwnBuffer) idle() bool { return !b.held && (b.sends == 0 || b.Mapped()) }

// Borrow returns an idle buffer of at least n bytes, for a peer that SharesBuffers. If there
// is none, it makes room for one of size bytes, and reports whether it could.
func (p *Peer) Borrow(n, size int) (b *OwnBuffer, room bool) {
	s := p.session
	all := s.needBuffers()
	for _, b := range all.ours[:all.top] {
		if b != nil && len(b.Bytes()) >= n && b.idle() {
			b.held = true
			return b, true
		}
	}
	for _, b := range all.ours[:all.top] {
		if b != nil && all.place(size) < 0 && b.idle() {
			s.control(wire.KindUnmap, wire.SharedBuffer, uint64(b.number))
			all.drop(b)
		}
	}
	room = all.place(size) >= 0
	if !room {
		s.noteDetour(buffersInUse)
	}
	return nil, room
}

// place returns the number for a new buffer, or -1 if there is no room.
func (all *sharedBuffers) place(size int) int {
	if all.bytes > 0 && all.bytes+int64(size) > maxSharedBytes {
		return -1
	}
	return slices.Index(all.ours[:], nil)
}

func (all *sharedBuffers) drop(b *OwnBuffer) {
	all.ours[b.number], all.bytes, b.session = nil, all.bytes-int64(len(b.Bytes())), nil
	if !b.held {
		b.segment.Close()
	}
}

// AddBuffer makes a new Segment one of p's buffers, which the caller then holds. If the peer
// cannot be given it, it is still a buffer, whose bytes are copied.
func (p *Peer) AddBuffer(segment *mem.Segment) *OwnBuffer {
	defer segment.CloseFile()
	b, s, size := &OwnBuffer{segment: segment, held: true}, p.session, len(segment.Bytes)
	if s == nil {
		return b
	}
	all := s.needBuffers()
	b.number = all.place(size)
	s.awaitPiece()
	if b.number >= 0 && s.sharer.SendFile(segment.Fd()) {
		b.session, all.ours[b.number], all.bytes, all.top = s, b, all.bytes+int64(size), max(all.top, b.number+1)
		s.send(&wire.Control{Kind: wire.KindMap, Code: wire.SharedBuffer, Words: [3]uint64{uint64(b.number), 0, uint64(size)}})
	}
	return b
}

// Release gives back a buffer that was not handed over.
func (b *OwnBuffer) Release() {
	b.held = false
	if b.session == nil {
		b.segment.Close()
	}
}

// TryHandOver sends the first n bytes of b as a tagged message with no copy, if the link can take
// that at once. The send is then complete. Otherwise the caller posts an Op, with SetOwnBuffer.
func (p *Peer) TryHandOver(b *OwnBuffer, tag uint64, n int64) bool {
	s := p.session
	if s == nil || b.session != s || !b.Mapped() || !p.tryPassing(wire.Header{Tag: tag, Flags: wire.Borrowed}, b.name(n)) {
		return false
	}
	p.counts.SentBytes -= wire.BufferNameSize
	b.handedOver(n)
	return true
}

// SetOwnBuffer has a send of the first bytes of b hand it over, if it can when its turn comes.
// The Op then has HandedOver. Otherwise they are copied, and the caller still holds b.
func (op *Op) SetOwnBuffer(b *OwnBuffer) { op.Extend().own = b }

// startHandOver is startSend for an Op with an OwnBuffer.
func (s *Session) startHandOver(op *Op) bool {
	const cost = wire.BufferNameSize + wire.Overhead
	switch b := op.own; {
	case b.session != s:
	case !b.Mapped():
		s.noteDetour(bufferUnmapped)
	case s.eager < wire.BufferNameSize:
		s.noteDetour(bufferThrottled)
	case !s.afford(op, cost):
		return false
	case !s.post(wire.Header{Tag: op.Tag, Flags: wire.Borrowed | s.floorFlag(cost)}, b.name(op.Len)):
		s.full = true
		return false
	default:
		s.issue(op, cost)
		s.peer.counts.Sent++
		b.handedOver(op.Len)
		op.Flags |= HandedOver
		op.complete(nil)
		return true
	}
	return s.startSend(op)
}

// name returns the payload of a message of n bytes in b, which is valid until the next call.
func (b *OwnBuffer) name(n int64) []byte {
	payload := b.session.engine.scratch(wire.BufferNameSize)
	wire.PutBufferName(payload, b.number, n)
	return payload
}

func (b *OwnBuffer) handedOver(n int64) {
	b.held = false
	b.sends++
	p := b.session.peer
	p.counts.SentBytes += uint64(n)
	p.ways().handed += uint64(n)
}

func (s *Session) onBufferMap(number uint64, size int64) error {
	if s.sharer == nil || number >= wire.MaxBuffers {
		return violation("it offered a shared buffer that this link cannot take")
	}
	if err := s.onBufferUnmap(number); err != nil {
		return err
	}
	fd := s.sharer.TakeFile()
	if fd < 0 {
		return nil
	}
	segment, err := mem.MapSpareSegment(fd, size, true)
	switch {
	case err != nil: // its sender sees no count, and copies
		s.noteDetour(mappingFailed)
	case s.state != open:
		segment.Close()
	default:
		b := &PeerBuffer{segment: segment}
		s.needBuffers().theirs[number] = b
		b.Release()
	}
	return nil
}

func (s *Session) onBufferUnmap(number uint64) error {
	if s.buffers == nil || number >= wire.MaxBuffers || s.buffers.theirs[number] == nil {
		return nil
	}
	if s.buffers.theirs[number].held {
		return violation("it gave up a shared buffer that is in use")
	}
	s.dropTheirs(int(number))
	return nil
}

func (s *Session) dropTheirs(number int) {
	b := s.buffers.theirs[number]
	if b == nil {
		return
	}
	s.buffers.theirs[number], b.dropped = nil, true
	if !b.held {
		b.segment.Close()
	}
	// The sender no longer answers for that memory, so it is now this side's to bound.
	if m := b.message; m != nil {
		b.charged = true
		s.hold(sharedPool, chargeFor(m.Len))
	}
}

// chargeFor is what an unread message of n bytes costs once its buffer has no owner. At the full
// price, a sender that handed over all of its buffers and exited would overrun the default budget,
// and lose messages whose sends had succeeded.
func chargeFor(n int64) int64 { return min(n, maxSharedBytes) / 16 }

// dropBuffers comes at the end of a session. A buffer that is held stays mapped until it is released.
func (s *Session) dropBuffers() {
	if s.buffers == nil {
		return
	}
	for i, b := range s.buffers.ours {
		s.dropTheirs(i)
		if b != nil {
			s.buffers.drop(b)
		}
	}
	s.buffers = nil
}

// onBorrowed takes in a message that names a shared buffer.
func (s *Session) onBorrowed(h wire.Header, name []byte) error {
	number, n, ok := wire.ParseBufferName(name)
	if !ok || h.Space != wire.Tagged || s.buffers == nil || s.buffers.theirs[number] == nil {
		return violation("its message is in a shared buffer that it has not offered")
	}
	b := s.buffers.theirs[number]
	if b.held || n > int64(len(b.segment.Bytes)) {
		return violation("its message of %d bytes is in a shared buffer that is in use, or too short", n)
	}
	// A release stores to this buffer's count, and an answer looks at that of our own. Both lines
	// are with the peer, and can be on their way meanwhile.
	b.segment.PrefetchReturns(true)
	if ours := s.buffers.ours[0]; ours != nil {
		ours.segment.PrefetchReturns(false)
	}
	s.noteArrival(h.Flags, n)
	s.peer.ways().handed += uint64(n)
	b.held = true
	q := s.engine.queue
	if op := q.fresh.first(); op != nil && op.takesBuffer(n) && !s.noticing && q.freshIsOldest() && op.accepts(s.peer, h.Space, h.Tag) {
		q.fresh.dropFirst() // as in Frame, the oldest receive needs no search
		op.describe(s.peer, h, n)
		op.taken = b
		op.complete(nil)
		return nil
	}
	m := s.newMessage(h, 0, 0, nil)
	m.Len, m.buffer, b.message = n, b, m
	q.offer(m)
	return nil
}

// freshIsOldest reports whether no tagged receive is indexed, or listed for all shards.
func (q *Queue) freshIsOldest() bool {
	return q.posted.bySpace[wire.Tagged] == 0 && (q.wildcards == nil || q.wildcards.count.Load() == 0)
}

// WantBuffer makes a receive a Peek that may skip the Message, and take a shared buffer of at most
// limit bytes at once. The Op came from Pool.Get.
func (op *Op) WantBuffer(limit int64) { op.Flags, op.Key = Peek|HandedOver, uint64(limit) }

func (op *Op) takesBuffer(n int64) bool { return op.Flags == Peek|HandedOver && uint64(n) <= op.Key }

// TakeBuffer follows the success of a receive with WantBuffer. It returns the shared buffer that
// was handed to it, or nil if it has claimed a Message instead.
func (op *Op) TakeBuffer() *PeerBuffer {
	b := op.taken
	op.taken = nil
	return b
}

// ErrMatchAgain ends a receive from Resume where any other would go back to its queue. Its buffer
// was made for one message, so the caller starts again with WantBuffer.
var ErrMatchAgain = errors.New("its message was withdrawn, or its sender has stalled")

// standIn watches a message that a receive from anyone with WantBuffer has claimed. Resume then
// knows whether a later one has passed it, after which it must not be given back: see stall.go.
func (m *Message) standIn(op *Op) {
	s := m.session
	watcher := s.engine.Pool.Get().Extend()
	watcher.Space, watcher.Tag, watcher.Ignore, watcher.message = op.Space, op.Tag, op.Ignore, m
	s.watch(watcher)
	s.standIns = append(s.standIns, watcher)
}

// Resume gives a message that WantBuffer has claimed to op, which accepts the same messages and has
// a buffer. The claim ends, so op is rid of a sender that stalls, cancels or dies as any receive is.
func (m *Message) Resume(op *Op) {
	op.Flags = HandedOver
	if s := m.session; s.stalls != nil {
		if i := slices.IndexFunc(s.standIns, func(watcher *Op) bool { return watcher.message == m }); i >= 0 {
			watcher := s.standIns[i]
			s.standIns, op.Unordered = slices.Delete(s.standIns, i, i+1), watcher.revocable.list != nil
			watcher.revocable.leave()
			watcher.Free()
		}
	}
	if hook := m.queue().hook; hook != nil {
		hook.Posted(op)
	}
	if m.gone != nil {
		m.free()
		op.complete(ErrMatchAgain)
		return
	}
	m.deliver(op)
}

func (op *Op) resumed() bool { return op.Flags&(Peek|HandedOver) == HandedOver }

// TakeBuffer ends a claimed message that lies in a shared buffer, and hands the caller that
// buffer. It returns nil for any other message.
func (m *Message) TakeBuffer() *PeerBuffer {
	b := m.buffer
	if b != nil {
		m.leaveBuffer()
		m.free()
	}
	return b
}

// leaveBuffer parts m from its buffer, and leaves it an empty message.
func (m *Message) leaveBuffer() {
	b, n := m.buffer, m.Len
	m.buffer, m.Len, b.message = nil, 0, nil
	if b.charged {
		b.charged = false
		m.session.hold(sharedPool, -chargeFor(n))
	}
}

// Bytes returns all of the buffer, which the peer could still change. It needs no lock.
func (b *PeerBuffer) Bytes() []byte { return b.segment.Bytes }

// Release gives the buffer back to its owner.
func (b *PeerBuffer) Release() {
	b.held = false
	if b.dropped {
		b.segment.Close()
		return
	}
	b.returns++
	mem.RaceSync()
	mem.Release(b.segment.Returns(), b.returns)
}

// receiveBuffer starts to copy a message out of its shared buffer, for a plain receive. A long
// one takes turns with the session's other work.
func (m *Message) receiveBuffer(op *Op) {
	s := m.session
	op.Extend()
	op.message, op.session, m.receive = m, s, op
	op.off, op.end = 0, min(m.Len, op.Buffer.Len())
	if op.end > int64(s.eagerLimit) && s.state == open {
		s.schedule(op, copying)
	} else {
		op.copyBuffer()
	}
}

// copyBufferPiece copies the next piece of op's message, and returns its length.
func (s *Session) copyBufferPiece(op *Op) int64 {
	n := min(op.end-op.off, quantum)
	piece := op.message.buffer.Bytes()[op.off:][:n]
	s.leave(op, n)
	err := op.Buffer.Store(piece, op.off)
	if !s.rejoin() {
		return n
	}
	op.off += n
	if err != nil || op.off == op.end {
		op.endCopy(err)
	}
	return n
}

// copyBuffer copies all the rest of op's message.
func (op *Op) copyBuffer() {
	op.stopCopy()
	op.endCopy(op.Buffer.Store(op.message.buffer.Bytes()[op.off:op.end], op.off))
}

func (op *Op) endCopy(err error) {
	m := op.message
	err = op.halt(err)
	op.describe(m.From, m.Header, m.Len)
	op.Claimed = nil
	m.From.ways().copiedOut(m.Len)
	m.free()
	op.endReceive(op.outcome(err))
}
