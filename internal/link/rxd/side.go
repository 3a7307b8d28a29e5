package rxd

import (
	"crypto/tls"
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
	tcp   *net.TCPConn
	wire  net.Conn // tcp, or TLS over it
	fd    int      // tcp's, until close
	heard []byte   // one byte
}

func newSide(tcp *net.TCPConn, session *tls.Conn) side {
	s := side{tcp: tcp, wire: tcp, fd: -1, heard: make([]byte, 1)}
	if session != nil {
		s.wire = session
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { s.fd = int(fd) })
	}
	return s
}

// signals holds each signal at its own index, so that saying one allocates nothing.
var signals = [...]byte{0, byte(nudge), byte(answer), byte(goodbye), byte(proceed)}

// say leaves errors to hear, which meets them too.
func (s side) say(what signal) { _, _ = s.wire.Write(signals[what:][:1]) }

func (s side) hear() (signal, error) {
	_, err := io.ReadFull(s.wire, s.heard)
	return signal(s.heard[0]), err
}

// close says goodbye first, because unread input turns a close into a reset.
func (s side) close() error {
	// Only a peer that nudges and never reads can make a write wait.
	_ = s.tcp.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
	s.say(goodbye)
	return s.tcp.Close()
}
