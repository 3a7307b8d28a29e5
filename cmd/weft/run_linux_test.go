package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func runShell(t *testing.T, flags, script string) *exec.Cmd {
	return calledAs(t, "weft", append(strings.Fields("run "+flags), "sh", "-c", script)...)
}

func sortedLines(text string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(strings.TrimSpace(text), "\n")), "|")
}

func TestRunLabelsWholeLinesAndFeedsRankZero(t *testing.T) {
	cmd := runShell(t, "-n 3", `printf "$RANK of "; echo $WORLD_SIZE; cat; printf unended >&2`)
	cmd.Stdin = strings.NewReader("input\n")
	o := begin(t, cmd)()
	if got := sortedLines(o.ok(t)); got != "[0] 0 of 3|[0] input|[1] 1 of 3|[2] 2 of 3" || sortedLines(o.err) != "[0] unended|[1] unended|[2] unended" {
		t.Errorf("got %+v", o)
	}
}

func TestRunEndsTheRestWhenARankFails(t *testing.T) {
	o := begin(t, runShell(t, "-n 3 --grace 10ms", `trap '' TERM; [ $RANK = 1 ] && exit 7; exec sleep 1000`))()
	if o.status != 7 || !strings.Contains(o.err, "rank 1") {
		t.Errorf("got %+v", o)
	}
	o = begin(t, runShell(t, "-n 2 --grace 1ms --keep-going", `[ $RANK = 1 ] && exit 7; sleep 0.1; echo survived`))()
	if o.status != 7 || o.out != "[0] survived\n" {
		t.Errorf("with --keep-going: %+v", o)
	}
	if o = runWeft(t, "run", "-n", "2", "./no-such-program"); o.status != 127 || !strings.Contains(o.err, "no-such-program") {
		t.Errorf("with no program: %+v", o)
	}
}

// startShell returns the job, and a function that reads its next line.
func startShell(t *testing.T, script string) (*exec.Cmd, func() string) {
	cmd := runShell(t, "-n 2 --no-label --grace 1m", script)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	return cmd, func() string {
		if !lines.Scan() {
			t.Fatal("the job's output has ended")
		}
		return lines.Text()
	}
}

func TestRunForwardsSignals(t *testing.T) {
	cmd, next := startShell(t, `trap 'echo user' USR1; trap 'echo term; exit' TERM; echo ready; while :; do sleep 0.01; done`)
	for _, step := range []struct {
		want string
		then syscall.Signal
	}{{"ready", syscall.SIGUSR1}, {"user", syscall.SIGTERM}, {"term", 0}} {
		if a, b := next(), next(); a != step.want || b != step.want {
			t.Fatalf("got %q and %q, want %q", a, b, step.want)
		}
		_ = cmd.Process.Signal(step.then) // at the last step it may have gone
	}
	_ = cmd.Wait() // the shells' status is that of an interrupted sleep
}

func TestRunLeavesNoProcessBehind(t *testing.T) {
	for script, kill := range map[string]bool{
		`setsid sleep 1000 >/dev/null 2>&1 & echo $!`: false, // a daemon
		`sleep 1000 & echo $!; wait`:                  true,
	} {
		cmd, next := startShell(t, script)
		pids := []string{next(), next()}
		if kill {
			_ = cmd.Process.Kill() // the check below finds out if it failed
		}
		_ = cmd.Wait() // it may have been killed
		for _, pid := range pids {
			for start := time.Now(); ; time.Sleep(time.Millisecond) {
				if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
					break
				} else if time.Since(start) > time.Minute {
					t.Fatalf("after %q there is still %s", script, stat)
				}
			}
		}
	}
}

// A shell makes the reader of "> >(tee log)" a child of the command.
func TestRunSparesChildrenThatItDidNotStart(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := program(t, "sh", "-c", `mkfifo pipe; tail -n 1 <pipe & exec "$0" run -n 1 seq 100000 >pipe`, self)
	cmd.Dir = t.TempDir()
	if got := begin(t, cmd)().ok(t); got != "[0] 100000\n" {
		t.Errorf("the reader gave %q", got)
	}
}

func TestPerfRunsEveryCollectiveWithItsDataChecked(t *testing.T) {
	for _, test := range collectiveTests {
		args := []string{"perf", test.name, "-n", "3", "-I", "4", "--json"}
		if test.want != nil {
			args = append(args, "-S", "100k")
		}
		results := objects[collectiveResult](t, runWeft(t, args...).ok(t))
		if got := fmt.Sprintf("%+v", results); len(results) != 1 || results[0].Ranks != 3 || results[0].Test != test.name || results[0].Value <= 0 {
			t.Error(got)
		}
	}
}
