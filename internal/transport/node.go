// Package transport turns addresses into admitted links. It owns an endpoint's
// port and name, chooses the provider for each peer, and enforces who gets in.
package transport

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/internal/admit"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// DefaultPeerTimeout stands in for a zero Config.PeerTimeout.
const DefaultPeerTimeout = 10 * time.Second

// Config describes a Node.
type Config struct {
	// Address is the host:port to listen on. Empty means loopback, ":port" means
	// every interface, and no port or port 0 means a free one.
	Address string
	// Advertise is the host:port to give out in place of the one listened on.
	// Without a port, it takes the listener's.
	Advertise string
	Provider  string // FI_PROVIDER's syntax
	NoListen  bool

	Keys     *admit.Keys
	TLS      *tls.Config // for both roles
	Insecure bool        // listen beyond loopback with no proof asked of peers

	PeerTimeout time.Duration
	Logger      *slog.Logger
	Purpose     link.Purpose

	// Accept takes each admitted Conn, not yet started. It is called from many
	// goroutines at once, perhaps before Open has returned.
	Accept func(link.Conn, link.Hello)
}

// Node is one endpoint's presence on all of its providers.
type Node struct {
	cfg   Config
	id    link.ID
	name  string
	bound netip.AddrPort
	port  *net.TCPListener // held whatever the providers, so that the name is the node's alone
	paths []path
	gate  admit.Gate

	opened chan struct{}   // closed once every provider listens
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	mu     sync.Mutex // orders work.Add before Close's Wait
	work   sync.WaitGroup
	closer sync.Once
}

// path is a provider that is open.
type path struct {
	Provider
	Driver
}

// Open reserves the node's port and starts its providers.
func Open(cfg Config) (*Node, error) {
	providers, err := Select(cfg.Provider)
	if err != nil {
		return nil, err
	}
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	const tries = 16 // to find a port that is free for every provider
	for try := 1; ; try++ {
		n := &Node{cfg: cfg, opened: make(chan struct{})}
		rand.Read(n.id[:])
		n.ctx, n.cancel = context.WithCancel(context.Background())
		err := n.open(providers)
		if err == nil {
			close(n.opened)
			return n, nil
		}
		n.Close()
		if a, _ := parseAddress(cfg.Address); a.port != 0 || try == tries || !errors.Is(err, syscall.EADDRINUSE) {
			return nil, NameLimit(err)
		}
	}
}

// complete checks cfg and fills in its defaults.
func (cfg *Config) complete() error {
	switch {
	case cfg.PeerTimeout < 0:
		return fmt.Errorf("%w: PeerTimeout %v is negative", fault.Invalid, cfg.PeerTimeout)
	case cfg.NoListen && (cfg.Address != "" || cfg.Advertise != ""):
		return fmt.Errorf("%w: an endpoint that does not listen takes no address", fault.Invalid)
	case !cfg.NoListen && cfg.TLS != nil && len(cfg.TLS.Certificates) == 0 && cfg.TLS.GetCertificate == nil && cfg.TLS.GetConfigForClient == nil:
		return fmt.Errorf("%w: an endpoint that listens with TLS needs a certificate", fault.Invalid)
	}
	if cfg.PeerTimeout == 0 {
		cfg.PeerTimeout = DefaultPeerTimeout
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	if cfg.Accept == nil {
		cfg.Accept = func(c link.Conn, _ link.Hello) { c.Close() }
	}
	return nil
}

func (n *Node) open(providers []Provider) error {
	if n.cfg.NoListen {
		n.name = unlistedName(n.id)
	} else if err := n.listen(); err != nil {
		return err
	}
	for _, p := range providers {
		if n.cfg.TLS != nil && !p.TLS && !p.Local && !n.cfg.NoListen && !n.bound.Addr().IsLoopback() {
			n.cfg.Logger.Info("provider left out: it cannot encrypt", "provider", p.Name)
			continue
		}
		d, err := p.Open(n)
		if errors.Is(err, ErrUnsuited) && len(providers) > 1 {
			n.cfg.Logger.Warn("provider left out", "provider", p.Name, "why", err)
			continue
		}
		if err != nil {
			return fmt.Errorf("provider %s: %w", p.Name, err)
		}
		n.paths = append(n.paths, path{p, d})
	}
	if len(n.paths) == 0 {
		return fmt.Errorf("%w: no provider of %q can serve %s (with TLS set, only one that encrypts may leave the host)", fault.Invalid, n.cfg.Provider, n.name)
	}
	n.servePort()
	return nil
}

// listen binds the port and settles the node's name.
func (n *Node) listen() error {
	at, err := n.listenAddr()
	if err != nil {
		return err
	}
	if !at.Addr().IsLoopback() && !n.cfg.Insecure && n.cfg.Keys.Empty() && !admit.VerifiesClients(n.cfg.TLS) {
		return fmt.Errorf("%w: listening on %s, beyond loopback, needs a secret, TLS with verified client certificates, or Insecure", fault.Invalid, at)
	}
	network := "tcp"
	if at.Addr().Is4() {
		network = "tcp4"
	}
	n.port, err = net.ListenTCP(network, net.TCPAddrFromAddrPort(at))
	if errors.Is(err, syscall.EADDRNOTAVAIL) && n.cfg.Address == "" { // a host with IPv6 alone
		at = netip.AddrPortFrom(netip.IPv6Loopback(), 0)
		if port, err6 := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at)); err6 == nil {
			n.port, err = port, nil
		}
	}
	if err != nil {
		return err
	}
	got := n.port.Addr().(*net.TCPAddr).AddrPort()
	ip := at.Addr()
	if ip.IsUnspecified() {
		ip = got.Addr().Unmap() // 0.0.0.0 in place of [::] on a host with no IPv6
	}
	n.bound = netip.AddrPortFrom(ip, got.Port())
	n.name, err = n.advertised()
	return err
}

