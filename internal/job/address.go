package job

import (
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/link"
)

// Nothing on a host says which of its addresses another host can reach, or which ranks
// share it. But every rank has reached rank 0, and that proves something: the address that
// it came from works, and two ranks that came from different ones are on different hosts.
// What is proved is tried first, and guesses after it.

// address says how to reach a rank.
type address struct {
	ID    string `json:"id"` // the endpoint's instance; empty if it is not known
	Place string `json:"place"`
	// Via is the address that the user chose or, failing that, that the rank reached rank 0 from.
	Via string `json:"via,omitempty"`
	// Addrs is the host's addresses, any of which may be reachable.
	Addrs []string `json:"addrs"`
	// Local is the address for ranks on the same host, if the rank listens on every interface.
	Local string `json:"local,omitempty"`
}

const (
	// maxAddrs bounds the guesses about one rank, which every other rank stores.
	maxAddrs = 12
	// maxRootAddrs is the same for rank 0, when guesses are all that the others have.
	maxRootAddrs = 64
)

// Place names the kernel and the network namespace that this process is in, and its
// networks. Ranks in different places cannot share memory. Machines that were cloned from
// one snapshot differ only in their addresses.
var Place = sync.OnceValue(func() string {
	names, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		host, _ := os.Hostname()
		names = []byte(host)
	}
	namespace, _ := os.Readlink("/proc/self/ns/net")
	names = append(names, namespace...)
	// The rest come and go with containers, and would set two ranks of one host apart.
	if all, _ := connect.HostAddrs(); len(all) > 0 {
		names = append(names, all[0].IP.String()...)
	}
	sum := sha256.Sum256(names)
	return hex.EncodeToString(sum[:8])
})

// newAddress returns the address of an endpoint that gives out name. chosen says that the
// user has picked that one.
func newAddress(id link.ID, name string, everywhere, chosen bool, here []connect.HostAddr) address {
	a := address{ID: hex.EncodeToString(id[:]), Place: Place()}
	first, err := netip.ParseAddrPort(name)
	if everywhere && err == nil {
		a.Local = netip.AddrPortFrom(netip.MustParseAddr(loopback), first.Port()).String()
	}
	if a.Local == "" || chosen {
		a.Via = name
		return a
	}
	for _, h := range here {
		addr := netip.AddrPortFrom(h.IP.WithZone(""), first.Port()).String()
		if !h.IP.IsLoopback() && len(a.Addrs) < maxRootAddrs && !slices.Contains(a.Addrs, addr) {
			a.Addrs = append(a.Addrs, addr)
		}
	}
	return a
}

func (a address) instance() (id link.ID, ok bool) {
	b, err := hex.DecodeString(a.ID)
	copy(id[:], b)
	return id, err == nil && len(b) == len(id)
}

// valid reports whether a peer's address can go in a table, and be dialled.
func (a address) valid() bool {
	_, ok := a.instance()
	return ok && len(a.Addrs) <= maxAddrs && !slices.ContainsFunc(append([]string{a.Via, a.Local}, a.Addrs...), func(addr string) bool {
		return addr != "" && (strings.Contains(addr, " ") || connect.CheckAddress(addr) != nil)
	})
}

// at returns the rank's address at an IP of its host, or "" if it does not listen on all of them.
func (a address) at(ip netip.Addr) string {
	_, port, ok := connect.SplitName(a.Local)
	if !ok || !ip.IsValid() {
		return ""
	}
	return net.JoinHostPort(ip.String(), strconv.Itoa(int(port)))
}

// vantage is what a rank knows of its own place in the network.
type vantage struct {
	here []connect.HostAddr
	root netip.Addr // where it reached rank 0, if that is on another host
}

// remote returns the IP that a peer's connection has, unless that is one of this host's.
func (v vantage) remote(p peer) netip.Addr {
	ip := p.Identity().Addr.Addr().Unmap()
	if ip.IsLoopback() || slices.ContainsFunc(v.here, func(h connect.HostAddr) bool { return h.IP == ip }) {
		return netip.Addr{}
	}
	return ip
}

// routes returns the addresses at which to try a rank, the likeliest first. near says that
// it seems to be on this host, and withRoot that it is on rank 0's.
func (v vantage) routes(a address, near, withRoot bool) (routes []string) {
	add := func(addrs ...string) {
		for _, addr := range addrs {
			for _, route := range v.withZones(addr) {
				if route != "" && !slices.Contains(routes, route) {
					routes = append(routes, route)
				}
			}
		}
	}
	if near {
		add(a.Local)
	}
	// A rank that was given a name for its own loopback gives out the same.
	if host, _, _ := connect.SplitName(a.Via); !isLoopback(host) {
		add(a.Via)
	}
	if withRoot {
		add(a.at(v.root))
	}
	add(slices.SortedStableFunc(slices.Values(a.Addrs), func(x, y string) int { return v.distance(x) - v.distance(y) })...)
	add(a.Via)
	return routes
}

// distance puts first the addresses on a network that this host is on, and last those
// that it has itself, as every host has its container bridge's.
func (v vantage) distance(addr string) int {
	to, _ := netip.ParseAddrPort(addr)
	d := 1
	for _, h := range v.here {
		if h.IP.WithZone("") == to.Addr() {
			return 3
		}
		if netip.PrefixFrom(h.IP, h.Bits).Contains(to.Addr()) {
			d = 0
		}
	}
	if to.Addr().Is6() && to.Addr().IsLinkLocalUnicast() { // every interface is on that network
		return 2
	}
	return d
}

// withZones returns a link-local IPv6 address once for each interface that it may be on,
// since a zone means something only on the host that wrote it.
func (v vantage) withZones(addr string) (routes []string) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil || !to.Addr().Is6() || !to.Addr().IsLinkLocalUnicast() {
		return []string{addr}
	}
	zones := []string{v.root.Zone()}
	for _, h := range v.here {
		zones = append(zones, h.IP.Zone())
	}
	for _, zone := range zones {
		if zone != "" && len(routes) < maxAddrs {
			routes = append(routes, netip.AddrPortFrom(to.Addr().WithZone(zone), to.Port()).String())
		}
	}
	return routes
}
