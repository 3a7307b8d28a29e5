package tcp

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
)

// watch notices a silent network while bytes are outstanding, which is when the
// kernel's keep-alive does not run. TCP_USER_TIMEOUT would do that too, but it
// also ends a connection to a stopped process whose host still answers.
type watch struct {
	timeout time.Duration
	active  bool          // bytes were sent since the socket was last seen empty
	due     time.Duration // the next look, counted from epoch
	suspect bool          // the last look found an answer overdue
}

var epoch = time.Now()

// looks is how many times in one timeout the socket is examined.
const looks = 16

func (w *watch) sent() {
	if !w.active {
		w.active, w.due = true, time.Since(epoch)+w.timeout/looks
	}
}

// next returns how long until check has work.
func (w *watch) next() time.Duration {
	if !w.active {
		return link.Forever
	}
	return max(w.due-time.Since(epoch), 0)
}

func (w *watch) check(fd int) error {
	if w.next() > 0 {
		return nil
	}
	w.due = time.Since(epoch) + w.timeout/looks
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return os.NewSyscallError("getsockopt TCP_INFO", err)
	}
	return w.judge(info)
}

// slowestProbeAnswer is how long a live host may seem silent behind a closed
// window: Linux answers two probes a second at most, and they come ever further
// apart.
const slowestProbeAnswer = 2500 * time.Millisecond

// judge gives up at the second look in a row that finds an answer overdue. One
// is not enough: the question may have been sent a moment ago.
func (w *watch) judge(info *unix.TCPInfo) error {
	silence := time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
	overdue := silence >= w.timeout/4*3
	switch {
	case info.Unacked > 0:
		overdue = overdue && info.Retransmits > 0 && info.Last_data_sent < info.Last_ack_recv
	case info.Notsent_bytes > 0: // the peer's window is closed, or there is no route
		overdue = overdue && info.Probes > 1 && silence >= slowestProbeAnswer
	default:
		w.active, overdue = false, false
	}
	if overdue && w.suspect {
		return fmt.Errorf("the peer's host has not answered for %v: %w", silence, unix.ETIMEDOUT)
	}
	w.suspect = overdue
	return nil
}

// boundBackoff keeps retransmissions and window probes frequent enough that
// silence means something. Kernels before 6.15 lack the option, and back off to
// two minutes.
func boundBackoff(fd int, timeout time.Duration) {
	const tcpRTOMaxMS = 44
	longest := min(max(timeout/8, time.Second), 2*time.Minute)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, tcpRTOMaxMS, int(longest.Milliseconds()))
}
