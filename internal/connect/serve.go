package connect

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/forkmark"
	"github.com/weft/weft/internal/connect/tcpport"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/param"
)

// maxHandshake bounds how long a stranger holds a connection, however long the
// PeerTimeout.
const maxHandshake = 10 * time.Second

// Handler turns the connections of one listener into links. Admit and SetUp close
// the connection if they fail.
type Handler struct {
	Admit    func(context.Context, net.Conn) (*admit.Session, error)
	SetUp    func(context.Context, *admit.Session) (link.Conn, error)
	Describe func(net.Conn) string // names the dialler, for the log
}

// serving is the part of a Node that takes connections.
type serving struct {
	gate          admit.Gate
	listeners     []net.Listener  // the providers' own
	listening     context.Context // ends at StopListening or Close
	stopListening context.CancelFunc
	stopper       sync.Once

	// Each kind of warning has its own limit, so that a flood of one hides no other.
	refusals, exhaustion, fullness, sameNames logLimit
}

// Serve takes over a provider's listener, and admits its connections from when the
// node has opened. Their links go to Config.Accept. Only Provider.Open may call it.
func (n *Node) Serve(l net.Listener, h Handler) {
	n.listeners = append(n.listeners, l)
	n.serve(l, h)
}

func (n *Node) serve(l net.Listener, h Handler) {
	forkmark.Socket(l)
	n.work.Go(func() {
		select {
		case <-n.opened:
		case <-n.listening.Done():
			return
		}
		for pause := time.Duration(0); ; {
			c, err := l.Accept()
			if err == nil {
				forkmark.Socket(c)
				pause = 0
				ctx, leave := n.gate.Enter(n.listening)
				n.work.Go(func() { n.handle(ctx, leave, c, h) })
				continue
			}
			if n.listening.Err() != nil {
				return
			}
			// The connection stays in the kernel's backlog, and its dialler waits.
			n.WarnOutOfFiles(err)
			n.gate.Shed()
			pause = min(max(2*pause, firstPause), lastPause)
			select {
			case <-time.After(pause):
			case <-n.listening.Done():
			}
		}
	})
}

func (n *Node) handle(ctx context.Context, leave func(), c net.Conn, h Handler) {
	ctx, cancel := context.WithTimeout(ctx, min(n.cfg.PeerTimeout, maxHandshake))
	from := h.Describe(c)
	s, err := h.Admit(ctx, c)
	cancel()
	leave()
	var conn link.Conn
	if err == nil {
		conn, err = n.setUp(s, h)
	}
	if conn != nil {
		n.explain(&s.Peer, s.Provider, nil)
		n.deliver(conn, s.Peer)
	}
	if err == nil || n.listening.Err() != nil {
		return
	}
	const message = "turned a connection away"
	attrs := []any{param.SubsystemKey, "ep_ctrl", "from", from, "error", NameLimit(err)}
	switch {
	case fault.OutOfFiles(err):
		n.exhaustion.log(n.cfg.Logger, slog.LevelError, message, attrs...)
	case errors.Is(err, fault.Auth) || errors.Is(err, fault.Refused) || s != nil && !HungUp(err):
		n.refusals.log(n.cfg.Logger, slog.LevelWarn, message, attrs...)
	default: // port scans, and diallers that went another way
		n.cfg.Logger.Debug(message, attrs...)
	}
}

// setUp makes the link of a peer that has been admitted. A fabric can take longer over
// that than a stranger may hold a connection, so it gets the whole PeerTimeout, and no
// newcomer evicts it. Nor does StopListening: a dialler on a path of datagrams would not notice.
func (n *Node) setUp(s *admit.Session, h Handler) (link.Conn, error) {
	ctx, cancel := context.WithTimeout(n.ctx, n.cfg.PeerTimeout)
	defer cancel()
	return h.SetUp(ctx, s)
}

// WarnFull logs that a peer was refused because of MaxPeers.
func (n *Node) WarnFull(peer string) {
	n.fullness.log(n.cfg.Logger, slog.LevelWarn, "refused a peer: the endpoint has as many as MaxPeers allows",
		param.SubsystemKey, "ep_ctrl", "peer", peer, "MaxPeers", n.cfg.MaxPeers)
}

// WarnOutOfFiles logs that a connection could not be taken, most likely for want of a descriptor.
func (n *Node) WarnOutOfFiles(err error) {
	n.exhaustion.log(n.cfg.Logger, slog.LevelError, "cannot accept connections", "error", NameLimit(err))
}

// WarnSameName logs that a peer states an address which another holds, or states too.
func (n *Node) WarnSameName(peer link.Hello) {
	n.sameNames.log(n.cfg.Logger, slog.LevelWarn, "two peers state one address, so the later goes by its instance name, which FI_SOURCE_ERR reports",
		param.SubsystemKey, "av", "address", peer.Name, "instance", InstanceName(peer.ID))
}

// StopListening frees the node's address on every provider, and drops the handshakes in
// progress. The node can still dial, and Conns that were handed out live on.
func (n *Node) StopListening() error {
	var errs []error
	n.stopper.Do(func() {
		n.stopListening()
		for _, l := range slices.AppendSeq(n.listeners, maps.Values(n.extra)) {
			errs = append(errs, tcpport.Release(l))
		}
		if n.port != nil { // last: whoever gets the port next finds the rest free
			errs = append(errs, tcpport.Release(n.port))
		}
	})
	return errors.Join(errs...)
}

// Vacated reports whether the node has given up an address, which may now be another's.
func (n *Node) Vacated() bool { return n.port != nil && n.listening.Err() != nil }

// HungUp reports whether the dialler left, as it does once it has been dialled in turn.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

// AsListener returns the acceptor's part in a handshake.
func (n *Node) AsListener() admit.Config {
	cfg := n.asEither(link.Hello{ID: n.instance.ID, Name: n.name, Purpose: n.cfg.Purpose})
	cfg.LastContext, cfg.Admit = n.cfg.LastContext, n.cfg.Admit
	return cfg
}

// AsDialler returns the dialler's part in a handshake.
func (n *Node) AsDialler(to Target, provider string) admit.Config {
	if to.attempt != nil {
		to.attempt.note(ErrSilent)
	}
	cfg := n.asEither(to.Hello)
	cfg.Provider, cfg.Host, cfg.Answered = provider, to.Host, to.Answered
	return cfg
}

func (n *Node) asEither(hello link.Hello) admit.Config {
	hello.Host = admit.ThisHost()
	return admit.Config{Hello: hello, Instance: n.instance, Keys: n.cfg.keys, TLS: n.cfg.TLS, Insecure: n.cfg.Insecure, Cleartext: n.cfg.Cleartext}
}
