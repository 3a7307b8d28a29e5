package main

import (
	"strings"
	"testing"

	"github.com/weft/weft/internal/collective/schedule"
)

func TestTuningWritesARowForEachRunOfSizes(t *testing.T) {
	var text strings.Builder
	times := tuning{
		schedule.Allreduce: {"doubling": {1, 2.1, 9, 90}, "ring": {5, 2, 4, 40}},
		schedule.Barrier:   {"direct": {2}, "shared": {1}},
	}
	if err := times.write(&text, 4, []int{8, 64, 1024, 4096}); err != nil {
		t.Fatal(err)
	}
	_, rows, _ := strings.Cut(text.String(), "\n")
	want := "barrier 4 * shared 256KiB # 1 us allreduce 4 256 doubling 256KiB # 2.1 us allreduce 4 * ring 256KiB # 40 us"
	if _, err := schedule.NewTable(text.String()); err != nil || strings.Join(strings.Fields(rows), " ") != want {
		t.Errorf("%v:\n%s", err, &text)
	}
}
