package shm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// An abstract socket has no permissions, so it takes only this user's processes. A socket file
// joins other namespaces and other users: whoever may write to the file gets as far as the
// handshake, and there meets the same rule as over tcp.

// serveFile listens on the node's socket file, if it has one.
func (d *driver) serveFile() error {
	file := d.node.SocketFile()
	if file == "" {
		return nil
	}
	listener, err := listenOnFile(file)
	if err != nil {
		return fmt.Errorf("listening on the socket file %s: %w", file, err)
	}
	d.node.Serve(listener, connect.Handler{Describe: processOf, SetUp: setUp, Admit: func(ctx context.Context, c net.Conn) (*admit.Session, error) {
		return admit.Accept(ctx, c, d.node.AsListener())
	}})
	return nil
}

func setUp(ctx context.Context, s *admit.Session) (link.Conn, error) {
	return establish(ctx, s.Conn.(*net.UnixConn), false)
}

// fileListener removes its file as it closes.
type fileListener struct {
	*net.UnixListener
	name    string
	file    fs.FileInfo
	remover sync.Once
}

// listenOnFile makes a socket with the permissions of its directory. It listens under another name
// first, so that nobody finds it refusing connections or with the wrong permissions.
func listenOnFile(name string) (net.Listener, error) {
	directory, err := os.Stat(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	temporary := filepath.Join(filepath.Dir(name), "."+rand.Text()[:6])
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: temporary})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer os.Remove(temporary)
	l := &fileListener{UnixListener: listener, name: name}
	l.file, err = inheritPermissions(temporary, directory)
	if err == nil {
		err = publish(temporary, name)
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	return l, nil
}

// inheritPermissions follows no symbolic link, which another user of the directory could have put there.
func inheritPermissions(name string, directory fs.FileInfo) (fs.FileInfo, error) {
	f, err := os.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("another process replaced %s", name)
	}
	socket := "/proc/self/fd/" + strconv.Itoa(int(f.Fd()))
	// The group's bits must mean the directory's group. Only its members may give a file to it.
	_ = os.Chown(socket, -1, int(directory.Sys().(*syscall.Stat_t).Gid))
	return info, os.Chmod(socket, directory.Mode().Perm()|0o600)
}

// publish gives a socket its name. It replaces one that a killed process left, and nothing else.
func publish(temporary, name string) error {
	if len(name) >= len(unix.RawSockaddrUnix{}.Path) {
		return fmt.Errorf("%w: a socket's path has at most %d bytes", fault.Invalid, len(unix.RawSockaddrUnix{}.Path)-1)
	}
	err := os.Link(temporary, name)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if old, err := os.Lstat(name); err == nil && old.Mode().Type() != fs.ModeSocket {
		return errors.New("it exists, and is not a socket")
	}
	c, err := net.Dial("unix", name)
	if err == nil {
		c.Close()
	}
	if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, fs.ErrNotExist) {
		return unix.EADDRINUSE
	}
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Link(temporary, name)
}

// Close removes the file first. While the socket still listens, no successor can have replaced it.
func (l *fileListener) Close() error {
	l.remove()
	return l.UnixListener.Close()
}

func (l *fileListener) remove() {
	l.remover.Do(func() {
		if now, err := os.Lstat(l.name); err == nil && os.SameFile(now, l.file) {
			os.Remove(l.name)
		}
	})
}

// filesOf returns the socket files at which to may be found.
func (d *driver) filesOf(to connect.Target) []string {
	cfg := d.node.Config()
	switch {
	case to.File != "":
		return []string{to.File}
	case cfg.SocketDir == "" || to.Addr.Addr().IsLoopback():
		return nil
	}
	files := []string{cfg.SocketIn(to.Addr.String())}
	if advertised := net.JoinHostPort(to.Host, strconv.Itoa(int(to.Addr.Port()))); advertised != to.Addr.String() {
		files = append(files, cfg.SocketIn(advertised))
	}
	return files
}

// dialFile connects to the first of files that has a listener.
func dialFile(files []string) (*net.UnixConn, error) {
	for _, file := range files {
		c, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: file})
		switch {
		case err == nil || errors.Is(err, unix.EAGAIN) || fault.OutOfFiles(err): // EAGAIN is a full backlog
			return c, err
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("%w: %w: this user may not write to %s, which has its directory's permissions", connect.ErrUnsuited, fault.Auth, file)
		case !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
		}
	}
	return nil, fmt.Errorf("%w at %s", connect.ErrAbsent, files[0])
}
