package ofi

import (
	"sync/atomic"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// feed is the part of a CQ that one group fills, under that group's lock. So a
// queue needs no lock of its own, and contexts that share one still run in parallel.
type feed struct {
	slots      []slot // those from head to tail are unread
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

const firstSlots = 256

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
func (f *feed) unready() bool { return f.tail >= uint(len(f.slots)) || f.bell.listening.Load() }

func (f *feed) claim() *slot {
	s := &f.slots[f.tail]
	f.tail++
	return s
}

func (f *feed) prepare() {
	f.bell.ring(f.group)
	if f.tail == uint(len(f.slots)) {
		unread := f.slots[f.head:]
		if len(unread) > len(f.slots)*3/4 {
			f.slots = make([]slot, 2*len(f.slots))
		}
		f.head, f.tail = 0, uint(copy(f.slots, unread))
	}
}

// done adds the completion of a transmit that needed no Op.
func (f *feed) done(context uint64, flags Flags) {
	if f.unready() {
		f.prepare()
	}
	f.claim().transmitted(context, flags)
}

func (s *slot) transmitted(context uint64, flags Flags) {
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
	for ; n < len(entries) && !f.empty() && !f.failed(); n++ {
		s, e := &f.slots[f.head], &entries[n]
		f.head++
		s.describe(e)
		if e.Buf = nil; s.flags&slotHeld != 0 {
			f.unhold(e)
		}
	}
	return n
}

func (s *slot) describe(e *CQEntry) {
	e.Context, e.Flags, e.Len, e.Data, e.Tag, e.Source = s.context, s.flags, int(s.len), s.data, s.tag, s.source
}

func (f *feed) unhold(e *CQEntry) {
	op := f.held.Pop()
	if e.Flags &^= slotHeld; op.Kind == engine.Recv {
		e.Buf = op.Buffer.Bytes
	}
	op.Free()
}

func (f *feed) failed() bool {
	return !f.empty() && f.slots[f.head].flags&slotFailed != 0
}

// takeFailure removes the failure at the head.
func (f *feed) takeFailure() CQErrEntry {
	if f.slots[f.head].flags&slotHeld != 0 {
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
	f.slots[f.tail-1].flags |= slotHeld
	f.held.Push(op)
}

// drop forgets all that is unread.
func (f *feed) drop() {
	for op := f.held.Pop(); op != nil; op = f.held.Pop() {
		op.Free()
	}
	f.head, f.failures = f.tail, nil
}
