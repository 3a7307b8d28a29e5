// Weft inspects, tests and measures the fabrics of a host. Run `weft help` for
// its subcommands. Called through a link named fi_info, fi_pingpong or
// fi_strerror, it is that tool of libfabric's.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// subcommands make the subcommands. Each file adds its own, from init.
var subcommands []func() *cobra.Command

// standIns make the commands that take the place of libfabric's tools, by the
// name that the program is called by.
var standIns = map[string]func() *cobra.Command{}

func main() {
	cmd := newCommand(strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"))
	ran, err := cmd.ExecuteC()
	if err == nil {
		return
	}
	status := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.err
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", ran.CommandPath(), err)
	}
	os.Exit(status)
}

// exitError ends the program with a status of its own, and silently if err is
// nil. Any other error ends it with status 1.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }
func (e *exitError) Unwrap() error { return e.err }

func newCommand(calledAs string) *cobra.Command {
	root := newRoot()
	if standIn, ok := standIns[calledAs]; ok {
		root = standIn()
		_, args, _ := strings.Cut(root.Use, " ")
		root.Use = calledAs + " " + args
		root.CompletionOptions.DisableDefaultCmd = true
	}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if exit, ok := errors.AsType[*exitError](err); ok {
			return &exitError{exit.status, err}
		}
		return fmt.Errorf("%w\nRun '%s --help' for usage", err, cmd.CommandPath())
	})
	acceptYesAndNo(root)
	return root
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:     "weft",
		Short:   "Inspect, test and measure the fabrics of this host",
		Version: fullVersion(),
		Example: `  weft pingpong --local      exchange messages between two processes
  weft info                  list the providers and interfaces
  weft doctor                find what this host lacks
  weft perf lat -p tcp       measure latency`,
	}
	for _, sub := range subcommands {
		root.AddCommand(sub())
	}
	return root
}
