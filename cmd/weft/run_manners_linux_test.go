package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestRunOutlivesAHangUpThatItWasToldToIgnore(t *testing.T) {
	// The rank hangs up on the command and on itself, and then proves that both live.
	script := `trap '' HUP; exec "$0" run -n 1 --grace 1ms sh -c 'kill -HUP $PPID $$; sleep 0.1; echo finished'`
	if got := begin(t, program(t, "sh", "-c", script, calledAs(t, "weft").Path))().ok(t); got != "[0] finished\n" {
		t.Errorf("got %q", got)
	}
}

func TestRunShowsAPromptAndAProgressBar(t *testing.T) {
	for flags, want := range map[string][2]string{
		"-n 1 --no-label": {"steps? ", "10%\r20%\r\n"},
		"-n 2":            {"[0] steps? ", "10%\r[0] 20%\r\n"},
	} {
		cmd := runShell(t, flags, `[ $RANK = 1 ] && exit; printf 'steps? '; read n; printf '10%%\r20%%\r\n'`)
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		prompt := make([]byte, len(want[0]))
		_, _ = io.ReadFull(out, prompt) // the comparison finds a failure
		in.Close()
		rest, _ := io.ReadAll(out)
		if err := cmd.Wait(); err != nil || [2]string{string(prompt), string(rest)} != want {
			t.Errorf("with %s: %q, then %q: %v", flags, prompt, rest, err)
		}
	}
}

func TestRunEndsAnOpenLineForAnotherRank(t *testing.T) {
	cmd := runShell(t, "-n 2", `if [ $RANK = 0 ]; then printf '\r10%%'; read n; echo done; else until [ -e go ]; do sleep 0.01; done; echo news; fi`)
	cmd.Dir = t.TempDir()
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	text := bufio.NewReader(out)
	bar, _ := text.ReadString('%')
	if err := os.WriteFile(cmd.Dir+"/go", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	news, _ := text.ReadString('s')
	in.Close()
	rest, _ := io.ReadAll(text)
	if got := bar + news + string(rest); cmd.Wait() != nil || got != "[0] \r[0] 10%\n[1] news\n[0] done\n" {
		t.Errorf("got %q", got)
	}
}

func TestRunKeepsLongLinesApart(t *testing.T) {
	const length = 1 << 20
	out := begin(t, runShell(t, "-n 4", `for i in 1 2 3; do head -c 1048576 /dev/zero | tr '\0' $RANK; echo; done`))().ok(t)
	lines := strings.Split(strings.TrimSuffix(out, "\n"), "\n")
	for _, line := range lines {
		if rank := line[1:2]; len(lines) != 12 || line != "["+rank+"] "+strings.Repeat(rank, length) {
			t.Fatalf("of %d lines, one has %d bytes, and starts %.20q", len(lines), len(line), line)
		}
	}
}

func TestRunFailsWhenOutputIsLost(t *testing.T) {
	for _, line := range []string{"-n 1 --no-label echo result", "-n 2 echo result", "-n 2 printf result", "-n 2 --keep-going yes"} {
		o := begin(t, program(t, "sh", "-c", `exec "$0" run `+line+` >/dev/full`, calledAs(t, "weft").Path))()
		if o.status != 1 || !strings.Contains(o.err, syscall.ENOSPC.Error()) {
			t.Errorf("%s: %+v", line, o)
		}
	}
}

func TestRunRestartsARankSoManyTimes(t *testing.T) {
	o := begin(t, runShell(t, "-n 1 --restarts 2", `echo $WEFT_RESTART_COUNT; [ $WEFT_RESTART_COUNT = 2 ] || kill -KILL $$`))()
	if sortedLines(o.ok(t)) != "[0] 0|[0] 1|[0] 2" || !strings.Contains(o.err, "rank 0 ended with signal: killed; starting it again (2 of 2)") {
		t.Errorf("got %+v", o)
	}
	if o = begin(t, runShell(t, "-n 1 --restarts 1", "echo try; exit 7"))(); o.status != 7 || o.out != "[0] try\n[0] try\n" {
		t.Errorf("when they run out: %+v", o)
	}
}

func TestRunTellsTheOthersOfARankThatNeverJoins(t *testing.T) {
	for _, c := range []struct{ flags, early string }{{"", "[ $RANK = 0 ] && exit 0"}, {"--keep-going", "[ $RANK = 2 ] && exit 7"}} {
		t.Run(c.early, func(t *testing.T) {
			t.Parallel()
			o := begin(t, runShell(t, "-n 3 "+c.flags, c.early+"; exec "+calledAs(t, "weft").Path+" perf barrier --join"))()
			if o.status == 0 || strings.Count(o.err, "will not be started again") != 2 {
				t.Errorf("got %+v", o)
			}
		})
	}
}
