//go:build amd64 || arm64

package libfabric

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/link/stream"
)

// Connect returns a link to the peer's Port, once a packet has gone each way. It takes the
// channel over, even if it fails. path is the link's Traits.Path.
func (p *Port) Connect(ctx context.Context, ch *control.Channel, path string) (link.Conn, error) {
	var token [8]byte
	rand.Read(token[:])
	c := &pipe{port: p, token: binary.LittleEndian.Uint64(token[:]), armed: true}
	c.control, c.asleep, c.peerAsleep = ch, true, true
	c.reads = p.readsFor(ch)
	p.hold()
	if err := c.connect(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return &conn{stream.New(path, c), c}, nil
}

func (p *pipe) connect(ctx context.Context) error {
	name, err := p.exchangeHellos(ctx)
	if err != nil {
		return fmt.Errorf("admitted over TCP, but the peer gave no name on the fabric: %w", err)
	}
	p.port.mu.Lock()
	err = p.port.err
	if err == nil {
		p.route, err = p.port.routeTo(p.port.endpoint, name)
		p.port.pipes[p.token] = p
	}
	p.port.mu.Unlock()
	if err != nil {
		return err
	}
	p.serving.Go(p.serveControl)

	g := greeting{pipe: p, name: name, first: p.control.Dialler, mapped: p.port.guards == nil}
	for began := time.Now(); ; time.Sleep(min(time.Since(began)/16, minTick)) {
		if done, err := g.step(); done {
			return nil
		} else if err != nil || ctx.Err() != nil {
			return fmt.Errorf("admitted over TCP, but no packet went over %s and back: %w", p.port.endpoint.Offer.Provider, errors.Join(g.refusal, err, context.Cause(ctx)))
		}
	}
}

// A hello is a token (8 bytes), the packet size (4), the length of the endpoint's name on the
// fabric (2), that name, and the provider's name.
const helloFixed = 8 + 4 + 2

// exchangeHellos returns the peer's name on the fabric.
func (p *pipe) exchangeHellos(ctx context.Context) (name []byte, err error) {
	e, le := p.port.endpoint, binary.LittleEndian
	provider := e.Offer.Provider[:min(len(e.Offer.Provider), 255)]
	b := le.AppendUint16(le.AppendUint32(le.AppendUint64(nil, p.token), uint32(e.PacketSize)), uint16(len(e.Name)))
	p.control.Send(kindHello, append(append(b, e.Name...), provider...))
	b, err = p.control.Expect(ctx, kindHello, helloFixed)
	if err != nil {
		return nil, err
	}
	packetSize, nameLen, names := int(le.Uint32(b[8:])), int(le.Uint16(b[12:])), b[helloFixed:]
	if packetSize < fi.MinPacket || nameLen > min(len(names), fi.MaxName) {
		return nil, fmt.Errorf("%w: packets of %d bytes and a name of %d", fault.Protocol, packetSize, nameLen)
	}
	if other := string(names[nameLen:]); other != provider {
		return nil, fmt.Errorf("%w: its libfabric chose %.255q, and ours %q", fault.Refused, other, provider)
	}
	p.peerToken, p.packetSize = le.Uint64(b), min(packetSize, e.PacketSize)
	p.window = windowFor(p.packetSize)
	p.inbox = make([]fi.Arrival, p.window)
	return slices.Clone(names[:nameLen]), nil
}

// greetAgain is when a greeting counts as lost. It can be, if it overtakes the hello,
// or takes a provider's connection to an earlier holder of the peer's name.
const greetAgain = 20 * time.Millisecond

// greeting has the provider make its own connection before the link is used. The
// dialler goes first, so that the two do not race to make one.
type greeting struct {
	*pipe
	name                []byte // the peer's
	mapped              bool   // see fi.Endpoint.FindPeer
	first, acknowledged bool
	due                 time.Time
	pause               time.Duration
	refusal             error
}

func (g *greeting) step() (done bool, err error) {
	g.port.mu.Lock()
	defer g.port.mu.Unlock()
	if !g.mapped && g.err == nil {
		_, g.refusal = g.transmit(nil, nil)
		g.mapped, err = g.port.endpoint.FindPeer(g.name)
		return false, err
	}
	g.port.drain()
	if g.heard && !g.acknowledged {
		g.acknowledged = true
		g.signal(kindHeard)
	}
	if g.heard && g.peerHeard {
		return true, nil
	}
	if (g.first || g.heard) && !g.peerHeard && g.err == nil && time.Now().After(g.due) {
		_, g.refusal = g.transmit(nil, nil)
		if !errors.Is(g.refusal, fi.ErrBusy) {
			g.pause = max(2*g.pause, greetAgain)
			g.due = time.Now().Add(g.pause)
		}
	}
	return false, g.err
}
