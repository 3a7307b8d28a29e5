package main

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/cmd/weft/internal/perf"
	"github.com/weft/weft/internal/link/shm"
)

func TestPerfRunsEveryTestWithItsDataChecked(t *testing.T) {
	variants := []string{"-p tcp --api weft --exposed", "-p tcp --api ofi"}
	if shm.Supported {
		variants = append(variants, "-p shm --api weft", "-p shm --api ofi --exposed")
	}
	if testing.Short() && shm.Supported {
		variants = variants[1:3] // one for each API and provider
	}
	for _, test := range perf.Tests {
		for _, variant := range variants {
			args, sizes := []string{"perf", test.Name, "-I", "1", "-c", "--json", "--no-pin"}, []int{8}
			if test.Name != "fadd" {
				args, sizes = append(args, "-S", "0, 35k:70k"), []int{0, 35 << 10, 70 << 10}
			}
			if !test.Remote() {
				variant = strings.TrimSuffix(variant, " --exposed")
			}
			results := objects[perf.Result](t, runWeft(t, append(args, strings.Fields(variant)...)...).ok(t))
			if !slices.EqualFunc(results, sizes, func(r perf.Result, size int) bool {
				s := r.Spread
				ordered := s == nil || s.P50 <= s.P90 && s.P90 <= s.P99 && s.P99 <= s.P999 && s.P999 <= s.Max && s.Max > 0
				return r.Test == test.Name && r.Unit == test.Unit && r.Size == size && r.Iterations == 64 && r.Checked &&
					(r.Value > 0 || size == 0) && ordered && (s != nil) == (test.Name == "lat" || test.Remote()) &&
					strings.HasPrefix(variant, "-p "+r.Provider+" --api "+r.API) && (r.Memory == "exposed") == strings.HasSuffix(variant, "exposed")
			}) {
				t.Errorf("%s %s: %+v", test.Name, variant, results)
			}
		}
	}
}

func keyFile(t *testing.T, key string) string {
	file := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(file, []byte(key), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestPerfServesOneClientAfterAnotherIfItHasTheKey(t *testing.T) {
	server := calledAs(t, "weft", "perf", "serve", "127.0.0.1:0", "--key-file", keyFile(t, "a secret that both ends have\n"))
	log, _ := server.StderrPipe()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	line, _ := bufio.NewReader(log).ReadString('\n')
	address := strings.TrimSpace(strings.TrimPrefix(line, "listening on "))

	if o := runWeft(t, "perf", "lat", address); o.status != 1 || !strings.Contains(o.err, "the same key") {
		t.Errorf("with no key: %+v", o)
	}
	out := runWeft(t, "perf", "lat", "-I", "64", "-p", "tcp", "--key-file", keyFile(t, "a secret that both ends have"), address).ok(t)
	if head, row, _ := strings.Cut(out, "\n"); !strings.Contains(head, "p99") || !slices.Equal(strings.Fields(row)[:4], []string{"lat", "tcp", "8", "64"}) {
		t.Errorf("got\n%s", out)
	}
}
