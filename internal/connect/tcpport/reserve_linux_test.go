package tcpport_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/tcpport"
	"github.com/weft/weft/internal/testing/testnet"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// onlyPorts runs the test where the kernel has just these ports to choose from.
func onlyPorts(t *testing.T, ports string) bool {
	if !testnet.Isolate(t) {
		return false
	}
	check(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte(ports), 0))
	return true
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAReservedPortGoesOnlyToWhoeverNamesIt(t *testing.T) {
	if !onlyPorts(t, "40000 40003") {
		return
	}
	at, err := tcpport.Reserve(loopback)
	check(t, err)
	for {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if errors.Is(err, syscall.EADDRINUSE) {
			break
		}
		check(t, err)
		defer l.Close()
	}
	l, err := net.Listen("tcp", at.String())
	check(t, err)
	l.Close()
}

func TestDialsToDifferentPeersShareAPort(t *testing.T) {
	if !onlyPorts(t, "40000 40001") {
		return
	}
	for _, ip := range []netip.Addr{loopback, netip.IPv6Loopback()} {
		for port := range uint16(8) {
			at := netip.AddrPortFrom(ip, 7000+port)
			l, err := net.Listen("tcp", at.String())
			check(t, err)
			defer l.Close()
			for _, from := range []netip.Addr{{}, ip} {
				c, err := connect.DialTCP(t.Context(), from, at)
				check(t, err)
				defer c.Close()
			}
		}
	}
}
