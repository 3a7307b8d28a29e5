package tcp

import (
	"context"
	"net"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
)

// Name is the provider's name.
const Name = "tcp"

// drainTick is how often a closing link looks for the peer's acknowledgement,
// which raises no event.
const drainTick = time.Millisecond

// Connect makes a rail of the connection, which it takes over even if it fails.
func Connect(_ context.Context, cfg control.Config) (link.Conn, error) {
	return open(cfg, newRail)
}

type pipeMaker func(*net.TCPConn, time.Duration) (stream.Pipe, error)

// NewPipe makes a bare pipe of the connection, without TLS or records, for another protocol.
func NewPipe(c *net.TCPConn, timeout time.Duration) (stream.Pipe, error) {
	return pipeMaker(newNative).keptAlive(c, timeout)
}

func (newPipe pipeMaker) keptAlive(c *net.TCPConn, timeout time.Duration) (stream.Pipe, error) {
	if err := control.KeepAlive(c, timeout); err != nil {
		c.Close()
		return nil, err
	}
	return newPipe(c, timeout)
}

func open(cfg control.Config, newPipe pipeMaker) (link.Conn, error) {
	pipe, err := newPipe.keptAlive(cfg.Conn, cfg.Timeout)
	if err != nil {
		return nil, err
	}
	if cfg.TLS != nil {
		pipe = stream.Secure(cfg.TLS, pipe)
	}
	return stream.New(Name, pipe), nil
}
