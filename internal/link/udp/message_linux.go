package udp

// This file holds all of the package's unsafe. Its invariant: each pointer that
// the kernel gets is either converted in the call's own arguments, or stored as
// a typed pointer in a message on the heap, which the call's argument keeps alive.

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/mem"
)

// message is struct mmsghdr.
type message struct {
	unix.Msghdr
	length uint32
}

// name is room for a socket address of either family.
type name [unix.SizeofSockaddrInet6]byte

// segmentSize is a control message of UDP_SEGMENT (16 bits) or UDP_GRO (32).
type segmentSize struct {
	unix.Cmsghdr
	value [8]byte
}

func (m *message) setParts(parts []unix.Iovec) {
	m.Iov = &parts[0]
	m.SetIovlen(len(parts))
}

func (m *message) setControl(c *segmentSize) {
	m.Control = (*byte)(unsafe.Pointer(c))
	m.SetControllen(int(unsafe.Sizeof(*c)))
}

// setSegment asks the kernel to cut m into datagrams of size bytes.
func (m *message) setSegment(c *segmentSize, size int) {
	c.Level, c.Type = unix.SOL_UDP, unix.UDP_SEGMENT
	c.SetLen(unix.CmsgLen(2))
	binary.NativeEndian.PutUint16(c.value[:], uint16(size))
	m.setControl(c)
}

// segment returns the size of the datagrams that the kernel merged into m.
func (m *message) segment(c *segmentSize) int {
	if m.Controllen > 0 && c.Level == unix.SOL_UDP && c.Type == unix.UDP_GRO {
		if size := int(binary.NativeEndian.Uint32(c.value[:])); size > 0 {
			return size
		}
	}
	return int(m.length)
}

func part(data []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(data)}
	v.SetLen(len(data))
	return v
}

func (m *message) setName(n *name, to netip.AddrPort) error {
	*n = name{}
	m.Name = &n[0]
	binary.BigEndian.PutUint16(n[2:], to.Port())
	ip := to.Addr().Unmap()
	if ip.Is4() {
		binary.NativeEndian.PutUint16(n[:], unix.AF_INET)
		*(*[4]byte)(n[4:]) = ip.As4()
		m.Namelen = unix.SizeofSockaddrInet4
		return nil
	}
	zone, err := ZoneIndex(ip.Zone())
	binary.NativeEndian.PutUint16(n[:], unix.AF_INET6)
	*(*[16]byte)(n[8:]) = ip.As16()
	binary.NativeEndian.PutUint32(n[24:], zone)
	m.Namelen = unix.SizeofSockaddrInet6
	return err
}

func (n *name) addr() netip.AddrPort {
	port := binary.BigEndian.Uint16(n[2:])
	if binary.NativeEndian.Uint16(n[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(n[4:])), port)
	}
	ip := netip.AddrFrom16([16]byte(n[8:])).Unmap()
	if zone := binary.NativeEndian.Uint32(n[24:]); zone != 0 {
		ip = ip.WithZone(strconv.Itoa(int(zone)))
	}
	return netip.AddrPortFrom(ip, port)
}

// transfer sends or receives a leading part of batch, by the system call many
// if the kernel has it and else by one. The socket never blocks, so the calls
// skip the scheduler.
func (s *Socket) transfer(many, one uintptr, batch []message) (int, error) {
	mem.RaceSync()
	if s.mmsg {
		n, _, errno := unix.RawSyscall6(many, uintptr(s.fd), uintptr(unsafe.Pointer(&batch[0])), uintptr(len(batch)), 0, 0, 0)
		if errno == 0 {
			mem.RaceSync()
			return int(n), nil
		}
		if errno != unix.ENOSYS {
			return 0, errno
		}
		s.mmsg = false
	}
	n, _, errno := unix.RawSyscall(one, uintptr(s.fd), uintptr(unsafe.Pointer(&batch[0])), 0)
	if errno != 0 {
		return 0, errno
	}
	mem.RaceSync()
	batch[0].length = uint32(n)
	return 1, nil
}

// sendOne sends a datagram on a connected socket, by the cheapest call.
func (s *Socket) sendOne(data []byte) error {
	mem.RaceSync()
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
