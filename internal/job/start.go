package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

// member is what a process knows of its job before it has reached another rank.
type member struct {
	rank, size int
	identity   identity
	algorithms string // a digest of the table
	self       address
	// root is rank 0's own address if it has an ID. Otherwise its Addrs is where rank 0 may be.
	root     address
	monitor  string // where `weft run` tells of ranks that have ended
	restarts bool   // the launcher replaces a rank that fails
}

func newMember(rank, size int, source string) (*member, error) {
	if size < 1 || size > MaxRanks {
		return nil, fmt.Errorf("%w: by %s there are %d ranks, and a job has from 1 to %d", fault.Invalid, source, size, MaxRanks)
	}
	if rank < 0 || rank >= size {
		return nil, fmt.Errorf("%w: by %s this is rank %d, and the ranks are 0 to %d", fault.Invalid, source, rank, size-1)
	}
	return &member{rank: rank, size: size}, nil
}

// start finds this process's place in its job, and opens its endpoint.
func (cfg *Config) start(ctx context.Context, open opener) (m *member, err error) {
	if store, ok := ctx.Value(storeKey{}).(Store); ok {
		m, err = fromStore(store, open)
	} else if len(cfg.Addrs) > 0 {
		m, err = fromList(cfg.Addrs, cfg.Rank, open)
	} else {
		m, err = fromEnvironment(ctx, cmp.Or(cfg.Launcher, param.Launcher.Get()), open)
	}
	if id := cmp.Or(cfg.ID, param.JobID.Get()); id != "" && err == nil {
		m.identity = identity{ID: abbreviate(id)}
	}
	return m, err
}

// fromList starts one rank of a job whose addresses are all known.
func fromList(addrs []string, rank int, open opener) (*member, error) {
	m, err := newMember(rank, len(addrs), "the list of addresses")
	if err != nil {
		return nil, err
	}
	var l listener
	for i, addr := range addrs {
		if err := connect.CheckAddress(addr); err != nil {
			return nil, fmt.Errorf("the address of rank %d: %w", i, err)
		}
		host, port, _ := connect.SplitName(addr)
		if !isLoopback(host) {
			l.doubt = disproved
		}
		if i == rank {
			l.ports = []uint16{port}
			if isLoopback(host) {
				l.host = host
			}
		}
	}
	m.self, err = open(l)
	if l.host == "" {
		m.self.Via, m.self.Addrs = strings.TrimSpace(addrs[rank]), nil
	}
	m.root, m.identity = address{Addrs: addrs[:1]}, identifyList(addrs)
	return m, err
}

// fromEnvironment starts this rank of the job that its launcher describes.
func fromEnvironment(ctx context.Context, launcher string, open opener) (*member, error) {
	c, others, err := chooseLauncher(launcher)
	if err != nil {
		return nil, err
	}
	if c.socket {
		return fromPMI(ctx, c, open)
	}
	var noPMIx error
	if c.servedByPMIx() {
		m, err := fromPMIx(ctx, c, open)
		if !errors.Is(err, ErrNoPMIx) || c.size == unknown {
			return m, err
		}
		noPMIx = err
	}
	m, err := newMember(c.rank, c.size, c.source)
	if err != nil {
		return nil, err
	}
	m.identity = identify(c, others)
	if strings.HasPrefix(m.identity.ID, runID+"=") {
		m.monitor, m.restarts = monitorAddress(), cmp.Or(getenv(runRestarts), "0") != "0"
	}
	l := listener{host: loopback}
	if m.size > 1 {
		l, err = m.locateRoot(ctx, c)
		if errors.Is(err, errNoRoot) {
			err = cmp.Or(noPMIx, err)
		}
		if err != nil {
			return nil, err
		}
	}
	m.self, err = open(l)
	return m, err
}

// locateRoot fills in where rank 0 may be, and returns how this rank must listen.
func (m *member) locateRoot(ctx context.Context, c claim) (l listener, err error) {
	hosts, err := rootHosts(ctx, c)
	if err != nil {
		return l, err
	}
	ports, err := m.rootPorts(c)
	if err != nil {
		return l, err
	}
	for _, host := range hosts {
		if err := connect.CheckAddress(net.JoinHostPort(host, "1")); err != nil {
			return l, fmt.Errorf("rank 0's host, from MASTER_ADDR or the launcher: %w", err)
		}
	}
	local, stated := strconv.Atoi(getenv(c.launcher.local))
	switch {
	case isLoopback(hosts[0]) && c.onOneHost():
		l.host = hosts[0]
	case isLoopback(hosts[0]) && (stated == nil && local < m.size || getenv("KUBERNETES_SERVICE_HOST") != ""):
		l.host, l.doubt = hosts[0], disproved
	case isLoopback(hosts[0]):
		l.host, l.doubt = hosts[0], unproved
	case c.onOneHost(): // though each rank may be in a container with a network of its own
		l.host, l.doubt, hosts = loopback, unproved, slices.Insert(hosts, 0, loopback)
	}
	if m.rank == 0 {
		l.ports = ports
	}
	l.reserved, m.root = ports, address{Addrs: hostPorts(hosts, ports)}
	return l, nil
}
