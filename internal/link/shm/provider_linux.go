package shm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/forkmark"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// Providers is the link's row of the provider table.
var Providers = []connect.Provider{{Name: providerName, Aliases: []string{"sm2"}, Rank: 10, Default: true, Local: true, Open: openDriver}}

const providerName = "shm"

// localName names the abstract socket of the node bound to at. Such a name has
// the scope of a port, the network namespace, and goes when its process does.
func localName(at netip.AddrPort) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@weft/" + at.String()}
}

type driver struct{ node *connect.Node }

func openDriver(n *connect.Node) (connect.Driver, error) {
	d := &driver{node: n}
	if n.Config().NoListen {
		return d, nil
	}
	// The port is ours, so whoever has the name is exiting, or is a stranger.
	var listener *net.UnixListener
	var err error
	for pause := 2 * time.Millisecond; ; pause *= 2 {
		listener, err = net.ListenUnix("unix", localName(n.Bound()))
		if !errors.Is(err, unix.EADDRINUSE) || pause > 200*time.Millisecond {
			break
		}
		time.Sleep(pause)
	}
	if fault.OutOfFiles(err) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
	}
	n.Serve(listener, connect.Handler{Admit: d.admit, Describe: processOf, SetUp: setUp})
	return d, d.serveFile()
}

func (d *driver) admit(ctx context.Context, c net.Conn) (*admit.Session, error) {
	if err := sameUser(c.(*net.UnixConn)); err != nil {
		return nil, turnAway(ctx, c.(*net.UnixConn), err)
	}
	cfg := d.node.AsListener()
	cfg.Local = true
	return admit.Accept(ctx, c, cfg)
}

// turnAway refuses another user. A dialler with a further provider goes there without a word,
// and may well be admitted, so only one that speaks has been refused.
func turnAway(ctx context.Context, c *net.UnixConn, why error) error {
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	admit.Reject(c, why)
	_ = c.CloseWrite()
	if _, err := c.Read(make([]byte, 1)); err != nil && !fault.OutOfFiles(why) {
		return fmt.Errorf("another user looked for shared memory: %w", err)
	}
	return why
}

// dialOwn connects to a node of this user's, in this network namespace.
func (d *driver) dialOwn(at netip.AddrPort, last bool) (*net.UnixConn, error) {
	c, err := dialLocal(at)
	if err != nil {
		return nil, err
	}
	if err := sameUser(c); err != nil {
		if last {
			_, _ = c.Write([]byte{0}) // see turnAway
		}
		c.Close()
		return nil, fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
	}
	return c, nil
}

func (d *driver) Dial(ctx context.Context, to connect.Target) (link.Conn, link.Hello, error) {
	cfg, files := d.node.AsDialler(to, providerName), d.filesOf(to)
	var c *net.UnixConn
	err := connect.ErrAbsent
	if to.File == "" {
		c, err = d.dialOwn(to.Addr, files == nil && !d.node.HasFallback())
		cfg.Local = err == nil
	}
	if files != nil && (errors.Is(err, connect.ErrAbsent) || errors.Is(err, connect.ErrUnsuited)) {
		c, err = dialFile(files)
	}
	if err != nil {
		return nil, link.Hello{}, err
	}
	forkmark.Socket(c)
	s, err := admit.Dial(ctx, c, cfg)
	if err != nil {
		return nil, link.Hello{}, err
	}
	conn, err := establish(ctx, c, true)
	switch {
	case err == nil || fault.OutOfFiles(err) || ctx.Err() != nil:
	case connect.HungUp(err):
		err = fmt.Errorf("%w: %w", connect.ErrAbsent, err) // the peer is closing, or could not map the memory
	default:
		err = fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
	}
	return conn, s.Peer, err
}

func establish(ctx context.Context, c *net.UnixConn, dialler bool) (link.Conn, error) {
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })()
	return Establish(c, dialler)
}

// dialLocal connects to the node that a TCP connection to at would reach.
func dialLocal(at netip.AddrPort) (*net.UnixConn, error) {
	for i, ip := range []netip.Addr{at.Addr(), netip.IPv6Unspecified(), netip.IPv4Unspecified()} {
		if i == 1 { // a wildcard listener has this host's addresses alone
			local, err := connect.OnThisHost(at.Addr())
			if fault.OutOfFiles(err) {
				return nil, err
			}
			if !local {
				return nil, fmt.Errorf("%w: it is on another host, or in another network namespace", connect.ErrUnsuited)
			}
		}
		if ip.Is4() && at.Addr().Is6() {
			break
		}
		c, err := net.DialUnix("unix", nil, localName(netip.AddrPortFrom(ip, at.Port())))
		switch {
		case err == nil || errors.Is(err, unix.EAGAIN) || fault.OutOfFiles(err): // EAGAIN is a full backlog
			return c, err
		case !errors.Is(err, unix.ECONNREFUSED): // a sandbox forbids it
			return nil, fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
		}
	}
	return nil, fmt.Errorf("%w at %s", connect.ErrAbsent, localName(at))
}

func (*driver) Close() error { return nil } // the listener is the node's to close

func processOf(c net.Conn) string {
	_, pid, _ := admit.Process(c.(*net.UnixConn))
	if pid == 0 { // as in another PID namespace
		return "a local process"
	}
	return fmt.Sprint("pid ", pid)
}

// sameUser returns an error unless the process at the other end of c is this user's, or the
// handshake has to find that out.
func sameUser(c *net.UnixConn) error {
	uid, _, err := admit.Process(c)
	if err != nil || uid == os.Geteuid() || uid == link.NoUser && admit.OwnersUnknown() {
		return err
	}
	whose := fmt.Sprintf("these belong to users %d and %d", os.Geteuid(), uid)
	if uid == link.NoUser {
		whose = "this user namespace does not tell whose the other is"
	}
	return fmt.Errorf("%w: shared memory joins one user's processes, and %s: others connect over tcp or through a SocketDir, "+
		"with the same secret (WEFT_SECRET or WEFT_SECRET_FILE) or WEFT_INSECURE=1 at both ends", fault.Auth, whose)
}
