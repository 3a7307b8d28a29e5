package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/internal/fault"
)

// Kind is a frame's first byte.
type Kind uint8

// The kinds. Message, RTS, Write, Read and Atomic are requests: each takes the next
// sequence number of its direction, counting from 1. A Message is eager. RTS, CTS
// and FIN are a rendezvous's request to send, clear to send and finish.
const (
	KindMessage Kind = iota + 1
	KindRTS
	KindWrite
	KindRead
	KindAtomic
	KindReply
	KindCTS
	KindFIN
	KindWithdraw
	KindAck
	KindSync
	KindCredit
	KindCreditRequest
	KindCreditRecall
	KindCreditReturn
	KindMap
	KindUnmap
	KindWelcome
	KindRefuse
	KindGoodbye
	KindOffer
	KindPulled
	KindRefill
	KindQuery
	KindReady
	KindAttached
	KindVacated
)

// Flags is a request's second byte.
type Flags uint8

// The flags.
const (
	HasData     Flags = 1 << iota // the request carries 64 bits for the receiver's completion
	WantAck                       // a message asks for an Ack
	Fetching                      // an atomic asks for the old values
	Pullable                      // a write carries a remote key for its bytes
	Unreported                    // an access is a piece of one, and its target does not count it
	Speculative                   // the bytes of a rendezvous message follow its RTS, without waiting for a CTS
	OnFloor                       // the request is paid from the floor of its Class
	WantMap                       // an access asks for a mapping of its region

	Deferred = Fetching    // an RTS is for a message that would have been eager, had its sender not been throttled
	Borrowed = Pullable    // a message lies in a shared buffer, which its payload names
	Listed   = Speculative // a write or a read has a list of ranges as its payload
	Bulk     = WantAck     // a listed write is part of a job that would only flush its target's caches
)

// Space keeps one user of tags apart from the others.
type Space uint8

// The spaces.
const (
	Tagged Space = iota
	Untagged
	Collective
	Stream
)

// Class is a kind of traffic that never waits for another.
type Class uint8

// The classes. Tagged and untagged messages are one, since they must keep their order.
const (
	ClassMessage Class = iota
	ClassCollective
	ClassStream
	ClassWrite
	ClassAtomic
	ClassRead
	Classes // how many there are
)

// Class returns the class of the messages in s.
func (s Space) Class() Class { return Class(max(s, Untagged) - Untagged) }

// IsAccess reports whether c is of writes, atomics or reads.
func (c Class) IsAccess() bool { return c >= ClassWrite }

// Limits that both sides hold each other to.
const (
	// Overhead is what a request costs in credit beyond its payload.
	Overhead = 384
	// MinCredit is the credit that a sender starts with, and can always regain.
	MinCredit = 8 << 10
	// ClassFloor is the further credit that each Class has to itself. It pays for
	// one injected message of 4 KiB, or for twelve RTSs.
	ClassFloor = 12 * Overhead
	// PeerReserve is the credit that a sender can have whatever the receiver's budget.
	// Reads cost nothing, and a stream's messages are not kept, so four floors count.
	PeerReserve = MinCredit + 4*ClassFloor
	// MaxRequests bounds the writes, reads and atomics that await a Reply.
	MaxRequests = 1024
	// MaxWantMap bounds the accesses with WantMap whose Maps may be on their way.
	MaxWantMap = 16
	// MaxInline is the most that a Reply carries, and that an atomic acts on.
	MaxInline = 4 << 10
)

var le = binary.LittleEndian

func short(kind Kind, frame []byte) error {
	return fmt.Errorf("%w: a frame of kind %d has only %d bytes", fault.Protocol, kind, len(frame))
}

func absurd(kind Kind, n int64) error {
	return fmt.Errorf("%w: a frame of kind %d states a length of %d", fault.Protocol, kind, uint64(n))
}

func unknownSpace(space Space) error {
	return fmt.Errorf("%w: a message is in the unknown space %d", fault.Protocol, space)
}
