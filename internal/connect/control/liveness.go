package control

import (
	"fmt"
	"net"
	"time"

	"github.com/weft/weft/internal/link"
)

// A peer that is slow or stopped must be waited for, however long, and one that cannot be
// reached must be given up within the timeout. Silence from the process does not tell the
// two apart. So a peer is lost in just three cases:
//
//  1. Its TCP connection ends, as it does when the process closes or dies.
//  2. Its host leaves TCP unanswered for most of the timeout. KeepAlive notices that
//     while the connection is idle, and a HostMonitor while bytes are outstanding.
//  3. The process answers on the control channel, and for most of the timeout gets
//     nothing of what is sent on the link's own path. A PathMonitor notices that.

// silenceLimit is most of the timeout. The rest is left for noticing.
func silenceLimit(timeout time.Duration) time.Duration { return timeout / 4 * 3 }

// KeepAlive makes c fail if it is idle and the peer's host is silent for almost timeout.
func KeepAlive(c *net.TCPConn, timeout time.Duration) error {
	if err := c.SetKeepAliveConfig(keepAlive(timeout)); err != nil {
		return fmt.Errorf("turning on keep-alive: %w", err)
	}
	boundBackoff(c, timeout)
	return nil
}

// keepAlive has the kernel give up on an idle connection after 85% of timeout,
// since its timers may run an eighth late. It counts in whole seconds, so it
// cannot give up in less than two.
func keepAlive(timeout time.Duration) net.KeepAliveConfig {
	const mostProbes, mostSeconds = 16, 1<<15 - 1
	total := int(min(timeout/time.Second*85/100, mostProbes*mostSeconds/2))
	idle := min(max(total/3, 1), mostSeconds)
	interval := max((total-idle+mostProbes-1)/mostProbes, 1)
	return net.KeepAliveConfig{
		Enable:   true,
		Idle:     time.Duration(idle) * time.Second,
		Interval: time.Duration(interval) * time.Second,
		Count:    max((total-idle)/interval, 1),
	}
}

// HostMonitor notices a silent host while bytes are outstanding on a TCP socket, which is
// when keep-alive does not run. TCP_USER_TIMEOUT would do that too, but it also ends the
// connection to a stopped process whose window has closed. It works on Linux alone.
type HostMonitor struct {
	Timeout time.Duration

	active  bool      // bytes were sent since the socket was last seen empty
	due     time.Time // of the next check
	suspect bool      // the last check found an answer overdue

	stalledAt time.Time // these two are for probe_linux.go
	answer    <-chan bool
}

// checks is how many times in one timeout the socket is examined.
const checks = 16

// Sent is called after each write to the socket.
func (m *HostMonitor) Sent() {
	if !m.active {
		m.active, m.due = true, time.Now().Add(m.Timeout/checks)
	}
}

// Next returns how long until Check has work, or link.Forever.
func (m *HostMonitor) Next() time.Duration {
	if !m.active {
		return link.Forever
	}
	return max(time.Until(m.due), 0)
}

// Check returns an error that wraps syscall.ETIMEDOUT if the host has gone silent. It
// makes a system call only when one is due.
func (m *HostMonitor) Check(fd int) error {
	if m.Next() > 0 {
		return nil
	}
	m.due = time.Now().Add(m.Timeout / checks)
	return m.examine(fd)
}

// PathMonitor notices a path that delivers nothing between two running processes, as
// behind a firewall that passes only TCP.
//
// While the link has data unacknowledged it pings the peer on the control channel, at
// least four times in a timeout. The peer takes in what has reached it, and answers.
type PathMonitor struct {
	// Stalled is for how long both processes have run while the path delivered nothing.
	Stalled time.Duration

	answeredAt time.Duration
}

// Answered takes an answer that came at now, on any steady clock, and reports whether the
// peer is lost. stuck is for how long data has waited with no acknowledgement, or 0.
func (m *PathMonitor) Answered(now, stuck, timeout time.Duration) (lost bool) {
	gap := now - m.answeredAt
	m.answeredAt = now
	if stuck < gap || stuck == 0 {
		m.Stalled = 0
		return false
	}
	// Either process may have been stopped since the last answer, which is no fault of
	// the path. So one gap counts for at most a third of the limit.
	m.Stalled += min(gap, timeout/4)
	return m.Stalled >= silenceLimit(timeout)
}
