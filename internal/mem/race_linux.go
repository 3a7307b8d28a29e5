//go:build race

package mem

import "syscall"

var null, _ = syscall.Open("/dev/null", syscall.O_RDWR|syscall.O_CLOEXEC, 0)

// RaceSync comes before bytes are sent and after they arrive. The race detector
// sees neither mapped memory nor raw system calls, and would take a peer's write to
// a region for a race with its owner. It does order package syscall's reads after
// its writes, so this also covers news of that write which comes by a net.Conn.
func RaceSync() {
	_, _ = syscall.Write(null, nil)
	_, _ = syscall.Read(null, nil)
}
