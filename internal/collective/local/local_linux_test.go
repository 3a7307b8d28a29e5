package local

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/fstest"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/testing/golden"
	"github.com/weft/weft/internal/testing/reference"
)

// host is the Arenas of some ranks, which one goroutine steps in a seeded order.
type host struct {
	t      *testing.T
	rng    *rand.Rand
	arenas []*Arena
}

func newHost(t *testing.T, size int, seed uint64) *host {
	h := &host{t: t, rng: rand.New(rand.NewPCG(seed, 0)), arenas: make([]*Arena, size)}
	offer, records := make([]byte, OfferSize), make([]byte, size*RecordSize)
	for rank := range size {
		var err error
		if rank == 0 {
			h.arenas[rank], err = Create(size, offer)
		} else {
			h.arenas[rank], err = Attach(rank, size, offer)
		}
		if err != nil {
			t.Fatal(err)
		}
		h.arenas[rank].Record(records[rank*RecordSize:])
	}
	for _, a := range h.arenas {
		if a.Join(records) == nil {
			t.Fatal("the ranks did not join")
		}
	}
	t.Cleanup(func() {
		for _, a := range h.arenas {
			if a != nil {
				a.Close()
			}
		}
	})
	return h
}

// share moves a rank's buffers into a segment, and keeps their overlap.
func (h *host) share(buffers [][]byte) {
	in, out := buffers[schedule.In], buffers[schedule.Out]
	s, err := mem.NewSegment(8+len(in)+len(out), false)
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(s.Close)
	inAt, outAt := 8, 8+len(in)
	if d := int(mem.Address(in) - mem.Address(out)); len(in) > 0 && len(out) > 0 && -len(in) < d && d < len(out) {
		inAt, outAt = 8+max(d, 0), 8+max(-d, 0)
	}
	buffers[schedule.In], buffers[schedule.Out] = s.Bytes[inAt:][:len(in)], s.Bytes[outAt:][:len(out)]
	copy(buffers[schedule.Out], out)
	copy(buffers[schedule.In], in)
}

func (h *host) begin(rank int, c *reference.Case, signature uint64) {
	a, buffers := h.arenas[rank], c.Buffers[rank]
	a.Call = Call{
		Kind: c.Kind, Root: c.Root, Block: int(c.Shape.Bytes), Elem: reference.Elem, Op: reduce.Op{Func: c.Combine},
		In: buffers[schedule.In], Out: buffers[schedule.Out], Signature: signature,
	}
	switch c.Kind {
	case schedule.Allgatherv:
		a.Parts = buffers[schedule.Parts+c.Size:]
	case schedule.ReduceScatterv:
		a.Parts = buffers[schedule.Parts:][:c.Size]
	}
	a.Begin(schedule.HostTeam)
}

// rung reports whether a's doorbell has been rung since the last time.
func rung(a *Arena) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(a.Fd()), Events: unix.POLLIN}}, 0)
	a.Silence()
	return n > 0
}

// run has every rank make the calls, each at its own pace. A rank that is blocked may sleep, and then
// only its doorbell wakes it. As soon as a rank has finished a call, its input is destroyed.
func (h *host) run(cases []*reference.Case) (direct int) {
	size := len(h.arenas)
	at, begun, asleep, short := make([]int, size), make([]bool, size), make([]bool, size), make([]*Short, size)
	for idle := 0; slices.Min(at) < len(cases); idle++ {
		if idle > 2000*size {
			h.t.Fatalf("the ranks stand still in calls %v, and %v sleep", at, asleep)
		}
		rank := h.rng.IntN(size)
		for turn := h.rng.IntN(20); turn >= 0 && at[rank] < len(cases); turn-- {
			a, c := h.arenas[rank], cases[at[rank]]
			if asleep[rank] && !rung(a) {
				break
			}
			if !begun[rank] {
				h.begin(rank, c, uint64(at[rank]))
				begun[rank], short[rank] = true, a.Short()
			}
			var finished bool
			before := a.Moved()
			asleep[rank], a.Budget = false, h.rng.IntN(100_000)
			if short[rank] != nil && h.rng.IntN(3) > 0 {
				finished = a.Try(short[rank], a.Signature, a.In, a.Out, 0) == Finished
			} else {
				short[rank], finished = nil, a.Advance(0)
				asleep[rank] = !finished && a.Blocked() && h.rng.IntN(4) == 0 && a.Arm()
			}
			if a.Mismatch != nil {
				h.t.Fatalf("%+v: rank %d found %+v", c.Params, rank, a.Mismatch)
			}
			if finished || a.Moved() != before {
				idle = 0
			}
			if finished {
				if err := c.CheckRank(rank); err != nil {
					h.t.Fatal(err)
				}
				for other := range size {
					if c.Kind == schedule.Barrier && (at[other] < at[rank] || at[other] == at[rank] && !begun[other]) {
						h.t.Fatalf("rank %d left a barrier that rank %d has not entered", rank, other)
					}
				}
				if a.direct {
					direct++
				}
				clear(c.Buffers[rank][schedule.In])
				clear(c.Buffers[rank][schedule.Out])
				at[rank], begun[rank] = at[rank]+1, false
			}
		}
	}
	return direct
}

