package doctor

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/rdma/topology"
)

// The paths for GPUs and adapters depend on drivers that Weft's own tests can only stand in
// for. TestHardware runs each of them for real, between two processes of its own. So a
// driver that crashes or hangs costs one line of the report, and not the report.

// SideCommand is the hidden subcommand that runs Side.
const SideCommand = "doctor-side"

// routeTimeout bounds the test of one route. Starting a GPU can take many seconds.
const routeTimeout = 2 * time.Minute

// route is what a pair of processes tests.
type route struct {
	Provider  string
	Interface string   // of the RDMA port to use, or nothing
	Rails     []string `json:",omitempty"`
	GPUs      [2]int   // of the side that drives and of the one that serves; -1 for none
	Kernels   bool     // the first GPU's own checks go with this route

	Secret  string
	Address string // of the side that serves, for the one that drives
}

func (r route) String() string {
	text := r.Provider
	if r.Interface != "" {
		text += " on " + r.Interface
	}
	if r.Rails != nil {
		text += " over " + strings.Join(r.Rails, ",")
	}
	if r.GPUs[0] >= 0 {
		text += fmt.Sprintf(", GPUs %d and %d", r.GPUs[0], r.GPUs[1])
	}
	return text
}

// adapterPort is an RDMA port.
type adapterPort struct {
	topology.Port
	name, iface string
}

// TestHardware moves checked bytes in every way that the host whose file system is root has,
// and reports each finding as it is made.
func TestHardware(ctx context.Context, root fs.FS, report func(Finding)) {
	h := host{root}
	sys, _ := fs.Sub(root, "sys") // the name is valid
	tree := topology.Tree{FS: sys}
	report(found("host", "Linux %s", cmp.Or(h.text("proc/sys/kernel/osrelease"), "is not running here")))
	gpus, err := hmem.Survey()
	if err != nil {
		report(found("gpu", "none is tested: %v", err).but(Note, "install NVIDIA's driver, and give a container its GPUs"))
	}
	var places []topology.Place
	for i, gpu := range gpus {
		places = append(places, tree.Device(gpu.BusID))
		report(found("gpu", "%d is %s, at %s on NUMA node %d", i, gpu.Model, gpu.BusID, places[i].Node))
	}
	ports := h.adapterPorts(tree)
	addrs, _ := connect.HostAddrs() // then no port has one
	for i, p := range ports {
		f := found("adapter", "%s has %g Gb/s, on NUMA node %d, and the interface %q", p.name, p.Gbps, p.Node, p.iface)
		if !slices.ContainsFunc(addrs, func(a connect.HostAddr) bool { return a.Interface.Name == p.iface && a.IP.Zone() == "" }) {
			f, ports[i].iface = f.but(Note, "to have it tested and used, give it an IP address, on InfiniBand through IPoIB"), ""
		}
		report(f)
	}
	for _, r := range routes(usableProviders(), places, ports) {
		if err := r.test(ctx, report); err != nil {
			report(found("route", "%v: %v", r, err).but(Fail, sendReport))
		}
	}
}

const sendReport = "send this report to Weft's maintainers"

func usableProviders() (names []string) {
	filter, _ := connect.ParseFilter(param.Provider.Get()) // then it allows all, and each side says what is wrong
	for _, p := range connect.Discover(filter) {
		if filter.Allows(p.Name, p.Aliases...) && p.Find == nil && (p.Usable == nil || p.Usable() == nil) {
			names = append(names, p.Name)
		}
	}
	return names
}

// adapterPorts lists the active ports.
func (h host) adapterPorts(tree topology.Tree) (ports []adapterPort) {
	dirs, _ := fs.Glob(h.FS, "sys/class/infiniband/*/ports/*") // the pattern is well formed
	for _, dir := range dirs {
		device := path.Dir(path.Dir(dir))
		number, _ := strconv.Atoi(path.Base(dir))
		if !strings.HasSuffix(h.text(dir+"/state"), "ACTIVE") {
			continue
		}
		p := adapterPort{tree.Port(path.Base(device), number), fmt.Sprintf("port %d of %s", number, path.Base(device)), h.text(dir + "/gid_attrs/ndevs/0")}
		if own, _ := fs.ReadDir(h.FS, device+"/device/net"); p.iface == "" && number >= 1 && number <= len(own) { // InfiniBand's
			p.iface = own[number-1].Name()
		}
		ports = append(ports, p)
	}
	return ports
}

