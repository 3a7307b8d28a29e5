package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"
)

// grace is how long a child may take to tidy up once its parent has gone.
const grace = 2 * time.Second

// StartChild runs this program again with args, and returns the channel to it.
// The child must call Parent.
func StartChild(args ...string) (*Conn, error) { return StartChildUnder(nil, args...) }

// StartChildUnder is StartChild by way of a program such as unshare, if prefix names one.
func StartChildUnder(prefix []string, args ...string) (*Conn, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program, to start the other end: %w", err)
	}
	cmd := exec.Command(self, args...)
	cmd.Args[0] = "weft" // whatever link this process was called through
	if len(prefix) > 0 {
		cmd = exec.Command(prefix[0], slices.Concat(prefix[1:], []string{self}, args)...)
	}
	cmd.Stderr = os.Stderr
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting the other end: %w", err)
	}
	return newConn(out, in, loopback(), func() error {
		in.Close()
		stuck := time.AfterFunc(10*grace, func() { _ = cmd.Process.Kill() })
		defer stuck.Stop()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("the other end failed: %w", err)
		}
		return nil
	}), nil
}

// Parent returns the channel to the process that called StartChild. However
// that process ends, the pipe closes, and this one does not outlast grace.
func Parent() *Conn {
	c := newConn(os.Stdin, os.Stdout, loopback(), func() error { return nil })
	context.AfterFunc(c.Context, func() {
		time.Sleep(grace)
		os.Exit(0)
	})
	return c
}
