//go:build amd64 || arm64

package verbs

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/rxd"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/rdma"
)

// Providers are the link's rows of the provider table.
var Providers = []connect.Provider{
	row(connect.Provider{Name: Name, Aliases: []string{"verbs;ofi_rxm", "verbs;rxm"}, Rank: 30, Default: true}, (*Host).Connect),
	row(connect.Provider{Name: DatagramName, Aliases: []string{"verbs;rxd"}, Rank: 55, TLS: true}, (*Host).connectDatagrams),
}

// row completes p with the set-up that makes its links.
func row(p connect.Provider, setUp func(*Host, context.Context, *control.Channel) (link.Conn, error)) connect.Provider {
	p.Usable = func() error {
		_, err := ports()
		return err
	}
	p.Open = func(n *connect.Node) (connect.Driver, error) {
		found, err := ports()
		if err != nil {
			return nil, unsuited{err}
		}
		h := hostFor(n.Config(), found)
		return connect.PortDriver{Node: n, Provider: p.Name, SetUp: connect.WithChannel(func(ctx context.Context, ch *control.Channel) (link.Conn, error) {
			c, err := setUp(h, ctx, ch)
			if errors.Is(err, errNoPath) && ctx.Err() == nil {
				err = unsuited{err}
			}
			return c, err
		})}, nil
	}
	return p
}

// unsuited lets another provider have the turn, and adds nothing to the error's text.
type unsuited struct{ error }

func (u unsuited) Unwrap() []error { return []error{u.error, connect.ErrUnsuited} }

func ports() ([]rdma.Port, error) {
	if err := rdma.Present(); err != nil {
		return nil, err
	}
	all, err := connect.HostAddrs()
	if err != nil {
		return nil, err
	}
	named := param.VerbsIface.Get()
	var ips []netip.Addr
	for _, a := range all {
		if !a.IP.IsLoopback() && (named == "" || named == a.Interface.Name) {
			ips = append(ips, a.IP)
		}
	}
	found, err := rdma.Survey(ips)
	if err != nil && named != "" {
		err = fmt.Errorf("with %s=%s: %w", param.VerbsIface.Name(), named, err)
	}
	return found, err
}

// connectDatagrams runs rxd over a datagram queue pair.
func (h *Host) connectDatagrams(ctx context.Context, ch *control.Channel) (link.Conn, error) {
	path, err := h.ConnectPath(ctx, ch)
	if err != nil {
		return nil, err
	}
	return rxd.Over(ctx, ch, DatagramName, path, path.Capacity())
}
