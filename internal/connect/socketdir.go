package connect

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

// Containers on one host have different network namespaces, so they cannot see each other's
// abstract sockets. They can share a directory. An endpoint with a SocketDir also listens on a
// socket file there, which is named after its address, and a dialler with the same directory
// looks there first. An endpoint with no address beyond loopback is named by that file itself.

const unixScheme = "unix://"

// maxSocketPath is what a sockaddr_un holds on Linux.
const maxSocketPath = 107

// parseSocketAddress returns the file that a unix:// address names, or "" for any other address.
func parseSocketAddress(addr string) (string, error) {
	file, ok := strings.CutPrefix(strings.TrimSpace(addr), unixScheme)
	switch {
	case !ok:
		return "", nil
	case !strings.HasPrefix(file, "/") || strings.HasSuffix(file, "/") || strings.ContainsFunc(file, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", fmt.Errorf("%w: address %.300q: want a file's absolute path in ASCII, as in unix:///run/weft/cache.sock", fault.Invalid, addr)
	case len(file) > maxSocketPath:
		return "", fmt.Errorf("%w: address %.300q: a socket's path has at most %d bytes", fault.Invalid, addr, maxSocketPath)
	}
	return file, nil
}

// chooseSocketFile takes a unix:// address out of cfg.Address, or makes one up if cfg has a
// SocketDir and no address.
func (cfg *Config) chooseSocketFile() (err error) {
	makeUp := cfg.SocketDir != "" && cfg.Address == "" && cfg.Advertise == "" && len(cfg.Rails) == 0 && !cfg.NoListen
	if cfg.SocketDir == "" {
		cfg.SocketDir = param.SocketDir.Get()
	}
	if cfg.SocketDir != "" {
		cfg.SocketDir, err = filepath.Abs(cfg.SocketDir)
		if err != nil {
			return fmt.Errorf("SocketDir: %w", err)
		}
	}
	if makeUp {
		cfg.Address = unixScheme + cfg.SocketIn("weft-"+strings.ToLower(rand.Text()[:10]))
	}
	cfg.socketFile, err = parseSocketAddress(cfg.Address)
	if cfg.socketFile == "" {
		return err
	}
	cfg.Address = ""
	if cfg.Advertise != "" {
		return fmt.Errorf("%w: an endpoint at a unix:// address advertises no other", fault.Invalid)
	}
	return nil
}

// SocketIn returns the file in SocketDir of the endpoint with that address.
func (cfg Config) SocketIn(addr string) string { return filepath.Join(cfg.SocketDir, addr+".sock") }

// SocketFile returns the file that the node is to listen on, or "". A loopback address has
// none, since it means another endpoint in each namespace.
func (n *Node) SocketFile() string {
	if n.cfg.socketFile != "" {
		return n.cfg.socketFile
	}
	if at, _ := netip.ParseAddrPort(n.name); n.cfg.SocketDir == "" || n.cfg.NoListen || at.Addr().IsLoopback() {
		return ""
	}
	return n.cfg.SocketIn(n.name)
}

func isLocal(p path) bool { return p.Local }

var errNoLocalProvider = fmt.Errorf("%w: a unix:// address needs the shm provider, which this endpoint lacks", fault.Invalid)

// trySocket dials a unix:// address.
func (d *dialing) trySocket(ctx context.Context) (err error) {
	i := slices.IndexFunc(d.node.paths, isLocal)
	if i < 0 {
		return errNoLocalProvider
	}
	d.conn, d.peer, err = d.node.paths[i].Dial(ctx, Target{File: d.addr.file, Host: "localhost", Hello: d.hello, attempt: d.attempt})
	if err != nil && !final(err) && errors.Is(err, ErrUnsuited) {
		return fmt.Errorf("%w: %w", fault.Refused, err)
	}
	return err
}
