package connect_test

import (
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/testing/connecttest"
)

// unanswering returns an address whose backlog is full, so that the kernel ignores a dial.
func unanswering(t *testing.T) string {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	raw, err := l.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _ = syscall.Listen(int(fd), 0) })
	}
	if err != nil {
		t.Fatal(err)
	}
	c, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return l.Addr().String()
}

func TestAnInquiryDoesNotCountAStallOfItsOwnProcess(t *testing.T) {
	const limit, stall = 200 * time.Millisecond, 300 * time.Millisecond
	node, addr := connecttest.Open(t, connect.Config{NoListen: true, PeerTimeout: 4 * limit}), unanswering(t)
	resume := exec.CommandContext(t.Context(), "sh", "-c", `until grep -q '^State:.T' /proc/$PPID/status; do sleep 0.01; done; sleep 0.3; kill -CONT $PPID`)
	if err := resume.Start(); err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	stop := time.AfterFunc(limit/10, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) })
	_, err := node.Holder(t.Context(), addr)
	if took := time.Since(began); err == nil || took < stall+limit/2 {
		t.Errorf("it returned %v after %v, of which the process was stopped for %v", err, took, stall)
	}
	if !stop.Stop() {
		_ = resume.Wait()
	}
}
