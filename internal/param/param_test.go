package param

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/fault"
)

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[int64][]string{
		0:         {"0", "0k", "0B"},
		10:        {"010", "10b"},
		11:        {"0xb"},
		65536:     {"65536", "64k", "64K", "64KB", "64 KiB", " 64kib ", "0x10000", "65_536"},
		1 << 20:   {"1m", "1MiB", "1Mi", "1024k"},
		3 << 29:   {"1.5g"},
		1<<63 - 1: {"9223372036854775807"},
	} {
		for _, s := range spellings {
			if got, err := ParseSize(s); got != want || err != nil {
				t.Errorf("ParseSize(%q) = %d, %v; want %d", s, got, err, want)
			}
		}
	}
	for _, s := range []string{"", "k", "-1", "0.5", "12x", "1kk", "9223372036854775808", "9999999t", "1e99", "1/2"} {
		if got, err := ParseSize(s); err == nil {
			t.Errorf("ParseSize(%q) = %d, want an error", s, got)
		}
	}
	for _, s := range []string{"1000000", "1M", "1e6", "1000k", "1_000_000"} {
		if got, err := ParseCount(s); got != 1e6 || err != nil {
			t.Errorf("ParseCount(%q) = %d, %v", s, got, err)
		}
	}
}

func TestOtherSpellingsGiveTheSameValue(t *testing.T) {
	t.Setenv("FI_LOG_LEVEL", " Debug ")
	t.Setenv("FI_HOOK", `"OFI_HOOK_perf ; Trace=My File,perf"`)
	t.Setenv("WEFT_PEER_TIMEOUT", "1.5")
	if err := Check(); err != nil {
		t.Fatal(err)
	}
	if LogLevel.Get() != slog.LevelDebug || Hook.Get() != (Hooks{Perf: true, Trace: true, TraceFile: "My File"}) || PeerTimeout.Get() != 1500*time.Millisecond {
		t.Errorf("got %v, %v and %v", LogLevel.Get(), Hook.Get(), PeerTimeout.Get())
	}
	for s, want := range map[string]bool{"yes": true, "ON": true, "1": true, "No": false, "off": false} {
		if got, err := ParseBool(s); got != want || err != nil {
			t.Errorf("ParseBool(%q) = %v, %v", s, got, err)
		}
	}
}

func TestBadValueIsReportedByName(t *testing.T) {
	for name, value := range map[string]string{
		"FI_LOG_LEVEL": "loud", "FI_LOG_SUBSYS": "cq,mrr", "FI_HOOK": "pref", "WEFT_BUDGET": "lots",
		"FI_TCP_PORT_LOW_RANGE": "70000", "WEFT_PEER_TIMEOUT": "-1s",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			if err := Check(); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), fmt.Sprintf("%s=%q", name, value)) {
				t.Errorf("Check() = %v", err)
			}
		})
	}
	t.Setenv("FI_TCP_PORT_LOW_RANGE", "5001")
	t.Setenv("FI_TCP_PORT_HIGH_RANGE", "5000")
	if Check() == nil {
		t.Error("an empty range of ports was accepted")
	}
}

func TestMisspeltVariableIsReportedByName(t *testing.T) {
	want := []Stray{
		{"FI_PROVIDERS", "FI_PROVIDER"}, {"FI_LOGLEVEL", "FI_LOG_LEVEL"}, {"WEFT_PROVIDER", "FI_PROVIDER"},
		{"FI_HOOKS", "FI_HOOK"}, {"FI_MR_CACHE_MONITOR", ""}, {"FI_UDP_IFACE", ""},
	}
	for _, s := range want {
		t.Setenv(s.Name, "x")
	}
	t.Setenv("FI_PROVIDER", "tcp")
	got := Strays()
	for _, s := range want {
		if !slices.Contains(got, s) {
			t.Errorf("%v is not among %v", s, got)
		}
	}
	var out strings.Builder
	reportStrays(newLogger(&out))
	if log := out.String(); !strings.Contains(log, "variable=FI_LOGLEVEL") || strings.Contains(log, "variable=FI_PROVIDER\n") {
		t.Errorf("logged:\n%s", log)
	}
}

func TestLogIsFilteredByLevelProviderAndSubsystem(t *testing.T) {
	t.Setenv("FI_LOG_LEVEL", "info")
	t.Setenv("FI_LOG_PROV", "TCP, ofi_rxd")
	t.Setenv("FI_LOG_SUBSYS", "^cq")
	var out strings.Builder
	log := newLogger(&out)
	log.Info("keep", ProviderKey, "udp;ofi_rxd")
	log.With(ProviderKey, "tcp").Info("keep", SubsystemKey, "av")
	log.Debug("drop", ProviderKey, "tcp")
	log.Info("drop", ProviderKey, "shm")
	log.With(SubsystemKey, "cq").Warn("drop", ProviderKey, "tcp")
	if got := out.String(); strings.Count(got, "keep") != 2 || strings.Contains(got, "drop") {
		t.Errorf("logged:\n%s", got)
	}
}

var update = flag.Bool("update", false, "rewrite the table in docs/reference/parameters.md")

func TestManualListsTheDefinitions(t *testing.T) {
	const path, head = "../../docs/reference/parameters.md", "| Variable | Default | Meaning |\n|---|---|---|\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), head)
	_, after, _ := strings.Cut(rest, "\n\n")
	var table strings.Builder
	for _, d := range All() {
		fmt.Fprintf(&table, "| `%s` | %s | %s |\n", d.Name, d.Default, d.Help)
	}
	want := before + head + table.String() + "\n" + after
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if want != string(page) {
		t.Error("docs/reference/parameters.md is stale: run go test ./internal/param -update")
	}
}
