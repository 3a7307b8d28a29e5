package stripe

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/weft/weft/internal/link/stream"
	"github.com/weft/weft/internal/mem"
)

// Stream is a connection on which the peer has been admitted.
type Stream struct {
	TCP *net.TCPConn
	TLS *tls.Conn // over stream.Underlay(TCP), or nil
}

// A request names a piece. Its answer is a header and, unless that refuses, the bytes.
const (
	requestSize = 24
	// headerSize is a whole cache line, since a copy is many times slower on Zen 3 if it
	// moves bytes just 1 to 31 places up in their pages. The header repeats the request.
	headerSize = 64
	statusAt   = requestSize
	wantAt     = statusAt + 1 // how many streams the sender now wants
)

// The statuses.
const (
	granted = iota
	refused // the window has closed, or lacks those bytes
)

type request struct {
	window uint64
	off, n int64
}

func (r request) appendTo(b []byte) []byte {
	le := binary.LittleEndian
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(b, r.window), uint64(r.off)), uint64(r.n))
}

func parseRequest(b []byte) request {
	le := binary.LittleEndian
	return request{le.Uint64(b), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:]))}
}

// interrupt fails the stream's calls, those in progress too. Its goroutine then closes it.
func (s Stream) interrupt() { _ = s.TCP.SetDeadline(time.Unix(1, 0)) }

// plain returns the stream's plain text.
func (s Stream) plain() io.ReadWriter {
	if s.TLS != nil {
		return s.TLS
	}
	return s.TCP
}

// cipherBatch is the cipher text of one system call. TLS would make one for each record.
const cipherBatch = 128 << 10

// gather has a TLS stream's writes wait for a Flush of what it returns.
func (s Stream) gather() *bufio.Writer {
	out := bufio.NewWriterSize(s.TCP, cipherBatch)
	stream.Release(s.TLS, struct {
		io.Reader
		io.Writer
	}{s.TCP, out})
	return out
}

// guard returns the error of f, or mem.ErrFault if the program's memory faults in a cipher.
func guard(f func() error) (err error) {
	if fault := mem.Guard(func() { err = f() }); fault != nil {
		return fault
	}
	return err
}

// skip returns runs without their first n bytes.
func skip(runs [][]byte, n int) [][]byte {
	for len(runs) > 0 && n >= len(runs[0]) {
		n -= len(runs[0])
		runs = runs[1:]
	}
	if n > 0 {
		runs[0] = runs[0][n:]
	}
	return runs
}
