// Package udp is a non-blocking UDP socket that moves datagrams in batches. It
// needs Linux; elsewhere Open fails.
//
// Many datagrams share one system call (sendmmsg, recvmmsg) and, where they
// have one size and one peer, one trip through the kernel's stack (GSO, GRO).
// Each of these is given up if the kernel refuses it. None shows on the wire.
package udp

import "net/netip"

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
