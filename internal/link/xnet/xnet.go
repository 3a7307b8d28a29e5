package xnet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
	"github.com/weft/weft/internal/wire"
)

// Path is the Traits.Path of these links.
const Path = "xnet"

const (
	// maxWhole is the longest message that passes as one of the engine's frames,
	// and so is copied on the way.
	maxWhole = 16 << 10
	// pauseTick is how often a link that has stopped reading asks again for room.
	pauseTick = 10 * time.Millisecond
)

// Config describes a connection whose handshake has come as far as it can.
type Config struct {
	Pipe stream.Pipe
	// Swapped says that the peer's byte order is not ours.
	Swapped bool
	// Greeting is the Welcome or Refuse that the engine gets. If it is nil, the
	// engine decides, and the link answers the peer's request accordingly.
	Greeting *wire.Control
	// Logger hears why the peer was dropped, which the protocol cannot tell it.
	Logger *slog.Logger
	// Closed, which may be nil, is called by Close.
	Closed func()
}

type conn struct {
	Config
	order byteOrder
	err   error // final; Poll reports it
	// news is what the engine is to be told. It is in no state to hear it during
	// its own calls.
	news []wire.Control
	said [wire.AccessSize]byte

	inbound
	outbound
}

// New returns a link.Gateway over cfg.Pipe, which it then owns.
func New(cfg Config) link.Conn {
	c := &conn{Config: cfg, order: binary.NativeEndian}
	if cfg.Swapped {
		c.order = binary.BigEndian
	}
	c.credit = wire.MinCredit
	if cfg.Greeting != nil {
		c.news = append(c.news, *cfg.Greeting)
		c.grant(window)
	}
	return c
}

func (c *conn) Start(wake func()) link.Traits {
	return link.Traits{Path: Path, Fd: c.Pipe.Start(wake).Fd, MaxFrame: maxWhole + 128}
}

func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// drop ends the connection, which is the protocol's only way to say no.
func (c *conn) drop(why error) {
	if c.err == nil {
		c.Logger.Warn("dropped a libfabric peer", "error", why)
		c.Flush()
		c.fail(why)
	}
}

func (c *conn) later(kind wire.Kind, word uint64) {
	c.news = append(c.news, wire.Control{Kind: kind, Words: [3]uint64{word}})
}

// say gives the engine a frame, which it may answer before this returns.
func (c *conn) say(r link.Receiver, frame []byte) {
	if err := r.Frame(frame); err != nil {
		c.fail(err)
	}
}

func (c *conn) tell(r link.Receiver, control wire.Control) {
	frame := c.said[:]
	if control.Size() > len(frame) {
		frame = make([]byte, control.Size())
	}
	control.Put(frame)
	c.say(r, frame[:control.Size()])
}

func (c *conn) tellNews(r link.Receiver) bool {
	for i := 0; i < len(c.news) && c.err == nil; i++ {
		c.tell(r, c.news[i])
	}
	told := len(c.news) > 0
	c.news = c.news[:0]
	return told
}

func (c *conn) Poll(r link.Receiver, _ bool) (moved bool, err error) {
	if c.blocked {
		moved = c.flush()
	}
	moved = c.tellNews(r) || moved
	received, ended := c.receive(r.(link.GatewayReceiver))
	moved = c.tellNews(r) || received || moved
	if ended != nil && c.err == nil {
		c.end(r, ended)
	}
	if received && !c.blocked {
		c.flush() // acknowledgements, of which the engine knows nothing
	}
	return moved, c.err
}

// end explains why the socket ended.
func (c *conn) end(r link.Receiver, cause error) {
	for _, awaited := range [][]expectation{c.acks, c.responses} {
		for _, e := range awaited {
			if e.kind == wire.KindReply {
				c.fail(fmt.Errorf("the connection ended (%v) during a write or read, which is also how libfabric refuses a wrong key, right or range", cause)) //nolint:errorlint // it is no orderly end
				return
			}
		}
	}
	if errors.Is(cause, io.EOF) && (c.open || c.head < c.tail) {
		cause = io.ErrUnexpectedEOF
	}
	if errors.Is(cause, io.EOF) && c.Greeting != nil {
		c.tell(r, wire.Control{Kind: wire.KindGoodbye}) // the protocol has no other
	}
	c.fail(cause)
}

func (c *conn) Arm(room bool) link.Wait {
	if c.err != nil || len(c.news) > 0 || c.resumed || room && !c.blocked {
		return link.Wait{}
	}
	w := c.Pipe.Arm(c.blocked)
	if c.paused {
		w.After, w.Paused = pauseTick, true
	}
	return w
}

// greet answers the peer's request as the engine has decided.
func (c *conn) greet(control wire.Control) {
	accepted := control.Kind == wire.KindWelcome
	c.output().Write(admit.Answer(accepted, control.Payload))
	c.discarding = !accepted
	if accepted {
		c.Greeting = &wire.Control{Kind: control.Kind}
		c.grant(window)
	}
}

// Leave implements link.Gateway.
func (c *conn) Leave() { c.discarding, c.resumed = true, c.paused }

func (c *conn) Post(first, second uint64, payload []byte) bool {
	return link.Post(c, first, second, payload)
}

func (*conn) Health() link.Health { return link.Health{} }

func (c *conn) Reached(stage link.Stage) bool {
	switch {
	case c.err != nil:
		return false
	case stage == link.Arrived:
		return len(c.queue) == 0 && c.out == nil && c.Pipe.Reached(stage)
	}
	// A large message may wait for the peer's receive, and must not hold up those before it.
	parts := len(c.queue)
	for parts > 0 && c.queue[parts-1].left > 0 {
		parts--
	}
	gathered := c.written
	if c.out != nil {
		gathered += uint64(c.out.Len())
	}
	reached := c.partMark.Passed(c.popped+uint64(parts), c.popped) && c.byteMark.Passed(gathered, c.written) && c.Pipe.Reached(stage)
	return c.partMark.Answer(c.byteMark.Answer(reached))
}

func (c *conn) Close() error {
	pipe := c.Pipe
	if pipe == nil {
		return nil
	}
	c.fail(net.ErrClosed)
	c.Pipe, c.queue = nil, nil
	err := pipe.Close()
	if c.Closed != nil {
		c.Closed()
	}
	return err
}
