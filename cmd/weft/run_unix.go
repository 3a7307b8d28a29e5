//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

var forwarded = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT,
}

// family is the ranks and all that they start. They share a process group with
// a guard, which kills the group if this process dies, even by SIGKILL.
type family struct {
	group int
	guard *exec.Cmd // nil where there is no shell
}

const guardScript = `trap '' INT TERM HUP QUIT USR1 USR2 TSTP; echo; read line; kill -s KILL 0`

func newFamily() (*family, error) {
	adoptOrphans()
	guard := exec.Command("/bin/sh", "-c", guardScript)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, lifelineErr := guard.StdinPipe()
	ready, err := guard.StdoutPipe()
	if err = errors.Join(lifelineErr, err); err == nil {
		if err = guard.Start(); errors.Is(err, os.ErrNotExist) {
			return new(family), nil
		}
	}
	if err == nil {
		_, err = ready.Read(make([]byte, 1))
	}
	if err != nil {
		return nil, fmt.Errorf("starting the process that cleans up after the ranks: %w", err)
	}
	return &family{group: guard.Process.Pid, guard: guard}, nil
}

func (f *family) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: f.group}
	err := cmd.Start()
	if err == nil && f.group == 0 {
		f.group = cmd.Process.Pid
	}
	return err
}

func (f *family) signal(s os.Signal) {
	if f.group != 0 {
		_ = syscall.Kill(-f.group, s.(syscall.Signal)) // all may have gone
	}
	switch s {
	case syscall.SIGTSTP:
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case os.Kill:
		killChildren() // those that left the group
	}
}

// end follows the last wait for a rank.
func (f *family) end() {
	if f.guard != nil {
		_ = f.guard.Wait() // it was killed
	}
	for killChildren() {
		_, _ = syscall.Wait4(-1, nil, 0, nil)
	}
}

// jobInput returns the standard input. When that is the terminal and the job is
// in the background, reading it then fails rather than stopping the job.
func jobInput() io.Reader {
	signal.Ignore(syscall.SIGTTIN)
	return os.Stdin
}
