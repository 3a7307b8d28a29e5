package stream

import (
	"errors"
	"os"

	"github.com/weft/weft/internal/mem"
)

// GatherPipe is a Guarded Pipe whose kernel takes bytes from where they lie.
type GatherPipe interface {
	// Room estimates how many bytes the pipe would take now.
	Room() int
	// WriteRuns is Write for head and then runs.
	WriteRuns(head []byte, runs [][]byte) int
	// WriteFile is Write for the n bytes at off in f. Any failure makes it come short.
	WriteFile(f *os.File, off int64, n int) int
}

// StreamRuns implements link.Gatherer. What the pipe does not take is copied into the queue, so
// the piece is cut to about the pipe's room.
func (c *conn) StreamRuns(id uint64, runs [][]byte) (n int, err error) {
	pipe, ok := c.pipe.(GatherPipe)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	if c.blocked {
		return 0, nil
	}
	for i, room := 0, max(pipe.Room(), direct); i < len(runs); i++ {
		if n >= room {
			runs = runs[:i]
			break
		}
		mem.Prefetch(runs[i]) // the kernel would walk the page tables for one run after another
		n += len(runs[i])
	}
	c.lead(pieceHeader)
	c.addPieceHeader(id, n)
	queued := c.out.Len()
	sent := pipe.WriteRuns(c.out.Front(), runs)
	c.discard(min(sent, queued))
	sent = max(sent-queued, 0)
	if sent < n {
		var rest mem.Vector
		rest.Share(runs, int64(n))
		err = c.enqueueRest(n-sent, func(room []byte) error {
			return mem.Guard(func() { _ = (&mem.Buffer{Indirect: &rest}).Load(room, int64(sent)) }) // host memory fails in no other way
		})
	}
	c.out.Trim()
	return n, err
}

// enqueueRest queues the last n bytes of a piece, which fill brings. If that fails they are zeros,
// so that the records after them are still found.
func (c *conn) enqueueRest(n int, fill func(room []byte) error) error {
	room := sendRoom(&c.out, n)[:n]
	err := fill(room)
	if err != nil {
		clear(room)
	}
	c.out.Commit(n)
	c.blocked = true
	return err
}

// StreamFile implements link.Gatherer.
//
// A piece's header states its length, and the link keeps no reference to the file, so whatever
// the pipe does not take at once must be read into the queue. The piece is therefore cut to the
// pipe's room.
func (c *conn) StreamFile(id uint64, from mem.FileSpan) (int, error) {
	pipe, ok := c.pipe.(GatherPipe)
	if !ok || from.Size < direct {
		return 0, errors.ErrUnsupported
	}
	if c.blocked {
		return 0, nil
	}
	n, sent := int(min(from.Size, chunk, int64(max(pipe.Room(), direct)))), 0
	if !from.Holds(int64(n)) { // zeros would land in place of the bytes that it lacks
		return 0, errors.ErrUnsupported
	}
	c.addPieceHeader(id, n)
	c.flush()
	if !c.blocked {
		sent = pipe.WriteFile(from.File, from.Off, n)
	}
	if sent == n {
		return n, nil
	}
	return n, c.enqueueRest(n-sent, func(room []byte) error { return from.Read(room, int64(sent)) })
}
