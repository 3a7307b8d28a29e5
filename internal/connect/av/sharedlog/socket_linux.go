package sharedlog

// A name in the file system would outlive processes that are killed. So a log's name is an
// abstract Unix socket. Whoever connects is passed the log and the listening socket itself,
// so the name lasts exactly as long as some holder does.

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/forkmark"
)

const (
	joinTimeout = 10 * time.Second      // for holders that are all stopped or overloaded
	pause       = 10 * time.Millisecond // between tries while the last holder is leaving
)

// Open joins the log of that name. If there is none, it makes one if create is
// set, and otherwise fails with os.ErrNotExist.
func Open(name string, create bool) (*Log, error) {
	at := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@weft/log/%d/%x", os.Geteuid(), sha256.Sum256([]byte(name)))}
	deadline := time.Now().Add(joinTimeout)
	for {
		l, err := join(at, deadline)
		if errors.Is(err, unix.ECONNREFUSED) {
			if !create {
				return nil, os.ErrNotExist
			}
			l, err = found(at)
		}
		transient := errors.Is(err, unix.EADDRINUSE) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EAGAIN) || errors.Is(err, io.EOF)
		if !transient || time.Now().After(deadline) {
			return l, err
		}
		time.Sleep(pause)
	}
}

func found(at *net.UnixAddr) (*Log, error) {
	listener, err := net.ListenUnix("unix", at)
	if err != nil {
		return nil, err
	}
	file, err := newFile()
	if err != nil {
		listener.Close()
		return nil, err
	}
	return attach(file, listener)
}

func join(at *net.UnixAddr, deadline time.Time) (*Log, error) {
	c, err := net.DialUnix("unix", nil, at)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err := errors.Join(sameUser(c), c.SetDeadline(deadline)); err != nil {
		return nil, err
	}
	control := make([]byte, unix.CmsgSpace(2*4))
	_, n, _, _, err := c.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 2 {
		for _, fd := range fds {
			unix.Close(fd)
		}
		return nil, fmt.Errorf("the descriptors of the log did not arrive: %w", unix.EMFILE)
	}
	file, socket := os.NewFile(uintptr(fds[0]), "weft-log"), os.NewFile(uintptr(fds[1]), "weft-log listener")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		file.Close()
		return nil, err
	}
	unixListener, ok := listener.(*net.UnixListener)
	if !ok {
		return nil, errors.Join(errors.New("something else holds the name"), file.Close(), listener.Close())
	}
	return attach(file, unixListener)
}

func sameUser(c *net.UnixConn) error {
	uid, _, err := admit.Process(c)
	if err == nil && uid != os.Geteuid() {
		err = fmt.Errorf("%w: user %d holds the name", os.ErrPermission, uid)
	}
	return err
}

func (l *Log) serve() {
	defer close(l.serving)
	forkmark.Socket(l.listener)
	listener, err := l.listener.SyscallConn()
	for err == nil {
		c, failed := l.listener.AcceptUnix()
		if errors.Is(failed, net.ErrClosed) {
			return
		}
		if failed != nil { // out of descriptors, for now
			time.Sleep(pause)
			continue
		}
		if sameUser(c) == nil {
			err = listener.Control(func(fd uintptr) {
				// A process that gets nothing connects again.
				_, _, _ = c.WriteMsgUnix([]byte{0}, unix.UnixRights(int(l.file.Fd()), int(fd)), nil)
			})
		}
		c.Close()
	}
}
