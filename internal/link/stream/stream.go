package stream

import (
	"net"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem/queue"
)

// Pipe is a reliable, ordered stream of bytes in each direction. Its calls never
// overlap, never block, and keep no reference to their arguments.
type Pipe interface {
	// Start is the first call. It returns the Fd, Resets, Unlocked and Guarded of the link.
	// A Guarded pipe only hands its arguments to system calls: if one faults, Write comes
	// short and Read fails with syscall.EFAULT, and no byte of the stream is lost.
	Start(wake func()) link.Traits

	// Write takes what it can from the start of a and then b, sends it without a
	// further call, and returns its length. A short count means no room. A broken
	// pipe takes everything, and leaves the report to Read.
	Write(a, b []byte) int
	// Read fills a, which is not empty, and then b, with what has arrived. It
	// reports an error only with no bytes, after all that arrived. Every Poll
	// calls it, so it is also where a pipe runs its timers and sends what it holds.
	Read(a, b []byte) (int, error)
	// Buffered reports whether Read may yield more of an arrival that the
	// descriptor no longer shows. Poll reads on until it is false, so Read must
	// not take in new arrivals while it is true.
	Buffered() bool

	// Arm, Reached, Health and Close are as in link.Conn. room says that the last Write
	// was short.
	Arm(room bool) link.Wait
	Reached(stage link.Stage) bool
	Health() link.Health
	Close() error
}

// A record is a 32-bit little-endian word and that many bytes of a frame. If
// pieceBit is set in the word, a 64-bit transfer id comes before the bytes.
const (
	frameHeader = 4
	pieceHeader = 4 + 8
	pieceBit    = 1 << 31
	maxPiece    = 16 << 20
)

// bufferSize is the room for one read, and for a batch of writes. It holds the
// longest frame.
const bufferSize = 128 << 10

type conn struct {
	pipe Pipe
	path string
	err  error // what Poll reported

	out      queue.Bytes
	reserved int    // the size of the record that Reserve lent
	taken    uint64 // the bytes of out that the pipe has had
	mark     link.Mark
	blocked  bool // the pipe refused part of out

	in        queue.Bytes
	pieceID   uint64
	pieceLeft int  // bytes of the current piece that are still to come
	bulk      bool // the last record was a large piece, so the next may be
}

// New returns a link over pipe, which it then owns. path is its Traits.Path.
func New(path string, pipe Pipe) link.Conn {
	return &conn{pipe: pipe, path: path}
}

func (c *conn) Start(wake func()) link.Traits {
	t := c.pipe.Start(wake)
	t.Path, t.MaxFrame = c.path, link.MaxFrame
	return t
}

func (c *conn) Arm(room bool) link.Wait {
	w := c.pipe.Arm(c.blocked)
	if c.err != nil || room && !c.blocked {
		w.After = 0
	}
	return w
}

func (c *conn) Reached(stage link.Stage) bool {
	if stage == link.Arrived {
		return c.out.Len() == 0 && c.pipe.Reached(stage)
	}
	return c.mark.Answer(c.mark.Passed(c.taken+uint64(c.out.Len()), c.taken) && c.pipe.Reached(stage))
}

func (c *conn) Health() link.Health { return c.pipe.Health() }

func (c *conn) Close() error {
	if _, ok := c.pipe.(closed); ok {
		return nil
	}
	last := closed{c.pipe.Health()}
	err := c.pipe.Close()
	// The buffers are left to the collector: a Receiver may still hold a frame.
	*c = conn{pipe: last, err: net.ErrClosed}
	return err
}

// closed stands in for a pipe whose descriptor may have been reused.
type closed struct{ last link.Health }

func (c closed) Health() link.Health { return c.last }

func (closed) Start(func()) link.Traits      { return link.Traits{Fd: -1} }
func (closed) Write(a, b []byte) int         { return len(a) + len(b) }
func (closed) Read(_, _ []byte) (int, error) { return 0, net.ErrClosed }
func (closed) Buffered() bool                { return false }
func (closed) Arm(bool) link.Wait            { return link.Wait{} }
func (closed) Reached(link.Stage) bool       { return false }
func (closed) Close() error                  { return nil }
