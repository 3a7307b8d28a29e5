package admit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// Process returns the user and the process at the other end of c. The user is
// link.NoUser, and the process 0, if this one's namespaces have no number for them, or
// if OwnersUnknown.
func Process(c *net.UnixConn) (uid, pid int, err error) {
	var peer *unix.Ucred
	err = withDescriptor(c, func(fd int) (err error) {
		peer, err = peerCredentials(fd)
		return os.NewSyscallError("getsockopt SO_PEERCRED", err)
	})
	if err == nil && int(peer.Pid) == os.Getpid() {
		var truthful bool
		truthful, err = namesPeers()
		if !truthful {
			return link.NoUser, 0, err
		}
	}
	if err != nil {
		return link.NoUser, 0, err
	}
	uid, err = userOf(peer.Uid)
	return uid, int(peer.Pid), err
}

// peerCredentials is SO_PEERCRED, except in tests.
var peerCredentials = func(fd int) (*unix.Ucred, error) {
	return unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
}

// namesPeers is a trial of SO_PEERCRED. gVisor before November 2025 answers it with the caller's own
// process and user, so that any peer would pass for this user. It does so even for a socket that
// has no peer, where Linux gives process 0.
func namesPeers() (bool, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	nobody, unanswered := peerCredentials(fd)
	return unanswered != nil || nobody.Pid == 0, nil
}

// OwnersUnknown reports whether the kernel cannot say whose a Unix socket's peer is. The handshake
// then has both sides prove the user's key.
func OwnersUnknown() bool {
	truthful, err := namesPeers()
	return !truthful && err == nil
}

func withDescriptor(c syscall.Conn, f func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return errors.Join(err, inner)
}

// overflowUID is what the kernel reports for every user that a user namespace lacks.
var overflowUID = sync.OnceValue(func() (uid uint32) {
	text, _ := os.ReadFile("/proc/sys/kernel/overflowuid")
	if _, err := fmt.Sscan(string(text), &uid); err != nil {
		return 65534
	}
	return uid
})

// userOf returns the user that a number from the kernel stands for. The overflow number
// is one user's only in a namespace that has them all.
func userOf(uid uint32) (int, error) {
	if uid != overflowUID() {
		return int(uid), nil
	}
	table, err := os.ReadFile("/proc/self/uid_map")
	switch {
	case fault.OutOfFiles(err):
		return link.NoUser, err
	case strings.Join(strings.Fields(string(table)), " ") != "0 0 4294967295":
		return link.NoUser, nil
	}
	return int(uid), nil
}

// socketOwner returns the user who holds the other end of c, or link.NoUser if that end is
// not in this network namespace.
func socketOwner(c *net.TCPConn) (int, error) {
	local, remote := sockaddr.Of(c.LocalAddr()), sockaddr.Of(c.RemoteAddr())
	peer, err := findSocket(remote, local)
	elsewhere := errors.Is(err, unix.ENOENT)
	if elsewhere { // a kernel without tcp_diag says the same, and then of c's own end too
		_, err = findSocket(local, remote)
	}
	// Had c been reset, the same two addresses might by now be another connection's.
	if withDescriptor(c, func(fd int) error { _, err := unix.Getpeername(fd); return err }) != nil {
		return link.NoUser, fmt.Errorf("the peer hung up during the handshake: %w", unix.ECONNRESET)
	}
	switch {
	case fault.OutOfFiles(err):
		return link.NoUser, err
	case err != nil:
		return link.NoUser, errOwnerUnknown
	case elsewhere:
		return link.NoUser, nil
	case peer.Inode == 0:
		// A socket that is orphaned, in TIME_WAIT or not yet accepted has no inode. The
		// kernel may give its user as 0, which must not pass for root.
		return link.NoUser, errNoOwner
	}
	uid, err := userOf(peer.UID)
	if err == nil && uid == link.NoUser && os.Geteuid() == int(peer.UID) {
		err = errOwnerUnknown // this process has no number of its own either
	}
	return uid, err
}

// These are the structures of sock_diag(7). Ports and addresses are big-endian.
type (
	socketID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                [2]uint32
	}
	diagRequest struct {
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                [2]byte
		States           uint32
		ID               socketID
	}
	diagReply struct {
		Family, State uint8
		_             [2]byte
		ID            socketID
		_             [3]uint32
		UID, Inode    uint32
	}
)

// lookups run one at a time, so that a crowd of handshakes needs one more descriptor, and
// not one more each.
var lookups sync.Mutex

// findSocket asks the kernel for the TCP socket with these addresses. The error wraps
// ENOENT if there is none.
func findSocket(local, remote netip.AddrPort) (diagReply, error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: ^uint32(0)}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	id := &request.ID
	binary.BigEndian.PutUint16(id.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(id.RemotePort[:], remote.Port())
	copy(id.Local[:], local.Addr().AsSlice())
	copy(id.Remote[:], remote.Addr().AsSlice())
	id.Cookie = [2]uint32{^uint32(0), ^uint32(0)} // any
	// A socket with a link-local address is found only on its interface.
	if zone := local.Addr().Zone(); zone != "" {
		ifc, err := net.InterfaceByName(zone)
		if err != nil {
			return diagReply{}, err
		}
		id.Interface = uint32(ifc.Index)
	}

	var reply diagReply
	body, err := askKernel(request)
	if err == nil {
		_, err = binary.Decode(body, binary.NativeEndian, &reply)
	}
	if err == nil && reply.State == unix.BPF_TCP_LISTEN { // what the kernel finds for want of a connection
		err = unix.ENOENT
	}
	return reply, err
}

// askKernel returns the body of the reply to one request.
func askKernel(request diagRequest) ([]byte, error) {
	lookups.Lock()
	defer lookups.Unlock()
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	b, _ := binary.Append(make([]byte, 0, 1024), binary.NativeEndian, request) // it has a fixed size
	if err := unix.Sendto(fd, b, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	b = b[:cap(b)]
	n, from, err := unix.Recvfrom(fd, b, 0) // the kernel has answered by the time Sendto returns
	if err != nil {
		return nil, err
	}
	if sender, ok := from.(*unix.SockaddrNetlink); !ok || sender.Pid != 0 || n < unix.NLMSG_HDRLEN+4 {
		return nil, unix.EBADMSG
	}
	body := b[unix.NLMSG_HDRLEN:n]
	if binary.NativeEndian.Uint16(b[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(body)))
	}
	return body, nil
}
