package ofi

import (
	"sync/atomic"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// feed is the part of a CQ that one group fills, under that group's lock. So a
// queue needs no lock of its own, and contexts that share one still run in parallel.
type feed struct {
	ring       []slot // its length is a power of two
	head, tail uint
	limit      uint // posting stops while this many are unread
	reads      uint
	bell       *bell
	group      *progress.Group
	next       atomic.Pointer[feed]

	// What the marked slots stand for, in their order.
	failures []CQErrEntry
	held     engine.Completions
}

// slot is a completion. It has no pointers, so writing one is a few plain stores.
type slot struct {
	context, data, tag uint64
	flags              Flags
	len                int64
	source             Addr
}

// Marks in a slot's flags.
const (
	slotFailed Flags = 1 << 62
	// slotHeld keeps an Op that nobody posted. It holds its sender's credit until
	// it is read, which is what bounds such completions.
	slotHeld Flags = 1 << 63
)

const firstRing = 128

// pollEvery is how many reads may find entries before one makes progress anyway.
// Otherwise a caller whose operations all complete at once would starve its peers.
const pollEvery = 256

// wantsPoll reports whether a read of n entries makes progress first.
func (f *feed) wantsPoll(n int) bool {
	f.reads++
	return f.empty() || n == 0 || f.reads%pollEvery == 0
}

func (f *feed) empty() bool { return f.head == f.tail }
func (f *feed) full() bool  { return f.tail-f.head >= f.limit }

// refuses reports whether an operation must wait for the queue to be read. One
// that is silent can only add a failure, so only failures hold it back.
func (f *feed) refuses(note uint32) bool {
	if note&noteSilent != 0 {
		return uint(len(f.failures)) >= f.limit
	}
	return f.full()
}

// push adds a slot for the caller to fill before it lets go of the lock.
func (f *feed) push() *slot {
	if f.unready() {
		f.prepare()
	}
	return f.claim()
}

// unready and claim are the halves of push, each small enough to be inlined.
func (f *feed) unready() bool { return f.tail-f.head == uint(len(f.ring)) || f.bell.listening.Load() }

func (f *feed) claim() *slot {
	s := &f.ring[f.tail&uint(len(f.ring)-1)]
	f.tail++
	return s
}

func (f *feed) prepare() {
	f.bell.ring(f.group)
	if n := uint(len(f.ring)); f.tail-f.head == n {
		at := f.head & (n - 1)
		ring := make([]slot, 2*n)
		copy(ring[copy(ring, f.ring[at:]):], f.ring[:at])
		f.ring, f.head, f.tail = ring, 0, n
	}
}

// done adds the completion of a transmit that needed no Op.
func (f *feed) done(context uint64, flags Flags) {
	if f.unready() {
		f.prepare()
	}
	s := f.claim()
	s.context, s.data, s.tag, s.flags, s.len, s.source = context, 0, 0, flags, 0, AddrNotAvail
}

func (f *feed) add(e CQEntry) {
	*f.push() = slot{context: e.Context, data: e.Data, tag: e.Tag, flags: e.Flags, len: int64(e.Len), source: e.Source}
}

func (f *feed) fail(entry CQErrEntry) {
	f.failures = append(f.failures, entry)
	*f.push() = slot{flags: slotFailed}
}

// take moves completions to entries, up to the first failure.
func (f *feed) take(entries []CQEntry) (n int) {
	entries = entries[:min(uint(len(entries)), f.tail-f.head)]
	ring, head := f.ring, f.head
	for ; n < len(entries); n++ {
		s, e := &ring[(head+uint(n))&uint(len(ring)-1)], &entries[n]
		if s.flags&(slotFailed|slotHeld) != 0 || e.Buf != nil {
			f.head += uint(n)
			return n + f.takeMarked(entries[n:])
		}
		s.describe(e)
	}
	f.head += uint(n)
	return n
}

func (s *slot) describe(e *CQEntry) {
	e.Context, e.Flags, e.Len, e.Data, e.Tag, e.Source = s.context, s.flags, int(s.len), s.data, s.tag, s.source
}

// takeMarked is take for slots that may have marks, of which there are enough.
func (f *feed) takeMarked(entries []CQEntry) (n int) {
	for ; n < len(entries) && !f.failed(); n++ {
		s, e := &f.ring[f.head&uint(len(f.ring)-1)], &entries[n]
		f.head++
		s.describe(e)
		if e.Buf = nil; s.flags&slotHeld != 0 {
			f.unhold(e)
		}
	}
	return n
}

func (f *feed) unhold(e *CQEntry) {
	op := f.held.Pop()
	if e.Flags &^= slotHeld; op.Kind == engine.Recv {
		e.Buf = op.Buffer.Bytes
	}
	op.Free()
}

func (f *feed) failed() bool {
	return !f.empty() && f.ring[f.head&uint(len(f.ring)-1)].flags&slotFailed != 0
}

// takeFailure removes the failure at the head.
func (f *feed) takeFailure() CQErrEntry {
	if f.ring[f.head&uint(len(f.ring)-1)].flags&slotHeld != 0 {
		f.held.Pop().Free()
	}
	entry := f.failures[0]
	f.failures[0] = CQErrEntry{}
	f.failures = f.failures[1:]
	f.head++
	return entry
}

// hold makes the newest slot keep op.
func (f *feed) hold(op *engine.Op) {
	f.ring[(f.tail-1)&uint(len(f.ring)-1)].flags |= slotHeld
	f.held.Push(op)
}

// drop forgets all that is unread.
func (f *feed) drop() {
	for op := f.held.Pop(); op != nil; op = f.held.Pop() {
		op.Free()
	}
	f.head, f.failures = f.tail, nil
}
