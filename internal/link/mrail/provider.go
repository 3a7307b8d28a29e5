package mrail

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/rxd"
	"github.com/weft/weft/internal/link/tcp"
	"github.com/weft/weft/internal/param"
)

// Provider is the link's row of the provider table.
var Provider = connect.Provider{
	Name: Name, Aliases: []string{"mrail", "tcp;ofi_mrail"}, Rank: 70, TLS: true, Preferred: true,
	Configure: configure, Open: openDriver,
}

// configure lets Config.Rails ask for the provider, and has a node with no address
// give out that of its first rail.
func configure(cfg *connect.Config, selected bool) (bool, error) {
	if !selected && len(cfg.Rails) == 0 {
		return false, nil
	}
	if f, _ := connect.ParseFilter(cfg.Provider); !selected && len(f.Names) > 0 {
		return false, fmt.Errorf("%w: rails are given, but provider %q does not name %s", fault.Invalid, cfg.Provider, Name)
	}
	ends, err := localEnds(cfg.Rails)
	if len(ends) > 0 && cfg.Address == "" && !cfg.NoListen {
		cfg.Address = netip.AddrPortFrom(ends[0].ip, 0).String()
	}
	return true, err
}

// A link over rails begins with a connection that carries no data: the dialler
// gives the link a random name, and the listener answers with its rails. Each
// rail is then admitted like any connection, and names the link that it joins.
//
//	Extra   link [16] | kind u8, 0 to begin a link | slot u8, or to begin 1 if the dialler has rails over RDMA
//	answer  to a beginning, the rails; to a rail, 1 if the link exists and else 0
type linkName [16]byte

const railExtraLen = len(linkName{}) + 2

// errForgotten is the listener's word that it no longer has the link, as when a
// first rail broke before the dialler had it. No other route will do better.
var errForgotten = fmt.Errorf("%w, or has given up the link", ErrGone)

type driver struct {
	node     *connect.Node
	ends     []railEnd
	adapters func() (Adapters, error)

	mu    sync.Mutex
	links map[linkKey]*Conn
}

// linkKey finds one end of a link. A node that dials itself has both.
type linkKey struct {
	name    linkName
	peer    link.ID
	dialled bool
}

func openDriver(n *connect.Node) (connect.Driver, error) {
	ends, err := localEnds(n.Config().Rails)
	if err != nil {
		return nil, err
	}
	for _, end := range ends {
		if err := n.ListenOn(end.ip); err != nil {
			return nil, err
		}
	}
	adapters := sync.OnceValues(func() (Adapters, error) { return openAdapters(n.Config()) })
	return &driver{node: n, ends: ends, adapters: adapters, links: map[linkKey]*Conn{}}, nil
}

func (*driver) Close() error { return nil }

