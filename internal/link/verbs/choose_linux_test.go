//go:build amd64 || arm64

package verbs

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/internal/rdma/topology"
)

func beside(gpu int, leaf string) topology.Place {
	return topology.Place{Path: []string{fmt.Sprint("bridge", gpu), "root", "switch", leaf}, Node: gpu / 4}
}

// eightAdapters returns the ports of a host: a management port, and one beside each GPU, whose
// address is made of its number and the host's.
func eightAdapters(host int, layout string) (ports []port) {
	add := func(address string, site topology.Port) {
		network := netip.MustParsePrefix(address)
		ports = append(ports, port{Port: rdma.Port{IP: network.Addr(), Device: new(rdma.Device)}, network: network, site: site})
	}
	add(fmt.Sprintf("192.0.2.%d/24", host), topology.Port{Place: topology.Place{Node: 0}, Gbps: 25})
	for i := range 8 {
		add(fmt.Sprintf(layout, i, host), topology.Port{Place: beside(i, "adapter"), Gbps: 400})
	}
	return ports
}

// routesBetween is for a dialler on one GPU and a listener on another, whose TCP took the management port.
func routesBetween(c *chooser, layout string, near, far int) (routes []route, dialler, listening []port) {
	dialler, listening = eightAdapters(1, layout), eightAdapters(2, layout)
	local, remote := dialler[0].IP, listening[0].IP
	var invited []listener
	for _, p := range choose(listening, []topology.Place{beside(far, "gpu")}, far, remote, netip.Addr{}) {
		invited = append(invited, listener{netip.AddrPortFrom(p.IP, 7), uint8(p.cost)})
	}
	ours := choose(dialler, []topology.Place{beside(near, "gpu")}, near, local, netip.Addr{})
	return c.routes(ours, invited, local, remote), dialler, listening
}

func TestEachEndUsesTheAdapterBesideItsGPU(t *testing.T) {
	for name, layout := range map[string]string{"one network": "10.0.%d.%d/16", "routed": "10.%d.%d.0/31"} {
		for near := range 8 {
			far := (near + 3) % 8
			routes, dialler, listening := routesBetween(new(chooser), layout, near, far)
			if first := routes[0]; first.from != dialler[1+near].IP || first.to.Addr() != listening[1+far].IP {
				t.Errorf("%s: GPU %d reaches GPU %d by %+v", name, near, far, first)
			}
			if fallback := routes[triesBeforeTCPs]; fallback.from != dialler[0].IP || fallback.to.Addr() != listening[0].IP {
				t.Errorf("%s: the route to fall back on is %+v", name, fallback)
			}
		}
	}
}

func TestAdaptersOnANetworkEachArePairedWithinOne(t *testing.T) {
	for near := range 8 {
		routes, dialler, listening := routesBetween(new(chooser), "10.0.%d.%d/24", near, near)
		if first := routes[0]; first.from != dialler[1+near].IP || first.to.Addr() != listening[1+near].IP {
			t.Errorf("the GPUs of number %d meet by %+v", near, first)
		}
	}
}

func TestAPortThatFailedIsNotTriedFirstForTheNextPeer(t *testing.T) {
	c := new(chooser)
	routes, _, _ := routesBetween(c, "10.0.%d.%d/16", 0, 0)
	c.failed(routes[0])
	if again, _, _ := routesBetween(c, "10.0.%d.%d/16", 0, 0); again[0].from == routes[0].from {
		t.Errorf("%v is tried first again", again[0].from)
	}
}

func TestTheDiallerKeepsToThePortsThatItWasGiven(t *testing.T) {
	ours := eightAdapters(1, "10.0.%d.%d/16")[5:6]
	routes := new(chooser).routes(ours, []listener{{netip.MustParseAddrPort("192.0.2.2:7"), 0}}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"))
	if len(routes) != 1 || routes[0].from != ours[0].IP {
		t.Errorf("the routes are %+v", routes)
	}
}
