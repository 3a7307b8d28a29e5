package connect

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestAnInquiryDoesNotCountAStallOfItsOwnProcess(t *testing.T) {
	const limit, stall = 200 * time.Millisecond, 300 * time.Millisecond
	resume := exec.Command("sh", "-c", `until grep -q '^State:.T' /proc/$PPID/status; do sleep 0.01; done; sleep 0.3; kill -CONT $PPID`)
	if err := resume.Start(); err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	ctx, cancel := withRunningTime(t.Context(), limit)
	defer cancel()
	if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	if err := resume.Wait(); err != nil {
		t.Fatal(err)
	}
	<-ctx.Done()
	if took := time.Since(began); took < stall+limit/2 {
		t.Errorf("it gave up after %v, of which the process was stopped for %v", took, stall)
	}
}
