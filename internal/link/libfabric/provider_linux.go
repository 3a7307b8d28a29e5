//go:build amd64 || arm64

package libfabric

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
)

const (
	linkName = "libfabric"
	prefix   = linkName + ":"
)

// vendors are the providers that go by their own names, since Weft has no others.
var vendors = []string{"cxi", "efa", "gni", "mxm", "opx", "psm", "psm2", "psm3", "ucx", "usnic"}

// local are the providers that reach this host alone.
var local = []string{"shm", "sm2"}

// Provider returns the link's row of the provider table, which finds a further row
// for each provider of the library.
func Provider() connect.Provider {
	p := row(linkName, "")
	p.Rank = 90 // it may be no more than libfabric's tcp
	p.Find, p.Present = find, present
	return p
}

// row describes the link over the provider beneath, or with none over the best.
func row(name, beneath string) connect.Provider {
	return connect.Provider{
		Name: name, Rank: 30, Local: slices.Contains(local, beneath),
		Usable: func() error {
			_, err := offers(beneath)
			return err
		},
		Open: func(n *connect.Node) (connect.Driver, error) { return open(n, name, beneath) },
	}
}

func find(name string) (connect.Provider, bool) {
	beneath, prefixed := strings.CutPrefix(name, prefix)
	if slices.Contains(vendors, beneath) {
		p := row(beneath, beneath)
		p.Aliases = []string{prefix + beneath}
		return p, true
	}
	return row(name, beneath), prefixed && beneath != ""
}

func present() []string {
	return slices.DeleteFunc(slices.Clone(vendors), func(name string) bool {
		_, err := offers(name)
		return err != nil
	})
}

// offers returns those of one provider, in one arrangement of layers.
func offers(beneath string) ([]*fi.Offer, error) {
	all, err := fi.Offers(beneath)
	if err != nil {
		return nil, err
	}
	if beneath == "" {
		remote := slices.IndexFunc(all, func(o *fi.Offer) bool { return !slices.Contains(local, o.Core()) })
		return offers(all[max(remote, 0)].Core())
	}
	return slices.DeleteFunc(slices.Clone(all), func(o *fi.Offer) bool { return o.Provider != all[0].Provider }), nil
}

// nearest returns the offers for a peer that reached us at ip. So a provider that
// runs over IP listens where the endpoint does.
func nearest(offers []*fi.Offer, ip netip.Addr) []*fi.Offer {
	if offers[0].Source.IsValid() && !ip.IsLoopback() && !slices.ContainsFunc(offers, func(o *fi.Offer) bool { return o.Source == ip }) {
		offers = slices.Concat(offers, offers[0].At(ip))
	}
	distance := func(o *fi.Offer) int {
		alike := o.Source.IsLoopback() == ip.IsLoopback()
		return slices.Index([]bool{o.Source == ip, alike && o.Source.Is4() == ip.Is4(), alike, true}, true)
	}
	least := distance(slices.MinFunc(offers, func(a, b *fi.Offer) int { return cmp.Compare(distance(a), distance(b)) }))
	return slices.DeleteFunc(slices.Clone(offers), func(o *fi.Offer) bool { return distance(o) > least })
}

type driver struct {
	connect.PortDriver
	local  bool
	offers []*fi.Offer

	mu    sync.Mutex
	ports map[*fi.Offer]*Port // nil after Close
}

func open(n *connect.Node, name, beneath string) (connect.Driver, error) {
	found, err := offers(beneath)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
	}
	d := &driver{local: slices.Contains(local, found[0].Core()), offers: found, ports: make(map[*fi.Offer]*Port)}
	// A peer on a loopback port may be at the far end of a tunnel, and a name on the
	// fabric does not tell.
	if n.Config().TLS != nil && !d.local {
		return nil, fmt.Errorf("%w: it cannot encrypt, and TLS is set", connect.ErrUnsuited)
	}
	d.PortDriver = connect.PortDriver{Node: n, Provider: name, SetUp: connect.WithChannel(d.setUp)}
	// Opening can take seconds, which would count against the first peer's timeout.
	// On every interface, only that peer tells which one to open.
	if at := n.Bound().Addr(); at.IsValid() && !at.IsUnspecified() || !found[0].Source.IsValid() {
		p, err := d.port(nearest(found, at.WithZone("")))
		if err != nil {
			return nil, err
		}
		p.Release()
	}
	return d, nil
}

func (d *driver) setUp(ctx context.Context, ch *control.Channel) (link.Conn, error) {
	if d.local && !onThisHost(ch) {
		return nil, fmt.Errorf("%w: it reaches this host alone", connect.ErrUnsuited)
	}
	p, err := d.port(nearest(d.offers, ch.Local.WithZone("")))
	if err != nil {
		return nil, err
	}
	defer p.Release()
	if p.endpoint.Offer.Core() == "shm" {
		return p.connectShm(ctx, ch, d.Provider)
	}
	return p.Connect(ctx, ch, d.Provider)
}

// port opens for the caller the Port of the first offer that will open, and keeps it
// open between peers.
func (d *driver) port(offers []*fi.Offer) (*Port, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ports == nil {
		return nil, fault.Closed
	}
	if i := slices.IndexFunc(offers, func(o *fi.Offer) bool { return d.ports[o] != nil }); i >= 0 {
		return Open(offers[i])
	}
	var first error
	for _, o := range offers {
		p, err := Open(o)
		if err == nil {
			p.endpoint.Unlink() // on shm, only this process uses it
			d.ports[o] = p
			return Open(o)
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("%w: %w", connect.ErrUnsuited, first)
}

func (d *driver) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.ports {
		p.Release()
	}
	d.ports = nil
	return nil
}
