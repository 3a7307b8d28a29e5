package main

import (
	"strings"
	"testing"
)

func TestPerfGivesBatchesAndBuffersBesideTheirBaselines(t *testing.T) {
	t.Parallel()
	run := func(args string) string { return runWeft(t, strings.Fields("perf "+args+" -I 1 --json")...).ok(t) }
	for _, variant := range []string{"", "--exposed -p tcp"} {
		results := objects[batchResult](t, run("batch --no-pin --pool 4M --blocks 700 -S 100,4k "+variant))
		for _, r := range results {
			if len(results) != 4 || r.Value <= 0 || r.Contiguous <= 0 || r.Gather <= 0 || r.Start >= 100 || !r.Checked {
				t.Errorf("batch %s: %+v, one of %d", variant, r, len(results))
			}
		}
	}
	if r := objects[borrowResult](t, run("borrow --no-pin -S 0,1M")); len(r) != 2 || r[1].Size != 1<<20 || r[1].Value <= 0 || r[1].Plain <= 0 {
		t.Errorf("borrow: %+v", r)
	}
	if r := objects[mappedResult](t, run("mapped -g 3")); len(r) != 1 || r[0].Goroutines != 3 || r[0].Value <= 0 || r[0].One <= 0 {
		t.Errorf("mapped: %+v", r)
	}
}
