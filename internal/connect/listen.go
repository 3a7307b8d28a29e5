package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

// listenOn returns the IP to listen on, and the ports to try in turn.
func (cfg *Config) listenOn() (netip.Addr, []uint16, error) {
	if cfg.NoListen {
		return netip.Addr{}, []uint16{0}, nil
	}
	a, err := parseAddress(cfg.Address)
	if err != nil {
		return netip.Addr{}, nil, err
	}
	ip := netip.IPv6Unspecified()
	if a.host != "" {
		ctx, cancel := context.WithTimeout(context.Background(), cfg.PeerTimeout)
		defer cancel()
		ips, err := a.resolve(ctx)
		if err != nil {
			return ip, nil, fmt.Errorf("listen on %s: %w", a, err)
		}
		ip = ips[0]
	} else if !strings.Contains(cfg.Address, ":") {
		ip = loopback4
	}
	if err := cfg.mayListen(ip, cfg.Address); err != nil {
		return ip, nil, err
	}
	if a.port != 0 {
		return ip, []uint16{a.port}, nil
	}
	ports, err := freePorts()
	return ip, ports, err
}

// mayListen refuses an address that is meant for other hosts if none of them could get in.
func (cfg *Config) mayListen(ip netip.Addr, written string) error {
	if !ip.IsLoopback() && !cfg.AnyAddress && !cfg.Insecure && cfg.keys.Empty() && !admit.VerifiesClients(cfg.TLS) {
		return fmt.Errorf("%w: listening on %q, beyond loopback, needs a secret (`weft secret`, WEFT_SECRET or WEFT_SECRET_FILE), "+
			"TLS with verified client certificates, or Insecure (WEFT_INSECURE=1)", fault.Invalid, written)
	}
	return nil
}

// freePorts returns the range that the environment allows, shuffled, or else
// several turns at the kernel's choice: it may be taken on another provider.
func freePorts() ([]uint16, error) {
	low, high := int(param.PortLow.Get()), int(param.PortHigh.Get())
	if low == 0 && high == 0 {
		return make([]uint16, 16), nil
	}
	low, high = cmp.Or(low, min(1024, high)), cmp.Or(high, math.MaxUint16)
	if low > high {
		return nil, fmt.Errorf("%w: %s is %d, above %s, which is %d", fault.Invalid, param.PortLow.Name(), low, param.PortHigh.Name(), high)
	}
	ports := make([]uint16, high-low+1)
	for i, offset := range rand.Perm(len(ports)) {
		ports[i] = uint16(low + offset)
	}
	return ports, nil
}

// listen binds the port and settles the node's name.
func (n *Node) listen(at netip.AddrPort) (err error) {
	network := "tcp"
	if at.Addr().Is4() {
		network = "tcp4"
	}
	n.port, err = net.ListenTCP(network, net.TCPAddrFromAddrPort(at))
	if errors.Is(err, syscall.EADDRNOTAVAIL) && n.cfg.Address == "" { // a host with IPv6 alone
		at = netip.AddrPortFrom(netip.IPv6Loopback(), at.Port())
		if port, err6 := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at)); err6 == nil {
			n.port, err = port, nil
		}
	}
	if err != nil {
		return err
	}
	got := sockaddr.Of(n.port.Addr())
	ip := at.Addr()
	if ip.IsUnspecified() {
		ip = got.Addr() // 0.0.0.0 in place of [::] on a host with no IPv6
	}
	n.bound = netip.AddrPortFrom(ip, got.Port())
	n.name, err = n.advertised()
	return err
}

func (n *Node) advertised() (string, error) {
	if n.cfg.socketFile != "" {
		return unixScheme + n.cfg.socketFile, nil
	}
	a, err := parseAddress(n.cfg.Advertise)
	if err != nil {
		return "", err
	}
	if a.ip.IsUnspecified() {
		return "", fmt.Errorf("%w: nobody could dial the advertised address %q", fault.Invalid, n.cfg.Advertise)
	}
	if a.port == 0 {
		a.port = n.bound.Port()
	}
	if a.host == "" {
		ip, err := reachable(n.bound.Addr())
		if err != nil {
			return "", fmt.Errorf("choosing an interface: %w", err)
		}
		a.host = ip.String()
	}
	return a.String(), nil
}
