package topology

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// host is a sysfs with two NUMA nodes.
type host struct {
	fstest.MapFS
	adapters, gpus []string
}

func newHost() *host {
	return &host{MapFS: fstest.MapFS{
		"devices/system/node/node0/cpulist": {Data: []byte("0-55,112-167\n")},
		"devices/system/node/node1/cpulist": {Data: []byte("56-111,168-223\n")},
	}}
}

// device adds a chain of PCI functions such as "15:01.0", the first of which is a root port.
func (h *host) device(node int, chain ...string) (dir string) {
	dir = "devices/pci0000:" + chain[0][:2] + "/0000:" + strings.Join(chain, "/0000:")
	h.MapFS[dir+"/numa_node"] = &fstest.MapFile{Data: fmt.Appendln(nil, node)}
	h.MapFS["bus/pci/devices/"+path.Base(dir)] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../" + dir)}
	return dir
}

func (h *host) gpu(node int, chain ...string) {
	h.gpus = append(h.gpus, path.Base(h.device(node, chain...)))
}

func (h *host) adapter(name, rate string, node int, chain ...string) {
	dir := h.device(node, chain...) + "/infiniband/" + name
	h.MapFS[dir+"/ports/1/rate"] = &fstest.MapFile{Data: []byte(rate + "\n")}
	h.MapFS["class/infiniband/"+name] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../" + dir)}
	h.adapters = append(h.adapters, name)
}

func (h *host) rank(near []Place, turn int) (names []string) {
	var ports []Port
	for _, name := range h.adapters {
		ports = append(ports, Tree{h}.Port(name, 1))
	}
	for _, i := range Rank(ports, near, turn) {
		names = append(names, h.adapters[i])
	}
	return names
}

func at(bus, device int) string { return fmt.Sprintf("%02x:%02x.0", bus, device) }

// hgxH100 is laid out as a DGX H100 is: each GPU shares a switch with one 400G adapter, and
// each socket has a storage adapter on a root port of its own. A management port comes first.
func hgxH100() *host {
	h := newHost()
	h.adapter("management", "25 Gb/sec (1X EDR)", 0, "00:1c.0", "03:00.0")
	for i, bus := range []int{0x15, 0x3d, 0x4c, 0x5b, 0x97, 0xbd, 0xcb, 0xd9} {
		h.adapter(fmt.Sprint("compute", i), "400 Gb/sec (4X NDR)", i/4, at(bus, 1), at(bus+1, 0), at(bus+2, 0), at(bus+3, 0))
		h.gpu(i/4, at(bus, 1), at(bus+1, 0), at(bus+2, 2), at(bus+4, 0), at(bus+5, 0), at(bus+6, 0))
	}
	h.adapter("storage0", "200 Gb/sec (4X HDR)", 0, "26:01.0", "29:00.0")
	h.adapter("storage1", "200 Gb/sec (4X HDR)", 1, "a7:01.0", "aa:00.0")
	return h
}

// hgxA100 is laid out as a DGX A100 is: two GPUs and two 200G adapters share each switch.
func hgxA100() *host {
	h := newHost()
	for i := range 8 {
		bus, side := 0x40*(i/2), i%2
		below := bus + 3 + 8*side
		h.adapter(fmt.Sprint("compute", i), "200 Gb/sec (4X HDR)", i/4, at(bus, 1), at(bus+1, 0), at(bus+2, 4+side), at(below, 0))
		h.gpu(i/4, at(bus, 1), at(bus+1, 0), at(bus+2, side), at(below+1, 0), at(below+2, 0), at(below+3, 0))
	}
	return h
}

func TestEachRankTakesTheAdapterBesideItsGPU(t *testing.T) {
	for name, h := range map[string]*host{"H100": hgxH100(), "A100": hgxA100()} {
		for rank, gpu := range h.gpus {
			order := h.rank([]Place{Tree{h}.Device(gpu)}, rank)
			if want := fmt.Sprint("compute", rank); order[0] != want {
				t.Errorf("%s: GPU %d has the order %v, and should start with %s", name, rank, order, want)
			}
		}
	}
}

func TestRanksWithNoGPUSpreadOverTheFastAdaptersOfTheirNode(t *testing.T) {
	h := hgxH100()
	for cpu, want := range map[int][]string{-1: h.adapters[1:9], 120: h.adapters[1:5], 60: h.adapters[5:9]} {
		nodes := Tree{h}.Nodes(func(c int) bool { return cpu < 0 || c == cpu })
		var got []string
		for rank := range want {
			order := h.rank(nodes, rank)
			got = append(got, order[0])
			if order[len(order)-1] != "management" {
				t.Errorf("the management port is not the last of %v", order)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("ranks on processor %d took %v, want %v", cpu, got, want)
		}
	}
}

func TestWhatSysfsLacksIsUnknown(t *testing.T) {
	h := newHost()
	h.MapFS["class/infiniband/rxe0"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../devices/virtual/infiniband/rxe0")}
	h.adapters = []string{"rxe0", "absent"}
	if order := h.rank([]Place{Tree{h}.Device("")}, 1); !slices.Equal(order, []string{"absent", "rxe0"}) {
		t.Errorf("the order is %v", order)
	}
}
