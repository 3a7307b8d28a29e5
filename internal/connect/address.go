package connect

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

const unlistedPrefix = "nolisten/"

// InstanceBytes is how much of an ID its instance name has. The plug-in must fit that into
// a sockaddr_in, beside the family and the port.
const InstanceBytes = 12

// InstanceName returns the name of an endpoint that has no address to be dialled at.
func InstanceName(id link.ID) string {
	sum := sha256.Sum256(id[:]) // so that it depends on all of the ID
	return InstanceNameOf([InstanceBytes]byte(sum[:]))
}

// InstanceNameOf undoes ParseInstanceName.
func InstanceNameOf(b [InstanceBytes]byte) string { return unlistedPrefix + hex.EncodeToString(b[:]) }

// ParseInstanceName returns the bytes of an InstanceName, or false for any other name.
func ParseInstanceName(name string) (b [InstanceBytes]byte, ok bool) {
	text, ok := strings.CutPrefix(name, unlistedPrefix)
	all, err := hex.DecodeString(text)
	copy(b[:], all)
	return b, ok && err == nil && len(all) == InstanceBytes
}

// Unlisted reports whether name has the form of an InstanceName. Only a connection that
// its endpoint opened leads to it.
func Unlisted(name string) bool { return strings.HasPrefix(name, unlistedPrefix) }

// maxHost is the longest name that DNS allows, and also bounds an IP with a zone.
const maxHost = 253

// address is a parsed host:port. Either part may have been left out.
type address struct {
	host string     // a name, or ip in its plain spelling
	ip   netip.Addr // invalid unless the host is a literal
	port uint16
	file string // in place of the rest, for a unix:// address
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(int(a.port))) }

// parseAddress accepts host:port, host and :port.
func parseAddress(s string) (address, error) {
	bad := func(why string) (address, error) {
		return address{}, fmt.Errorf("%w: address %.300q: %s", fault.Invalid, s, why)
	}
	var a address
	text := strings.TrimSpace(s)
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = text, ""
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		}
	}
	if port != "" {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil {
			return bad("the port is not a number from 0 to 65535")
		}
		a.port = uint16(n)
	}
	if len(host) > maxHost {
		return bad("the host is too long")
	}
	if ip, err := netip.ParseAddr(host); err == nil && plainName(ip.Zone()) {
		a.ip = ip.Unmap()
		a.host = a.ip.String()
		return a, nil
	}
	if !plainName(host) || host != "" && strings.Trim(host, "0123456789.") == "" {
		return bad("want host:port, where the host is a name or an IP address")
	}
	a.host = strings.ToLower(host)
	return a, nil
}

func plainName(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
	})
}

// resolve returns the IP addresses of a's host, IPv4 first.
func (a address) resolve(ctx context.Context) ([]netip.Addr, error) {
	if a.ip.IsValid() {
		ip, err := withNamedZone(a.ip)
		return []netip.Addr{ip}, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", a.host)
	if err != nil {
		return nil, err
	}
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return ips, nil
}

// withNamedZone gives an address one spelling: its zone is an interface's name,
// and it has one only if it needs one.
func withNamedZone(ip netip.Addr) (netip.Addr, error) {
	if !ip.Is6() || !ip.IsLinkLocalUnicast() {
		return ip.WithZone(""), nil
	}
	zone := ip.Zone()
	if zone == "" {
		return ip, fmt.Errorf("%w: address %s is link-local and needs a zone, as in %[2]s%%eth0", fault.Invalid, ip)
	}
	ifc, err := net.InterfaceByName(zone)
	if index, notNumber := strconv.Atoi(zone); err != nil && notNumber == nil {
		ifc, err = net.InterfaceByIndex(index)
	}
	if err != nil {
		return ip, fmt.Errorf("%w: the zone of address %s: %w", fault.Invalid, ip, err)
	}
	return ip.WithZone(ifc.Name), nil
}
