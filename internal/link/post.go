package link

import "encoding/binary"

// Poster is Reserve, a copy and Commit in one call, for the commonest frame. A
// Conn implements it if it can do that faster.
type Poster interface {
	// Post queues a frame of two little-endian words and payload, and reports
	// whether there was room.
	Post(first, second uint64, payload []byte) bool
}

// PostHead is the length of a posted frame before its payload.
const PostHead = 16

// PosterOf returns the quickest way to post on c.
func PosterOf(c Conn) Poster {
	if p, ok := c.(Poster); ok {
		return p
	}
	return reserver{c}
}

type reserver struct{ Conn }

func (c reserver) Post(first, second uint64, payload []byte) bool {
	frame := c.Reserve(PostHead + len(payload))
	if frame == nil {
		return false
	}
	PutHead(frame, first, second)
	copy(frame[PostHead:], payload)
	c.Commit()
	return true
}

// PutHead writes the start of a posted frame.
func PutHead(frame []byte, first, second uint64) {
	binary.LittleEndian.PutUint64(frame[8:], second)
	binary.LittleEndian.PutUint64(frame, first)
}
