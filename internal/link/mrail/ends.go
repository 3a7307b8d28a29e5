package mrail

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link/rxd"
	"github.com/weft/weft/internal/link/tcp"
	"github.com/weft/weft/internal/param"
)

// railKind is the provider of a rail, as it goes on the wire.
type railKind uint8

const (
	anyKind railKind = iota // the other end's, or else tcp
	tcpKind
	rxdKind
	verbsKind
)

var railKinds = [...]string{tcpKind: tcp.Name, rxdKind: rxd.Name, verbsKind: "verbs"}

// Adapters is what an endpoint needs for rails over RDMA.
type Adapters struct {
	Fast  []netip.Addr  // an address of each port that is worth a rail
	SetUp connect.SetUp // it uses the port of the connection's own address
}

var openAdapters = func(connect.Config) (Adapters, error) {
	return Adapters{}, errors.New(`this program has no verbs: import _ "github.com/weft/weft/provider/verbs"`)
}

// UseAdapters makes rails over RDMA possible. It is for an init function.
func UseAdapters(open func(connect.Config) (Adapters, error)) { openAdapters = open }

func overAdapter(e railEnd) bool { return e.kind == verbsKind }

// railEnd is one end of a rail.
type railEnd struct {
	kind railKind
	ip   netip.Addr // invalid if the routing table chooses
	bits int        // of its network's prefix, if it is this host's
}

// localEnds resolves the rails of a Config, or else those of the environment.
func localEnds(rails []string) ([]railEnd, error) {
	list := cmp.Or(strings.Join(rails, ","), param.Rails.Get())
	if list == "" {
		return nil, nil
	}
	host, err := connect.HostAddrs()
	if err != nil {
		return nil, err
	}
	var ends []railEnd
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		more, err := parseRails(text, host)
		if err != nil {
			return nil, fmt.Errorf("%w: rail %q: %w", fault.Invalid, text, err)
		}
		ends = append(ends, more...)
	}
	if len(ends) > MaxRails {
		return nil, fmt.Errorf("%w: %d rails, and the limit is %d", fault.Invalid, len(ends), MaxRails)
	}
	return ends, nil
}

func parseRails(text string, host []connect.HostAddr) (ends []railEnd, err error) {
	if !strings.EqualFold(text, railKinds[verbsKind]) {
		end, err := parseRail(text, host)
		if err == nil && overAdapter(end) {
			_, err = openAdapters(connect.Config{})
		}
		return []railEnd{end}, err
	}
	adapters, err := openAdapters(connect.Config{})
	for _, h := range host {
		if slices.Contains(adapters.Fast, h.IP) {
			ends = append(ends, railEnd{verbsKind, h.IP, h.Bits})
		}
	}
	if err == nil && ends == nil {
		err = errors.New("no RDMA port has an address that is not link-local")
	}
	return ends, err
}

func parseRail(text string, host []connect.HostAddr) (end railEnd, err error) {
	if kind, place, ok := strings.Cut(text, "@"); ok {
		if chosen, _ := connect.Select(kind); len(chosen) == 1 {
			end.kind = railKind(max(slices.Index(railKinds[:], chosen[0].Name), 0))
		}
		if end.kind == anyKind {
			return end, fmt.Errorf("its provider must be %s or %s, or verbs in a program that imports it", tcp.Name, rxd.Name)
		}
		text = strings.TrimSpace(place)
	}
	ip, _ := netip.ParseAddr(strings.Trim(text, "[]"))
	ip = ip.Unmap()
	for _, h := range host {
		switch {
		case h.Interface.Name == text || h.IP == ip:
			return railEnd{end.kind, h.IP, h.Bits}, nil
		case ip.IsLoopback() && h.IP.IsLoopback() && ip.Is4() == h.IP.Is4():
			return railEnd{end.kind, ip, h.Bits}, nil
		}
	}
	return end, fmt.Errorf("no interface that is up has that name or address, of %s", interfaceNames(host))
}

func interfaceNames(host []connect.HostAddr) string {
	var names []string
	for _, h := range host {
		names = append(names, h.Interface.Name+" "+h.IP.String())
	}
	return strings.Join(names, ", ")
}

// railPair is the two ends of a route.
type railPair struct {
	kind     railKind
	from, to netip.Addr
}

// pairRails gives each end of the longer list an end of the other: the least
// used of those on its own network, or of all if none is.
func pairRails(local, remote []railEnd) []railPair {
	if len(local) == 0 {
		local = []railEnd{{}}
	}
	var pairs []railPair
	uses := make([]int, min(len(local), len(remote)))
	for i := range max(len(local), len(remote)) {
		var best railPair
		bestCost, chosen := -1, 0
		for j := range uses {
			l, r := local[min(i, len(local)-1)], remote[j]
			if len(local) < len(remote) {
				l, r = local[j], remote[i]
			}
			if cost := l.distance(r.ip)*MaxRails + uses[j]; bestCost < 0 || cost < bestCost {
				best, bestCost, chosen = railPair{cmp.Or(l.kind, r.kind, tcpKind), l.ip, r.ip}, cost, j
			}
		}
		uses[chosen]++
		if best.from.Is4() != best.to.Is4() {
			best.from = netip.Addr{}
		}
		if best.to.IsLinkLocalUnicast() && best.from.Zone() != "" {
			best.to = best.to.WithZone(best.from.Zone())
		}
		pairs = append(pairs, best)
	}
	return pairs
}

func (e railEnd) distance(to netip.Addr) int {
	switch {
	case netip.PrefixFrom(e.ip, e.bits).Contains(to.WithZone("")):
		return 0
	case e.ip.Is4() == to.Is4():
		return 1
	}
	return 2
}

// A listener's rails go to the dialler as a count, then a kind and a 16-byte
// address for each.
const railEndLen = 17

func encodeRails(ends []railEnd) []byte {
	b := []byte{byte(len(ends))}
	for _, e := range ends {
		ip := e.ip.As16()
		b = append(append(b, byte(e.kind)), ip[:]...)
	}
	return b
}

// decodeRails reads what follows the count. It leaves out kinds that this
// release lacks, and addresses that mean nothing from here.
func decodeRails(b []byte, sameHost bool) []railEnd {
	var ends []railEnd
	for ; len(b) >= railEndLen && len(ends) < MaxRails; b = b[railEndLen:] {
		ip := netip.AddrFrom16([16]byte(b[1:])).Unmap()
		if int(b[0]) < len(railKinds) && !ip.IsUnspecified() && (sameHost || !ip.IsLoopback()) {
			ends = append(ends, railEnd{kind: railKind(b[0]), ip: ip})
		}
	}
	return ends
}
