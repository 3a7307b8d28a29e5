package tcp

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
	"github.com/weft/weft/internal/mem"
)

// socket is a pipe over a non-blocking descriptor that Go's netpoller does not
// know of, since it would be woken for every packet.
type socket struct {
	fd       int
	broken   unix.Errno // why a write failed
	draining bool       // since the last Read, bytes were found not to have arrived
	host     control.HostMonitor
}

func newNative(c *net.TCPConn, timeout time.Duration) (stream.Pipe, error) {
	defer c.Close()
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &socket{host: control.HostMonitor{Timeout: timeout}}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, os.NewSyscallError("dup", dupErr)); err != nil {
		return nil, err
	}
	tune(c)
	return s, nil
}

// tune sets a connection's options. Package net has already set O_NONBLOCK and TCP_NODELAY.
func tune(c *net.TCPConn) {
	if raw, err := c.SyscallConn(); err == nil && sockaddr.Of(c.RemoteAddr()).Addr().IsLoopback() {
		// Nothing is congested here, and an algorithm that paces costs a fifth of the bandwidth.
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}

func (s *socket) Start(func()) link.Traits {
	return link.Traits{Fd: s.fd, Guarded: true, Resets: true, Unlocked: true}
}

func (s *socket) Buffered() bool { return false }

func (s *socket) Write(a, b []byte) int {
	if s.broken == 0 {
		mem.RaceSync()
		n, errno := send(s.fd, a, b)
		s.host.Sent()
		switch errno {
		case 0:
			return n
		case unix.EAGAIN, unix.EINTR, unix.ENOBUFS, unix.ENOMEM, unix.EFAULT:
			return 0
		}
		s.broken = errno
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // makes it readable, if the failure did not
	}
	return len(a) + len(b)
}

func (s *socket) Read(a, b []byte) (int, error) {
	s.draining = false
	n, errno := receive(s.fd, a, b)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, s.host.Check(s.fd)
	case errno != 0:
		return 0, os.NewSyscallError("recv", errno)
	case n > 0:
		mem.RaceSync()
		return n, nil
	case s.broken != 0 && s.broken != unix.EPIPE: // the write took the socket's error
		return 0, os.NewSyscallError("send", s.broken)
	}
	return 0, io.EOF
}

func (s *socket) Arm(room bool) link.Wait {
	w := link.Wait{After: s.host.Next(), Writable: room}
	if s.draining {
		w.After = min(w.After, drainTick)
	}
	return w
}

// Reached counts bytes as arrived once the peer's kernel has acknowledged them. It
// lets them be read even after a reset.
func (s *socket) Reached(stage link.Stage) bool {
	if stage == link.HandedOff {
		return s.broken == 0
	}
	n, err := unacked(uintptr(s.fd))
	s.draining = err != nil || n > 0
	return !s.draining && s.broken == 0
}

func (s *socket) Health() link.Health {
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return link.Health{}
	}
	return link.Health{Resent: uint64(info.Total_retrans), RoundTrip: time.Duration(info.Rtt) * time.Microsecond}
}

func (s *socket) Close() error {
	// The peer then sees an end of file, even if unread input makes the close a
	// reset, or a child between fork and exec holds a copy of the descriptor.
	_ = unix.Shutdown(s.fd, unix.SHUT_WR)
	return os.NewSyscallError("close", unix.Close(s.fd))
}
