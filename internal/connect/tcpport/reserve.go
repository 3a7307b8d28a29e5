// Package tcpport keeps TCP ports free for whoever is to listen on them next.
package tcpport

import (
	"net"
	"net/netip"

	"github.com/weft/weft/internal/connect/sockaddr"
)

// Reserve returns an address at ip for somebody else to listen on. A closed connection
// lingers on it, which for a minute keeps the system from giving its port to a process
// that asks for any.
func Reserve(ip netip.Addr) (netip.AddrPort, error) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer func() { _ = Release(l) }()
	at := sockaddr.Of(l.Addr())
	near, err := net.Dial("tcp", at.String())
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer near.Close()
	far, err := l.AcceptTCP()
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer far.Close()
	return at, far.CloseWrite() // the end that hangs up first is the one that lingers
}
