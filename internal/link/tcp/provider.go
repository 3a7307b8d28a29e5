package tcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stripe"
)

// Provider is the link's row of the provider table.
var Provider = connect.Provider{
	Name:    Name,
	Aliases: []string{"tcp;ofi_rxm", "tcp;rxm", "net", "net;ofi_rxm", "sockets", "ofi_rxm", "rxm"},
	Rank:    50, Default: true, TLS: true,
	Open: func(n *connect.Node) (connect.Driver, error) {
		return &Driver{Node: n, accepted: make(map[linkKey]acceptedLink)}, nil
	},
}

// A dialler's Extra is a name that it has chosen for the link. That of a further
// stream is the same name, and a stripe.Direction.
const nameSize = 8

type linkKey struct {
	peer link.ID
	name [nameSize]byte
}

type acceptedLink struct {
	*stripe.Conn
	encrypted bool
}

// Driver makes links, and adds streams to them.
type Driver struct {
	Node *connect.Node

	mu       sync.Mutex
	accepted map[linkKey]acceptedLink
}

// NewRequest asks for a link.
func NewRequest() connect.Request {
	name := make([]byte, nameSize)
	rand.Read(name)
	return connect.Request{Provider: Name, Extra: name}
}

// Dial implements connect.Driver.
func (d *Driver) Dial(ctx context.Context, to connect.Target) (link.Conn, link.Hello, error) {
	s, err := d.Node.DialPort(ctx, to, NewRequest())
	if err != nil {
		return nil, link.Hello{}, err
	}
	c, err := d.Dialled(s, to)
	return c, s.Peer, err
}

var errSuccessor = errors.New("another endpoint has the peer's address")

// Dialled makes a link of the answer to a NewRequest.
func (d *Driver) Dialled(s *admit.Session, to connect.Target) (link.Conn, error) {
	key, encrypted, worthwhile := linkKey{s.Peer.ID, [nameSize]byte(s.Extra)}, s.TLS != nil, worthwhile(s)
	c, err := open(d.Node.Admitted(s, true), newNative)
	if err != nil {
		return nil, err
	}
	to.Answered, to.Hello.Data = nil, nil
	return stripe.New(c, stripe.Config{Worthwhile: worthwhile, Dial: func(ctx context.Context, direction stripe.Direction) (stripe.Stream, error) {
		ctx, cancel := context.WithTimeout(ctx, d.Node.Config().PeerTimeout)
		defer cancel()
		s, err := d.Node.DialPort(ctx, to, connect.Request{Provider: Name, Extra: append(key.name[:], byte(direction))})
		if err != nil {
			return stripe.Stream{}, err
		}
		if s.Peer.ID != key.peer || s.TLS != nil != encrypted {
			s.Conn.Close()
			return stripe.Stream{}, errSuccessor
		}
		return streamOf(s), nil
	}}), nil
}

func streamOf(s *admit.Session) stripe.Stream {
	c := s.Conn.(*net.TCPConn)
	tune(c)
	return stripe.Stream{TCP: c, TLS: s.TLS}
}

// worthwhile returns the test of whether streams are worth a trial. Their goroutines need a
// processor beside the one that polls. On one host no flow is capped, and the two ends share
// the cores, so it takes more of those.
func worthwhile(s *admit.Session) func() bool {
	remote := sockaddr.Of(s.Conn.RemoteAddr()).Addr()
	if remote.IsLoopback() || remote == sockaddr.Of(s.Conn.LocalAddr()).Addr() {
		return func() bool { return runtime.GOMAXPROCS(0) >= 4 }
	}
	return func() bool { return runtime.GOMAXPROCS(0) >= 2 }
}

// joined returns the link that a stream asks to join, if there is one.
func (d *Driver) joined(peer link.ID, extra []byte) (l acceptedLink, ok bool) {
	if len(extra) != nameSize+1 || stripe.Direction(extra[nameSize]) > stripe.ToDialler {
		return l, false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	l, ok = d.accepted[linkKey{peer, [nameSize]byte(extra)}]
	return l, ok
}

// Joins implements connect.Joiner.
func (d *Driver) Joins(peer link.ID, extra []byte) bool {
	_, ok := d.joined(peer, extra)
	return ok
}

// Accept implements connect.Acceptor.
func (d *Driver) Accept(_ context.Context, s *admit.Session) (link.Conn, error) {
	switch l, ok := d.joined(s.Peer.ID, s.Extra); {
	case len(s.Extra) == nameSize:
		return d.acceptLink(s)
	case ok && l.encrypted == (s.TLS != nil):
		l.Join(streamOf(s), stripe.Direction(s.Extra[nameSize]))
		return nil, nil
	case len(s.Extra) == nameSize+1: // its link has just closed, or was a predecessor's
		return nil, s.Conn.Close()
	}
	s.Conn.Close()
	return nil, fmt.Errorf("%w: a bad request for a tcp link: %x", fault.Protocol, s.Extra)
}

func (d *Driver) acceptLink(s *admit.Session) (link.Conn, error) {
	key, worthwhile := linkKey{s.Peer.ID, [nameSize]byte(s.Extra)}, worthwhile(s)
	c, err := open(d.Node.Admitted(s, false), newNative)
	if err != nil {
		return nil, err
	}
	striped := stripe.New(c, stripe.Config{Worthwhile: worthwhile, Closed: func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.accepted, key)
	}})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.accepted[key] = acceptedLink{striped, s.TLS != nil}
	return striped, nil
}

// Close implements connect.Driver. The port is the node's to close.
func (*Driver) Close() error { return nil }
