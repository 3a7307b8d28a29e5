// Package link is the seam between the engine and whatever carries its bytes.
// A link never knows what a tag is, and the engine never names a link.
package link

import (
	"math"
	"time"
)

// Conn is a reliable, ordered pipe to one peer. It carries frames, which arrive
// whole, and the bytes of numbered transfers, which arrive in pieces of the
// link's choosing. Frames and pieces share one order.
//
// Calls on a Conn never overlap and never block. A Conn keeps no reference to a
// caller's memory once a call returns, which is what lets an operation be
// cancelled at any moment. Only Poll reports failure, and only after it has
// delivered all that arrived; a broken Conn may swallow or refuse what is written.
type Conn interface {
	// Start is the first call. A Conn that has no descriptor calls wake, from
	// any goroutine, in place of making one readable.
	Start(wake func()) Traits

	// Reserve lends room for a frame of n bytes, 0 < n <= Traits.MaxFrame, or
	// returns nil if there is none now. The caller fills it and calls Commit
	// before anything else. There is always room for a Conn's first frame.
	Reserve(n int) []byte
	// Commit queues the reserved frame.
	Commit()
	// Post is Reserve, a copy and Commit in one call, for the commonest frame: two
	// little-endian words and payload. It reports whether there was room.
	Post(first, second uint64, payload []byte) bool
	// Stream takes a bounded piece from the start of data, the next bytes of
	// transfer id, and returns its length: 0 if there is no room now.
	Stream(id uint64, data []byte) int
	// Flush sends what is queued, as far as it can. Poll carries on with the
	// remainder of a Flush.
	Flush()

	// Poll hands a bounded batch of arrivals to r, and reports whether anything
	// moved. ready says that the descriptor was seen to have an event. The
	// Receiver may call Reserve, Commit and Stream. The error is io.EOF after an
	// orderly close, and is final.
	Poll(r Receiver, ready bool) (moved bool, err error)
	// Arm says that polling stops, and asks for a wake-up when something
	// arrives or, if room is set, when a refused Reserve or Stream may succeed.
	// It comes after a Flush. Any later call but Arm may undo it.
	Arm(room bool) Wait

	// Reached reports whether all that was written has got as far as stage. After a no
	// for HandedOff, further calls ask about those same bytes until one says yes, and a
	// Conn that is armed wakes its poller when that may be so.
	Reached(stage Stage) bool
	// Health may be called before Start, and after Close for the final counts.
	Health() Health
	// Close frees the Conn at once. It may come before Start.
	Close() error
}

// Health is how the network beneath a Conn has behaved. It is zero where that is unknown.
type Health struct {
	Resent    uint64        // packets that were sent again
	Discarded uint64        // packets that arrived forged, stale, repeated or malformed
	RoundTrip time.Duration // smoothed
	Streams   int           // further connections that are open for bulk data
	Fetched   uint64        // bytes that have come by them
	Detour    string        // why the link does without a faster way that it has
}

// Stage is how far the bytes on a Conn have got.
type Stage uint8

// The stages.
const (
	// HandedOff bytes are with the kernel or on the network, and go on their way if
	// the process exits. A link that repairs losses itself can then no longer do so,
	// and the peer's Poll fails at the first byte that is missing.
	HandedOff Stage = iota
	// Arrived bytes reach the peer even if Close is called now.
	Arrived
)

// Traits are the fixed facts of a Conn.
type Traits struct {
	Path     string // the provider's name, such as "shm"
	Fd       int    // readable while Poll has work, after Arm; -1 if wake is used instead
	MaxFrame int    // at least MinFrame and at most MaxFrame
	// Memory says that Commit and Stream publish at once, so Flush is needless,
	// and that Poll makes no system call unless ready is set. Other links must
	// also keep Fd readable, or call wake, without being armed.
	Memory bool
	// Polled says that the link needs Flush, but is otherwise as one of Memory: Poll
	// makes no system call unless ready is set, and Fd tells only after Arm.
	Polled bool
	// Guarded says that the link survives memory that faults. Stream may then panic, as
	// under mem.Guard, and leaves the link usable, though the peer may get zeros for that
	// piece. A Landing that faults is reported by Landed.
	Guarded bool
	// Resets says that bytes which come after this process has exited make its kernel
	// throw away those that were handed off and have not arrived, as TCP does.
	Resets bool
	// Unlocked says that the link, once started, shares nothing with other links but under a
	// lock of its own, and calls Landing or Landed next after a Landing, or else ends its Poll.
	Unlocked bool
	// RDMA says that the link is Direct by an adapter, which copies in both directions
	// while the caller goes on, and survives memory that faults.
	RDMA bool
	// Striped says that the link is Direct by further connections. Its copies also go on while
	// the caller does and survive memory that faults, but only read, and may stop with the peer.
	Striped bool
}

// The range of Traits.MaxFrame. A peer's frame longer than the link's own
// MaxFrame is a protocol error.
const (
	MinFrame = 8<<10 + 128
	MaxFrame = 64<<10 + 128
)

// Wait is what an armed Conn waits for, beside its descriptor becoming readable.
type Wait struct {
	After    time.Duration // poll again within this long: 0 is now, Forever is never
	Writable bool          // poll also when the descriptor becomes writable
	Paused   bool          // the descriptor stays readable, so only a change counts
}

// Forever is the Wait.After of a Conn that has no timer.
const Forever time.Duration = math.MaxInt64

// Receiver is the engine's side of Conn.Poll. An error from it ends the Poll,
// which returns that error.
type Receiver interface {
	// Frame takes one frame. It is valid only during the call, and may lie in
	// memory that the peer can still change.
	Frame(frame []byte) error
	// Landing says where the next bytes of transfer id go, of which the link
	// has n > 0 coming. The slice holds 1 to n bytes, or is nil if they are to
	// be dropped. It is valid until Landed or the end of this Poll.
	Landing(id uint64, n int) ([]byte, error)
	// Landed reports that the first n bytes of the last Landing are filled, or with 0
	// that its memory faulted. The rest of that transfer is then dropped. It is not
	// called for dropped bytes.
	Landed(n int)
}