func sharedKinds() []schedule.Kind {
	return slices.DeleteFunc(reference.Kinds(), func(k schedule.Kind) bool { return !slices.Contains(schedule.Algorithms(k), "shared") })
}

func TestEveryCallMatchesTheReferenceInAnyInterleaving(t *testing.T) {
	direct := 0
	for seed, size := range []int{2, 2, 3, 4, 7, 67} {
		h := newHost(t, size, uint64(seed))
		var cases []*reference.Case
		for _, kind := range sharedKinds() {
			for _, count := range []int{0, 1, 3, 7, 300, 4099, 170_001 / size / size} {
				if count*size*size > 400_000 || testing.Short() && count*size > 20_000 {
					continue
				}
				apart := kind == schedule.Alltoall || kind == schedule.ReduceScatter || kind == schedule.ReduceScatterv
				c := reference.New(reference.Params{Kind: kind, Size: size, Root: h.rng.IntN(size), Count: count, Ordered: true, InPlace: !apart && h.rng.IntN(2) == 0})
				// The buffers of none of the ranks are in segments, or of all but one, or of all.
				for rank, mode := 0, h.rng.IntN(4); mode > 0 && rank < size && count > 4000 && !kind.Parted(); rank++ {
					if mode > 1 || rank != seed%size {
						h.share(c.Buffers[rank])
					}
				}
				cases = append(cases, c)
			}
		}
		h.rng.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
		direct += h.run(cases)
	}
	if direct < 20 {
		t.Errorf("only %d calls were direct", direct)
	}
}

func (h *host) directCase(kind schedule.Kind) *reference.Case {
	c := reference.New(reference.Params{Kind: kind, Size: len(h.arenas), Count: 10_000})
	for rank := range h.arenas {
		h.share(c.Buffers[rank])
	}
	return c
}

func TestADirectCallCopiesNothingIntoSharedSlots(t *testing.T) {
	h := newHost(t, 3, 1)
	h.run([]*reference.Case{h.directCase(schedule.Allreduce), h.directCase(schedule.Alltoall), h.directCase(schedule.Broadcast)})
	for _, m := range h.arenas[0].teams[schedule.HostTeam].members {
		for round := range uint64(depth) {
			if slices.Max(m.slot(round)[2*placeSize:]) != 0 {
				t.Fatalf("rank %d wrote data into slot %d", m.index, round)
			}
		}
	}
}

func TestRanksThatCannotMapABufferAgreeToCopyIt(t *testing.T) {
	h := newHost(t, 3, 1)
	h.arenas[2].neighbours[0].pid = 0
	if direct := h.run([]*reference.Case{h.directCase(schedule.Allreduce), h.directCase(schedule.Broadcast)}); direct != 0 {
		t.Errorf("%d calls were direct", direct)
	}
}

func TestNothingIsTakenFromARankThatGaveUp(t *testing.T) {
	h := newHost(t, 2, 1)
	c, root, reader := h.directCase(schedule.Broadcast), h.arenas[0], h.arenas[1]
	h.begin(0, c, 1)
	h.begin(1, c, 1)
	reader.Budget, root.Budget = 1<<30, 1<<30
	if root.Advance(0) || reader.Advance(0) || root.Advance(0) || !root.direct {
		t.Fatal("the root did not come to wait for its buffer to be read")
	}
	root.Close()
	h.arenas[0] = nil
	clear(c.Buffers[0][schedule.Out])
	if reader.Advance(0) || reader.Ready() || reader.Awaited() != 0 {
		t.Error("the reader took what the root's program had overwritten")
	}
}

func TestAClosedSegmentIsUnmappedByTheNextLongCall(t *testing.T) {
	h := newHost(t, 2, 1)
	c := h.directCase(schedule.Broadcast)
	h.run([]*reference.Case{c})
	segment, _ := mem.SegmentOf(c.Buffers[0][schedule.Out])
	segment.Revoke()
	kept := len(h.arenas[1].neighbours[0].mappings)
	h.run([]*reference.Case{reference.New(c.Params)})
	if left := len(h.arenas[1].neighbours[0].mappings); kept != 1 || left != 0 {
		t.Errorf("it had %d mappings, and then %d", kept, left)
	}
}

