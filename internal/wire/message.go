package wire

// Header is what a message is matched and completed with.
type Header struct {
	Tag   uint64
	Data  uint64 // with HasData
	Flags Flags
	Space Space
}

// MessageSize is the length of a Message frame before its payload; HasData adds DataSize.
const (
	MessageSize = 16
	DataSize    = 8
)

// Plain is the first word of a Message frame with no flags. The tag is the second.
func Plain(space Space) uint64 { return uint64(KindMessage) | uint64(space)<<16 }

// First is the first word of h's Message frame.
func (h Header) First() uint64 { return Plain(h.Space) | uint64(h.Flags)<<8 }

// Size is the length of h's Message frame before the payload.
func (h Header) Size() int {
	return MessageSize + int(h.Flags&HasData)*DataSize
}

// Put writes the start of a Message frame.
func (h Header) Put(frame []byte) {
	le.PutUint64(frame, h.First())
	le.PutUint64(frame[8:], h.Tag)
	if h.Flags&HasData != 0 {
		le.PutUint64(frame[MessageSize:], h.Data)
	}
}

// IsPlain reports whether frame is a Message with no flags.
func IsPlain(frame []byte) bool {
	return len(frame) >= MessageSize && le.Uint16(frame) == uint16(KindMessage)
}

// ParsePlain splits a frame that IsPlain.
func ParsePlain(frame []byte) (space Space, tag uint64, payload []byte) {
	return Space(frame[2]), le.Uint64(frame[8:]), frame[MessageSize:]
}

// ParseMessage splits a Message frame.
func ParseMessage(frame []byte) (Header, []byte, error) {
	if len(frame) < MessageSize {
		return Header{}, nil, short(KindMessage, frame)
	}
	h := Header{Flags: Flags(frame[1]), Space: Space(frame[2]), Tag: le.Uint64(frame[8:])}
	if h.Space > Stream {
		return Header{}, nil, unknownSpace(h.Space)
	}
	if h.Flags&HasData == 0 {
		return h, frame[MessageSize:], nil
	}
	if len(frame) < MessageSize+DataSize {
		return Header{}, nil, short(KindMessage, frame)
	}
	h.Data = le.Uint64(frame[MessageSize:])
	return h, frame[MessageSize+DataSize:], nil
}

// RTS is a request to send: a message whose bytes stay with the sender until it is matched.
type RTS struct {
	Header
	Len  int64
	RKey []byte // for the link's Pull, or empty
}

// RTSSize is the length of an RTS frame before its remote key.
const RTSSize = 32

// Put writes the whole frame.
func (a *RTS) Put(frame []byte) {
	le.PutUint64(frame, uint64(KindRTS)|uint64(a.Flags)<<8|uint64(a.Space)<<16)
	le.PutUint64(frame[8:], a.Tag)
	le.PutUint64(frame[16:], a.Data)
	le.PutUint64(frame[24:], uint64(a.Len))
	copy(frame[RTSSize:], a.RKey)
}

// Parse fills a from frame.
func (a *RTS) Parse(frame []byte) error {
	if len(frame) < RTSSize {
		return short(KindRTS, frame)
	}
	a.Header = Header{Flags: Flags(frame[1]), Space: Space(frame[2]), Tag: le.Uint64(frame[8:]), Data: le.Uint64(frame[16:])}
	a.Len, a.RKey = int64(le.Uint64(frame[24:])), frame[RTSSize:]
	if a.Len < 0 {
		return absurd(KindRTS, a.Len)
	}
	if a.Space > Stream {
		return unknownSpace(a.Space)
	}
	return nil
}

// MaxBuffers bounds the shared buffers that one side offers. They are numbered from 0.
const MaxBuffers = 64

// BufferNameSize is the length of a Borrowed message's payload: the buffer's number, and the
// message's length.
const BufferNameSize = 16

// PutBufferName writes that payload.
func PutBufferName(payload []byte, number int, n int64) {
	le.PutUint64(payload, uint64(number))
	le.PutUint64(payload[8:], uint64(n))
}

// ParseBufferName reads it, and reports whether it is well formed.
func ParseBufferName(payload []byte) (number int, n int64, ok bool) {
	if len(payload) != BufferNameSize {
		return 0, 0, false
	}
	word, n := le.Uint64(payload), int64(le.Uint64(payload[8:]))
	return int(word), n, word < MaxBuffers && n >= 0
}
