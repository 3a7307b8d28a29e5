package rxd

import (
	"io"
	"net"
	"time"
)

// signal is one byte on the side connection.
type signal byte

const (
	nudge signal = 1 + iota
	answer
	goodbye
	proceed // ends the set-up
)

// side is the TCP connection on which the peer was admitted. The kernel closes
// it when a process dies, and acknowledges on it while one is stopped.
type side struct {
	tcp  *net.TCPConn
	wire net.Conn // tcp, or TLS over it
}

// say leaves errors to hear, which meets them too.
func (s side) say(what signal) { _, _ = s.wire.Write([]byte{byte(what)}) }

func (s side) hear() (signal, error) {
	var b [1]byte
	_, err := io.ReadFull(s.wire, b[:])
	return signal(b[0]), err
}

// close says goodbye first, because unread input turns a close into a reset.
func (s side) close() error {
	// Only a peer that nudges and never reads can make a write wait.
	_ = s.tcp.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
	s.say(goodbye)
	return s.tcp.Close()
}
