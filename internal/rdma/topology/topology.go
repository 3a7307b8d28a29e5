// Package topology reads from sysfs how fast a host's RDMA ports are and where they and its
// GPUs sit, and says which port suits which memory.
package topology

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Tree is sysfs. What it does not tell counts as unknown, never as an error.
type Tree struct{ fs.FS }

// Place is where a device or some memory is.
type Place struct {
	Path []string // from the PCI host bridge down to the device; nil if unknown, or the host's memory
	Node int      // the NUMA node, or -1
}

// Nowhere is a Place that is unknown.
var Nowhere = Place{Node: -1}

// Port is a port of an adapter.
type Port struct {
	Place
	Gbps float64 // 0 if unknown
}

func (t Tree) text(name string) string {
	text, _ := fs.ReadFile(t.FS, name)
	return strings.TrimSpace(string(text))
}

// Port describes the port of that number on an RDMA device.
func (t Tree) Port(device string, number int) Port {
	dir := "class/infiniband/" + device
	rate, _, _ := strings.Cut(t.text(path.Join(dir, "ports", strconv.Itoa(number), "rate")), " ")
	gbps, _ := strconv.ParseFloat(rate, 64)
	return Port{t.follow(dir), gbps}
}

// Device returns the Place of a PCI address such as 0000:1b:00.0.
func (t Tree) Device(busID string) Place { return t.follow("bus/pci/devices/" + busID) }

// follow reads a link into the tree of devices, where each bridge is a directory.
func (t Tree) follow(link string) Place {
	target, err := fs.ReadLink(t.FS, link)
	if err != nil {
		return Nowhere
	}
	parts := strings.Split(path.Join(path.Dir(link), target), "/")
	bridge := slices.IndexFunc(parts, func(p string) bool { return strings.HasPrefix(p, "pci") && strings.Contains(p, ":") })
	if bridge < 0 {
		return Nowhere
	}
	end := bridge + 1
	for end < len(parts) && strings.Count(parts[end], ":") == 2 {
		end++
	}
	node, err := strconv.Atoi(t.text(path.Join(path.Join(parts[:end]...), "numa_node")))
	if err != nil {
		node = -1
	}
	return Place{parts[bridge:end], node}
}

// Nodes returns the NUMA nodes that have a processor for which allowed holds.
func (t Tree) Nodes(allowed func(cpu int) bool) (nodes []Place) {
	lists, _ := fs.Glob(t.FS, "devices/system/node/node*/cpulist") // the pattern is well formed
	for _, list := range lists {
		node, err := strconv.Atoi(strings.TrimPrefix(path.Base(path.Dir(list)), "node"))
		if err == nil && anyCPU(t.text(list), allowed) {
			nodes = append(nodes, Place{Node: node})
		}
	}
	return nodes
}

// anyCPU takes a list such as 0-55,112-167.
func anyCPU(list string, allowed func(int) bool) bool {
	for run := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(run, "-")
		first, err := strconv.Atoi(from)
		last := first
		if isRange {
			last, _ = strconv.Atoi(to)
		}
		for cpu := first; err == nil && cpu <= last; cpu++ {
			if allowed(cpu) {
				return true
			}
		}
	}
	return false
}

// The costs of the ways between two places. Below a PCI switch it is the number of hops.
const (
	throughHostBridge = 20
	withinNode        = 30
	acrossNodes       = 40
	// Slow is added for a port with under half the speed of the host's best, such as a
	// management port. A far adapter still beats it.
	Slow = 100
)

func distance(a, b Place) int {
	shared := 0
	for shared < min(len(a.Path), len(b.Path)) && a.Path[shared] == b.Path[shared] {
		shared++
	}
	switch {
	case shared >= 2: // the host bridge and a root port
		return min(len(a.Path)+len(b.Path)-2*shared, throughHostBridge-1)
	case shared == 1:
		return throughHostBridge
	case a.Node != b.Node && a.Node >= 0 && b.Node >= 0:
		return acrossNodes
	}
	return withinNode
}

// Cost says how ill p suits memory in the nearest of some places, on a host whose fastest
// port has that speed. Nearness counts for more than speed, unless p is Slow. It is under 256.
func (p Port) Cost(fastest float64, near ...Place) int {
	way := withinNode
	for i, place := range near {
		if d := distance(p.Place, place); i == 0 || d < way {
			way = d
		}
	}
	switch {
	case p.Gbps < fastest/2:
		return 2*way + Slow
	case p.Gbps < fastest:
		return 2*way + 1
	}
	return 2 * way
}

// Fastest returns the speed of the best of the ports.
func Fastest(ports []Port) (gbps float64) {
	for _, p := range ports {
		gbps = max(gbps, p.Gbps)
	}
	return gbps
}

// Rank returns the indexes of the ports, the best for memory in those places first. Ports
// that are as good as each other are rotated by turn, so that processes with different
// turns do not all take the same.
func Rank(ports []Port, near []Place, turn int) []int {
	order, fastest := make([]int, len(ports)), Fastest(ports)
	for i := range order {
		order[i] = i
	}
	cost := func(i int) int { return ports[i].Cost(fastest, near...) }
	slices.SortStableFunc(order, func(a, b int) int {
		if d := cost(a) - cost(b); d != 0 {
			return d
		}
		return slices.Compare(ports[a].Path, ports[b].Path) // which is the order of the GPUs too
	})
	for rest := order; len(rest) > 0; {
		n := 1
		for n < len(rest) && cost(rest[n]) == cost(rest[0]) {
			n++
		}
		copy(rest, slices.Concat(rest[turn%n:n], rest[:turn%n]))
		rest = rest[n:]
	}
	return order
}
