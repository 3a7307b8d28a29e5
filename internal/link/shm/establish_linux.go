package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// Supported reports whether this system has the link.
const Supported = true

// Establish makes a link of a stream socket whose ends have admitted each other.
// It keeps to the socket's deadline, and closes it. The dialler makes the memory
// and passes it, and the acceptor answers once it has mapped it.
func Establish(socket *net.UnixConn, dialler bool) (link.Conn, error) {
	defer socket.Close()
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := new(conn)
	if controlErr := raw.Control(func(fd uintptr) {
		if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			c.pid = int(cred.Pid) // 0 in a PID namespace that we cannot see into
		}
		// A copy that Go's netpoller does not watch, or each bell would wake a thread.
		c.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	}); controlErr != nil || err != nil {
		return nil, errors.Join(controlErr, os.NewSyscallError("fcntl", err))
	}
	if dialler {
		err = c.offer(socket)
	} else {
		err = c.accept(socket, raw)
	}
	if err != nil {
		unix.Close(c.fd)
		if c.segment != nil {
			c.segment.Close()
		}
		return nil, fmt.Errorf("sharing memory: %w", err)
	}
	// Some sandboxes give a process its own pid for every peer.
	c.sameProcess = c.pid == os.Getpid() && c.peer.cookie.Load() == c.me.cookie.Load()
	if c.pid != 0 {
		c.read(nil, 0)
	}
	return c, nil
}

func (c *conn) offer(socket *net.UnixConn) (err error) {
	if c.segment, err = mem.NewSegment(sharedSize, true); err != nil {
		return err
	}
	defer c.segment.CloseFile()
	c.bind(0)
	if _, _, err := socket.WriteMsgUnix([]byte{fileByte}, unix.UnixRights(c.segment.Fd()), nil); err != nil {
		return err
	}
	_, err = socket.Read(make([]byte, 1))
	return err
}

func (c *conn) accept(socket *net.UnixConn, raw syscall.RawConn) (err error) {
	n, file := 0, -1
	if readErr := raw.Read(func(fd uintptr) bool {
		n, file, err = receive(int(fd), make([]byte, 1))
		return !errors.Is(err, unix.EAGAIN)
	}); readErr != nil || err != nil {
		return errors.Join(readErr, os.NewSyscallError("recvmsg", err))
	}
	if n == 0 {
		return fmt.Errorf("the peer closed the socket: %w", io.EOF)
	}
	if file < 0 {
		return fmt.Errorf("no descriptor came: %w", unix.EMFILE)
	}
	if c.segment, err = mem.MapSegment(file, int64(sharedSize), true); err != nil {
		return err
	}
	c.bind(1)
	_, err = socket.Write([]byte{bellByte})
	return err
}

// bind points c at its side of the segment.
func (c *conn) bind(me int) {
	s := sharedAt(c.segment.Bytes)
	c.me, c.out, c.outData = &s.sides[me], &s.slots[me], &s.data[me]
	c.peer, c.in, c.inData = &s.sides[1-me], &s.slots[1-me], &s.data[1-me]
	c.span = narrowSpan
	c.me.cookie.Store(binary.NativeEndian.Uint64(cookie))
	c.me.cookieAt.Store(uint64(mem.Address(cookie)))
}
