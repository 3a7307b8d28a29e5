package stripe

import (
	"context"
	"sync/atomic"
	"time"
)

// MaxStreams bounds the streams of one link in each direction. At the 5 Gbit/s that some
// clouds allow a flow, that is more than a 100G interface.
const MaxStreams = 32

// maxInProcess bounds those of all links. So many peers fill a network with a socket each.
const maxInProcess = 256

var inProcess atomic.Int32

// takePlace counts one more stream in the process, if there is room.
func takePlace() bool {
	if inProcess.Add(1) > maxInProcess {
		inProcess.Add(-1)
		return false
	}
	return true
}

// A firewall may let no further connection through, or the peer may have stopped listening.
// So dials that lead to no data are repeated ever more rarely.
const (
	firstPause = 20 * time.Millisecond
	lastPause  = time.Minute
)

type dialling struct {
	ctx      context.Context // nil until the first dial
	cancel   context.CancelFunc
	attempts [2]attempts // by Direction
}

type attempts struct {
	running int
	pause   time.Duration
	nextAt  time.Duration
}

// outward returns the direction of what this side sends.
func (s *set) outward() Direction {
	if s.conn.cfg.Dial != nil {
		return ToAcceptor
	}
	return ToDialler
}

func (s *set) inward() Direction { return 1 - s.outward() }

// dial opens the streams that are missing in a direction, if this side is the one to.
func (s *set) dial(d Direction, have, want int) {
	a := &s.attempts[d]
	if s.conn.cfg.Dial == nil || s.closed || have >= want || a.running > 0 || now() < a.nextAt {
		return
	}
	if s.ctx == nil {
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	a.pause = min(max(2*a.pause, firstPause), lastPause)
	a.nextAt = now() + a.pause
	for ; a.running < want-have && takePlace(); a.running++ {
		go func() {
			stream, err := s.conn.cfg.Dial(s.ctx, d)
			s.mu.Lock()
			a.running--
			a.nextAt = now() + a.pause
			s.mu.Unlock()
			if err != nil {
				inProcess.Add(-1)
				return
			}
			s.run(stream, d)
		}()
	}
}

// proved says that a stream has carried its first piece.
func (s *set) proved(d Direction) { s.attempts[d].pause = 0 }

func (s *set) stopDialling() {
	if s.cancel != nil {
		s.cancel()
	}
}

// Join takes over a stream that the peer has dialled. It is safe from any goroutine.
func (c *Conn) Join(stream Stream, d Direction) {
	if takePlace() {
		go c.needSet().run(stream, d)
	} else {
		stream.TCP.Close()
	}
}

// run works a stream until it ends.
func (s *set) run(stream Stream, d Direction) {
	defer inProcess.Add(-1)
	defer stream.TCP.Close()
	switch {
	case s == closedSet:
	case d == s.outward():
		s.serve(stream)
	default:
		s.fetch(stream)
	}
}
