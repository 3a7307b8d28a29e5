package main

import (
	"strings"
	"testing"

	"github.com/weft/weft/internal/link/shm"
)

func checkComparisons(t *testing.T, args string, lines int) {
	t.Helper()
	results := objects[comparison](t, runWeft(t, strings.Fields("perf "+args+" --json")...).ok(t))
	for _, c := range results {
		if c.Weft <= 0 || c.Baseline <= 0 || c.Against == "" {
			t.Errorf("%s: %+v", args, c)
		}
	}
	if len(results) != lines {
		t.Errorf("%s gave %d lines", args, len(results))
	}
}

func TestPerfMeasuresALoadedServerBesideSockets(t *testing.T) {
	t.Parallel()
	checkComparisons(t, "server -p tcp -S 64,128k --clients 2 --callers 3 --time 5ms", 2)
	checkComparisons(t, "encrypted --time 5ms", 2)
	if shm.Supported {
		checkComparisons(t, "beside -p shm --time 5ms", 1)
	}
}