// newLink makes one end of a link, which rails can join until it is closed.
func (d *driver) newLink(key linkKey, peer string, cfg Config) (*Conn, error) {
	cfg.Timeout = d.node.Config().PeerTimeout
	cfg.Closed = func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.links, key)
	}
	cfg.Changed = func(rail Stats, err error) {
		attrs := []any{param.ProviderKey, Name, "peer", peer, "local", rail.Local, "remote", rail.Remote}
		if err != nil {
			d.node.Config().Logger.Info("rail failed", append(attrs, slog.Any("error", err))...)
		} else if rail.Failures > 0 {
			d.node.Config().Logger.Info("rail is back", attrs...)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.links[key] != nil {
		return nil, fmt.Errorf("%w: a second link over rails with the same name", fault.Protocol)
	}
	c, err := New(cfg)
	if err == nil {
		d.links[key] = c
	}
	return c, err
}

func (d *driver) Dial(ctx context.Context, to connect.Target) (link.Conn, link.Hello, error) {
	key := linkKey{dialled: true}
	rand.Read(key.name[:])
	direct, extra := slices.ContainsFunc(d.ends, overAdapter), append(key.name[:], 0, 0)
	if direct {
		extra[railExtraLen-1] = 1
	}
	s, err := d.node.DialPort(ctx, to, connect.Request{Provider: Name, Extra: extra})
	if err != nil {
		return nil, link.Hello{}, err
	}
	defer s.Conn.Close()
	key.peer = s.Peer.ID
	list, err := readSession(ctx, s, 1)
	if err == nil {
		list, err = readSession(ctx, s, int(list[0])*railEndLen)
	}
	if err != nil {
		return nil, link.Hello{}, fmt.Errorf("reading the peer's rails: %w", err)
	}
	sameHost, _ := connect.OnThisHost(to.Addr.Addr())
	remote := decodeRails(list, sameHost)
	if slices.ContainsFunc(remote, overAdapter) {
		if _, err := d.adapters(); err == nil {
			direct = true
		} else {
			remote = slices.DeleteFunc(remote, overAdapter)
		}
	}
	if len(remote) == 0 {
		remote = []railEnd{{ip: to.Addr.Addr()}}
	}

	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	var cfg Config
	for slot, pair := range pairRails(d.ends, remote) {
		target := connect.Target{Addr: netip.AddrPortFrom(pair.to, to.Addr.Port()), Host: to.Host, Hello: to.Hello}
		route := Route{Provider: railKinds[pair.kind], Remote: pair.to.String()}
		if pair.from.IsValid() {
			route.Local = pair.from.String()
		}
		route.Dial = func(ctx context.Context) (Rail, error) {
			r, err := d.dialRail(ctx, key, target, pair, slot)
			if fault.OutOfFiles(err) || errors.Is(err, errForgotten) {
				giveUp(err)
			}
			return r, err
		}
		cfg.Routes = append(cfg.Routes, route)
	}
	c, err := d.newLink(key, s.Peer.Name, cfg)
	if err != nil {
		return nil, link.Hello{}, err
	}
	if err := c.Wait(waiting); err != nil {
		c.Close()
		return nil, link.Hello{}, err
	}
	if direct {
		return c.Direct(), s.Peer, nil
	}
	return c, s.Peer, nil
}

func (d *driver) dialRail(ctx context.Context, key linkKey, to connect.Target, pair railPair, slot int) (Rail, error) {
	connecting, cancel := context.WithTimeout(ctx, attempt)
	c, err := connect.DialTCP(connecting, pair.from, to.Addr)
	cancel()
	var s *admit.Session
	if err == nil {
		s, err = d.node.Handshake(ctx, c, to, connect.Request{Provider: Name, Extra: append(key.name[:], byte(pair.kind), byte(slot))})
	}
	if errors.Is(err, connect.ErrAbsent) || errors.Is(err, connect.ErrUnsuited) {
		err = fmt.Errorf("%w: %w", ErrGone, err)
	}
	if err != nil {
		return Rail{}, err
	}
	known, err := readSession(ctx, s, 1)
	if err == nil && (known[0] != 1 || s.Peer.ID != key.peer) {
		err = errForgotten
	}
	if err != nil {
		s.Conn.Close()
		return Rail{}, err
	}
	return d.makeRail(ctx, s, pair.kind, slot, true)
}

func (d *driver) makeRail(ctx context.Context, s *admit.Session, kind railKind, slot int, dialler bool) (r Rail, err error) {
	r = Rail{Slot: slot, Provider: railKinds[kind], Local: sockaddr.Of(s.Conn.LocalAddr()).Addr().String(), Remote: sockaddr.Of(s.Conn.RemoteAddr()).Addr().String()}
	setUp := tcp.Connect
	switch kind {
	case rxdKind:
		setUp = connect.WithChannel(rxd.Connect)
	case verbsKind:
		adapters, err := d.adapters()
		if err != nil {
			s.Conn.Close()
			return r, err
		}
		setUp = adapters.SetUp
	}
	r.Conn, err = setUp(ctx, d.node.Admitted(s, dialler))
	return r, err
}

func (d *driver) Accept(ctx context.Context, s *admit.Session) (link.Conn, error) {
	if len(s.Extra) < railExtraLen || int(s.Extra[16]) >= len(railKinds) || s.Extra[17] > MaxRails {
		s.Conn.Close()
		return nil, fmt.Errorf("%w: a bad request for a rail: %x", fault.Protocol, s.Extra)
	}
	kind, slot := railKind(s.Extra[16]), int(s.Extra[17])
	key := linkKey{name: linkName(s.Extra), peer: s.Peer.ID, dialled: slot == MaxRails}
	if kind == anyKind {
		return d.begin(ctx, key, s)
	}
	d.mu.Lock()
	c := d.links[key]
	d.mu.Unlock()
	if c == nil {
		_, _ = wireOf(s).Write([]byte{0})
		return nil, s.Conn.Close()
	}
	_, _ = wireOf(s).Write([]byte{1}) // the rail meets any error
	if r, err := d.makeRail(ctx, s, kind, slot, false); err == nil {
		c.Join(r)
	} else { // as when the link closes before all of its rails are up
		d.node.Config().Logger.Info("rail did not join", param.ProviderKey, Name, "peer", s.Peer.Name, "error", connect.NameLimit(err))
	}
	return nil, nil
}

// begin makes the listener's end of a link, and waits for its first rail.
func (d *driver) begin(ctx context.Context, key linkKey, s *admit.Session) (link.Conn, error) {
	var cfg Config
	if host, port, ok := connect.SplitName(s.Peer.Name); ok {
		// To the host that has proved itself, whatever address it gives out.
		back := connect.Target{Addr: netip.AddrPortFrom(sockaddr.Of(s.Conn.RemoteAddr()).Addr(), port), Host: host, Hello: d.node.AsListener().Hello}
		cfg.DialBack = func(ctx context.Context) (Rail, error) {
			return d.dialRail(ctx, key, back, railPair{kind: tcpKind}, MaxRails)
		}
	}
	c, err := d.newLink(key, s.Peer.Name, cfg)
	if err != nil {
		s.Conn.Close()
		return nil, err
	}
	_, err = wireOf(s).Write(encodeRails(d.ends))
	s.Conn.Close() // the first rail may need its descriptor
	if err == nil {
		err = c.Wait(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	if s.Extra[railExtraLen-1] != 0 || slices.ContainsFunc(d.ends, overAdapter) {
		return c.Direct(), nil
	}
	return c, nil
}

func wireOf(s *admit.Session) net.Conn {
	if s.TLS != nil {
		return s.TLS
	}
	return s.Conn
}

// readSession reads exactly n bytes, unless ctx ends first.
func readSession(ctx context.Context, s *admit.Session, n int) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { _ = s.Conn.SetDeadline(time.Unix(1, 0)) })
	b := make([]byte, n)
	_, err := io.ReadFull(wireOf(s), b)
	if !stop() {
		err = context.Cause(ctx)
	}
	return b, err
}
