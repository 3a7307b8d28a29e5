package hook

import (
	"fmt"
	"log/slog"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/engine"
)

// perf counts operations, and the time from the posting of each to its end.
type perf struct {
	log    *slog.Logger
	byName map[string]*tally
}

type tally struct {
	count, failed, bytes int64
	total, longest       time.Duration
	under                [64]int64 // under[i] counts the times from 2^(i-1) ns up to 2^i
}

func (*perf) posted(*flight) {}

func (p *perf) ended(f *flight, op *engine.Op, now time.Time) {
	if op.Flags&engine.Multi != 0 {
		return // its messages were counted
	}
	t := p.byName[f.name]
	if t == nil {
		t = new(tally)
		p.byName[f.name] = t
	}
	if op.Err != nil {
		t.failed++
		return
	}
	took := max(now.Sub(f.began), 0)
	t.count++
	t.bytes += op.Len
	t.total += took
	t.longest = max(t.longest, took)
	t.under[bits.Len64(uint64(took))]++
}

func (p *perf) close() error {
	for _, name := range slices.Sorted(maps.Keys(p.byName)) {
		t := p.byName[name]
		p.log.Info("operations", "op", name, "count", t.count, "failed", t.failed, "bytes", t.bytes,
			"mean", t.total/time.Duration(max(t.count, 1)), "max", t.longest, "histogram", t.histogram())
	}
	return nil
}

// histogram returns the buckets that are not empty, as "<256ns:12 <512ns:3".
func (t *tally) histogram() string {
	var buckets []string
	for i, n := range t.under {
		if n == 0 {
			continue
		}
		bound, unit := float64(uint64(1)<<i), "ns"
		for _, larger := range []string{"us", "ms", "s"} {
			if bound >= 1000 {
				bound, unit = bound/1000, larger
			}
		}
		buckets = append(buckets, fmt.Sprintf("<%.3g%s:%d", bound, unit, n))
	}
	return strings.Join(buckets, " ")
}
