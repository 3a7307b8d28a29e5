package stripe

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

const (
	// minStriped is the shortest transfer that may go by streams.
	minStriped = 64 << 10
	// A remote key is a window's number, and how many streams the sender wants.
	rkeySize = 9
	// askEvery is how often a sender that cannot dial asks for streams, by sending a remote key.
	askEvery = 100 * time.Millisecond
	// closeGrace is how long a stream may go on using a window that the peer is done with.
	// It is either just about to return, or broken.
	closeGrace = 100 * time.Millisecond
)

// serving is the sender's part of a set.
type serving struct {
	policy     Policy
	windows    map[uint64]*window
	lastWindow uint64
	servers    []*server
	askedAt    time.Duration
}

// server is the sending end of a stream.
type server struct {
	Stream
	touching *window
	usedAt   time.Duration
}

type window struct {
	set      *set
	number   uint64
	buffer   mem.Buffer
	users    int
	faulted  bool
	closedAt time.Duration // 0 while it is open
}

// Expose implements link.Direct. A transfer that is to go on the link itself gets a
// Window with no remote key, so that the policy learns how long it takes.
func (c *Conn) Expose(rkey []byte, b mem.Buffer, terms link.Terms) ([]byte, link.Window) {
	if terms.Standing || terms.Writable || !b.InPlace() || b.Len() < minStriped || !c.cfg.Worthwhile() {
		return rkey, nil
	}
	s := c.needSet()
	s.mu.Lock()
	defer s.mu.Unlock()
	at := now()
	if s.policy.RoundTrip == 0 {
		s.policy.RoundTrip = max(c.Conn.Health().RoundTrip, 1)
	}
	s.noteStreamed(at)
	s.policy.Began(b.Len(), at)
	want := s.policy.Streams()
	s.dial(s.outward(), len(s.servers), want)
	asks := c.cfg.Dial == nil && at-s.askedAt > askEvery
	if want == 0 || len(s.servers) == 0 && b.Len() < Long && !asks {
		return rkey, (*unstriped)(s)
	}
	if s.windows == nil {
		s.windows = make(map[uint64]*window)
	}
	s.lastWindow++
	w := &window{set: s, number: s.lastWindow, buffer: b}
	s.windows[w.number], s.askedAt = w, at
	s.startTick()
	return append(binary.LittleEndian.AppendUint64(rkey, w.number), byte(want)), w
}

func (s *set) noteStreamed(at time.Duration) {
	s.policy.Moved(s.streamed, at)
	s.streamed = 0
}

func (s *set) transferEnded() {
	at := now()
	s.noteStreamed(at)
	s.policy.Ended(at)
}

// unstriped is the Window of every transfer that goes on the link itself.
type unstriped set

func (*unstriped) Valid() bool { return false }

func (u *unstriped) Close(bool) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	(*set)(u).transferEnded()
	return true
}

func (*window) Valid() bool { return false }

// Close can take the memory from a stream in the middle of a piece only by breaking the stream.
func (w *window) Close(abrupt bool) bool {
	s := w.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.closedAt == 0 {
		w.closedAt = now()
		delete(s.windows, w.number)
		s.transferEnded()
	}
	if w.users == 0 || !abrupt && now()-w.closedAt < closeGrace {
		return w.users == 0
	}
	for _, v := range s.servers {
		if v.touching == w {
			v.interrupt()
		}
	}
	for w.users > 0 {
		s.untouched.Wait()
	}
	return true
}

// wanted returns the streams for windows that are open, which need some at any level.
func (s *set) wanted() int { return max(s.policy.Streams(), levels[1]) }

// serve answers the requests on a stream until it ends.
func (s *set) serve(stream Stream) {
	v := &server{Stream: stream, usedAt: now()}
	if !s.addServer(v) {
		return
	}
	defer s.removeServer(v)
	var cipherText *bufio.Writer
	if v.TLS != nil {
		cipherText = v.gather()
	}
	requests := bufio.NewReaderSize(v.plain(), 64*requestSize)
	var header [headerSize]byte
	var runs [][]byte
	for first := true; ; first = false {
		if _, err := io.ReadFull(requests, header[:requestSize]); err != nil {
			return
		}
		asked := parseRequest(header[:])
		runs = s.beginPiece(v, asked, &header, append(runs[:0], header[:]), first)
		err := v.send(runs)
		clear(runs)
		s.endPiece(v, asked.n, err)
		if err != nil || cipherText != nil && cipherText.Flush() != nil {
			return
		}
	}
}

func (s *set) addServer(v *server) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.servers) >= MaxStreams {
		return false
	}
	s.servers = append(s.servers, v)
	s.startTick()
	return true
}

func (s *set) removeServer(v *server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers = slices.DeleteFunc(s.servers, func(other *server) bool { return other == v })
	s.replaceServers()
}

func (s *set) replaceServers() {
	if len(s.windows) > 0 {
		s.dial(s.outward(), len(s.servers), s.wanted())
	}
}

// beginPiece completes the header, and appends the bytes that were asked for to runs.
func (s *set) beginPiece(v *server, r request, header *[headerSize]byte, runs [][]byte, first bool) [][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first {
		s.proved(s.outward())
	}
	header[statusAt], header[wantAt] = refused, byte(s.wanted())
	w := s.windows[r.window]
	if w == nil || w.faulted || r.off < 0 || r.n <= 0 || r.n > maxPiece || r.off > w.buffer.Len()-r.n {
		return runs
	}
	header[statusAt], v.touching = granted, w
	w.users++
	return w.buffer.AppendRuns(runs, r.off, r.n)
}

func (s *set) endPiece(v *server, n int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := v.touching
	v.touching, v.usedAt = nil, now()
	if w == nil {
		return
	}
	w.users--
	w.faulted = w.faulted || isFault(err)
	s.untouched.Broadcast()
	if err == nil {
		s.policy.Moved(n, v.usedAt)
		s.replaceServers() // the policy may want more
	}
}

// isFault reports whether the program's memory failed, and not the stream.
func isFault(err error) bool { return errors.Is(err, mem.ErrFault) || errors.Is(err, syscall.EFAULT) }

func (v *server) send(runs net.Buffers) error {
	if v.TLS == nil {
		_, err := runs.WriteTo(v.TCP)
		return err
	}
	return guard(func() error {
		_, err := runs.WriteTo(v.TLS)
		return err
	})
}

// tickServers closes idle streams. While a window is open, those that it will need stay: its
// receive may come at any time, and that side may be unable to dial.
func (s *set) tickServers(at time.Duration) {
	keep := 0
	if len(s.windows) > 0 {
		keep = s.wanted()
	}
	spare := len(s.servers) - keep
	for _, v := range s.servers {
		if spare > 0 && v.touching == nil && at-v.usedAt > idleAfter {
			v.interrupt()
			spare--
		}
	}
	s.replaceServers()
}
