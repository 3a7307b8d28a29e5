//go:build amd64 || arm64

package verbs

import (
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/internal/rdma/topology"
)

// A host for ML has an adapter beside each GPU, and slower ones that also do RDMA. The
// network that TCP took says nothing of which is best. So each end puts a cost on its
// ports, by their speed and their distance from its memory, and the dialler tries the
// cheapest pairs first.

var sysfs = topology.Tree{FS: os.DirFS("/sys")}

// port is an address of an RDMA port.
type port struct {
	rdma.Port
	network netip.Prefix
	site    topology.Port
	cost    int // set by choose
}

// chooser is the part of a Host that chooses ports.
type chooser struct {
	fastest float64
	nodes   []topology.Place // where the process may run
	numa    bool             // the host has several nodes
	links   atomic.Int32
	gpus    sync.Map // their places, by bus ID
	// failedAt has the time when a dial from each address last failed, so that a fabric
	// that leads nowhere does not delay every peer.
	failedAt sync.Map
}

func (h *Host) locate(ports []rdma.Port) {
	addrs, _ := connect.HostAddrs() // without them, no peer counts as on the same network
	for _, each := range ports {
		p := h.describe(each)
		for _, a := range addrs {
			if a.IP == p.IP {
				p.network = netip.PrefixFrom(p.IP, a.Bits)
			}
		}
		h.ports, h.fastest = append(h.ports, p), max(h.fastest, p.site.Gbps)
	}
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(os.Getpid(), &allowed) // then no node is nearer than another
	h.nodes, h.numa = sysfs.Nodes(allowed.IsSet), len(sysfs.Nodes(func(int) bool { return true })) > 1
}

func (*Host) describe(p rdma.Port) port {
	return port{Port: p, site: sysfs.Port(p.Device.Name, p.Number)}
}

func (c *chooser) gpu(busID string) topology.Place {
	place, known := c.gpus.Load(busID)
	if !known {
		place, _ = c.gpus.LoadOrStore(busID, sysfs.Device(busID))
	}
	return place.(topology.Place)
}

// choose returns the addresses to use for a peer that TCP has reached from or at one of
// this host's, the best first. If only is valid, no other will do.
func (h *Host) choose(reached, only netip.Addr) []port {
	var near []topology.Place
	for _, id := range hmem.BusIDs() {
		near = append(near, h.gpu(id))
	}
	if near == nil {
		near = h.nodes
	}
	turn, isRank := hmem.LocalRank()
	if !isRank {
		turn = os.Getpid() + int(h.links.Add(1)&0xffff)
	}
	return choose(h.ports, near, turn, reached, only)
}

func choose(all []port, near []topology.Place, turn int, reached, only netip.Addr) (chosen []port) {
	var groups [][]port // the addresses of each port
	var sites []topology.Port
	for _, p := range all {
		// The peer could not tell the link of any other link-local address.
		if p.IP != reached && p.IP.Zone() != "" || only.IsValid() && p.IP != only {
			continue
		}
		i := slices.IndexFunc(groups, func(g []port) bool { return g[0].Device == p.Device && g[0].Number == p.Number })
		if i < 0 {
			i, groups, sites = len(groups), append(groups, nil), append(sites, p.site)
		}
		groups[i] = append(groups[i], p)
	}
	var further []port
	for _, i := range topology.Rank(sites, near, turn) {
		for j, p := range groups[i] {
			p.cost = p.site.Cost(topology.Fastest(sites), near...)
			if j == 0 {
				chosen = append(chosen, p)
			} else {
				further = append(further, p)
			}
		}
	}
	chosen = append(chosen, further...)
	if i := slices.IndexFunc(chosen, func(p port) bool { return p.IP == reached }); i >= maxAddresses {
		chosen[maxAddresses-1] = chosen[i]
	}
	return chosen[:min(len(chosen), maxAddresses)]
}

// route is a pair of addresses to connect.
type route struct {
	from netip.Addr
	to   netip.AddrPort
	cost int
}

const (
	// routedCost is for two addresses on different networks, between which there may be no
	// way. It is less than what a slow port costs, since large RoCE fabrics are all routed.
	routedCost = topology.Slow / 2
	// failedCost puts an address behind all others, for failureLife.
	failedCost  = 1000
	failureLife = time.Minute
	// triesBeforeTCPs is how many routes are tried before the one that TCP is known to have.
	triesBeforeTCPs = 2
)

func (c *chooser) failed(r route) { c.failedAt.Store(r.from, time.Now()) }

// routes pairs each of the peer's listeners with the best of our ports for it, in the order
// to try them. TCP runs between local and remote.
func (c *chooser) routes(ours []port, theirs []listener, local, remote netip.Addr) (routes []route) {
	var likeTCP route
	for i, l := range theirs {
		var best route
		for j, p := range ours {
			if p.IP.Is4() != l.Addr().Is4() || p.IP.IsLinkLocalUnicast() != l.Addr().IsLinkLocalUnicast() {
				continue
			}
			r := route{p.IP, l.AddrPort, p.cost + int(l.cost)}
			if !p.network.Contains(l.Addr()) {
				r.cost += routedCost
			}
			if at, ok := c.failedAt.Load(p.IP); ok && time.Since(at.(time.Time)) < failureLife {
				r.cost += failedCost
			}
			r.cost = r.cost*2*maxAddresses + i + j // each end's own order settles a tie
			if p.IP == local && l.Addr() == remote.WithZone("") {
				likeTCP = r
			}
			if !best.from.IsValid() || r.cost < best.cost {
				best = r
			}
		}
		if best.from.IsValid() {
			routes = append(routes, best)
		}
	}
	slices.SortStableFunc(routes, func(a, b route) int { return a.cost - b.cost })
	if i := slices.Index(routes, likeTCP); likeTCP.from.IsValid() && (i < 0 || i > triesBeforeTCPs) {
		routes = slices.DeleteFunc(routes, func(r route) bool { return r == likeTCP })
		routes = slices.Insert(routes, min(len(routes), triesBeforeTCPs), likeTCP)
	}
	return routes
}

// Cost implements mrail.Adapter.
func (c *conn) Cost(b mem.Buffer) int {
	h := c.host
	if id, onDevice := hmem.BusID(b); onDevice {
		return c.port.site.Cost(h.fastest, h.gpu(id))
	}
	if h.numa && len(b.Bytes) >= minWindow { // a shorter one is not worth the system call
		return c.port.site.Cost(h.fastest, nodeOf(b.Bytes))
	}
	return c.port.site.Cost(h.fastest, h.nodes...)
}

// nodeOf returns where the first page of b is.
func nodeOf(b []byte) topology.Place {
	const nodeAtAddress = 1 | 2 // MPOL_F_NODE and MPOL_F_ADDR
	var node int32
	if _, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0, uintptr(unsafe.Pointer(&b[0])), nodeAtAddress, 0); errno != 0 {
		return topology.Nowhere
	}
	return topology.Place{Node: int(node)}
}
