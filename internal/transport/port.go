package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/weft/weft/internal/admit"
	"github.com/weft/weft/internal/link"
)

// Taker is a Driver whose peers are admitted on the node's TCP port.
type Taker interface {
	// Take makes a link of a session that was opened by Knock in the provider's
	// name. It owns the session's Conn, a *net.TCPConn, even if it fails. It may
	// return neither a link nor an error, if the session joins another.
	Take(*admit.Session) (link.Conn, error)
}

// Knock is a request for admission on a peer's TCP port.
type Knock struct {
	Provider string     // whose Taker gets the session
	Extra    []byte     // for that Taker, at most admit.MaxExtra bytes
	From     netip.Addr // the local address, if it is not the kernel's choice
}

// Knock connects to the target's TCP port and runs the handshake, with TLS if
// the node has it. Its errors suit Driver.Dial.
func (n *Node) Knock(ctx context.Context, to Target, k Knock) (*admit.Session, error) {
	dialer := net.Dialer{KeepAlive: -1}
	c, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(k.From, 0), to.Addr)
	if errors.Is(err, errNoListener) {
		return nil, fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	if err != nil {
		return nil, err
	}
	cfg := n.dialling(to, k.Provider)
	cfg.Extra = k.Extra
	s, err := admit.Dial(ctx, c, cfg)
	if errors.Is(err, admit.ErrUnserved) {
		err = fmt.Errorf("%w: %w", ErrUnsuited, err)
	}
	return s, err
}

// servePort answers on the port even if no provider takes its connections, so
// that a dialler learns which providers would do.
func (n *Node) servePort() {
	if n.port == nil {
		return
	}
	takers := make(map[string]Taker)
	var names []string
	for _, p := range n.paths {
		names = append(names, p.Name)
		if t, ok := p.Driver.(Taker); ok {
			takers[p.Name] = t
		}
	}
	cfg := n.listening()
	cfg.Serves = func(provider string) error {
		if takers[provider] == nil {
			return fmt.Errorf("the listener has only %s", strings.Join(names, ", "))
		}
		return nil
	}
	d := door{
		admit: func(ctx context.Context, c net.Conn) (*admit.Session, error) { return admit.Accept(ctx, c, cfg) },
		take:  func(_ context.Context, s *admit.Session) (link.Conn, error) { return takers[s.Provider].Take(s) },
	}
	n.serve(n.port, d)
	for _, l := range n.extra {
		n.serve(l, d)
	}
}
