package rxd

import (
	"time"

	"golang.org/x/sys/unix"
)

// unacknowledged returns how long the peer's host has been silent, if it owes
// TCP an acknowledgement, and otherwise 0.
func (s side) unacknowledged() time.Duration {
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Unacked == 0 && info.Notsent_bytes == 0 {
		return 0
	}
	return time.Duration(1+min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
}
