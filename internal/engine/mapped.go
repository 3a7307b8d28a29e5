package engine

import (
	"sync/atomic"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// An access by frames costs a round trip and the target's processor. On one host the
// initiator can map the region instead. The first access to a region with a Segment
// goes by frames, and asks for a descriptor. Later ones are loads, stores and CPU
// atomics on the mapping.
//
// The owner may close the region at any moment, so each access reads the segment's
// revoked flag before and after, and fails if it was set. Whatever the mapping would
// refuse goes by frames, so that errors have one source.

type mapping struct {
	key, base uint64
	rights    Rights
	segment   mem.Segment
	words     []atomic.Uint64 // the segment's, if the rights allow atomics

	original *mapping // itself, as Session.recent is a copy
	pins     int      // see pin.go
	retired  bool
}

// mapRequests counts the accesses that have asked for a mapping since all were last answered.
type mapRequests struct {
	asked  uint8
	latest uint64 // its sequence number
}

// mayAskForMap reports whether the next access should carry wire.WantMap. Mappings are
// limited for the whole process, and descriptors that are on their way for the whole
// user, so it asks only while there is room for both.
func (s *Session) mayAskForMap(key uint64) bool {
	if s.acked >= s.maps.latest { // a Map comes before the answers to later requests
		s.maps.asked = 0
	}
	if s.maps.asked >= wire.MaxWantMap || s.mapped[key] != nil {
		return false
	}
	if !mem.CanSpareMapping() {
		s.noteDetour(mappingFailed)
		return false
	}
	return true
}

// share lets the peer map r, where that gives it no more than frames would.
func (s *Session) share(r *Region) {
	e := s.engine
	if r.Segment == nil || s.sharer == nil || r.Segment.Fd() < 0 || r.Events || e.events ||
		r.Rights&RightRead == 0 || r.Rights&e.denied != 0 {
		return
	}
	if _, ok := s.shared[r]; !ok && s.sharer.SendFile(r.Segment.Fd()) {
		put(&s.shared, r, struct{}{})
		s.send(&wire.Control{Kind: wire.KindMap, Code: uint8(r.Rights), Words: [3]uint64{r.Key, r.Base, uint64(r.size)}})
	}
}

func (s *Session) onMap(c *wire.Control) error {
	if c.Code == wire.SharedBuffer {
		return s.onBufferMap(c.Words[0], int64(c.Words[2]))
	}
	if s.traits.RDMA {
		return s.onLease(c)
	}
	if s.sharer == nil {
		return violation("it offered a mapping that this link cannot take")
	}
	m := &mapping{key: c.Words[0], base: c.Words[1], rights: Rights(c.Code)}
	s.unmap(m.key)
	fd := s.sharer.TakeFile()
	if fd < 0 {
		s.noteDetour(mappingFailed)
		return nil
	}
	segment, err := mem.MapSpareSegment(fd, int64(c.Words[2]), m.rights&RightWrite != 0)
	if err != nil {
		s.noteDetour(mappingFailed)
		return nil //nolint:nilerr // the region is reached by frames
	}
	m.segment, m.original = *segment, m
	put(&s.mapped, m.key, m)
	if m.rights&RightRead != 0 && m.rights&RightWrite != 0 {
		m.words = m.segment.Words()
	}
	return nil
}

func (s *Session) onUnmap(c *wire.Control) error {
	if c.Code == wire.SharedBuffer {
		return s.onBufferUnmap(c.Words[0])
	}
	s.unmap(c.Words[0])
	return nil
}

func (s *Session) unmap(key uint64) {
	delete(s.leases, key)
	m := s.mapped[key]
	if m == nil {
		return
	}
	for _, op := range s.copies.list() {
		if op.state == copying && op.Kind != Recv && op.Key == key {
			s.finish(op, refusal(wire.NoRegion, key, op.Address, op.Len))
			s.retry = true
		}
	}
	delete(s.mapped, key)
	s.recent = mapping{}
	m.retire()
}

// mapping returns the peer's region with that key, if it is mapped.
func (s *Session) mapping(key uint64) *mapping {
	if s.recent.key != key || s.recent.rights == 0 {
		return s.cacheMapping(key)
	}
	return &s.recent
}

// cacheMapping copies a mapping into the session, which spares later accesses the map and a pointer.
func (s *Session) cacheMapping(key uint64) *mapping {
	m := s.mapped[key]
	if m != nil {
		s.recent = *m
	}
	return m
}

// needsFrames reports whether an access with those flags may not use a mapping. A store
// would pass the frames that it must follow, and tells the target nothing. And while a
// cancelled access is unanswered it may still land, which would undo a later store.
func (s *Session) needsFrames(flags Flags) bool {
	return s.abandoned > 0 || flags != 0 &&
		(flags&HasData != 0 || flags&AfterAccess != 0 && s.requests+s.streamed > 0 || flags&AfterSends != 0 && s.acked < s.sent)
}

// mappedBytes returns the mapped bytes of an access that may run now, or no segment.
func (s *Session) mappedBytes(flags Flags, need Rights, key, address uint64, n int64) ([]byte, *mem.Segment) {
	m := s.mapping(key)
	if m == nil || s.needsFrames(flags) {
		return nil, nil
	}
	off, status := locate(m.rights, need, m.base, int64(len(m.segment.Bytes)), address, n)
	if status != wire.OK || m.segment.Revoked() {
		return nil, nil
	}
	return m.segment.Bytes[off : off+n], &m.segment
}

// idle returns the session if nothing is queued. Otherwise an access needs an Op, and
// Post works out whether it may pass.
func (p *Peer) idle(flags Flags) *Session {
	if p.hooked || p.waiting != nil || flags&Fence != 0 {
		return nil
	}
	return p.session
}

// TryRead reads at most MaxLockedCopy bytes of a mapped region with no Op. If it returns false, the
// caller pins the region or posts an Op. flags are the Op's that it would post.
func (p *Peer) TryRead(flags Flags, key, address uint64, buf []byte) bool {
	s := p.idle(flags)
	if s == nil || len(buf) > MaxLockedCopy {
		return false
	}
	bytes, segment := s.mappedBytes(flags, RightRead, key, address, int64(len(buf)))
	if segment == nil {
		return false
	}
	copy(buf, bytes)
	mem.LoadFence()
	if segment.Revoked() {
		return false
	}
	p.count(Read, int64(len(buf)))
	return true
}

// TryWrite is TryRead for a write.
func (p *Peer) TryWrite(flags Flags, key, address uint64, data []byte) bool {
	s := p.idle(flags)
	if s == nil || len(data) > MaxLockedCopy {
		return false
	}
	bytes, segment := s.mappedBytes(flags, RightWrite, key, address, int64(len(data)))
	if segment == nil {
		return false
	}
	copy(bytes, data)
	mem.Fence()
	if segment.Revoked() {
		return false
	}
	p.count(Write, int64(len(data)))
	return true
}

// TryFetchAdd is TryRead for adding to a 64-bit integer. It returns the old value.
func (p *Peer) TryFetchAdd(flags Flags, key, address, delta uint64) (uint64, bool) {
	s := p.idle(flags)
	if s == nil || s.needsFrames(flags) {
		return 0, false
	}
	m := s.mapping(key)
	if m == nil {
		return 0, false
	}
	off := address - m.base
	if address < m.base || off%8 != 0 || off/8 >= uint64(len(m.words)) || m.segment.Revoked() {
		return 0, false
	}
	old := m.words[off/8].Add(delta) - delta
	if m.segment.Revoked() {
		return 0, false
	}
	p.counts.Atomics++
	return old, true
}

// startMapped carries out or schedules an access to a mapped region, if it may.
func (s *Session) startMapped(op *Op) bool {
	need := RightWrite
	switch op.Kind {
	case Read:
		need = RightRead
	case Atomic:
		need = RightRead | RightWrite // a mapping for reading alone cannot take every CPU's atomic load
	}
	bytes, segment := s.mappedBytes(op.Flags, need, op.Key, op.Address, op.Len)
	if segment == nil {
		return false
	}
	if op.Kind == Atomic {
		if op.Buffer.Indirect != nil || !op.Type.LockFree() || !aligned(bytes, op.Type) {
			return false
		}
		op.place.leave()
		atomics.Apply(op.Operation, op.Type, bytes, op.Buffer.Bytes, op.Compare, op.Result)
		op.complete(s.checked(op, segment, nil))
		return true
	}
	op.place.leave()
	if op.Len <= quantum && (op.Len == 0 || !op.onDevice()) {
		op.complete(s.checked(op, segment, op.exchange(bytes)))
		return true
	}
	s.streamed++
	op.Extend().session, op.streamed, op.off, op.end = s, true, 0, op.Len
	s.schedule(op, copying)
	return true
}

// exchange copies between mapped bytes and the whole of op's buffer.
func (op *Op) exchange(bytes []byte) error {
	switch {
	case op.Buffer.Indirect == nil && op.Kind == Read:
		op.copy(op.Buffer.Bytes, bytes)
	case op.Buffer.Indirect == nil:
		op.copy(bytes, op.Buffer.Bytes)
	case op.Kind == Read:
		return op.Buffer.Store(bytes, 0)
	default:
		return op.Buffer.Load(bytes, 0)
	}
	return nil
}

// copy is the built-in, by the quickest way for a piece of op.
func (op *Op) copy(dst, src []byte) int64 {
	const shortest, scattered = 4 << 10, 64 << 10
	n := min(len(dst), len(src))
	switch {
	case op.Flags&NonTemporal == 0 && op.Len < MinNonTemporal || n < shortest || op.Buffer.Indirect != nil:
		copy(dst, src)
	case n <= scattered:
		mem.CopyUnordered(dst[:n], src[:n])
	default:
		mem.CopyNonTemporal(dst[:n], src[:n])
	}
	return int64(n)
}

// checked is the outcome of an access that has just left the mapping.
func (s *Session) checked(op *Op, segment *mem.Segment, err error) error {
	if op.Kind == Read && op.Flags&NonTemporal != 0 {
		mem.LoadFence()
	} else {
		mem.Fence()
	}
	if segment.Revoked() {
		return refusal(wire.NoRegion, op.Key, op.Address, op.Len)
	}
	if err == nil {
		s.peer.count(op.Kind, op.Len)
	}
	return err
}

// copyMapped moves one piece of a large access to a mapped region.
func (s *Session) copyMapped(op *Op) int64 {
	if op.Kind == Recv {
		return s.copyBufferPiece(op)
	}
	m := s.mapped[op.Key]
	n := min(op.end-op.off, quantum)
	bytes := m.segment.Bytes[int64(op.Address-m.base)+op.off:][:n]
	var window []byte // nothing is settled between pieces, so that a device's copies overlap with these
	var err error
	s.leave(op, n) // the mapping stays, since unmap first waits for its Ops
	if op.Kind == Write {
		window, err = op.Buffer.Source(op.off, op.end-op.off)
		n = op.copy(bytes, window)
	} else {
		window, err = op.Buffer.Sink(op.off, n)
		if err == nil {
			n = op.copy(window, bytes)
			op.Buffer.Filled(int(n))
		}
	}
	if err == nil {
		err = op.settleLast(n)
	}
	if !s.rejoin() {
		return n
	}
	op.off += n
	if err != nil || op.off == op.end || m.segment.Revoked() {
		s.finish(op, s.checked(op, &m.segment, err))
		s.retry = true
	}
	return n
}
