//go:build amd64 || arm64

package verbs

import (
	"context"
	"net/netip"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/mrail"
	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/internal/rdma/topology"
)

var _ mrail.Adapter = (*conn)(nil)

// OpenRails is for mrail.UseAdapters.
func OpenRails(cfg connect.Config) (mrail.Adapters, error) {
	found, err := ports()
	if err != nil {
		return mrail.Adapters{}, err
	}
	h := hostFor(cfg, found)
	return mrail.Adapters{Fast: h.fast(), SetUp: connect.WithChannel(func(ctx context.Context, ch *control.Channel) (link.Conn, error) {
		if h.has(ch.Local) {
			return h.connect(ctx, ch, ch.Local)
		}
		return h.Connect(ctx, ch) // the side that named no rails
	})}, nil
}

// fast returns an address of each port that is not slow.
func (h *Host) fast() (ips []netip.Addr) {
	seen := make(map[rdma.Port]bool)
	for _, p := range h.ports {
		if which := (rdma.Port{Device: p.Device, Number: p.Number}); !seen[which] && p.IP.Zone() == "" && p.site.Cost(h.fastest) < topology.Slow {
			seen[which], ips = true, append(ips, p.IP)
		}
	}
	return ips
}