// Whatever is in shared memory, a rank finishes, waits or reports a mismatch, and stays within its buffers.
func TestScribbledMemoryCausesNoPanic(t *testing.T) {
	kinds, mismatches := sharedKinds(), 0
	scribble := func(t *testing.T, seed uint64) {
		h := newHost(t, 3, seed)
		c := reference.New(reference.Params{Kind: kinds[h.rng.IntN(len(kinds))], Size: 3, Count: []int{1, 100, 5000}[seed%3]})
		for rank := range h.arenas {
			if !c.Kind.Parted() && seed%2 == 0 {
				h.share(c.Buffers[rank])
			}
			h.begin(rank, c, 7)
		}
		running := slices.Clone(h.arenas)
		for step := 0; step < 40 && len(running) > 0; step++ {
			i := h.rng.IntN(len(running))
			if a := running[i]; a.Advance(0) || a.Mismatch != nil {
				running = slices.Delete(running, i, i+1)
				if a.Mismatch != nil {
					mismatches++
				}
			}
			m := &h.arenas[0].teams[schedule.HostTeam].members[h.rng.IntN(3)]
			for _, target := range [][]byte{m.control, m.slot(0)[:2*placeSize]} {
				word := mem.Word(target[8*h.rng.IntN(len(target)/8):])
				word.Store([]uint64{0, word.Load() + 1, word.Load() + 4096, 1 << 63, ^uint64(0), h.rng.Uint64()}[h.rng.IntN(6)])
			}
		}
	}
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { scribble(t, seed) })
	}
	if mismatches == 0 {
		t.Error("no scribble was ever noticed")
	}
}

func TestMemoryGrowsWithTheRanksAndNotWithTheirSquare(t *testing.T) {
	for _, size := range []int{4, 32} {
		h := newHost(t, size, 1)
		var cases []*reference.Case
		for range depth {
			cases = append(cases, reference.New(reference.Params{Kind: schedule.Alltoall, Size: size, Count: schedule.SlotSize / 8 / size}))
		}
		h.run(cases)
		bytes := h.arenas[0].segment.Bytes
		pages, used := make([]byte, (len(bytes)+unix.Getpagesize()-1)/unix.Getpagesize()), 0
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, mem.Address(bytes), uintptr(len(bytes)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
			t.Skip("mincore:", errno)
		}
		for _, page := range pages {
			used += int(page&1) * unix.Getpagesize()
		}
		if used == 0 || used > size*ringSize*5/4 {
			t.Errorf("%d ranks use %d bytes", size, used)
		}
	}
}

func TestARankIsGroupedOnlyByWhatItIsBoundTo(t *testing.T) {
	cpus := fstest.MapFS{}
	for cpu := range 8 { // two nodes, of two caches each, whose threads are numbered 8 apart
		cpus[fmt.Sprintf("cpu%d/node%d/cpulist", cpu, cpu/4)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d-%d,%d-%d\n", cpu&^3, cpu|3, cpu&^3+8, cpu|3+8)}
		cpus[fmt.Sprintf("cpu%d/cache/index3/shared_cpu_list", cpu)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d-%d,%d,%d\n", cpu&^1, cpu|1, cpu&^1+8, cpu|1+8)}
	}
	for want, bound := range map[uint64][]int{1<<32 | 1: {1}, 1<<32 | 3: {2, 11}, 5<<32 | 7: {7}, 5 << 32: {4, 6}, 0: {3, 4}} {
		var allowed unix.CPUSet
		for _, cpu := range bound {
			allowed.Set(cpu)
		}
		if got := cacheOf(cpus, &allowed); got != want {
			t.Errorf("CPUs %v are in %#x, want %#x", bound, got, want)
		}
	}
}

func TestGoldenLayoutAndRounds(t *testing.T) {
	var r golden.Record
	r.Textf("control block", "%d bytes: %d heads, taken at %d, withdrawn at %d, sleepers at %d", controlSize, depth, takenAt, withdrawnAt, sleepersAt)
	r.Textf("segment of 5 ranks", "%d bytes, rings at %d", segmentSize(5), ringsAt(5))
	r.Textf("set-up", "offer %d, record %d, doorbell %s", OfferSize, RecordSize, nameDoorbell(1).Name)
	r.Textf("direct from", "%d", directFrom)
	a := newHost(t, 3, 1).arenas[1]
	for _, kind := range []schedule.Kind{schedule.Broadcast, schedule.Allreduce, schedule.Alltoall} {
		for _, block := range []int{16, 48, 4096, 20_000, 1 << 20} {
			a.Call, a.team = Call{Kind: kind, Block: block, Elem: 8}, &a.teams[schedule.HostTeam]
			a.cut()
			r.Textf(fmt.Sprint(kind, " of ", block), "%d rounds of %d, lag %d, inline %v, sliced %v", a.rounds, a.piece, a.lag, a.inline, a.sliced)
		}
	}
	r.Check(t)
}

// Ranks that took each other for a hog would all sleep, which makes a call of 64 of them ten times slower.
func TestTheTurnsOfManyRanksOutlastATimeSlice(t *testing.T) {
	for size, long := range map[int]bool{2: false, 64: true} {
		h := newHost(t, size, 1)
		h.begin(0, reference.New(reference.Params{Kind: schedule.Allreduce, Size: size, Count: 512}), 1)
		if lead := h.arenas[0].Lead(); lead > 32<<20 != long {
			t.Errorf("%d ranks may move as much as %d bytes in their turns", size, lead)
		}
	}
}
