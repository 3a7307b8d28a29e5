package engine

import (
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// Kind is what an Op does.
type Kind uint8

// The kinds. The remote ones are a peer's accesses, which Owner.Remote reports.
const (
	Send Kind = iota
	Recv
	Write
	Read
	Atomic
	RemoteWrite
	RemoteRead
	RemoteAtomic
)

// Flags modify an Op.
type Flags uint16

// The flags.
const (
	// HasData says that Data goes to the peer's completion, or came from the peer.
	HasData Flags = 1 << iota
	// Inject frees the buffer, of at most MaxInject bytes, when Post returns. The
	// operation then leaves even if the endpoint closes first.
	Inject
	// Watched has an injected send complete as any other does, once it has been
	// handed off. Without it, it completes as soon as the link has it.
	Watched
	// Delivered completes a send only once the peer's engine has taken it in.
	// Without it a send completes once it is handed off. Writes, reads and
	// atomics always complete on their effect at the target.
	Delivered
	// Matched completes a send only once it lies in a receive's buffer.
	Matched
	// Fence holds this and later operations back until all earlier ones to the
	// peer have completed and been delivered.
	Fence
	// AfterAccess orders an operation after the earlier writes, reads and atomics.
	AfterAccess
	// AfterSends orders an operation after the matching of earlier tagged and untagged sends.
	AfterSends
	// Peek makes a receive wait for a message and claim it, in Op.Claimed,
	// without taking its bytes.
	Peek
	// Multi lets a receive take many messages. Each completes as an Op of its
	// own, with this one's Context, Note and Sink and its place in Address. This
	// Op, the only one with Multi, completes after them, when fewer than Least
	// bytes remain, the next message does not fit, or it is cancelled.
	Multi
	// Fetched marks a RemoteAtomic that returned the old values.
	Fetched
	// Unreported keeps the target from counting an access that is only a piece of one.
	Unreported
	// AfterReplies, with AfterAccess, also waits for the earlier accesses to complete.
	// Until then their Sink may still change this Op's HasData and Unreported.
	AfterReplies
	// NonTemporal says that an access is part of a job of MinNonTemporal bytes or more. Other
	// threads may see what a read has stored only after a Fence, or an Unlock.
	NonTemporal
	// InDoubt marks a write or an atomic that failed after it had left, with no answer
	// from the target, which may therefore still carry it out.
	InDoubt
	// HandedOver marks a send whose OwnBuffer is now the peer's. On a receive, see WantBuffer and Resume.
	HandedOver
)

// MinNonTemporal is the size of a job that would only flush the processor's caches.
const MinNonTemporal = 32 << 20

// MaxInject is the most that an Op with Inject carries.
const MaxInject = 4 << 10

// Sink is where an Op goes when it ends, exactly once. Complete runs inside the
// engine: it may queue the Op or Free it, but must not post or cancel.
type Sink interface{ Complete(op *Op) }

// Op is one operation. Take it from a Pool, fill in what its kind needs, post
// it, and Free it after its Sink has had it.
type Op struct {
	Kind  Kind
	Space wire.Space
	Flags Flags
	Note  uint32 // the poster's own
	// Peer is the target. On a receive it is the only source to accept, or nil,
	// and after success or truncation the source.
	Peer    *Peer
	Tag     uint64 // after a receive, the message's
	Ignore  uint64 // the tag bits that a receive does not compare
	Data    uint64
	Buffer  mem.Buffer // for an atomic, the operands
	Context uint64     // the poster's own
	Sink    Sink

	// Len is the length of the message as sent, or of the access.
	Len int64
	// Err is nil, or wraps a kind of fault, or is what Cancel was given.
	Err error

	next     *Op // in a Pool or in Completions
	pool     *Pool
	queue    *Queue   // that a receive is indexed in, or returns to if its message is withdrawn
	place    node[Op] // in a flow, a Queue, or a session's unacked or leased
	seq      uint64   // the sequence number: in a Queue, in a flowSet, or once it has left in its session
	state    state
	indexed  bool  // whether a posted receive is in its Queue's index
	index    uint8 // and in which
	extended bool  // whether the engine has used Extra
	// Unordered says that nobody can tell when a receive was posted, as of a call that
	// blocks. One from anyone may then leave a stalled sender for another: see stall.go.
	Unordered bool

	Key     uint64
	Address uint64 // in the region; for a message of a Multi receive, in its buffer
	*Extra
}

// Extra is the part of an Op that plain small messages never touch, and so never
// have to clear. Call Op.Extend before setting any of it.
type Extra struct {
	Operation atomics.Op
	Type      atomics.Type
	Compare   []byte // for an atomic that compares
	Result    []byte // for an atomic that fetches
	Least     int64  // see Multi
	// Claimed is the result of a Peek. Set on a receive, it is the message to
	// take, with no matching.
	Claimed *Message
	Region  *Region // of a remote access

	bySource  node[Op]      // an indexed, directed receive, in its peer's list
	revocable node[Op]      // in its session's list of that name
	session   *Session      // that the Op is in flight on
	charged   *Session      // whose credit the Op holds until it is freed
	account   account       // and from where
	message   *Message      // the RTS that a receive has matched
	parent    *Op           // the Multi receive that this is part of
	parts     int           // a Multi receive's unfinished messages
	transfer  uint64        // the id under which bytes stream
	off, end  int64         // the bytes of Buffer that have yet to move
	streamed  bool          // an access that takes several steps
	leased    bool          // the adapter does it, by a lease
	unleased  bool          // a lease failed it, so it goes by frames
	window    link.Window   // through which the peer pulls its bytes
	stop      func()        // ends the adapter's copy
	done      func(ok bool) // hears of its end; kept for the next use
	since     uint32        // see Clock
	offered   bool          // the peer may pull its bytes
	vector    mem.Vector
	taken     *PeerBuffer    // that a receive has been handed
	own       *OwnBuffer     // that a send may hand over, in place of sending Buffer
	runs      mem.Vector     // as vector, over a list that is not the Op's own
	scattered bool           // the buffer is many short runs of host memory
	ranges    mem.Ranges     // of the peer's region, if there are several
	selection *mem.Selection // of our region, by a peer's list
	staged    *mem.Staged    // kept for the next use, as vector is
	copied    []byte         // an injected Op's own bytes, or the remote key of an access

	waitsForBuffer bool // its session will hear when that is free
}

type state uint8

const (
	idle      state = iota
	queued          // waits for a connection, credit, room or a fence
	posted          // a receive waits for a match
	draining        // a Multi receive waits for its last messages
	awaiting        // waits for the peer's Ack, CTS, FIN or Reply
	streaming       // hands its bytes to the link
	landing         // takes its bytes from the link
	pulling         // copies its bytes from the sender
	moving          // an adapter copies its bytes
	holding         // a receive has its message, and waits for its buffer: see busy.go
	releasing       // has ended, and waits for its window to close
	copying         // copies its bytes to or from a mapped region
)

// Extend makes the fields of Extra ready to be set.
func (op *Op) Extend() *Op {
	op.extended = true
	return op.withExtra()
}

func (op *Op) withExtra() *Op {
	if op.Extra == nil {
		op.Extra = new(Extra)
	}
	return op
}

// SetVector makes the Op's buffer the concatenation of parts, and copies the list.
func (op *Op) SetVector(parts [][]byte) {
	if len(parts) == 1 {
		op.Buffer = mem.Buffer{Bytes: parts[0]}
		return
	}
	op.Extend().vector.Reset(parts)
	op.Buffer = mem.Buffer{Indirect: &op.vector}
}

// Cancellable reports whether Cancel would end op.
func (op *Op) Cancellable() bool {
	if r, ok := op.Sink.(*wildcard); ok {
		return !r.ended.Load()
	}
	return op.state != idle && op.state != draining
}

// Moved returns how many bytes of a send or an access in flight have left or arrived.
func (op *Op) Moved() int64 {
	if !op.extended {
		return 0
	}
	return op.off
}

func (op *Op) complete(err error) {
	op.state, op.Err = idle, err
	op.Sink.Complete(op)
}

// plain reports whether a receive is for one message, into one run of host memory.
func (op *Op) plain() bool { return op.Flags == 0 && !op.extended && op.Buffer.Indirect == nil }

// Completions is a queue of Ops that have ended. The zero value is empty.
type Completions struct{ head, tail *Op }

// Push adds op at the end.
func (c *Completions) Push(op *Op) {
	op.next = nil
	if c.head == nil {
		c.head = op
	} else {
		c.tail.next = op
	}
	c.tail = op
}

// First returns the oldest Op, or nil.
func (c *Completions) First() *Op { return c.head }

// Remove removes and returns the oldest Op that match accepts, or nil.
func (c *Completions) Remove(match func(*Op) bool) *Op {
	var before *Op
	for at := &c.head; *at != nil; before, at = *at, &(*at).next {
		if op := *at; match(op) {
			*at = op.next
			if op == c.tail {
				c.tail = before
			}
			return op
		}
	}
	return nil
}

// Pop removes and returns the oldest Op, or nil.
func (c *Completions) Pop() *Op {
	op := c.head
	if op != nil {
		c.head = op.next
	}
	return op
}
