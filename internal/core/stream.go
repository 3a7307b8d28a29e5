package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weft/weft/internal/mux"
	"github.com/weft/weft/internal/progress"
)

// Stream is a byte stream in each direction, to a peer. Its methods are those of
// net.Conn.
type Stream struct {
	shard *shard
	conn  *mux.Conn
	// Each is held for a whole call, and comes before the shard's lock.
	reading, writing sync.Mutex
}

// DialStream connects to the peer's StreamListener. It waits for one at most the
// peer timeout.
func (p *Peer) DialStream(ctx context.Context) (*Stream, error) {
	e := p.endpoint
	limited, cancel := context.WithTimeout(ctx, e.peerTimeout())
	defer cancel()
	e.shard.Lock()
	defer e.shard.Unlock()
	c, err := e.streams.Dial(p.inner)
	if err != nil {
		return nil, err
	}
	answered, refusal := c.Answered()
	for !answered && err == nil {
		err = e.shard.wait(limited, c.Writable())
		answered, refusal = c.Answered()
	}
	switch {
	case answered && refusal == nil:
		return &Stream{shard: e.shard, conn: c}, nil
	case answered:
		err = refusal
	case ctx.Err() == nil:
		err = fmt.Errorf("the endpoint is there, but no listener answered within %v: %w", e.peerTimeout(), err)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%w: the endpoint is there, but no listener has answered", err)
	}
	_ = c.Close() // it was open
	return nil, err
}

// Peer returns the other end.
func (s *Stream) Peer() *Peer { return peerOf(s.conn.Peer()) }

// await makes progress until w is woken. Only wakes from now on count.
func (s *Stream) await(w *progress.Waiter) {
	w.Reset()
	_ = s.shard.wait(context.Background(), w) // that context never ends
}

// Read polls while it waits, so that bytes go from the link straight to p.
func (s *Stream) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.reading.Lock()
	s.shard.Lock()
	for gaveWay := false; n == 0 && err == nil; {
		n, err = s.conn.Read(p)
		switch {
		case n > 0 || err != nil:
		case !gaveWay && s.conn.Shared():
			gaveWay = true
			s.shard.giveWay()
		default:
			s.conn.Lend(p)
			s.await(s.conn.Readable())
			n = s.conn.Reclaim(p)
		}
	}
	s.shard.Unlock()
	s.reading.Unlock()
	return n, err
}

// Write waits while the link is full or the other side has a whole window unread, and
// then until the bytes have been handed off.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.writing.Lock()
	s.shard.Lock()
	for {
		var written int
		s.shard.SetMore(true)
		written, err = s.conn.Write(p[n:])
		s.shard.SetMore(false)
		n += written
		if n == len(p) || err != nil {
			break
		}
		if written == 0 {
			s.await(s.conn.Writable())
		}
	}
	if s.shard.Unflushed() {
		s.shard.flushTogether(s.conn.Peer())
	}
	for done := n == 0; !done && err == nil; {
		done, err = s.conn.HandOff()
		if !done {
			s.await(s.conn.Writable())
		}
	}
	s.shard.Unlock()
	s.writing.Unlock()
	return n, err
}

// Close ends pending calls, and drops what is unread.
func (s *Stream) Close() error {
	s.shard.Lock()
	defer s.shard.Unlock()
	defer s.shard.Flush()
	return s.conn.Close()
}

// CloseWrite gives the other side io.EOF after what was written.
func (s *Stream) CloseWrite() error {
	s.shard.Lock()
	defer s.shard.Unlock()
	defer s.shard.Flush()
	return s.conn.CloseWrite()
}

// SetDeadline sets that of reads, of writes or of both.
func (s *Stream) SetDeadline(t time.Time, read, write bool) error {
	s.shard.Lock()
	defer s.shard.Unlock()
	return s.conn.SetDeadline(t, read, write)
}
