package schedule_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/testing/reference"
	"github.com/weft/weft/internal/testing/testenv"
)

func table(t *testing.T, rows string) *schedule.Table {
	t.Helper()
	table, err := schedule.NewTable(rows)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// placements returns ranks on hosts in runs, dealt round, and unevenly.
func placements(size int) [][]int {
	all := make([][]int, 3)
	for r := range size {
		all[0], all[1], all[2] = append(all[0], r/4*4), append(all[1], r%3), append(all[2], min(r, 2))
	}
	return all
}

func TestEveryAlgorithmMatchesTheReference(t *testing.T) { checkAlgorithms(t, 1, 17) }

func TestLongEveryAlgorithmMatchesTheReference(t *testing.T) {
	testenv.Long(t)
	checkAlgorithms(t, 18, 33)
}

func checkAlgorithms(t *testing.T, fewestRanks, mostRanks int) {
	for _, kind := range reference.Kinds() {
		for _, name := range schedule.Algorithms(kind) {
			if name == "shared" || name == "caches" { // with no shared memory, these would be passed over
				continue
			}
			t.Run(kind.String()+"/"+name, func(t *testing.T) {
				whole, piped := table(t, fmt.Sprint(kind, " * * ", name)), table(t, fmt.Sprint(kind, " * * ", name))
				piped.SetSegments(2 * reference.Elem)
				for size := fewestRanks; size <= mostRanks; size++ {
					if size > 9 && testing.Short() {
						break
					}
					for _, p := range variants(kind, size) {
						hosts := [][]int{nil}
						if name == "hosts" {
							hosts = placements(size)
						}
						for _, h := range hosts {
							_, err := run(map[bool]*schedule.Table{true: piped, false: whole}[p.Count > 5], reference.New(p), h)
							if err != nil {
								t.Fatalf("%v (hosts %v)", err, h)
							}
						}
					}
				}
			})
		}
	}
}

func TestHostsAndCachesMatchTheReferenceWithSharedMemory(t *testing.T) {
	for _, kind := range reference.Kinds() {
		for _, name := range schedule.Algorithms(kind) {
			if name != "hosts" && name != "caches" {
				continue
			}
			whole, piped := table(t, fmt.Sprint(kind, " * * ", name)), table(t, fmt.Sprint(kind, " * * ", name))
			piped.SetSegments(2 * reference.Elem)
			for _, size := range []int{5, 8, 12, 16} {
				for _, p := range variants(kind, size) {
					for i, places := range placements(size) {
						_, err := runLaidOut(map[bool]*schedule.Table{true: piped, false: whole}[p.Count > 5], reference.New(p), func(rank int) schedule.Layout {
							if name == "caches" {
								return schedule.Layout{Rank: rank, Size: size, Hosts: make([]int, size), Shared: true, Caches: places}
							}
							return schedule.Layout{Rank: rank, Size: size, Hosts: places, Shared: places[rank] != 4} // one host could not set it up
						})
						if err != nil {
							t.Fatalf("%s in placement %d: %v", name, i, err)
						}
					}
				}
			}
		}
	}
}

func TestALeaderWorksWithinItsHostWhileItsTransfersAreUnderWay(t *testing.T) {
	for _, kind := range []schedule.Kind{schedule.Allreduce, schedule.Broadcast, schedule.Allgather, schedule.ReduceScatter} {
		var plan schedule.Plan
		table(t, "").Build(&plan, schedule.Layout{Size: 4, Hosts: []int{0, 0, 2, 2}, Shared: true}, schedule.Shape{Kind: kind, Bytes: 8 << 20, Elem: 8}, nil)
		started, waited, overlapped, all := 0, 0, 0, 0
		for _, s := range plan.Steps {
			switch s.Action {
			case schedule.Send, schedule.Recv:
				started++
			case schedule.Wait:
				waited = s.Count
			case schedule.Local:
				all, overlapped = all+1, overlapped+min(started-waited, 1)
			}
		}
		if all == 0 || overlapped < all*9/10 {
			t.Errorf("%v: %d of %d steps in shared memory overlap a transfer", kind, overlapped, all)
		}
	}
}

func variants(kind schedule.Kind, size int) (all []reference.Params) {
	counts, roots := []int{0, 1, 5, 9}, []int{0}
	switch kind {
	case schedule.Allreduce:
		counts = append(counts, 5*size+3)
	case schedule.Broadcast, schedule.Reduce, schedule.Gather, schedule.Gatherv, schedule.Scatter, schedule.Scatterv:
		roots = slices.Compact([]int{0, size / 3, size - 1})
	}
	apart := slices.Contains([]schedule.Kind{schedule.Alltoall, schedule.Alltoallv, schedule.ReduceScatter, schedule.ReduceScatterv}, kind)
	for _, count := range counts {
		for _, root := range roots {
			for variant := range 4 {
				p := reference.Params{Kind: kind, Size: size, Root: root, Count: count, Ordered: variant&1 != 0, InPlace: variant&2 != 0}
				if (!p.InPlace || !apart) && (count > 5 || variant == 1) {
					all = append(all, p)
				}
			}
		}
	}
	return all
}

func TestNoRankLeavesABarrierBeforeAllHaveEntered(t *testing.T) {
	for _, name := range schedule.Algorithms(schedule.Barrier) {
		only := table(t, "barrier * * "+name)
		for size := 2; size <= 33; size++ {
			// heard[r] is the set of ranks whose entry r has learnt of.
			heard, plans := make([]uint64, size), make([]schedule.Plan, size)
			for r := range size {
				heard[r] = 1 << r
				only.Build(&plans[r], schedule.Layout{Rank: r, Size: size}, schedule.Shape{Elem: 1}, nil)
			}
			told := slices.Clone(heard)
			for i := range plans[0].Steps { // all ranks have the same pattern
				for r, plan := range plans {
					if s := plan.Steps[i]; s.Action == schedule.Recv {
						told[r] |= heard[s.Peer]
					} else if s.Action == schedule.Wait {
						heard[r] = told[r]
					}
				}
			}
			if slices.Min(heard) != 1<<size-1 {
				t.Errorf("%s on %d ranks: they have heard of %b", name, size, heard)
			}
		}
	}
}

func TestOnlyLeadersTalkAcrossHosts(t *testing.T) {
	hosts := placements(16)[1]
	m, err := run(table(t, ""), reference.New(reference.Params{Kind: schedule.Allreduce, Size: 16, Count: 3}), hosts)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range m.ranks {
		for _, to := range r.sentTo {
			if hosts[to] != hosts[r.id] && (hosts[to] != to || hosts[r.id] != r.id) {
				t.Errorf("rank %d sent to rank %d, on another host", r.id, to)
			}
		}
	}
}

func TestTheBuiltInTableHasNoGap(t *testing.T) {
	builtin := table(t, "")
	for _, kind := range reference.Kinds() {
		var plan schedule.Plan
		var lengths []int64
		if kind.Parted() {
			lengths = make([]int64, schedule.Parts+2*65)
		}
		builtin.Build(&plan, schedule.Layout{Rank: 1, Size: 65}, schedule.Shape{Kind: kind, Ordered: true, Bytes: 65 << 20, Elem: 1}, lengths)
		if plan.Transfers == 0 {
			t.Errorf("%v has an empty plan", kind)
		}
	}
}

func TestATableReadsWhatItPrints(t *testing.T) {
	text := table(t, "  AllReduce 16 64k RING 0x2000 ; barrier * * direct # a remark; not a row").String()
	if !strings.Contains(strings.Join(strings.Fields(text), " "), "allreduce 16 64KiB ring 8KiB allreduce * * hosts") {
		t.Errorf("the given row is not first of its kind:\n%s", text)
	}
	if again := table(t, text).String(); strings.Count(again, "ring           8KiB") != 1 || strings.Count(again, "dissemination") != 2 {
		t.Errorf("read again:\n%s", again)
	}
}

func TestABadRowIsNamed(t *testing.T) {
	for row, want := range map[string]string{
		"allreduce ring":         "2 fields",
		"alreduce * * ring":      "allreduce, gather",
		"allreduce x * ring":     "ranks",
		"allreduce * -1 ring":    "bytes",
		"allreduce * * bruck":    "doubling, rabenseifner",
		"allreduce * * ring 1":   "4KiB",
		"allreduce * * ring big": "segment",
	} {
		_, err := schedule.NewTable(row)
		if !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), row) {
			t.Errorf("%q: got %v, want a mention of %q", row, err, want)
		}
	}
}
