package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/testing/testenv"
	"github.com/spf13/cobra"
)

// asCommand makes the test binary the command, in its children too.
const asCommand = "WEFT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// program prepares a run of the program at path, which the test's end ends.
func program(t *testing.T, path string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// calledAs prepares a run of the command, through a link of that name.
func calledAs(t *testing.T, name string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := program(t, self, args...)
	cmd.Args[0] = name
	return cmd
}

// libfabric prepares a run of one of libfabric's own tools.
func libfabric(t *testing.T, tool string, args ...string) *exec.Cmd {
	path, err := exec.LookPath(tool)
	if err != nil {
		testenv.Missing(t, "libfabric's tools are not installed (Debian's libfabric-bin)")
	}
	return program(t, path, args...)
}

type outcome struct {
	out, err string
	status   int
}

// begin starts cmd, and returns a function that waits for it.
func begin(t *testing.T, cmd *exec.Cmd) func() outcome {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return func() outcome {
		_ = cmd.Wait() // the status tells
		return outcome{out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
	}
}

func runWeft(t *testing.T, args ...string) outcome {
	t.Helper()
	return begin(t, calledAs(t, "weft", args...))()
}

// ok returns the output of a run that must have gone well.
func (o outcome) ok(t *testing.T) string {
	t.Helper()
	if o.status != 0 {
		t.Fatalf("status %d\n%s%s", o.status, o.out, o.err)
	}
	return o.out
}

func objects[T any](t *testing.T, lines string) (all []T) {
	t.Helper()
	for line := range strings.Lines(lines) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		all = append(all, v)
	}
	return all
}

func TestBadInputIsNamedOnStandardError(t *testing.T) {
	for args, want := range map[string]string{
		"inof":                       `"inof"`,
		"info --bogus":               "--bogus",
		"info -c msg,taged":          `"taged"`,
		"info -P 70000":              `"70000"`,
		"strerror twelve":            `"twelve"`,
		"pingpong -e stream":         `"stream"`,
		"pingpong -m rma":            `"rma"`,
		"pingpong -S 2g":             `"2g"`,
		"pingpong -I ten":            `"ten"`,
		"pingpong -B 70000":          "70000",
		"pingpong --local -p tpc":    "tpc",
		"pingpong --local node1":     "node1",
		"doctor 127.0.0.1":           "no port",
		"perf":                       "lat",
		"perf lag -p tcp":            `"lag"`,
		"perf server -p rxd":         "shm or tcp",
		"perf server --callers 0":    "at least 1",
		"perf lat -S 12x":            `"12x"`,
		"perf lat -S 1M:4k":          "backwards",
		"perf bw -S 1t":              "16 GiB",
		"perf bw -S 1g -c":           "16 GiB",
		"perf lat -I 0":              `"0"`,
		"perf fadd -S 16":            "8 bytes",
		"perf lat --api mpi":         `"mpi"`,
		"perf lat -p tpc":            "tpc",
		"perf lat --key-file nosuch": "nosuch",
		"perf lat 127.0.0.1:123456":  "123456",
		"perf lat --json=maybe":      `"maybe"`,
	} {
		if o := runWeft(t, strings.Fields(args)...); o.status <= 0 || o.out != "" || !strings.Contains(o.err, want) {
			t.Errorf("weft %s should fail and name %s: %+v", args, want, o)
		}
	}
}

func TestEverySubcommandHasAnExampleAndCompletes(t *testing.T) {
	for _, sub := range newRoot().Commands() {
		if sub.Example == "" {
			t.Errorf("weft %s has no example", sub.Name())
		}
	}
	if out := runWeft(t, "__complete", "perf", "lat", "-p", "").ok(t); !strings.Contains(out, "tcp\n") {
		t.Errorf("providers are completed as:\n%s", out)
	}
}

func TestHelpGivesEachDefaultOnce(t *testing.T) {
	for commands := []*cobra.Command{newCommand("weft")}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		for line := range strings.Lines(commands[0].Flags().FlagUsages()) {
			if strings.Count(line, "(default") > 1 {
				t.Errorf("%s: %s", commands[0].CommandPath(), line)
			}
		}
	}
}
