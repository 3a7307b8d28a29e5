package control

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// gVisor's TCP_INFO tells neither what is outstanding nor when the peer last answered. It
// does show a retransmission timeout, as a congestion window of one packet. But so it does
// behind the closed window of a peer that is merely stopped, which must be waited for. A new
// connection tells the two apart: a live host accepts or refuses it, whatever its process does.

// judgeByProbe is judge for such a kernel. The monitor stays active, since it cannot see
// that the socket is empty.
func (m *HostMonitor) judgeByProbe(info *unix.TCPInfo, now time.Time, probe func() <-chan bool) error {
	switch {
	case info.Snd_cwnd != 1:
		m.stalledAt, m.answer = time.Time{}, nil
	case m.stalledAt.IsZero():
		m.stalledAt = now
	case m.answer == nil && now.Sub(m.stalledAt) >= m.Timeout/8:
		m.answer = probe()
	}
	select {
	case alive := <-m.answer:
		if !alive {
			return fmt.Errorf("the peer's host has not answered for %v: %w", now.Sub(m.stalledAt).Round(time.Millisecond), unix.ETIMEDOUT)
		}
		m.stalledAt, m.answer = now, nil
	default:
	}
	return nil
}

// probeHost dials the other end of a socket, and tells whether its host may be alive.
func probeHost(fd int, timeout time.Duration) <-chan bool {
	alive := make(chan bool, 1)
	var to netip.AddrPort
	switch peer, _ := unix.Getpeername(fd); a := peer.(type) {
	case *unix.SockaddrInet4:
		to = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		ip := netip.AddrFrom16(a.Addr).Unmap()
		if a.ZoneId != 0 {
			ip = ip.WithZone(strconv.Itoa(int(a.ZoneId)))
		}
		to = netip.AddrPortFrom(ip, uint16(a.Port))
	default: // the socket has ended, and reading it says why
		alive <- true
		return alive
	}
	go func() {
		c, err := net.DialTimeout("tcp", to.String(), timeout)
		if err == nil {
			c.Close()
		}
		failure, _ := errors.AsType[net.Error](err)
		alive <- (failure == nil || !failure.Timeout()) && !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.ENETUNREACH)
	}()
	return alive
}
