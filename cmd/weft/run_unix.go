//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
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
	// strangers were children before the job began, as a shell makes the reader
	// of "> >(tee log)".
	strangers []int
}

const guardScript = `trap '' INT TERM HUP QUIT USR1 USR2 TSTP; echo; read line; kill -s KILL 0`

func newFamily() (*family, error) {
	f := &family{strangers: children()}
	adoptOrphans()
	guard := exec.Command("/bin/sh", "-c", guardScript)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, lifelineErr := guard.StdinPipe()
	ready, err := guard.StdoutPipe()
	err = errors.Join(lifelineErr, err)
	if err == nil {
		err = guard.Start()
	}
	if errors.Is(err, os.ErrNotExist) {
		return f, nil
	}
	if err == nil {
		_, err = ready.Read(make([]byte, 1))
	}
	if err != nil {
		return nil, fmt.Errorf("starting the process that cleans up after the ranks: %w", err)
	}
	f.group, f.guard = guard.Process.Pid, guard
	return f, nil
}

func (f *family) start(cmd *exec.Cmd) error {
	if f.guard == nil && f.group != 0 && syscall.Kill(-f.group, 0) != nil {
		f.group = 0 // it ended with its last rank
	}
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
		f.killChildren() // those that left the group
	}
}

// killChildren kills the job's processes whose parent is this one, and reports
// whether there are any.
func (f *family) killChildren() (found bool) {
	for _, pid := range children() {
		found = !slices.Contains(f.strangers, pid) && syscall.Kill(pid, syscall.SIGKILL) == nil || found
	}
	return found
}

// end follows the last wait for a rank.
func (f *family) end() {
	if f.guard != nil {
		_ = f.guard.Wait() // it was killed
	}
	for f.killChildren() {
		_, _ = syscall.Wait4(-1, nil, 0, nil)
	}
}

// jobInput returns the standard input. When that is the terminal and the job is
// in the background, reading it then fails rather than stopping the job.
func jobInput() io.Reader {
	signal.Ignore(syscall.SIGTTIN)
	return os.Stdin
}
