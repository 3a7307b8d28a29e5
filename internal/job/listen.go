package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

const loopback = "127.0.0.1"

// listener is where and how a rank must listen.
type listener struct {
	host string // loopback if every rank seems to be on this host; else empty, for every interface
	// doubt says how little that is known. Rank 0 is often told "localhost" and the rest its name.
	doubt    doubt
	ports    []uint16 // to try in turn; none for any
	reserved []uint16 // that other ranks of the job may need on this host
	secret   []byte
}

type doubt int

const (
	certain   doubt = iota
	unproved        // the rank listens everywhere if a secret or a certificate guards it
	disproved       // and even if nothing does
)

// opener opens the rank's endpoint, and returns its address.
type opener func(listener) (address, error)

// portGrace is how long a port that is in use is tried again. Another rank may have been
// given it by chance, and be about to give it back.
const portGrace = 100 * time.Millisecond

// listen opens the job's endpoint.
func (j *Job) listen(ctx context.Context, l listener) (address, error) {
	cfg, hosts := &j.cfg, []string{l.host}
	if l.host != "" && (l.doubt == disproved || l.doubt == unproved && !cfg.Insecure && !param.Insecure.Get()) {
		hosts = []string{"", l.host}
	}
	if cfg.Address != "" {
		ips, port, err := connect.Resolve(ctx, cfg.Address, false)
		if err != nil {
			return address{}, err
		}
		if len(l.ports) == 0 && port != 0 {
			l.ports = []uint16{port}
		}
		name, _, _ := connect.SplitName(cfg.Address)
		if name == "" {
			name = strings.TrimSuffix(cfg.Address, ":0")
		}
		switch {
		case len(ips) == 0 || ips[0].IsUnspecified():
			hosts = []string{""}
		case ips[0].IsLoopback() && !isLoopback(strings.Trim(name, "[]")) && l.host == "":
			hosts = []string{"", ips[0].String()} // on this host alone, its name stands for loopback
		default:
			hosts = []string{ips[0].String()}
		}
	}
	var err error
	for _, host := range hosts {
		j.Endpoint, err = cfg.open(ctx, host, l)
		if err == nil {
			node := j.Endpoint.Node()
			return newAddress(node.ID(), node.Name(), host == "" && !cfg.Advertised, param.Iface.Get() != "", j.vantage.here), nil
		}
		if !errors.Is(err, fault.Invalid) { // which is what listening beyond loopback with no secret is
			break
		}
	}
	return address{}, err
}

func (cfg *Config) open(ctx context.Context, host string, l listener) (e *core.Endpoint, err error) {
	if len(l.ports) == 0 {
		return cfg.openAnyPort(host, l)
	}
	for _, port := range l.ports {
		for start := time.Now(); ; pause(ctx, portGrace/10) {
			e, err = cfg.Open(host, strconv.Itoa(int(port)), l.secret)
			if !errors.Is(err, syscall.EADDRINUSE) {
				return e, err
			}
			if time.Since(start) > portGrace || ctx.Err() != nil {
				break
			}
		}
	}
	if len(l.ports) > 1 {
		return nil, fmt.Errorf("%w (rank 0 has no port of its own, and all of %v are taken: choose others with %s and %s)",
			err, l.ports, param.PortLow.Name(), param.PortHigh.Name())
	}
	return nil, fmt.Errorf("%w (if another job has port %d, give this one another, in MASTER_PORT or Addrs)", err, l.ports[0])
}

// openAnyPort takes a port that is not among the job's own. It holds on to one that is
// until it has another, so that it is not given the same again.
func (cfg *Config) openAnyPort(host string, l listener) (*core.Endpoint, error) {
	for {
		e, err := cfg.Open(host, "0", l.secret)
		if err != nil || !slices.Contains(l.reserved, e.Node().Bound().Port()) {
			return e, err
		}
		defer e.Close()
	}
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func hostPorts(hosts []string, ports []uint16) (addrs []string) {
	for _, port := range ports {
		for _, host := range hosts {
			addrs = append(addrs, net.JoinHostPort(cmp.Or(host, loopback), strconv.Itoa(int(port))))
		}
	}
	return addrs
}
