package core

import (
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// Flags modify an Operation, or say what a Completion reports. The values are
// libfabric's, so that they pass to and from a program unchanged.
type Flags uint64

// The flags, which package ofi describes.
const (
	FlagMsg              Flags = 1 << 1
	FlagRMA              Flags = 1 << 2
	FlagTagged           Flags = 1 << 3
	FlagAtomic           Flags = 1 << 4
	FlagMulticast        Flags = 1 << 5
	FlagCollective       Flags = 1 << 6
	FlagRead             Flags = 1 << 8
	FlagWrite            Flags = 1 << 9
	FlagRecv             Flags = 1 << 10
	FlagSend             Flags = 1 << 11
	FlagRemoteRead       Flags = 1 << 12
	FlagRemoteWrite      Flags = 1 << 13
	FlagMultiRecv        Flags = 1 << 16
	FlagRemoteCQData     Flags = 1 << 17
	FlagMore             Flags = 1 << 18
	FlagPeek             Flags = 1 << 19
	FlagTrigger          Flags = 1 << 20
	FlagFence            Flags = 1 << 21
	FlagCompletion       Flags = 1 << 24
	FlagInject           Flags = 1 << 25
	FlagTransmitComplete Flags = 1 << 27
	FlagDeliveryComplete Flags = 1 << 28
	FlagMatchComplete    Flags = 1 << 31
	FlagDiscard          Flags = 1 << 58
	FlagClaim            Flags = 1 << 59
)

// Space keeps tagged messages apart from untagged ones.
type Space = wire.Space

// The spaces of operations.
const (
	Tagged   = wire.Tagged
	Untagged = wire.Untagged
)

// MaxAtomic is the most bytes that one atomic acts on.
const MaxAtomic = engine.MaxAtomic

// Operation is anything that is posted to a Context. Its lists may be used again
// once it has been submitted.
type Operation struct {
	Kind  Kind
	Space Space
	// Silent leaves no completion for a success, and Uncounted has no counter count it.
	Silent, Uncounted bool
	Flags             Flags
	Addr              Addr // the target, or the only source to accept

	Tag, Ignore, Data, Context uint64

	Buffer mem.Buffer
	Vector [][]byte // in place of Buffer

	Address, Key uint64
	Ranges       []Range // in place of those

	Atomic  AtomicPart
	Trigger Trigger // with FlagTrigger
}

// Range is a run of a peer's region.
type Range struct {
	Addr uint64
	Len  int
	Key  uint64
}

// AtomicPart is what an Operation has if it is an atomic. Its buffer holds the operands.
type AtomicPart struct {
	Op              atomics.Op
	Type            atomics.Type
	Fetch           bool
	Compare, Result []byte
	Results         [][]byte    // in place of Result
	Into            *mem.Buffer // in place of either, for memory of another kind
}

// ResultLen returns the room for the old values.
func (a *AtomicPart) ResultLen() int64 {
	if a.Into != nil {
		return a.Into.Len()
	}
	return int64(len(a.Result)) + VectorLen(a.Results)
}

// indirect reports whether the old values must be copied to their place once they have come.
func (a *AtomicPart) indirect() bool { return len(a.Results) > 0 || a.Into != nil }

// VectorLen returns the bytes in all the parts.
func VectorLen(parts [][]byte) (n int64) {
	for _, part := range parts {
		n += int64(len(part))
	}
	return n
}

// onlyReads reports whether o is an atomic that has no operands.
func (o *Operation) onlyReads() bool { return o.Kind == Atomic && o.Atomic.Op == atomics.Read }

// Len returns the bytes that o acts on.
func (o *Operation) Len() int64 {
	if o.onlyReads() {
		return o.Atomic.ResultLen()
	}
	return o.Buffer.Len() + VectorLen(o.Vector)
}

// Completes returns the flags of o's completion.
func (o *Operation) Completes() Flags {
	if o.Kind == Recv {
		return spaceFlag(o.Space) | FlagRecv
	}
	return transmitFlags(o.Kind, o.Space, o.Atomic.Fetch)
}

// Name returns that of libfabric's call, for errors.
func (o *Operation) Name() string { return callNames[o.Completes()] }

var callNames = map[Flags]string{
	FlagMsg | FlagSend: "send", FlagTagged | FlagSend: "tsend", FlagMsg | FlagRecv: "recv", FlagTagged | FlagRecv: "trecv",
	FlagRMA | FlagRead: "read", FlagRMA | FlagWrite: "write", FlagAtomic | FlagRead: "fetch_atomic", FlagAtomic | FlagWrite: "atomic",
}

func spaceFlag(space Space) Flags {
	if space == Tagged {
		return FlagTagged
	}
	return FlagMsg
}

func transmitFlags(kind Kind, space Space, fetches bool) Flags {
	switch {
	case kind == Send:
		return spaceFlag(space) | FlagSend
	case kind == Read:
		return FlagRMA | FlagRead
	case kind == Write:
		return FlagRMA | FlagWrite
	case fetches:
		return FlagAtomic | FlagRead
	}
	return FlagAtomic | FlagWrite
}

// The bits of an engine.Op's Note.
const (
	noteAsked     = 1 << iota // it has FlagCompletion
	noteSilent                // as Operation.Silent
	noteUncounted             // as Operation.Uncounted
	noteMulti                 // a buffer for many messages, or one of those messages
	notePiece                 // one of several Ops that make one access, which their Tag names
)

// noteCostShift is where a Note keeps what its operation adds to Load.copied.
const noteCostShift = 8

func (o *Operation) note() (note uint32) {
	if o.Flags&FlagCompletion != 0 {
		note |= noteAsked
	}
	if o.Silent {
		note |= noteSilent
	}
	if o.Uncounted {
		note |= noteUncounted
	}
	return note
}
