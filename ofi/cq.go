package ofi

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/progress"
)

// CQAttr describes a completion queue (struct fi_cq_attr). Every queue has the
// fullest format, and can be waited on.
type CQAttr struct {
	_ [0]func() // not comparable, so that it may gain any field

	// Size is how many entries may be unread before posting returns [EAGAIN]; zero
	// means 131,072. What was already posted still completes, so none is lost.
	Size int
}

// CQEntry is a completion (struct fi_cq_tagged_entry, with the source address).
// The fields after Flags describe a receive or a peer's write.
type CQEntry struct {
	Context uint64 // the operation's; 0 for a peer's write
	Flags   Flags  // what completed, such as FlagTagged|FlagRecv
	Len     int    // the bytes received, or the length of a message that was peeked at
	Data    uint64 // with FlagRemoteCQData
	Tag     uint64
	Source  Addr   // AddrNotAvail unless the endpoint has CapSource, and its AV the sender
	Buf     []byte // the message, in a buffer that was posted with FlagMultiRecv
}

// CQErrEntry is an operation that failed (struct fi_cq_err_entry).
type CQErrEntry struct {
	CQEntry
	Overflow int // the bytes that did not fit, with [ETRUNC]
	// Err is an [*Error]. With [EADDRNOTAVAIL] the message arrived, and the Peer
	// of the error is its sender's address, for [AV.Insert].
	Err error
}

// CQ is a completion queue (struct fid_cq).
type CQ struct {
	feeds  atomic.Pointer[feed] // a list that only grows
	bell   bell
	life   lifetime
	domain *Domain
	size   int

	turn     atomic.Pointer[feed] // the one of several to read first
	signals  atomic.Uint64
	answered atomic.Uint64 // the signals that some SRead has seen
	growing  sync.Mutex
}

// OpenCQ opens a completion queue (fi_cq_open).
func (d *Domain) OpenCQ(attr CQAttr) (*CQ, error) {
	if attr.Size < 0 {
		return nil, errorf("cq_open", EINVAL, "the size %d is negative", attr.Size)
	}
	if err := d.life.hold("cq_open"); err != nil {
		return nil, err
	}
	return &CQ{life: d.newLife("completion queue"), domain: d, size: cmp.Or(attr.Size, 2*defaultQueueSize)}, nil
}

func (cq *CQ) feedFor(g *progress.Group) *feed {
	cq.growing.Lock()
	defer cq.growing.Unlock()
	at := &cq.feeds
	for f := at.Load(); f != nil; f = at.Load() {
		if f.group == g {
			return f
		}
		at = &f.next
	}
	f := &feed{slots: make([]slot, firstSlots), limit: uint(cq.size), bell: &cq.bell, group: g}
	at.Store(f)
	cq.bell.watch(g, 1)
	return f
}

// Read fills entries with completions, oldest first, and returns how many
// (fi_cq_read, fi_cq_readfrom). If there are none it makes progress, and then
// fails with [EAGAIN] if there still are none, or with [EAVAIL] if the next is
// for [CQ.ReadErr]. With no entries it only makes progress.
func (cq *CQ) Read(entries []CQEntry) (int, error) {
	f := cq.feeds.Load()
	if f == nil || f.next.Load() != nil {
		return cq.readSeveral(entries, true)
	}
	f.group.Lock()
	if f.wantsPoll(len(entries)) {
		if f.group.Progress(); f.empty() {
			f.group.Unlock()
			return 0, EAGAIN
		}
	}
	// The plain slots, which involve no pointer, are moved here to spare a call.
	n, at := 0, f.head
	for slots := f.slots; n < len(entries) && at != f.tail; n, at = n+1, at+1 {
		s, e := &slots[at], &entries[n]
		if s.flags >= slotFailed || e.Buf != nil {
			f.head = at
			return f.takeRestAndUnlock(entries, n)
		}
		s.describe(e)
	}
	if f.head = at; n == 0 {
		return f.takeRestAndUnlock(entries, n)
	}
	f.group.Anticipate()
	f.group.Unlock()
	return n, nil
}

// takeRestAndUnlock ends a Read that has filled n entries.
func (f *feed) takeRestAndUnlock(entries []CQEntry, n int) (int, error) {
	defer f.group.Unlock()
	if n += f.take(entries[n:]); n == 0 && f.failed() {
		return 0, EAVAIL
	}
	return n, nil
}

