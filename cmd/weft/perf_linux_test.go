package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// ofThreads returns the distinct matches of a pattern in one file of each thread.
func ofThreads(pid int, file, pattern string) (values []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, file))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		for _, m := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			values = append(values, string(m[1]))
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func childOf(t *testing.T, parent int) int {
	paths, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range paths {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			return pid
		}
	}
	t.Fatal("there is no child")
	return 0
}

func TestPerfPinsItsEndsAndNeitherOutlivesTheOther(t *testing.T) {
	for _, victim := range []string{"parent", "child"} {
		// The first size ends at once and the rest last long.
		cmd := calledAs(t, "weft", "perf", "bw", "--json", "-I", "64", "-S", "8"+strings.Repeat(",8M", 200))
		out, _ := cmd.StdoutPipe()
		errOut, _ := cmd.StderrPipe()
		cmd.WaitDelay = time.Second
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
			t.Fatal(err)
		}
		pids := map[string]int{"parent": cmd.Process.Pid, "child": childOf(t, cmd.Process.Pid)}
		const allowed = `Cpus_allowed_list:\t(.*)`
		a, b := ofThreads(pids["parent"], "status", allowed), ofThreads(pids["child"], "status", allowed)
		if runtime.NumCPU() > 1 && (len(a) != 1 || len(b) != 1 || a[0] == b[0] || strings.ContainsAny(a[0]+b[0], ",-")) {
			t.Errorf("the threads may run on %q and %q", a, b)
		}
		if err := syscall.Kill(pids[victim], syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		said, _ := io.ReadAll(errOut) // both ends hold it open
		if err := cmd.Wait(); err == nil || victim == "child" && !strings.Contains(string(said), "the other end") {
			t.Errorf("with the %s killed: %v: %s", victim, err, said)
		}
	}
}
