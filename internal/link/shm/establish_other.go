//go:build !linux

package shm

import (
	"errors"
	"net"

	"github.com/weft/weft/internal/link"
)

// Supported reports whether this system has the link.
const Supported = false

// Establish closes the socket and fails: the link needs Linux's sealed memfd.
func Establish(socket *net.UnixConn, _ bool) (link.Conn, error) {
	socket.Close()
	return nil, errors.ErrUnsupported
}
