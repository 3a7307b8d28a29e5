//go:build !linux

package admit

import (
	"net"

	"github.com/weft/weft/internal/link"
)

// Process returns link.NoUser: only Linux has a link over Unix sockets.
func Process(*net.UnixConn) (uid, pid int, err error) { return link.NoUser, 0, nil }

// OwnersUnknown is true, as Process has nothing to tell.
func OwnersUnknown() bool { return true }

func socketOwner(*net.TCPConn) (int, error) { return link.NoUser, errOwnerUnknown }
