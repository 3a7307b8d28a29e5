package stream

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem/queue"
)

// underlay is the net.Conn beneath a tls.Conn. It starts as a blocking
// connection, and Secure turns it into two queues of cipher text.
type underlay struct {
	net.Conn
	raw io.ReadWriter // Conn, unless it is redirected

	header [5]byte // of the TLS record being read while blocking
	got    int     // how much of the header has been read
	left   int     // how much of the body is still to read

	released bool // it may read ahead
	secured  bool
	in, out  queue.Bytes
}

// Underlay wraps c for tls.Client or tls.Server, so that the session can later
// move to a Pipe. It never reads past the record that TLS is waiting for.
func Underlay(c net.Conn) net.Conn { return &underlay{Conn: c, raw: c} }

// Redirect has session, which was made over an Underlay and is not in use, read and write
// its cipher text through raw from now on.
func Redirect(session *tls.Conn, raw io.ReadWriter) { session.NetConn().(*underlay).raw = raw }

// Release is Redirect for a session that will never move to a Pipe, and so may read ahead.
func Release(session *tls.Conn, raw io.ReadWriter) {
	u := session.NetConn().(*underlay)
	u.raw, u.released = raw, true
}

// wouldBlock is the one kind of error after which a tls.Conn can be read again.
type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no cipher text is at hand" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

func (u *underlay) Read(p []byte) (int, error) {
	if u.released {
		return u.raw.Read(p)
	}
	if !u.secured {
		return u.readRecord(p)
	}
	if u.in.Len() == 0 {
		return 0, wouldBlock{}
	}
	n := copy(p, u.in.Front())
	u.in.Discard(n)
	return n, nil
}

func (u *underlay) readRecord(p []byte) (int, error) {
	if u.left > 0 {
		n, err := u.raw.Read(p[:min(len(p), u.left)])
		u.left -= n
		return n, err
	}
	n, err := u.raw.Read(p[:min(len(p), len(u.header)-u.got)])
	u.got += copy(u.header[u.got:], p[:n])
	if u.got == len(u.header) {
		u.got, u.left = 0, int(binary.BigEndian.Uint16(u.header[3:]))
	}
	return n, err
}

func (u *underlay) Write(p []byte) (int, error) {
	if !u.secured {
		return u.raw.Write(p)
	}
	enqueue(&u.out, p)
	return len(p), nil
}

const (
	// sealed is how much plain text is encrypted for one write. With the
	// overhead of its records it fits bufferSize.
	sealed = 7 * 16 << 10
	// maxOwed bounds the cipher text that waits for room. Only a peer that asks
	// for key updates and never reads can make it grow past one write.
	maxOwed = 2 * bufferSize
)

type securePipe struct {
	Pipe
	session  *tls.Conn
	under    *underlay
	pushed   uint64 // the cipher text that has gone to Pipe
	mark     link.Mark
	buffered bool  // the session has not yet run out of cipher text
	err      error // for Read, once it has yielded what came before
}

// Secure returns a pipe that carries session, which was made over an Underlay,
// on raw. The session's handshake is over, and it holds nothing unread.
func Secure(session *tls.Conn, raw Pipe) Pipe {
	u := session.NetConn().(*underlay)
	u.secured = true
	return &securePipe{Pipe: raw, session: session, under: u}
}

func (s *securePipe) Start(wake func()) link.Traits {
	t := s.Pipe.Start(wake)
	t.Guarded = false // the cipher touches the caller's memory
	return t
}

// push writes the cipher text that waits, and reports whether all of it left.
func (s *securePipe) push() bool {
	out := &s.under.out
	if out.Len() > 0 {
		n := s.Pipe.Write(out.Front(), nil)
		out.Discard(n)
		s.pushed += uint64(n)
		out.Trim()
	}
	return out.Len() == 0
}

func (s *securePipe) Write(a, b []byte) int {
	total := len(a) + len(b)
	for len(a)+len(b) > 0 && s.push() {
		first := min(len(a), sealed)
		second := min(len(b), sealed-first)
		// The underlay takes everything, so an error is one that Read has met.
		_, _ = s.session.Write(a[:first])
		_, _ = s.session.Write(b[:second])
		a, b = a[first:], b[second:]
	}
	if len(a)+len(b) == 0 {
		s.push()
	}
	return total - len(a) - len(b)
}

func (s *securePipe) Read(a, b []byte) (int, error) {
	s.push()
	if s.err != nil {
		return 0, s.err
	}
	in := &s.under.in
	defer in.Trim()
	if !s.buffered {
		n, err := s.Pipe.Read(in.Room(bufferSize), nil)
		if n == 0 {
			return 0, err
		}
		in.Commit(n)
		s.buffered = true
	}
	n := s.open(a)
	return n + s.open(b), nil
}

// open decrypts into p until it is full or the cipher text runs out.
func (s *securePipe) open(p []byte) (filled int) {
	for s.buffered && filled < len(p) {
		n, err := s.session.Read(p[filled:])
		filled += n
		if s.under.out.Len() > maxOwed {
			err = errors.New("tls: the peer asks for key updates and does not read them")
		}
		if err != nil {
			s.buffered = false
			if !errors.Is(err, wouldBlock{}) {
				s.err = err
			}
		}
	}
	return filled
}

func (s *securePipe) Buffered() bool { return s.buffered || s.err != nil || s.Pipe.Buffered() }

func (s *securePipe) Arm(room bool) link.Wait { return s.Pipe.Arm(room || s.under.out.Len() > 0) }

func (s *securePipe) Reached(stage link.Stage) bool {
	waiting := uint64(s.under.out.Len())
	if stage == link.Arrived {
		return waiting == 0 && s.Pipe.Reached(stage)
	}
	return s.mark.Answer(s.mark.Passed(s.pushed+waiting, s.pushed) && s.Pipe.Reached(stage))
}
