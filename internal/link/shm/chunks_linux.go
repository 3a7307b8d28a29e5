package shm

import (
	"encoding/binary"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/forkmark"
	"github.com/weft/weft/internal/hmem"
)

// The descriptors of a device's chunks come with a name and sizes, and the link's socket
// carries only single bytes. So they are put in a packet socket of their own, and that is
// passed. Each packet is the name, and then a size (8 bytes) for each of its descriptors.
const (
	chunksByte     = 'c'
	filesPerPacket = 250 // Linux passes 253 at most
	nameSize       = len(hmem.Handle{})
)

func (c *conn) chunks() *hmem.Courier {
	if c.courier == nil {
		c.courier = &hmem.Courier{Send: c.sendChunks, Check: c.readSocket}
		if !c.sameProcess {
			c.courier.Tether = c.sendTether
		}
	}
	return c.courier
}

func (c *conn) sendTether(name hmem.Handle) *os.File {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(pair[1])
	forkmark.FD(pair[0])
	if !c.sendChunks(name, []hmem.File{{Fd: pair[1]}}) {
		unix.Close(pair[0])
		return nil
	}
	return os.NewFile(uintptr(pair[0]), "tether")
}

func (c *conn) sendChunks(name hmem.Handle, files []hmem.File) bool {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	for part := range slices.Chunk(files, filesPerPacket) {
		packet, fds := slices.Clone(name[:]), make([]int, len(part))
		for i, f := range part {
			packet, fds[i] = binary.LittleEndian.AppendUint64(packet, uint64(f.Size)), f.Fd
		}
		if unix.Sendmsg(pair[0], packet, unix.UnixRights(fds...), nil, flags) != nil {
			return false
		}
	}
	return unix.Sendmsg(c.fd, []byte{chunksByte}, unix.UnixRights(pair[1]), nil, flags) == nil
}

// takeChunks empties and closes a socket that the peer has passed. Whatever is amiss there,
// the transfer is staged.
func (c *conn) takeChunks(socket int) {
	if socket < 0 {
		return
	}
	defer unix.Close(socket)
	var name hmem.Handle
	var files []hmem.File
	packet, control := make([]byte, nameSize+8*filesPerPacket), make([]byte, unix.CmsgSpace(4*filesPerPacket))
	for len(files) <= hmem.MaxChunks {
		n, used, _, _, err := unix.Recvmsg(socket, packet, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			break
		}
		before := len(files)
		messages, _ := unix.ParseSocketControlMessage(control[:used]) // the kernel wrote them
		for i := range messages {
			fds, _ := unix.ParseUnixRights(&messages[i]) // one of another kind has none
			for _, fd := range fds {
				forkmark.FD(fd) // a child would keep a chunk allocated, or hide our exit from a tether
				files = append(files, hmem.File{Fd: fd})
			}
		}
		if len(files) == before || n != nameSize+8*(len(files)-before) {
			break // those have no size, so they will not be mapped
		}
		name = hmem.Handle(packet)
		for i := range files[before:] {
			files[before+i].Size = int64(binary.LittleEndian.Uint64(packet[nameSize+8*i:]))
		}
	}
	c.chunks().Deliver(name, files)
}
