package weftnet

import "sync"

// queue holds bytes that arrived while nobody was reading. An empty one holds no memory.
type queue struct {
	head, tail *chunk
	len        int
}

type chunk struct {
	next     *chunk
	from, to int
	bytes    *[chunkSize]byte
}

// chunkSize trades what one unread byte holds for the length of each copy.
const chunkSize = 16 << 10

var chunks = sync.Pool{New: func() any { return &chunk{bytes: new([chunkSize]byte)} }}

func (q *queue) write(data []byte) {
	q.len += len(data)
	for len(data) > 0 {
		if q.head == nil {
			q.head = chunks.Get().(*chunk)
			q.tail = q.head
		} else if q.tail.to == chunkSize {
			q.tail.next = chunks.Get().(*chunk)
			q.tail = q.tail.next
		}
		n := copy(q.tail.bytes[q.tail.to:], data)
		q.tail.to, data = q.tail.to+n, data[n:]
	}
}

func (q *queue) read(p []byte) (n int) {
	for c := q.head; c != nil && n < len(p); c = q.head {
		copied := copy(p[n:], c.bytes[c.from:c.to])
		if n, c.from = n+copied, c.from+copied; c.from == c.to {
			if q.head = c.next; q.head == nil {
				q.tail = nil
			}
			*c = chunk{bytes: c.bytes}
			chunks.Put(c)
		}
	}
	q.len -= n
	return n
}

func (q *queue) drop() { *q = queue{} }
