//go:build !unix

package main

import (
	"io"
	"os"
	"os/exec"
)

var forwarded = []os.Signal{os.Interrupt}

// family is the ranks. Here what they start is out of reach.
type family struct{ members []*os.Process }

func newFamily() (*family, error) { return new(family), nil }

func (f *family) start(cmd *exec.Cmd) error {
	err := cmd.Start()
	if err == nil {
		f.members = append(f.members, cmd.Process)
	}
	return err
}

// signal can only kill. The console gives every rank its own interrupt.
func (f *family) signal(s os.Signal) {
	for _, p := range f.members {
		_ = p.Signal(s)
	}
}

func (*family) end() {}

func jobInput() io.Reader { return os.Stdin }

func holdPort(uint16) (release func()) { return func() {} }
