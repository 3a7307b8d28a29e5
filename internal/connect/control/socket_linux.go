package control

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// writeNow writes what the kernel has room for.
func writeNow(fd int, p []byte) (int, error) {
	n, err := unix.SendmsgN(fd, p, nil, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM) {
		return 0, nil
	}
	return n, os.NewSyscallError("send", err)
}

func (m *HostMonitor) examine(fd int) error {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return os.NewSyscallError("getsockopt TCP_INFO", err)
	}
	if info.Snd_mss == 0 { // which Linux never reports
		return m.judgeByProbe(info, time.Now(), func() <-chan bool { return probeHost(fd, m.Timeout/2) })
	}
	return m.judge(info)
}

// slowestProbeAnswer is how long a live host may seem silent behind a closed
// window: Linux answers two probes a second at most, and they come ever further
// apart.
const slowestProbeAnswer = 2500 * time.Millisecond

// judge gives up at the second check in a row that finds an answer overdue. One
// is not enough: the question may have been sent a moment ago.
func (m *HostMonitor) judge(info *unix.TCPInfo) error {
	silence := time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
	overdue := silence >= silenceLimit(m.Timeout)
	switch {
	case info.Unacked > 0:
		overdue = overdue && info.Retransmits > 0 && info.Last_data_sent < info.Last_ack_recv
	case info.Notsent_bytes > 0: // the peer's window is closed, or there is no route
		overdue = overdue && info.Probes > 1 && silence >= slowestProbeAnswer
	default:
		m.active, overdue = false, false
	}
	if overdue && m.suspect {
		return fmt.Errorf("the peer's host has not answered for %v: %w", silence, unix.ETIMEDOUT)
	}
	m.suspect = overdue
	return nil
}

// boundBackoff keeps retransmissions and window probes frequent enough that
// silence means something. Kernels before 6.15 lack the option, and back off to
// two minutes.
func boundBackoff(c *net.TCPConn, timeout time.Duration) {
	const tcpRTOMaxMS = 44
	longest := min(max(timeout/8, time.Second), 2*time.Minute)
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, tcpRTOMaxMS, int(longest.Milliseconds()))
		})
	}
}
