package weft_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft"
)

// hookedLog runs use on a pair with hooks, closes it, and returns the hooks' records.
func hookedLog(t *testing.T, hooks string, use func(pair)) (records []string) {
	var out bytes.Buffer
	p := newPair(t, weft.Config{Hooks: hooks, Logger: slog.New(slog.NewTextHandler(&out, nil))})
	use(p)
	check(t, errors.Join(p.a.Close(), p.b.Close()))
	for line := range strings.Lines(out.String()) {
		if strings.Contains(line, " hook=") {
			records = append(records, line)
		}
	}
	return records
}

// wantRecords checks how many records hold all of parts.
func wantRecords(t *testing.T, records []string, want int, parts ...string) {
	t.Helper()
	n := 0
	for _, r := range records {
		all := true
		for _, part := range parts {
			all = all && strings.Contains(r, part)
		}
		if all {
			n++
		}
	}
	if n != want {
		t.Errorf("%d records hold %q, want %d:\n%s", n, parts, want, strings.Join(records, ""))
	}
}

// everyKind does 3 of each operation, which would take the paths that have no Op.
func everyKind(t *testing.T) func(pair) {
	return func(p pair) {
		region := must(p.b.Alloc(64, weft.RemoteRead|weft.RemoteWrite))
		defer region.Close()
		buf := make([]byte, 8)
		for range 3 {
			check(t, p.ab.Send(p.ctx, 0x2a, buf[:5]))
			must(p.ba.Recv(p.ctx, 0x2a, buf))
			check(t, p.ab.Write(p.ctx, region.Key(), 0, buf))
			check(t, p.ab.Read(p.ctx, region.Key(), 0, buf))
			must(p.ab.FetchAdd(p.ctx, region.Key(), 0, 1))
		}
		if err := p.ab.Read(p.ctx, region.Key(), 60, buf); !errors.Is(err, weft.ErrAccess) {
			t.Errorf("a read past the end gives %v", err)
		}
	}
}

func TestPerfHookCountsEveryOperation(t *testing.T) {
	t.Setenv("FI_HOOK", "ofi_hook_perf")
	records := hookedLog(t, "", everyKind(t))
	for _, want := range []string{
		"op=tsend count=3 failed=0 bytes=15", "op=trecv count=3 failed=0 bytes=15", "op=write count=3 failed=0 bytes=24",
		"op=read count=3 failed=1 bytes=24", "op=atomic count=3 failed=0 bytes=24",
	} {
		wantRecords(t, records, 1, want, "histogram=")
	}
	for _, quiet := range []string{"none", "noop", "debug"} {
		wantRecords(t, hookedLog(t, quiet, everyKind(t)), 0)
	}
}

func TestTraceHookLogsEachOperationAndItsEnd(t *testing.T) {
	records := hookedLog(t, "trace", everyKind(t))
	wantRecords(t, records, 16, "msg=posted")
	wantRecords(t, records, 3, "msg=completed", "op=trecv", "bytes=5 tag=0x2a")
	wantRecords(t, records, 1, "msg=completed", "op=read", "error=")
}

func TestTraceFileHoldsEveryEndpointOfTheProcess(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		hookedLog(t, "trace="+filepath.Join(dir, "trace-%p.json"), everyKind(t))
	}
	var events []struct {
		Name, Ph string
		ID       int
		Ts       float64
	}
	check(t, json.Unmarshal(must(os.ReadFile(must(filepath.Glob(filepath.Join(dir, "trace-[0-9]*.json")))[0])), &events))
	began, ended := map[int]float64{}, 0
	for _, e := range events {
		if e.Ph == "b" {
			began[e.ID] = e.Ts
		} else if e.Ph == "e" && began[e.ID] > 0 {
			ended++
		}
	}
	if len(began) != 32 || ended != 32 {
		t.Errorf("%d operations began and %d ended, want 32", len(began), ended)
	}
}

func TestTraceFileMayBeADevice(t *testing.T) {
	check(t, must(weft.Open(weft.Config{Hooks: "trace=" + os.DevNull})).Close())
}

func TestDebugHookNamesTheLineOfEachMistake(t *testing.T) {
	records := hookedLog(t, "debug", func(p pair) {
		must(p.a.Expose(make([]byte, 8), weft.RemoteRead))

		data := noise(1 << 20)
		sent := meanwhile(func() error {
			return p.a.Exchange(p.ctx, []weft.Outgoing{{To: p.ab, Tag: 1, Data: data}, {To: p.ab, Tag: 2}}, nil)
		})
		must(p.ba.Recv(p.ctx, 2, nil)) // so the first is in flight
		check(t, p.ab.Send(p.ctx, 3, nil))
		data[0]++
		check(t, p.ab.Send(p.ctx, 3, nil))
		buf := make([]byte, 3<<20)
		check(t, p.b.Exchange(p.ctx, nil, []weft.Incoming{{Match: weft.Match{Tag: 1}, Buf: buf}}))
		check(t, sent())

		self := must(p.b.Connect(p.ctx, p.b.Addr()))
		check(t, p.b.Exchange(p.ctx, []weft.Outgoing{{To: self}, {To: self}, {To: self}},
			[]weft.Incoming{{Buf: buf[:10]}, {Buf: buf[10:20]}, {Buf: buf[19:30]}}))
	})
	wantRecords(t, records, 1, "left open", "object=region", "hook_test.go:")
	wantRecords(t, records, 1, "changed while it was being sent", "hook_test.go:")
	wantRecords(t, records, 1, "may write the same memory", "hook_test.go:")
}

func TestUnknownHookIsRefused(t *testing.T) {
	for _, hooks := range []string{"pref", "trace=" + filepath.Join(t.TempDir(), "missing", "pref")} {
		if _, err := weft.Open(weft.Config{Hooks: hooks}); err == nil || !strings.Contains(err.Error(), "pref") {
			t.Errorf("Hooks %q gives %v", hooks, err)
		}
	}
}
