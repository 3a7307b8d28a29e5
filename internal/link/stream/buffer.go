package stream

import (
	"sync"

	"github.com/weft/weft/internal/link"
)

// The sizes of pooled blocks. A message to each of many peers takes a small
// one; a full batch or a read, a medium one; the rest of a refused piece, a
// large one.
const (
	smallBlock  = 2 << 10
	mediumBlock = batch + pieceHeader + link.MaxFrame
	largeBlock  = mediumBlock + chunk
)

var (
	blockSizes = [...]int{smallBlock, mediumBlock, largeBlock}
	pools      [len(blockSizes)]sync.Pool
)

type block struct {
	bytes []byte
	class int
}

// buffer is a queue of bytes that holds a block only while it has some, so that
// an idle link holds none.
type buffer struct {
	block      *block
	bytes      []byte // the block's
	head, tail int
}

func (b *buffer) len() int     { return b.tail - b.head }
func (b *buffer) data() []byte { return b.bytes[b.head:b.tail] }

// room returns all the space after the data, having made it at least n bytes.
// The caller adds to tail what it fills.
func (b *buffer) room(n int) []byte {
	if len(b.bytes)-b.tail < n {
		b.grow(n)
	}
	return b.bytes[b.tail:]
}

func (b *buffer) grow(n int) {
	data := b.data()
	if len(data)+n <= len(b.bytes) {
		b.head, b.tail = 0, copy(b.bytes, data)
		return
	}
	class := 0
	for blockSizes[class] < len(data)+n {
		class++
	}
	next, _ := pools[class].Get().(*block)
	if next == nil {
		next = &block{make([]byte, blockSizes[class]), class}
	}
	copy(next.bytes, data)
	b.release()
	*b = buffer{block: next, bytes: next.bytes, tail: len(data)}
}

func (b *buffer) add(p []byte) {
	n := copy(b.room(len(p)), p)
	b.tail += n
}

// trim gives the block back if it holds nothing.
func (b *buffer) trim() {
	if b.head == b.tail {
		b.release()
	}
}

func (b *buffer) release() {
	if b.block != nil {
		pools[b.block.class].Put(b.block)
		*b = buffer{}
	}
}
