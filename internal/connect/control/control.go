package control

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link/stream"
)

// Config is one end of a TCP connection on which the peer has been admitted.
type Config struct {
	Conn    *net.TCPConn
	TLS     *tls.Conn     // over stream.Underlay(Conn), or nil
	Key     []byte        // known to the two ends alone; nil without TLS
	Dialler bool          // true at exactly one end
	Timeout time.Duration // how long the peer may be unreachable
}

// Kind says what a message is. Each link numbers its own.
type Kind uint8

// A message is its Kind, a little-endian 16-bit length, and a body of that length.
const (
	headerLen = 3
	// MaxBody bounds a message's body. It holds the longest name on any fabric.
	MaxBody = 8 << 10
)

// Channel carries a link's control messages, in order.
//
// Links send under their endpoint's lock, so Send and Close never wait for the peer, and
// are safe from any goroutine. Receiving waits, and is for one goroutine at a time.
type Channel struct {
	// These are the Config's.
	Key     []byte
	Dialler bool
	Timeout time.Duration

	Local, Remote netip.Addr // of the TCP connection
	Encrypted     bool       // with TLS

	socket socket
	wire   io.ReadWriter // socket, or TLS over it

	sending sync.Mutex // guards out
	out, in []byte     // the last message each way
}

// Open makes a Channel of the connection, which it takes over even if it fails.
func Open(cfg Config) (*Channel, error) {
	c := &Channel{
		Key: cfg.Key, Dialler: cfg.Dialler, Timeout: cfg.Timeout, Encrypted: cfg.TLS != nil,
		Local: sockaddr.Of(cfg.Conn.LocalAddr()).Addr(), Remote: sockaddr.Of(cfg.Conn.RemoteAddr()).Addr(),
	}
	if err := c.socket.open(cfg.Conn, cfg.Timeout); err != nil {
		cfg.Conn.Close()
		return nil, err
	}
	c.wire = &c.socket
	if cfg.TLS != nil {
		stream.Redirect(cfg.TLS, &c.socket)
		c.wire = cfg.TLS
	}
	return c, nil
}

// Send sends a message, whose body has at most MaxBody bytes. If the channel has failed,
// Receive says so.
func (c *Channel) Send(kind Kind, body []byte) {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.out = binary.LittleEndian.AppendUint16(append(c.out[:0], byte(kind)), uint16(len(body)))
	c.out = append(c.out, body...)
	_, _ = c.wire.Write(c.out)
}

// Receive waits for the next message, whose body is valid until the next call. The error
// is io.EOF once the peer has closed or died, and wraps syscall.ETIMEDOUT if its host
// has gone silent. Any error is final, that of ctx too.
func (c *Channel) Receive(ctx context.Context) (Kind, []byte, error) {
	stop := context.AfterFunc(ctx, func() { c.socket.fail(context.Cause(ctx)) })
	kind, body, err := c.receive()
	if !stop() {
		err = context.Cause(ctx)
	}
	return kind, body, err
}

func (c *Channel) receive() (Kind, []byte, error) {
	header, err := c.read(headerLen)
	if err != nil {
		return 0, nil, err
	}
	kind, n := Kind(header[0]), int(binary.LittleEndian.Uint16(header[1:]))
	if n > MaxBody {
		return 0, nil, fmt.Errorf("%w: a control message of %d bytes, and the limit is %d", fault.Protocol, n, MaxBody)
	}
	body, err := c.read(n)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return kind, body, err
}

func (c *Channel) read(n int) ([]byte, error) {
	c.in = slices.Grow(c.in[:0], n)[:n]
	_, err := io.ReadFull(c.wire, c.in)
	return c.in, err
}

// Expect is Receive for a set-up, in which the next message must be of that kind and
// have at least size bytes.
func (c *Channel) Expect(ctx context.Context, want Kind, size int) ([]byte, error) {
	kind, body, err := c.Receive(ctx)
	if err == nil && (kind != want || len(body) < size) {
		err = Unexpected(kind, body)
	}
	return body, err
}

// Serve hands each message to handle, and returns the first error of either.
func (c *Channel) Serve(handle func(Kind, []byte) error) error {
	for {
		kind, body, err := c.receive()
		if err == nil {
			err = handle(kind, body)
		}
		if err != nil {
			return err
		}
	}
}

// Unexpected returns the error for a message that the link's protocol does not allow.
func Unexpected(kind Kind, body []byte) error {
	return fmt.Errorf("%w: an unexpected control message of kind %d and %d bytes", fault.Protocol, kind, len(body))
}

// Close ends the channel, and a Receive that waits. The peer gets the messages that the
// kernel has taken, and then io.EOF.
func (c *Channel) Close() error { return c.socket.close() }
