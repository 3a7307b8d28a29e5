package admit

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/link"
)

var (
	// errNoOwner says that no process holds the other end of a connection on this host.
	// Either it has been closed, or it has yet to be accepted.
	errNoOwner = fmt.Errorf("the peer hung up during the handshake: %w", io.ErrUnexpectedEOF)
	// errOwnerUnknown says that this system cannot tell who holds the other end.
	errOwnerUnknown = errors.New("the system does not tell who owns the connection")
)

// tcpOwner is socketOwner, except in tests of the systems that cannot tell.
var tcpOwner = socketOwner

// identify asks the kernel who is at the other end.
func (h *handshake) identify() (err error) {
	switch c := h.Conn.(type) {
	case *net.UnixConn:
		h.identity.UID, h.identity.PID, err = Process(c)
		h.ownerUnknown = err == nil && h.identity.UID == link.NoUser && OwnersUnknown()
	case *net.TCPConn:
		local, remote := sockaddr.Of(c.LocalAddr()), sockaddr.Of(c.RemoteAddr())
		h.identity.Addr = remote
		h.identity.UID, err = tcpOwner(c)
		if errors.Is(err, errOwnerUnknown) {
			h.ownerUnknown, err = remote.Addr().IsLoopback() || remote.Addr() == local.Addr(), nil
		}
	}
	h.identified = err == nil
	if err != nil {
		h.identity.UID = link.NoUser
	}
	return err
}

// awaitOwner is identify for a dialler that has sent nothing, so that the listener may not
// have accepted yet. No event tells when it does.
func (h *handshake) awaitOwner() error {
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := h.identify()
		if !errors.Is(err, errNoOwner) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-h.ctx.Done():
			return err
		}
	}
}