// routes covers each provider, each GPU with its neighbour, and each adapter with its nearest GPU.
func routes(providers []string, gpus []topology.Place, ports []adapterPort) (all []route) {
	first := [2]int{-1, -1}
	if len(gpus) > 0 {
		first = [2]int{0, 0}
	}
	ports = slices.DeleteFunc(slices.Clone(ports), func(p adapterPort) bool { return p.iface == "" })
	for _, name := range providers {
		switch {
		case name == "verbs":
			for _, p := range ports {
				r := route{Provider: name, Interface: p.iface, GPUs: first}
				for i, gpu := range gpus {
					if p.Cost(0, gpu) < p.Cost(0, gpus[r.GPUs[0]]) {
						r.GPUs = [2]int{i, i}
					}
				}
				all = append(all, r)
			}
			if len(ports) > 1 {
				all = append(all, route{Provider: "ofi_mrail", Rails: []string{name}, GPUs: first})
			}
		case name == "shm" && len(gpus) > 0:
			for i := range gpus {
				all = append(all, route{Provider: name, GPUs: [2]int{i, (i + 1) % len(gpus)}, Kernels: true})
			}
		default:
			all = append(all, route{Provider: name, GPUs: first})
		}
	}
	return all
}

// test runs the two sides, and passes on the findings of the one that drives.
func (r route) test(ctx context.Context, report func(Finding)) error {
	ctx, cancel := context.WithTimeout(ctx, routeTimeout)
	defer cancel()
	r.Secret = rand.Text()
	server, err := r.start(ctx)
	if err != nil {
		return err
	}
	if server.out.Decode(&r.Address) != nil {
		return server.wait(ctx, report)
	}
	driver, err := r.start(ctx)
	if err == nil {
		for f := (Finding{}); driver.out.Decode(&f) == nil; f = (Finding{}) {
			report(f)
		}
		err = driver.wait(ctx, report)
	}
	if err != nil {
		_ = server.Process.Kill() // it may be waiting for the other still
	}
	return cmp.Or(err, server.wait(ctx, report))
}

// side is one of the two processes.
type side struct {
	*exec.Cmd
	route route
	out   *json.Decoder
	log   strings.Builder
}

func (r route) start(ctx context.Context) (*side, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	plan, _ := json.Marshal(r) // it has only plain fields
	s := &side{Cmd: exec.CommandContext(ctx, self, SideCommand), route: r}
	s.Env = append(os.Environ(), param.LogLevel.Name()+"=info", param.VerbsIface.Name()+"="+cmp.Or(r.Interface, param.VerbsIface.Get()))
	s.Stdin, s.Stderr = strings.NewReader(string(plan)), &s.log
	out, err := s.StdoutPipe()
	if err != nil {
		return nil, err
	}
	s.out = json.NewDecoder(bufio.NewReader(out))
	return s, s.Start()
}

// wait ends a side, and reports why it staged what an adapter should have reached.
func (s *side) wait(ctx context.Context, report func(Finding)) error {
	err := s.Wait()
	lines := strings.Split(strings.TrimSpace(s.log.String()), "\n")
	for _, line := range lines {
		if _, why, ok := strings.Cut(line, "device memory is staged"); ok {
			report(found("route", "%v: device memory is staged%s", s.route, why).but(Warn, "use NVIDIA's open kernel modules, or load nvidia-peermem"))
		}
	}
	const mostLines = 20
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "level=INFO") })
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("it had not ended after %v", routeTimeout)
	default:
		return fmt.Errorf("%w: %s", err, strings.Join(lines[:min(len(lines), mostLines)], "\n"))
	}
}
