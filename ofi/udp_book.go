package ofi

import (
	"net"
	"net/netip"
	"strconv"

	"github.com/weft/weft/internal/link/udp"
)

// udpBook translates between numbers and socket addresses. It remembers what the
// address vector has said, until that changes.
type udpBook struct {
	av      *AV
	version uint32
	places  map[Addr]netip.AddrPort
	numbers map[netip.AddrPort]Addr
	zones   map[string]string // the names of interfaces, by their numbers

	groups    map[Addr]netip.AddrPort
	lastGroup Addr
}

// udpPeer is the sender of a datagram.
type udpPeer struct {
	number Addr
	name   string // only for a stranger
}

// firstGroup is above the numbers of any address vector.
const firstGroup Addr = 1 << 47

// spareNumbers is how many senders are remembered before a stranger clears them all.
const spareNumbers = 1 << 16

func (b *udpBook) refresh() {
	// Another process's changes to a named vector show only when it is asked.
	if version := b.av.table.version.Load(); version != b.version || b.av.attr.Name != "" {
		b.version, b.places, b.numbers = version, map[Addr]netip.AddrPort{}, map[netip.AddrPort]Addr{}
	}
}

// place returns where a send to addr goes.
func (b *udpBook) place(op string, addr Addr) (netip.AddrPort, error) {
	b.refresh()
	if to, ok := b.places[addr]; ok {
		return to, nil
	}
	if addr >= firstGroup && addr <= b.lastGroup {
		to, ok := b.groups[addr]
		if !ok {
			return to, errorf(op, EINVAL, "multicast group %#x was left, or joined to receive alone", uint64(addr))
		}
		return to, nil
	}
	name, err := b.av.lookup(op, addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	to, err := netip.ParseAddrPort(name)
	if err == nil {
		to, err = udp.Canonical(to)
	}
	if err != nil {
		return to, &Error{Op: op, Peer: name, Code: EINVAL, Err: err}
	}
	b.places[addr] = to
	return to, nil
}

// peer looks a sender up. named asks for the name of a stranger.
func (b *udpBook) peer(from netip.AddrPort, named bool) udpPeer {
	b.refresh()
	number, ok := b.numbers[from]
	if !ok {
		if number = b.av.table.number(b.spell(from)); number == AddrNotAvail {
			number = b.av.table.number(from.String())
		}
		if number == AddrNotAvail && len(b.numbers) >= spareNumbers {
			clear(b.numbers)
		}
		b.numbers[from] = number
	}
	if number == AddrNotAvail && named {
		return udpPeer{number, b.spell(from)}
	}
	return udpPeer{number: number}
}

// spell writes an address as an endpoint's Name does, with the name of its zone.
func (b *udpBook) spell(at netip.AddrPort) string {
	zone := at.Addr().Zone()
	if zone != "" && b.zones[zone] == "" {
		index, _ := strconv.Atoi(zone)
		nic, err := net.InterfaceByIndex(index)
		if err != nil {
			return at.String()
		}
		if b.zones == nil {
			b.zones = map[string]string{}
		}
		b.zones[zone] = nic.Name
	}
	return netip.AddrPortFrom(at.Addr().WithZone(b.zones[zone]), at.Port()).String()
}

// addGroup numbers a multicast group. No number is used twice.
func (b *udpBook) addGroup(group netip.AddrPort, sends bool) Addr {
	if b.groups == nil {
		b.groups, b.lastGroup = map[Addr]netip.AddrPort{}, firstGroup
	}
	if b.lastGroup++; sends {
		b.groups[b.lastGroup] = group
	}
	return b.lastGroup
}
