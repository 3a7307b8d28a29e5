package weft

import (
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/param"
)

// Config describes an endpoint. The zero value listens on a free port on loopback,
// and talks only to this user's processes on this host.
type Config struct {
	// Address is the host:port to listen on; ":0" is a free port on every
	// interface. Beyond loopback it needs a secret, client certificates in TLS, or
	// Insecure. It may also be a socket file, as in "unix:///run/weft/cache.sock", which
	// reaches this host alone.
	Address string
	// Advertise is the host or host:port that Addr gives out, where that is not
	// the one listened on, as behind NAT.
	Advertise string
	// NoListen makes an endpoint that only connects out. Peers answer it over the
	// connections that it opened.
	NoListen bool
	// SocketDir is a directory that containers or users of one host share, so that they reach
	// each other by shm. The endpoint also listens on a socket there, which has the directory's
	// permissions, and looks there for the peers that it dials. With no Address, Addr is that
	// socket. Peers are admitted as over tcp. Empty means WEFT_SOCKET_DIR, which leaves Addr alone.
	SocketDir string
	// Provider chooses among the paths, in FI_PROVIDER's syntax: "tcp", or "^shm".
	// Empty means that variable, or else the fastest path to each peer.
	Provider string
	// Rails are interfaces or addresses of this host, such as "eth1", "10.0.1.5" or
	// "rxd@eth2". Traffic to another host is striped over them, and survives the
	// loss of any but the last. With no Address, the first is listened on.
	Rails []string

	// Secret is proved by both sides of each connection, and never sent. It has at least
	// 16 bytes, and has tcp encrypt what leaves the host. Empty means WEFT_SECRET, or
	// the file that WEFT_SECRET_FILE names, or else, unless TLS or Insecure is set, the
	// user's own file, which `weft secret` makes.
	Secret []byte
	// Cleartext keeps the proof of the secret and drops the cipher, for a trusted network.
	// Both sides must set it, or WEFT_CLEARTEXT=1.
	Cleartext bool
	// TLS, if set, encrypts what leaves the host. It serves both roles.
	TLS *tls.Config
	// Insecure, or WEFT_INSECURE=1, makes an endpoint with no secret admit anyone, as a
	// listener and as a dialler.
	Insecure bool
	// Admit, if set, is asked about each connection that another endpoint opens, once it
	// has passed the checks above and before its first message. An error refuses it, and
	// the dialler gets the text in an [ErrAuth]. Calls come from many goroutines, with no
	// lock held, and may come before Open returns. A peer with several rails is asked
	// about for each. Admit must return once ctx ends, which is within 10 s or at Close.
	Admit func(ctx context.Context, peer Identity) error
	// Libfabric lets the endpoint also talk to FI_EP_RDM endpoints of libfabric's
	// own tcp provider, with weaker guarantees. It cannot go with Secret or TLS.
	Libfabric bool

	// PeerTimeout is how long a peer may be unreachable. Zero means
	// WEFT_PEER_TIMEOUT, or else 10 s. A peer that is only slow or stopped is not
	// lost while its host answers.
	PeerTimeout time.Duration
	// Budget bounds the bytes held for messages that no receive has asked for yet.
	// Past it, senders wait. Zero means WEFT_BUDGET, or else 64 MiB.
	Budget int64
	// PeerBudget bounds the part of Budget that one peer's messages may hold. Past
	// four fifths of it, that peer's sends wait for their receives. Zero means five
	// eighths of Budget, and more than Budget means all of it.
	PeerBudget int64
	// MaxPeers bounds the peers that are connected at once, whichever side dialled.
	// A dial past it fails with [ErrRefused], which says why. Zero means no bound.
	MaxPeers int
	// Logger takes the endpoint's records. Nil means warnings on standard error.
	Logger *slog.Logger
	// Hooks watch each operation, in FI_HOOK's syntax: "perf,debug", or
	// "trace=FILE". Empty means that variable. They report to Logger.
	Hooks string
}

// Endpoint is a process's place on the fabric. It connects to peers, accepts
// their connections, and holds the memory that they may reach.
type Endpoint endpoint

type endpoint = core.Endpoint

func (e *Endpoint) core() *core.Endpoint { return (*core.Endpoint)(e) }

// Open starts an endpoint.
func Open(cfg Config) (*Endpoint, error) { return cfg.open(false) }

func (cfg Config) open(oneShard bool) (*Endpoint, error) {
	if err := cfg.check(); err != nil {
		return nil, failure("open", nil, err)
	}
	e, err := core.Open(core.Config{Budget: cfg.Budget, PeerBudget: cfg.PeerBudget, Hooks: cfg.Hooks, OneShard: oneShard, Connect: connect.Config{
		Address: cfg.Address, Advertise: cfg.Advertise, NoListen: cfg.NoListen, Provider: cfg.Provider, Rails: cfg.Rails, SocketDir: cfg.SocketDir,
		Secret: cfg.Secret, Cleartext: cfg.Cleartext, TLS: cfg.TLS, Insecure: cfg.Insecure, Admit: cfg.admit(),
		PeerTimeout: cfg.PeerTimeout, Logger: cfg.Logger, Libfabric: cfg.Libfabric, MaxPeers: cfg.MaxPeers,
	}})
	if err == nil {
		(*Endpoint)(e).expose()
	}
	return (*Endpoint)(e), failure("open", nil, err)
}

func (cfg *Config) check() error {
	switch err := param.Check(); {
	case err != nil:
		return invalid("%v", err)
	case cfg.Budget < 0:
		return invalid("Budget is %d, and cannot be negative", cfg.Budget)
	case cfg.PeerBudget < 0:
		return invalid("PeerBudget is %d, and cannot be negative", cfg.PeerBudget)
	case cfg.MaxPeers < 0:
		return invalid("MaxPeers is %d, and cannot be negative", cfg.MaxPeers)
	case cfg.Libfabric && (len(cfg.Secret) > 0 || cfg.TLS != nil):
		return invalid("Libfabric cannot go with Secret or TLS: libfabric's protocol has neither")
	}
	return nil
}

// Addr returns the address by which peers connect to e. It can be dialled even
// when e listens on every interface.
func (e *Endpoint) Addr() string { return e.core().Name() }

// RotateSecret changes the secrets that new connections prove. Two endpoints
// admit each other if they have one in common, so a fleet first accepts the next
// secret, then makes it current, then drops the old. Connections live on.
func (e *Endpoint) RotateSecret(current []byte, accepted ...[]byte) error {
	return failure("rotate secret", nil, e.core().Node().Keys().Rotate(current, accepted...))
}

// Close fails pending calls with [ErrClosed], and closes e's regions to peers.
// It then waits at most PeerTimeout for completed sends to arrive, and returns
// [ErrPeerLost] if some may not have. The memory of an [Endpoint.Alloc] stays
// valid until its own Close.
func (e *Endpoint) Close() error { return failure("close", nil, e.core().Close()) }
