package tcp

import (
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
)

const (
	// backlog is how much waits in each direction between the caller and the
	// goroutine that blocks on the connection.
	backlog = 256 << 10
	// idleRead is the buffer that the reader blocks with, which an idle peer costs.
	idleRead = 4 << 10
)

var bulkReads = sync.Pool{New: func() any { return new([backlog]byte) }}

var outboxes = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// portable is a pipe over a net.Conn, with a goroutine for each direction.
type portable struct {
	conn     *net.TCPConn
	wake     func()
	draining bool // since the last Read, bytes were found not to have arrived
	buffered bool // the last Read left some of an arrival

	mu             sync.Mutex
	consumed       sync.Cond // in is empty, or the pipe is closed
	queued         sync.Cond // out is set, or the pipe is closed
	in             []byte    // part of the reader's buffer
	readErr        error
	out            *bytes.Buffer // nil if nothing waits
	writing        bool
	taken, written uint64 // bytes, from the caller and to the socket
	mark           link.Mark
	broken         bool // a write failed
	waiting        bool // the caller wants to hear of a finished write
	closed         bool
}

func newPortable(c *net.TCPConn, _ time.Duration) (stream.Pipe, error) {
	p := &portable{conn: c}
	p.consumed.L, p.queued.L = &p.mu, &p.mu
	return p, nil
}

func (p *portable) Start(wake func()) link.Traits {
	p.wake = wake
	go p.reader()
	go p.writer()
	return link.Traits{Fd: -1, Resets: true, Unlocked: true}
}

func (p *portable) reader() {
	small := make([]byte, idleRead)
	for more, open := false, true; open; {
		if !more {
			more, open = p.relay(small)
			continue
		}
		large := bulkReads.Get().(*[backlog]byte)
		more, open = p.relay(large[:])
		bulkReads.Put(large)
	}
}

// relay reads once and waits until the caller has taken it all. more says that
// the bytes came thick enough for a large buffer.
func (p *portable) relay(buf []byte) (more, open bool) {
	n, err := p.conn.Read(buf)
	p.mu.Lock()
	p.in, p.readErr = buf[:n], err
	closed := p.closed
	p.mu.Unlock()
	if closed {
		return false, false
	}
	p.wake()
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.in) > 0 && !p.closed {
		p.consumed.Wait()
	}
	p.in = nil
	return n == len(buf), err == nil && !p.closed
}

func (p *portable) writer() {
	for {
		out := p.nextWrite()
		if out == nil {
			return
		}
		n, err := out.WriteTo(p.conn)
		out.Reset()
		outboxes.Put(out)
		p.mu.Lock()
		p.writing, p.broken = false, p.broken || err != nil
		p.written += uint64(n)
		wake := p.waiting && !p.closed
		p.waiting = false
		p.mu.Unlock()
		if wake {
			p.wake()
		}
	}
}

func (p *portable) nextWrite() *bytes.Buffer {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.out == nil && !p.closed {
		p.queued.Wait()
	}
	if p.closed {
		return nil
	}
	out := p.out
	p.out, p.writing = nil, true
	return out
}

func (p *portable) Write(a, b []byte) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.broken {
		return len(a) + len(b)
	}
	if p.out == nil {
		p.out = outboxes.Get().(*bytes.Buffer)
	}
	before := p.out.Len()
	p.out.Write(a[:min(len(a), backlog-p.out.Len())])
	p.out.Write(b[:min(len(b), backlog-p.out.Len())])
	p.queued.Signal()
	n := p.out.Len() - before
	p.taken += uint64(n)
	return n
}

func (p *portable) Read(a, b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining = false
	if len(p.in) == 0 {
		return 0, p.readErr
	}
	n := copy(a, p.in)
	n += copy(b, p.in[n:])
	p.in = p.in[n:]
	if len(p.in) == 0 {
		p.consumed.Signal()
	}
	p.buffered = len(p.in) > 0 || p.readErr != nil
	return n, nil
}

func (p *portable) Buffered() bool { return p.buffered }

func (p *portable) Arm(room bool) link.Wait {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.in) > 0 || p.readErr != nil || room && (p.out == nil || p.out.Len() < backlog) {
		return link.Wait{}
	}
	p.waiting = p.waiting || room
	if p.draining {
		return link.Wait{After: drainTick}
	}
	return link.Wait{After: link.Forever}
}

func (p *portable) Reached(stage link.Stage) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if stage == link.HandedOff {
		written := p.mark.Passed(p.taken, p.written) && !p.broken
		p.waiting = p.waiting || !written
		return p.mark.Answer(written)
	}
	p.draining = true
	if raw, err := p.conn.SyscallConn(); err == nil && p.out == nil && !p.writing {
		_ = raw.Control(func(fd uintptr) {
			n, err := unacked(fd)
			p.draining = err != nil || n > 0
		})
	}
	return !p.draining && !p.broken
}

func (*portable) Health() link.Health { return link.Health{} }

func (p *portable) Close() error {
	p.mu.Lock()
	p.closed = true
	p.consumed.Signal()
	p.queued.Signal()
	p.mu.Unlock()
	_ = p.conn.CloseWrite() // an end of file ahead of any reset
	return p.conn.Close()
}