// readSeveral is Read for any number of feeds, which take turns.
func (cq *CQ) readSeveral(entries []CQEntry, poll bool) (n int, err error) {
	first := cq.feeds.Load()
	if first == nil {
		if cq.bell.closed.Load() {
			return 0, closedError("cq_read", cq.life.kind)
		}
		return 0, EAGAIN
	}
	err = EAGAIN
	start := cmp.Or(cq.turn.Load(), first)
	for f := start; ; {
		f.group.Lock()
		if (poll || !f.empty()) && f.wantsPoll(len(entries)) {
			f.group.Progress()
		}
		n = f.take(entries)
		if n == 0 && f.failed() {
			err = EAVAIL
		} else if n > 0 || !f.empty() && err == EAGAIN { //nolint:errorlint // it is bare
			err = nil
		}
		f.group.Unlock()
		f = cmp.Or(f.next.Load(), first)
		if found := err != EAGAIN && len(entries) > 0; found || f == start { //nolint:errorlint // it is bare
			if f != start {
				cq.turn.Store(f)
			}
			return n, err
		}
	}
}

// ReadErr returns the failed operation that [CQ.Read] has stopped at, or else
// [EAGAIN] (fi_cq_readerr). Failures keep their place among the completions.
func (cq *CQ) ReadErr() (CQErrEntry, error) {
	for f := cq.feeds.Load(); f != nil; f = f.next.Load() {
		f.group.Lock()
		if f.failed() {
			defer f.group.Unlock()
			return f.takeFailure(), nil
		}
		f.group.Unlock()
	}
	if cq.bell.closed.Load() {
		return CQErrEntry{}, closedError("cq_readerr", cq.life.kind)
	}
	return CQErrEntry{}, EAGAIN
}

// SRead is [CQ.Read] that waits (fi_cq_sread, fi_cq_sreadfrom). When ctx ends it
// fails with [ETIMEDOUT] or [ECANCELED], and after [CQ.Signal] with [EINTR].
func (cq *CQ) SRead(ctx context.Context, entries []CQEntry) (int, error) {
	signals := cq.answered.Load()
	for poll := ctx.Err() != nil; ; {
		if n, err := cq.readSeveral(entries, poll); err != EAGAIN { //nolint:errorlint // it is bare
			return n, err
		}
		if now := cq.signals.Load(); now != signals {
			cq.answered.Store(now)
			return 0, errorf("cq_sread", EINTR, "the queue was signalled")
		}
		if err := cq.bell.sleep(ctx, func() bool { return cq.pending() || cq.signals.Load() != signals }); err != nil {
			return 0, wrapError("cq_sread", "", err)
		}
	}
}

// Signal ends the calls of [CQ.SRead] that wait, or if there are none, the next
// that would (fi_cq_signal).
func (cq *CQ) Signal() {
	cq.signals.Add(1)
	cq.bell.ring(nil)
}

// FD returns a descriptor for poll, select or epoll, which becomes readable when
// there is an entry after [CQ.TryWait] returned nil (FI_GETWAIT with FI_WAIT_FD).
// It is the queue's own, and is not to be read or closed.
func (cq *CQ) FD() (uintptr, error) { return cq.bell.waitFD(cq.life.kind) }

// TryWait returns nil if it is safe to block on [CQ.FD], or [EAGAIN] if the queue
// should be read first (fi_trywait). Progress is made while the caller blocks.
func (cq *CQ) TryWait() error { return cq.bell.tryWait(cq.life.kind, []*bell{&cq.bell}, cq.pending) }

func (cq *CQ) parts() (*lifetime, *bell) { return &cq.life, &cq.bell }

func (cq *CQ) pending() (found bool) {
	for f := cq.feeds.Load(); f != nil && !found; f = f.next.Load() {
		f.group.Lock()
		found = !f.empty()
		f.group.Unlock()
	}
	return found
}

// Close closes the queue, and drops what is unread (fi_close).
func (cq *CQ) Close() error {
	if err := cq.life.end(); err != nil {
		return err
	}
	for f := cq.feeds.Swap(nil); f != nil; f = f.next.Load() {
		f.group.Lock()
		f.drop()
		f.group.Unlock()
		cq.bell.watch(f.group, -1)
	}
	cq.bell.close()
	cq.domain.life.release()
	return nil
}
