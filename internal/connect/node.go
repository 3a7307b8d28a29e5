package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/param"
)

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
	// SocketDir is where containers of one host find each other: see socketdir.go.
	SocketDir  string
	socketFile string // of a unix:// Address
	// Rails are the local ends of the mrail provider, each [provider@]interface or
	// [provider@]IP. Setting them selects it.
	Rails []string
	// DSCP, of 6 bits, takes the place of WEFT_TRAFFIC_CLASS unless it is nil.
	DSCP *uint8

	// These say who gets in, as weft.Config describes.
	Secret    []byte
	TLS       *tls.Config // for both roles
	Insecure  bool
	Cleartext bool
	Admit     func(context.Context, link.Identity) error
	keys      *admit.Keys // Secret, or the one that was found in its place
	// AnyAddress lets a node listen beyond loopback although no other host could get in.
	// libfabric's programs listen on an interface even when all their peers are local.
	AnyAddress bool
	// WarnRefused logs a dial that fails to authenticate. A program on libfabric's API may
	// never read that failure, as when an inject began the dial.
	WarnRefused bool
	// Libfabric lets tcp reach and admit endpoints of libfabric's own tcp
	// provider, unless there is a secret or TLS.
	Libfabric bool

	MaxPeers    int // zero means no bound
	PeerTimeout time.Duration
	Logger      *slog.Logger
	Purpose     link.Purpose
	LastContext uint16 // of a scalable endpoint

	// Accept takes each admitted Conn, not yet started. It is called from many
	// goroutines at once, perhaps before Open has returned.
	Accept func(link.Conn, link.Hello)
}

// Node is one endpoint's presence on all of its providers.
type Node struct {
	cfg      Config
	instance *admit.Instance
	name     string
	bound    netip.AddrPort
	port     *net.TCPListener            // held whatever the providers, so that the name is the node's alone
	extra    map[netip.Addr]net.Listener // the same port on further addresses
	paths    []path
	serving
	fellBack sync.Once // warns of the first peer on this host that shm did not reach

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

// Open reserves the node's port and starts its providers. What cfg leaves unset
// comes from the environment.
func Open(cfg Config) (*Node, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	providers, err := cfg.selectProviders()
	if err != nil {
		return nil, err
	}
	ip, ports, err := cfg.listenOn()
	if err != nil {
		return nil, err
	}
	for _, port := range ports {
		n := &Node{cfg: cfg, extra: make(map[netip.Addr]net.Listener), opened: make(chan struct{})}
		n.instance = admit.NewInstance()
		n.ctx, n.cancel = context.WithCancel(context.Background())
		n.listening, n.stopListening = context.WithCancel(n.ctx)
		if err = n.open(netip.AddrPortFrom(ip, port), providers); err == nil {
			close(n.opened)
			return n, nil
		}
		n.Close()
		if !errors.Is(err, errInUse) {
			return nil, NameLimit(err)
		}
	}
	if len(ports) > 1 && ports[0] != 0 {
		err = fmt.Errorf("no port from %s to %s is free: %w", param.PortLow.Name(), param.PortHigh.Name(), err)
	}
	return nil, err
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
	case cfg.Cleartext && cfg.TLS != nil:
		return fmt.Errorf("%w: Cleartext cannot go with TLS, which always encrypts", fault.Invalid)
	}
	cfg.PeerTimeout = cmp.Or(cfg.PeerTimeout, param.PeerTimeout.Get())
	cfg.Provider = cmp.Or(cfg.Provider, param.Provider.Get())
	cfg.Logger = param.Logger(cfg.Logger)
	if cfg.Accept == nil {
		cfg.Accept = func(c link.Conn, _ link.Hello) { c.Close() }
	}
	cfg.Insecure = cfg.Insecure || param.Insecure.Get()
	cfg.Cleartext = cfg.Cleartext || param.Cleartext.Get()
	// The user's file is there for every program, so it yields to a program's own choice.
	err := cfg.chooseSocketFile()
	if err != nil {
		return err
	}
	cfg.keys, err = admit.FindKeys(cfg.Secret, !cfg.Insecure && cfg.TLS == nil)
	return NameLimit(err)
}

func (n *Node) open(at netip.AddrPort, providers []Provider) error {
	if n.cfg.NoListen {
		n.name = InstanceName(n.instance.ID)
	} else if err := n.listen(at); err != nil {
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
	if n.cfg.socketFile != "" && !slices.ContainsFunc(n.paths, isLocal) {
		return errNoLocalProvider
	}
	n.servePort()
	return nil
}

// ID returns the node's incarnation.
func (n *Node) ID() link.ID { return n.instance.ID }

// Name returns the address that the node gives out: "ip:port", the advertised
// address, or a name for which Unlisted holds.
func (n *Node) Name() string { return n.name }

// Bound returns the address that the node listens on, which may be a wildcard.
// It is invalid if the node does not listen.
func (n *Node) Bound() netip.AddrPort { return n.bound }

// Config returns the node's Config, with its defaults filled in.
func (n *Node) Config() Config { return n.cfg }

// Keys returns the node's secrets, which may be rotated.
func (n *Node) Keys() *admit.Keys { return n.cfg.keys }

// Driver returns the node's Driver of that provider, or nil if it has none.
func (n *Node) Driver(provider string) Driver {
	for _, p := range n.paths {
		if p.Name == provider {
			return p.Driver
		}
	}
	return nil
}

// HasFallback reports whether the node has more than one provider.
func (n *Node) HasFallback() bool { return len(n.paths) > 1 }

func (n *Node) warnRefused(addr string, err error) {
	if n.cfg.WarnRefused && errors.Is(err, fault.Auth) {
		n.refusals.log(n.cfg.Logger, slog.LevelWarn, "a dial was refused", param.SubsystemKey, "ep_ctrl", "peer", addr, "error", err)
	}
}

// deliver hands an accepted Conn to Config.Accept, or closes it if the node is
// closed.
func (n *Node) deliver(c link.Conn, peer link.Hello) {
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
		errs = append(errs, n.StopListening())
		n.work.Wait()
	})
	return errors.Join(errs...)
}
