package link

// Delegator is a Conn in shared memory whose short frames C code can write and read by
// itself, which spares the plug-in a call into Go. See core's bypass.go.
type Delegator interface {
	// Delegate describes the Conn in r, and reports whether it could. Nothing else is then
	// called before Resume.
	Delegate(r *Ring) bool
	// Resume takes over from r, and returns how many frames were written and read there.
	Resume(r *Ring) (written, read uint64)
}

// Ring is a delegated Conn. Each direction has RingSlots slots, of a header word and a body.
// Frame number n, counting from 1, has slot n-1 modulo RingSlots, and has arrived once the low
// half of that header is the low half of n. The high half is one of these:
//
//   - its length, if that is at most RingBody. The frame is the body.
//   - its length plus RingApart. The body starts with its offset in a data area of RingData bytes.
//   - anything else, for a frame that only the Conn can read.
type Ring struct {
	Out, In           uintptr // the slots
	Written, Limit    uint64  // how many frames have been written, and may be
	Read              uint64
	OutData, InData   uintptr
	DataAt, DataLimit uint64 // the free part of OutData, which is used in whole RingLines
	// These only steer the winning back of free lines from the reader. The slots up to Claimed
	// have been, and the others were Written and DataAt when the writer last found no arrival.
	Claimed, RestedAt, DataRestedAt uint64

	ShownRead uintptr // a word for the peer, in which the reader stores Read
	// PeerState is a word that is loaded after a write or that store. If it is RingAsleep after
	// a write, or more after either, Resume must be called at once, to wake the peer.
	PeerState uintptr
}

// The constants of a Ring.
const (
	RingSlots  = 256
	RingBody   = 56
	RingApart  = 1 << 24
	RingData   = 4 << 20
	RingLine   = 64
	RingAsleep = 2
	// RingLongest is the longest message that is delegated. For longer ones a call into Go
	// matters less than the Conn's choice of how to copy.
	RingLongest = 4 << 10
)
