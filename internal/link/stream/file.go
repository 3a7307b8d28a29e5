package stream

import (
	"errors"
	"os"

	"github.com/weft/weft/internal/mem"
)

// FilePipe is a Pipe whose kernel sends the pages of a file, with no copy through this process.
type FilePipe interface {
	// Room estimates how many bytes the pipe would take now.
	Room() int
	// WriteFile is Write for the n bytes at off in f. Any failure makes it come short.
	WriteFile(f *os.File, off int64, n int) int
}

// StreamFile implements link.FileStreamer.
//
// A piece's header states its length, and the link keeps no reference to the file, so whatever
// the pipe does not take at once must be read into the queue. The piece is therefore cut to the
// pipe's room.
func (c *conn) StreamFile(id uint64, from mem.FileSpan) (int, error) {
	pipe, ok := c.pipe.(FilePipe)
	if !ok || from.Size < direct {
		return 0, errors.ErrUnsupported
	}
	if c.blocked {
		return 0, nil
	}
	n, sent := int(min(from.Size, chunk, int64(max(pipe.Room(), direct)))), 0
	c.addPieceHeader(id, n)
	c.flush()
	if !c.blocked {
		sent = pipe.WriteFile(from.File, from.Off, n)
	}
	if sent == n {
		return n, nil
	}
	rest := sendRoom(&c.out, n-sent)[:n-sent]
	err := from.Read(rest, int64(sent))
	if err != nil {
		clear(rest) // so that the records after it are still found
	}
	c.out.Commit(len(rest))
	c.flush()
	return n, err
}
