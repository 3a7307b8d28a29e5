package shm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// A doorbell needs a store, a full fence and a load on both sides, or a wake-up
// can be lost. A fence after each message would halve the rate, so a side fences
// once, as it turns awake, and from then on publishes and looks at the peer's
// state with no fence. A side that arms while its peer is awake therefore cannot
// count on the bell alone: it dozes, and looks again after a while. It sleeps
// for good only if the peer is not awake, whose next turning awake will see it armed.

// The states of a side.
const (
	awake        = iota // it may publish with no fence
	rung                // it was armed, and a byte is on its way
	armed               // it wants a byte when a slot is published
	armedForRoom        // and when one is consumed
)

// The doze is a backstop for a window of nanoseconds, so it can be long.
const (
	firstDoze = 4 * time.Millisecond
	lastDoze  = time.Second
)

// The bytes on the socket.
const (
	bellByte = 'b'
	fileByte = 'f' // it comes with a descriptor
)

// maxFiles bounds the descriptors that a peer has passed ahead of their frames. The
// engine asks for far fewer at a time.
const maxFiles = 64

type doorbell struct {
	fd      int
	ended   error
	files   []int
	doze    time.Duration
	dozedAt uint64 // written plus consumed, at the last Arm
}

func (c *conn) rouse() {
	c.awake = true
	c.me.state.Swap(awake)
}

func (c *conn) ring() {
	if state := c.peer.state.Load(); state >= armed && c.peer.state.CompareAndSwap(state, rung) {
		// If the socket is full the peer has bytes to wake it; if it is broken, reading tells.
		_ = unix.Send(c.fd, []byte{bellByte}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
}

func (c *conn) Arm(room bool) link.Wait {
	state := uint64(armed)
	if room {
		state = armedForRoom
	}
	c.awake = false
	c.me.state.Swap(state)
	peerAwake := c.peer.state.Load() == awake
	if c.arrived() || room && c.reclaim() || c.ended != nil {
		return link.Wait{}
	}
	if moved := c.written + c.consumed; moved != c.dozedAt {
		c.doze, c.dozedAt = 0, moved
	}
	wait := link.Wait{After: link.Forever}
	if peerAwake {
		c.doze = min(max(4*c.doze, firstDoze), lastDoze)
		wait.After = c.doze
	}
	if c.touched && !room {
		wait.After = min(wait.After, c.trim())
	}
	return wait
}

// readSocket takes the bells and descriptors, and notes the peer's end.
func (c *conn) readSocket() {
	var bytes [64]byte
	for i := 0; i < 1024 && c.ended == nil; i++ {
		n, fd, err := receive(c.fd, bytes[:])
		switch {
		case errors.Is(err, unix.EAGAIN):
			return
		case errors.Is(err, unix.EINTR):
		case n == 0 && err == nil || errors.Is(err, unix.ECONNRESET):
			c.ended = io.EOF
		case err != nil:
			c.ended = os.NewSyscallError("recvmsg", err)
		case bytes[n-1] == chunksByte:
			c.takeChunks(fd)
		case fd >= 0 || bytes[n-1] == fileByte: // a read stops at a byte with a descriptor
			c.files = append(c.files, fd)
			if len(c.files) > maxFiles {
				c.ended = fmt.Errorf("%w: it passed more than %d descriptors", fault.Protocol, maxFiles)
			}
		case n < len(bytes):
			return
		}
	}
}

func (c *conn) SendFile(fd int) bool {
	return unix.Sendmsg(c.fd, []byte{fileByte}, unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) == nil
}

func (c *conn) TakeFile() int {
	if len(c.files) == 0 {
		c.readSocket()
	}
	if len(c.files) == 0 {
		return -1
	}
	fd := c.files[0]
	c.files = c.files[1:]
	return fd
}

func (c *conn) closeSocket() {
	// A child between fork and exec shares the socket, and would delay the news.
	_ = unix.Shutdown(c.fd, unix.SHUT_RDWR)
	unix.Close(c.fd)
	for _, fd := range c.files {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}
