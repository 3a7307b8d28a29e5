package xnet

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/tcp"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/wire"
)

// Extend returns the tcp provider, made to reach and admit endpoints of libfabric too
// on a node whose Config asks for that. The first bytes of a connection tell which
// protocol the peer speaks. libfabric can prove nothing, so the handshake admits it only
// as this user's process on this host, or because the node is Insecure.
func Extend(p connect.Provider) connect.Provider {
	open := p.Open
	p.Open = func(n *connect.Node) (connect.Driver, error) {
		d, err := open(n)
		if cfg := n.Config(); err != nil || !cfg.Libfabric || cfg.Purpose == link.Datagram {
			return d, err
		}
		return &driver{Driver: d.(*tcp.Driver)}, nil
	}
	return p
}

// driver leaves Weft's own peers to the Driver of tcp.
type driver struct {
	*tcp.Driver
	peers peerTable
}

var errCrossed = errors.New("libfabric refused the connection, as it does while it has or is making one of its own")

// Dial reaches an endpoint that may be Weft's or libfabric's.
func (d *driver) Dial(ctx context.Context, to connect.Target) (link.Conn, link.Hello, error) {
	switch {
	case to.Hello.From != 0 || to.Hello.To != 0: // libfabric's protocol has no contexts
		return d.Driver.Dial(ctx, to)
	case d.Node.Config().Purpose == link.Reliable:
		return d.dialReliable(ctx, to, netip.Addr{})
	}
	s, err := d.Node.DialPort(ctx, to, request(to.Hello.Data))
	if err != nil || s.Foreign == nil {
		return d.native(s, to, err)
	}
	greeting := &wire.Control{Kind: wire.KindWelcome, Payload: s.Foreign.Data}
	if s.Foreign.Rejected {
		greeting.Kind, greeting.Code = wire.KindRefuse, wire.Rejected
	}
	hello := link.Hello{Name: to.Addr.String(), Identity: s.Peer.Identity}
	rand.Read(hello.ID[:])
	c, err := d.gateway(s, hello, Config{Greeting: greeting})
	return c, hello, err
}

// request asks for a link of an endpoint that may be libfabric's, which then gets data.
func request(data []byte) connect.Request {
	r := tcp.NewRequest()
	r.Foreign = &admit.Foreign{Data: data}
	return r
}

// native finishes a dial that failed or that found a Weft endpoint.
func (d *driver) native(s *admit.Session, to connect.Target, err error) (link.Conn, link.Hello, error) {
	if err != nil {
		return nil, link.Hello{}, err
	}
	c, err := d.Dialled(s, to)
	return c, s.Peer, err
}

func (d *driver) dialReliable(ctx context.Context, to connect.Target, from netip.Addr) (link.Conn, link.Hello, error) {
	hello := link.Hello{Name: to.Addr.String()}
	if id, ok := d.peers.connected(to.Addr); ok {
		hello.ID = id
		return duplicate(), hello, nil
	}
	c, err := connect.DialTCP(ctx, from, to.Addr)
	if err != nil {
		return nil, hello, err
	}
	answered, err := d.peers.request(ctx, to.Addr)
	if err != nil {
		c.Close()
		return nil, hello, err
	}
	if id, ok := d.peers.connected(to.Addr); ok {
		hello.ID = id
		answered()
		c.Close()
		return duplicate(), hello, nil
	}
	// libfabric names a peer by the source of its connection and the port in its data.
	known, data := d.knownAs(sockaddr.Of(c.LocalAddr()))
	s, err := d.Node.Handshake(ctx, c, to, request(data.Encode()))
	if err == nil && s.Foreign != nil && !from.IsValid() && known != sockaddr.Of(c.LocalAddr()).Addr() && canSend(known, to.Addr.Addr()) {
		answered()
		c.Close()
		return d.dialReliable(ctx, to, known)
	}
	defer answered()
	if err != nil || s.Foreign == nil {
		return d.native(s, to, err)
	}
	data, err = parseData(s.Foreign.Data)
	if err == nil && s.Foreign.Rejected {
		err = errCrossed
	}
	if err != nil {
		c.Close()
		return nil, hello, err
	}
	cfg := Config{Greeting: &wire.Control{Kind: wire.KindWelcome}}
	hello.Identity = s.Peer.Identity
	hello.ID, cfg.Closed, _ = d.peers.add(to.Addr, data.Process, false)
	conn, err := d.gateway(s, hello, cfg)
	return conn, hello, err
}

// knownAs returns the IP and the connection data that add up to the node's name.
func (d *driver) knownAs(source netip.AddrPort) (netip.Addr, connData) {
	host, port, ok := connect.SplitName(d.Node.Name())
	if !ok {
		return netip.Addr{}, ourData(source.Port(), true)
	}
	ip, _ := netip.ParseAddr(host) // invalid for a host name
	return ip, ourData(port, false)
}

// canSend reports whether a connection to one IP may come from another.
func canSend(from, to netip.Addr) bool {
	if !from.IsValid() || from.Is4() != to.Is4() {
		return false
	}
	ours, _ := connect.OnThisHost(from)
	near, _ := connect.OnThisHost(to)
	return ours && (near || !from.IsLoopback())
}

// AcceptForeign makes a link of a request from libfabric, which has had no answer.
func (d *driver) AcceptForeign(s *admit.Session) (link.Conn, error) {
	source := sockaddr.Of(s.Conn.RemoteAddr())
	s.Peer.Purpose = d.Node.Config().Purpose
	if d.Node.Config().Purpose == link.Connected {
		s.Peer.Name, s.Peer.Data = source.String(), s.Foreign.Data
		rand.Read(s.Peer.ID[:])
		return d.gateway(s, s.Peer, Config{})
	}
	data, err := parseData(s.Foreign.Data)
	source = netip.AddrPortFrom(source.Addr(), data.Port)
	cfg, accepted := Config{Greeting: &wire.Control{Kind: wire.KindWelcome}}, false
	if err == nil {
		s.Peer.Name = source.String()
		s.Peer.ID, cfg.Closed, accepted = d.peers.add(source, data.Process, true)
	}
	if !accepted {
		_, _ = s.Conn.Write(admit.Answer(false, s.Foreign.Data))
		s.Conn.Close()
		return nil, err
	}
	_, _ = s.Conn.Write(admit.Answer(true, ourData(data.Port, data.Firewalled).Encode())) // the link meets any error
	return d.gateway(s, s.Peer, cfg)
}

// gateway makes the link to a libfabric peer. It owns the session's Conn.
func (d *driver) gateway(s *admit.Session, peer link.Hello, cfg Config) (link.Conn, error) {
	pipe, err := tcp.NewPipe(s.Conn.(*net.TCPConn), d.Node.Config().PeerTimeout)
	if err != nil {
		if cfg.Closed != nil {
			cfg.Closed()
		}
		return nil, err
	}
	cfg.Pipe, cfg.Swapped = pipe, s.Foreign.Swapped
	cfg.Logger = d.Node.Config().Logger.With(param.ProviderKey, tcp.Name, "peer", peer.Name)
	return New(cfg), nil
}
