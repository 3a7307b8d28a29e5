package wire

import (
	"fmt"

	"github.com/weft/weft/internal/fault"
)

// Access is a Write, Read or Atomic frame.
type Access struct {
	Kind     Kind
	Flags    Flags
	Op, Type uint8 // of an atomic
	Key      uint64
	Address  uint64
	Len      int64
	Data     uint64 // with HasData
	// Payload is a write's bytes, or a remote key for them, or empty if they follow as
	// a transfer; or an atomic's operands and then the values to compare with.
	Payload []byte
	List    []byte // with Listed, the ranges that take the place of Address, before the payload
}

// AccessSize is the length of an Access frame before its payload.
const AccessSize = 40

// First returns the frame's first word.
func (a *Access) First() uint64 {
	return uint64(a.Kind) | uint64(a.Flags)<<8 | uint64(a.Op)<<16 | uint64(a.Type)<<24
}

// Put writes the frame up to its payload.
func (a *Access) Put(frame []byte) {
	le.PutUint64(frame, a.First())
	le.PutUint64(frame[8:], a.Key)
	le.PutUint64(frame[16:], a.Address)
	le.PutUint64(frame[24:], uint64(a.Len))
	le.PutUint64(frame[32:], a.Data)
}

// Parse fills a from a frame of the given kind.
func (a *Access) Parse(kind Kind, frame []byte) error {
	if len(frame) < AccessSize {
		return short(kind, frame)
	}
	*a = Access{
		Kind: kind, Flags: Flags(frame[1]), Op: frame[2], Type: frame[3],
		Key: le.Uint64(frame[8:]), Address: le.Uint64(frame[16:]), Len: int64(le.Uint64(frame[24:])),
		Data: le.Uint64(frame[32:]), Payload: frame[AccessSize:],
	}
	inline := int64(len(a.Payload))
	if a.Flags&Listed != 0 {
		return a.splitList()
	}
	if a.Len < 0 || kind == KindWrite && a.Flags&Pullable == 0 && inline != 0 && inline != a.Len || kind == KindAtomic && a.Len > MaxInline {
		return absurd(kind, a.Len)
	}
	return nil
}

// splitList takes the List off the payload. What is left is a remote key, whose length is in Data.
func (a *Access) splitList() error {
	var rkeySize uint64
	if a.Flags&Pullable != 0 {
		rkeySize = a.Data
	}
	size := uint64(len(a.Payload)) - rkeySize
	if a.Len < 0 || a.Kind == KindAtomic || rkeySize >= uint64(len(a.Payload)) || size%RangeSize != 0 || size > MaxRanges*RangeSize {
		return fmt.Errorf("%w: a frame of kind %d has a list of %d bytes for a length of %d", fault.Protocol, a.Kind, int64(size), a.Len)
	}
	a.List, a.Payload = a.Payload[:size], a.Payload[size:]
	return nil
}

// A range of a list is an address and a length. The longest list fits every link's frames.
const (
	RangeSize = 16
	MaxRanges = 512
)

// PutRange writes range i of a list.
func PutRange(list []byte, i int, address uint64, n int64) {
	le.PutUint64(list[i*RangeSize:], address)
	le.PutUint64(list[i*RangeSize+8:], uint64(n))
}

// ParseRange returns range i of a list. Its length has yet to be checked.
func ParseRange(list []byte, i int) (address uint64, n int64) {
	return le.Uint64(list[i*RangeSize:]), int64(le.Uint64(list[i*RangeSize+8:]))
}

// Status is the outcome that a Reply reports.
type Status uint8

// The outcomes.
const (
	OK Status = iota
	NoRegion
	NoRight
	OutOfBounds
	Misaligned
	Unsupported
	Withdrawn
	DeviceFailed
	Faulted
	FileShort
	FileFull
	FileFailed
)

// String says why an access was refused.
func (s Status) String() string {
	switch s {
	case NoRegion:
		return "no open region has that key"
	case NoRight:
		return "the region or its endpoint does not grant that right"
	case OutOfBounds:
		return "that is outside the region"
	case Unsupported:
		return "that memory cannot do that atomic"
	case DeviceFailed:
		return "the device that holds the region failed"
	case Faulted:
		return "the region's memory faulted: its file has shrunk, or it is unmapped or protected"
	case FileShort:
		return "the region's file ends before that"
	case FileFull:
		return "the disk or the quota of the region's file is full"
	case FileFailed:
		return "the region's file could not be read or written"
	}
	return "the peer gave an unknown reason"
}

// TransferClass says who numbered a transfer. It is the low two bits of the
// transfer's id.
type TransferClass uint64

// The classes.
const (
	OfMessage     TransferClass = iota // numbered by the CTS that asked for it
	OfWrite                            // numbered as the Write was
	OfRead                             // numbered as the Read was
	OfSpeculative                      // numbered as the RTS was
)

// Transfer returns the id under which a link streams transfer n of a class.
func Transfer(class TransferClass, n uint64) uint64 { return n<<2 | uint64(class) }
