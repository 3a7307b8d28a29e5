package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/connect/forkmark"
	"github.com/weft/weft/internal/connect/tcpport"
	"github.com/weft/weft/internal/link"
)

// Every provider that leaves the host admits its peers on the node's one TCP port,
// so that an endpoint has one address and one rule for who gets in. The dialler's
// hello names the provider that the connection is for.

// Acceptor is a Driver whose peers are admitted on the node's TCP port.
type Acceptor interface {
	// Accept makes a link of a session that asked for this provider, within ctx. It
	// owns the session's Conn, a *net.TCPConn, even if it fails. It returns neither
	// a link nor an error if the session joins an existing link.
	Accept(context.Context, *admit.Session) (link.Conn, error)
}

// Joiner is an Acceptor whose links take further connections. Config.Admit is not asked about
// those, since their peer has been admitted.
type Joiner interface {
	// Joins reports whether a request is for a link that is open to that peer.
	Joins(peer link.ID, extra []byte) bool
}

// ForeignAcceptor is a Driver that also takes endpoints of libfabric's own tcp
// provider, whose requests name no provider.
type ForeignAcceptor interface {
	// AcceptForeign is Accept for a session that has Foreign set. It fills in Peer.
	AcceptForeign(*admit.Session) (link.Conn, error)
}

// PortDriver is the whole Driver of a provider that makes one link of each admitted
// connection.
type PortDriver struct {
	Node     *Node
	Provider string
	SetUp    SetUp
}

// SetUp makes a link of an admitted connection, which it owns even if it fails. It runs
// at both ends.
type SetUp func(context.Context, control.Config) (link.Conn, error)

// WithChannel returns the SetUp of a link that has a path of its own, and keeps the
// connection as its control channel. setUp owns the channel only if it succeeds.
func WithChannel(setUp func(context.Context, *control.Channel) (link.Conn, error)) SetUp {
	return func(ctx context.Context, cfg control.Config) (link.Conn, error) {
		ch, err := control.Open(cfg)
		if err != nil {
			return nil, err
		}
		c, err := setUp(ctx, ch)
		if err != nil {
			ch.Close()
		}
		return c, err
	}
}

// Dial implements Driver.
func (d PortDriver) Dial(ctx context.Context, to Target) (link.Conn, link.Hello, error) {
	s, err := d.Node.DialPort(ctx, to, Request{Provider: d.Provider})
	if err != nil {
		return nil, link.Hello{}, err
	}
	c, err := d.SetUp(ctx, d.Node.Admitted(s, true))
	return c, s.Peer, err
}

// Accept implements Acceptor.
func (d PortDriver) Accept(ctx context.Context, s *admit.Session) (link.Conn, error) {
	return d.SetUp(ctx, d.Node.Admitted(s, false))
}

// Close implements Driver. The port is the node's to close.
func (PortDriver) Close() error { return nil }

// Admitted describes this end of a session on a TCP port.
func (n *Node) Admitted(s *admit.Session, dialler bool) control.Config {
	return control.Config{Conn: s.Conn.(*net.TCPConn), TLS: s.TLS, Key: s.Key, Dialler: dialler, Timeout: n.cfg.PeerTimeout}
}

// Request asks for admission on a peer's TCP port.
type Request struct {
	Provider string         // whose Acceptor gets the session
	Extra    []byte         // for that Acceptor, at most admit.MaxExtra bytes
	Foreign  *admit.Foreign // set if the peer may be libfabric
}

// DialPort is DialTCP and then Handshake.
func (n *Node) DialPort(ctx context.Context, to Target, r Request) (*admit.Session, error) {
	c, err := DialTCP(ctx, netip.Addr{}, to.Addr)
	if err != nil {
		return nil, err
	}
	return n.Handshake(ctx, c, to, r)
}

// DialTCP opens a TCP connection. from may be invalid. Its errors suit Driver.Dial.
func DialTCP(ctx context.Context, from netip.Addr, to netip.AddrPort) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, c syscall.RawConn) error {
		forkmark.Raw(c) // a dial may take seconds
		return tcpport.Share(c)
	}}
	c, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(from, 0), to)
	if errors.Is(err, errNoListener) {
		err = fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	return c, err
}

// Handshake asks for admission on c, with TLS if the node has it, and closes c if
// that fails. Its errors suit Driver.Dial.
func (n *Node) Handshake(ctx context.Context, c *net.TCPConn, to Target, r Request) (*admit.Session, error) {
	cfg := n.AsDialler(to, r.Provider)
	cfg.Extra, cfg.Foreign = r.Extra, r.Foreign
	s, err := admit.Dial(ctx, c, cfg)
	if errors.Is(err, admit.ErrUnserved) {
		err = fmt.Errorf("%w: %w", ErrUnsuited, err)
	}
	return s, err
}

// ListenOn opens the node's port on a further address of this host, unless it is
// open there already or the node does not listen. Only Provider.Open may call it.
func (n *Node) ListenOn(ip netip.Addr) error {
	bound := n.bound.Addr()
	if n.cfg.NoListen || ip == bound || bound.IsUnspecified() && (bound.Is6() || ip.Is4()) || n.extra[ip] != nil {
		return nil
	}
	if err := n.cfg.mayListen(ip, ip.String()); err != nil {
		return err
	}
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, n.bound.Port())))
	if err == nil {
		n.extra[ip] = l
	}
	return err
}

// servePort answers on the port even if no provider takes its connections, so
// that a dialler learns which providers would do.
func (n *Node) servePort() {
	if n.port == nil {
		return
	}
	cfg := n.AsListener()
	acceptors := make(map[string]Acceptor)
	var foreign ForeignAcceptor
	var names []string
	for _, p := range n.paths {
		names = append(names, p.Name)
		acceptors[p.Name], _ = p.Driver.(Acceptor)
		if f, ok := p.Driver.(ForeignAcceptor); ok {
			foreign, cfg.Foreign = f, new(admit.Foreign)
		}
	}
	cfg.Serves = func(provider string) error {
		if acceptors[provider] == nil {
			return fmt.Errorf("the listener has only %s", strings.Join(names, ", "))
		}
		return nil
	}
	cfg.Joins = func(provider string, peer link.ID, extra []byte) bool {
		joiner, ok := acceptors[provider].(Joiner)
		return ok && joiner.Joins(peer, extra)
	}
	h := Handler{
		Describe: func(c net.Conn) string { return c.RemoteAddr().String() },
		Admit:    func(ctx context.Context, c net.Conn) (*admit.Session, error) { return admit.Accept(ctx, c, cfg) },
		SetUp: func(ctx context.Context, s *admit.Session) (link.Conn, error) {
			if s.Foreign != nil {
				return foreign.AcceptForeign(s)
			}
			return acceptors[s.Provider].Accept(ctx, s)
		},
	}
	n.serve(n.port, h)
	for _, l := range n.extra {
		n.serve(l, h)
	}
}