func (n *Node) listenAddr() (netip.AddrPort, error) {
	a, err := parseAddress(n.cfg.Address)
	switch {
	case err != nil:
		return netip.AddrPort{}, err
	case a.host == "" && !strings.Contains(n.cfg.Address, ":"):
		return netip.AddrPortFrom(loopbackFor(netip.IPv4Unspecified()), 0), nil
	case a.host == "":
		return netip.AddrPortFrom(netip.IPv6Unspecified(), a.port), nil
	}
	ctx, cancel := context.WithTimeout(n.ctx, n.cfg.PeerTimeout)
	defer cancel()
	ips, err := a.resolve(ctx)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("listen on %s: %w", a, err)
	}
	return netip.AddrPortFrom(ips[0], a.port), nil
}

func (n *Node) advertised() (string, error) {
	a, err := parseAddress(n.cfg.Advertise)
	if err != nil {
		return "", err
	}
	if a.ip.IsUnspecified() {
		return "", fmt.Errorf("%w: nobody could dial the advertised address %q", fault.Invalid, n.cfg.Advertise)
	}
	if a.port == 0 {
		a.port = n.bound.Port()
	}
	if a.host == "" {
		ip, err := reachable(n.bound.Addr())
		if err != nil {
			return "", fmt.Errorf("choosing an interface: %w", err)
		}
		a.host = ip.String()
	}
	return a.String(), nil
}

// ID returns the node's incarnation.
func (n *Node) ID() link.ID { return n.id }

// Name returns the address that the node gives out: "ip:port", the advertised
// address, or a name for which Unlisted holds.
func (n *Node) Name() string { return n.name }

// Bound returns the address that the node listens on, which may be a wildcard.
// It is invalid if the node does not listen.
func (n *Node) Bound() netip.AddrPort { return n.bound }

// Config returns the node's Config, with its defaults filled in.
func (n *Node) Config() Config { return n.cfg }

// Deliver hands an accepted Conn to Config.Accept, or closes it if the node is
// closed.
func (n *Node) Deliver(c link.Conn, peer link.Hello) {
	if !n.enter() {
		c.Close()
		return
	}
	defer n.work.Done()
	n.cfg.Accept(c, peer)
}

// enter counts a piece of work that Close waits for, unless it is too late.
func (n *Node) enter() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	n.work.Add(1)
	return true
}

// Close frees the port and fails the dials in progress with fault.Closed. It
// waits for calls of Accept to return, so its caller must not hold a lock that
// Accept takes. Conns that were handed out live on.
func (n *Node) Close() error {
	var errs []error
	n.closer.Do(func() {
		n.mu.Lock()
		n.cancel()
		n.mu.Unlock()
		for _, p := range n.paths {
			errs = append(errs, p.Close())
		}
		if n.port != nil { // last: whoever gets the port next finds the rest free
			errs = append(errs, n.port.Close())
		}
		n.work.Wait()
	})
	return errors.Join(errs...)
}
