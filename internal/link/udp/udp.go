// Package udp is a non-blocking UDP socket that moves datagrams in batches. It
// needs Linux; elsewhere Open fails.
//
// Many datagrams share one system call (sendmmsg, recvmmsg) and, where they
// have one size and one peer, one trip through the kernel's stack (GSO, GRO).
// Each of these is given up if the kernel refuses it. None shows on the wire.
package udp

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
)

// Datagram is one message for Socket.SendTo.
type Datagram struct {
	To   netip.AddrPort
	Data []byte
}

// What the IP and UDP headers take of an interface's MTU.
const (
	overhead4 = 20 + 8
	overhead6 = 40 + 8
)

// Payload returns the largest datagram to addr that fits an MTU unfragmented.
func Payload(mtu int, addr netip.Addr) int {
	if addr.Unmap().Is4() {
		return min(mtu, 65535) - overhead4
	}
	return min(mtu, 65535) - overhead6
}

// ZoneIndex returns the interface that an IPv6 zone names or numbers, or 0 for "".
func ZoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	nic, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	return uint32(nic.Index), nil
}

// Canonical returns addr as RecvFrom would report it: IPv4 unmapped, and a zone
// as its number. SendTo is quickest with such an address.
func Canonical(addr netip.AddrPort) (netip.AddrPort, error) {
	ip := addr.Addr().Unmap()
	zone, err := ZoneIndex(ip.Zone())
	if zone != 0 {
		ip = ip.WithZone(strconv.Itoa(int(zone)))
	}
	return netip.AddrPortFrom(ip, addr.Port()), err
}
