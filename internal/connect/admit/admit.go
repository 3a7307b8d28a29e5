package admit

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// ErrUnserved says that the acceptor does not serve the provider asked for.
var ErrUnserved = errors.New("provider not served")

// ErrSilent says that a handshake ran out of time, as it does with a process that is stopped.
var ErrSilent = errors.New("connected, but the handshake did not finish")

// MaxExtra bounds Config.Extra.
const MaxExtra = 255

// Config is one side's part in one handshake.
type Config struct {
	Hello    link.Hello
	Instance *Instance // whose ID is the Hello's; nil takes a new one in its place

	Keys      *Keys
	TLS       *tls.Config
	Insecure  bool // without Keys, admit anyone
	Cleartext bool // with Keys, do not encrypt, if the peer agrees
	// Local says that nothing leaves the host. TLS then runs only to check the
	// dialler's certificate, if the acceptor demands one.
	Local bool
	// Foreign, if set, lets the peer be an endpoint of libfabric. A dialler's Data goes
	// with its request.
	Foreign *Foreign

	// The rest of this group is the dialler's.
	Provider string // what the connection is for
	Extra    []byte // that provider's own
	Host     string // checked against the certificate, unless TLS has a ServerName
	// Answered, if set, is called once the acceptor has shown that it is
	// running. An error from it ends the handshake.
	Answered func() error

	// Serves is the acceptor's. It returns why it does not serve a provider.
	Serves func(provider string) error
	// Joins, if set, reports whether a request only adds to a link of that peer's, so that
	// Admit need not be asked.
	Joins func(provider string, peer link.ID, extra []byte) bool
	// LastContext is the highest context that the acceptor has.
	LastContext uint16
	// Admit, if set, is the acceptor's last check. The dialler gets the text of its error.
	Admit func(context.Context, link.Identity) error
}

// Foreign is the opening of an endpoint of libfabric's own tcp provider.
type Foreign struct {
	Data     []byte
	Rejected bool
	Swapped  bool // its byte order is not ours
}

// Session is a connection that has been admitted. Nothing past the handshake
// has been read from it, and it has no deadline.
type Session struct {
	Conn net.Conn  // as it was given
	TLS  *tls.Conn // over stream.Underlay(Conn), or nil

	// Foreign is set if the peer is libfabric. Of the rest, only Peer.Identity is then
	// set, and the peer's request still needs an Answer.
	Foreign *Foreign

	Peer     link.Hello
	Provider string // the dialler's
	Extra    []byte // the dialler's

	// Key is 32 bytes from the TLS session that only the two sides know, or nil without TLS.
	Key []byte
}

// Dial runs the dialler's side on c, until ctx ends. It closes c if it fails.
func Dial(ctx context.Context, c net.Conn, cfg Config) (*Session, error) {
	return run(ctx, c, cfg, dialler)
}

// Accept runs the acceptor's side on c, until ctx ends. It closes c if it fails.
func Accept(ctx context.Context, c net.Conn, cfg Config) (*Session, error) {
	if cfg.Local && !VerifiesClients(cfg.TLS) {
		cfg.TLS = nil
	}
	return run(ctx, c, cfg, acceptor)
}

type handshake struct {
	Session
	ctx     context.Context
	cfg     Config
	role    role
	secrets [][]byte

	identity     link.Identity // the peer's, so far
	identified   bool          // the kernel has been asked
	ownerUnknown bool          // the peer has an address of this host, and the kernel cannot tell whose it is
	terms        terms

	wire       net.Conn // Conn, or TLS once it has started
	transcript []byte   // every byte so far that a proof or a signature covers
}

func run(ctx context.Context, c net.Conn, cfg Config, r role) (*Session, error) {
	if cfg.Instance == nil {
		cfg.Instance = NewInstance()
		cfg.Hello.ID = cfg.Instance.ID
	}
	h := &handshake{Session: Session{Conn: c}, ctx: ctx, cfg: cfg, role: r, secrets: cfg.Keys.load(), wire: c}
	h.identity.UID = link.NoUser
	stop := context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })
	err := h.run()
	if !stop() && (err == nil || broke(err)) {
		err = fmt.Errorf("%w: %w", ErrSilent, context.Cause(ctx))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	session, identity := h.Session, h.identity // copies, so that the rest of h can be freed
	session.Peer.Identity = &identity
	return &session, nil
}

func (h *handshake) run() error {
	open, greet := h.request, h.introduce
	if h.role == acceptor {
		open, greet = h.answer, h.welcome
	}
	if err := open(); err != nil || h.Foreign != nil {
		return err
	}
	if err := h.startTLS(); err != nil {
		return err
	}
	if err := h.prove(); err != nil {
		return err
	}
	return greet()
}

// introduce is the dialler's exchange of hellos.
func (h *handshake) introduce() error {
	if err := h.sendHello(greeting{Hello: h.cfg.Hello, provider: h.cfg.Provider, extra: h.cfg.Extra}); err != nil {
		return err
	}
	peer, err := h.receiveHello()
	h.Peer = link.Hello{ID: peer.ID, Name: peer.Name, Host: peer.Host}
	h.Provider, h.Extra = h.cfg.Provider, h.cfg.Extra
	return err
}

// welcome is the acceptor's exchange of hellos.
func (h *handshake) welcome() error {
	peer, err := h.receiveHello()
	if err == nil {
		h.Peer, h.Provider, h.Extra = peer.Hello, peer.provider, peer.extra
		err = h.wanted()
	}
	if err != nil {
		return h.refuse(err)
	}
	return h.sendHello(greeting{Hello: link.Hello{ID: h.cfg.Hello.ID, Name: h.cfg.Hello.Name, Host: h.cfg.Hello.Host}})
}

var purposes = [...]string{
	link.Reliable:  "reliable (FI_EP_RDM)",
	link.Connected: "connected (FI_EP_MSG)",
	link.Datagram:  "datagram (FI_EP_DGRAM)",
}

// wanted returns why a dialler that has proved itself is still not wanted.
func (h *handshake) wanted() error {
	if theirs, ours := h.Peer.Purpose, h.cfg.Hello.Purpose; theirs != ours {
		return fmt.Errorf("%w: a %s endpoint dialled a %s one", fault.Refused, purposes[theirs], purposes[ours])
	}
	if h.Peer.To > h.cfg.LastContext {
		return fmt.Errorf("%w: the endpoint has no context %d: its last is %d", fault.Refused, h.Peer.To, h.cfg.LastContext)
	}
	if h.cfg.Serves != nil {
		if err := h.cfg.Serves(h.Provider); err != nil {
			return fmt.Errorf("%w: %w", ErrUnserved, err)
		}
	}
	if h.cfg.Joins != nil && h.cfg.Joins(h.Provider, h.Peer.ID, h.Extra) {
		return nil
	}
	return h.ask()
}

// sendHello signs the hello, unless the terms are direct. A process of the same user
// could read the key anyway, and a job on one host is spared the time.
func (h *handshake) sendHello(g greeting) error {
	body, err := g.encode()
	if err != nil {
		return err
	}
	flight := h.message(nil, kindHello, body)
	if !h.terms.direct {
		flight = h.message(flight, kindSignature, h.signature())
	}
	return h.send(flight)
}

func (h *handshake) receiveHello() (greeting, error) {
	body, err := h.receive(kindHello)
	if err != nil {
		return greeting{}, err
	}
	g, err := decodeGreeting(body)
	if err == nil && !h.terms.direct {
		err = h.receiveSignature(g.ID)
	}
	return g, err
}
