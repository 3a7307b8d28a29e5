package tcp

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
)

// railSocket is a socket whose peer acknowledges all that it gets. Such an answer makes the kernel
// of a process that has exited throw away what it had yet to transmit. So here bytes are handed
// off only once they are on the network.
type railSocket struct {
	stream.Pipe
	socket  *socket
	written uint64
	mark    link.Mark
}

func newRail(c *net.TCPConn, timeout time.Duration) (stream.Pipe, error) {
	pipe, err := newNative(c, timeout)
	if err != nil {
		return nil, err
	}
	return &railSocket{Pipe: pipe, socket: pipe.(*socket)}, nil
}

func (r *railSocket) Write(a, b []byte) int {
	n := r.socket.Write(a, b)
	r.written += uint64(n)
	return n
}

func (r *railSocket) Reached(stage link.Stage) bool {
	reached := r.socket.Reached(stage)
	if stage != link.HandedOff || !reached {
		return reached
	}
	unsent, err := unix.IoctlGetInt(r.socket.fd, unix.SIOCOUTQNSD)
	if err != nil { // gVisor cannot say
		return true
	}
	sent := r.mark.Passed(r.written, r.written-min(uint64(unsent), r.written))
	r.socket.draining = r.socket.draining || !sent
	return r.mark.Answer(sent)
}
