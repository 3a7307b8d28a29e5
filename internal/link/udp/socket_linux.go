package udp

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/forkmark"
)

// Supported is nil where this package works, and otherwise says why not.
var Supported error

// wantBuffer is asked for each of the socket's buffers. It is a ceiling, not an
// allocation, and the kernel lowers it to net.core.rmem_max and wmem_max.
const wantBuffer = 4 << 20

// Socket is a UDP socket. Its calls never block, and must not overlap.
type Socket struct {
	fd     int
	local  netip.AddrPort
	gso    bool
	mmsg   bool
	inbox  *inbox // held only while it has datagrams
	closed bool
}

// Open binds a socket to local, whose port may be 0.
func Open(local netip.AddrPort) (*Socket, error) { return open(local, false) }

// open binds a socket. A shared one lets others bind the same address.
func open(local netip.AddrPort, shared bool) (*Socket, error) {
	local = netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
	family := unix.AF_INET6
	if local.Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if shared {
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil {
		err = attach(unix.Bind, fd, local)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("bind UDP %v: %w", local, err)
	}
	return adopt(fd, local.Addr())
}

// Adopt makes a Socket of c's socket. The caller still closes c.
func Adopt(c *net.UDPConn) (*Socket, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return nil, closed
	}
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return adopt(fd, c.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap())
}

func adopt(fd int, ip netip.Addr) (*Socket, error) {
	forkmark.FD(fd)
	s := &Socket{fd: fd, mmsg: true}
	name, err := unix.Getsockname(fd)
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		s.local = netip.AddrPortFrom(ip, uint16(name.Port))
	case *unix.SockaddrInet6:
		s.local = netip.AddrPortFrom(ip, uint16(name.Port))
	default:
		unix.Close(fd)
		return nil, os.NewSyscallError("getsockname", err)
	}
	// The socket works without any of these, only slower. A kernel without GSO
	// would ignore the request in a send, and make one datagram of a train.
	s.gso = unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, 0) == nil
	_ = unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, wantBuffer)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, wantBuffer)
	return s, nil
}

// attach binds or connects.
func attach(call func(int, unix.Sockaddr) error, fd int, to netip.AddrPort) error {
	ip := to.Addr().Unmap()
	if ip.Is4() {
		return call(fd, &unix.SockaddrInet4{Addr: ip.As4(), Port: int(to.Port())})
	}
	zone, err := ZoneIndex(ip.Zone())
	if err != nil {
		return err
	}
	return call(fd, &unix.SockaddrInet6{Addr: ip.As16(), Port: int(to.Port()), ZoneId: zone})
}

// Local returns the bound address.
func (s *Socket) Local() netip.AddrPort { return s.local }

// Fd returns the descriptor, which stays the Socket's.
func (s *Socket) Fd() int { return s.fd }

// Capacity returns about how many bytes of datagrams can wait to be received.
func (s *Socket) Capacity() int {
	n, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	return n / 2 // the kernel doubles what was asked, for its own records
}

// Close closes the socket.
func (s *Socket) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	s.releaseInbox()
	return os.NewSyscallError("close", unix.Close(s.fd))
}
