package local_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/collective/local"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m, victim) }

var errWrong = errors.New("a call succeeded with the wrong result")

// exercise makes a call of each shape that the rounds have, and checks each that succeeds. When one fails, it
// overwrites the buffers as a program may. It ends with a barrier, so no rank can finish without the others.
func exercise(ctx context.Context, g *weft.Group, long int) error {
	rank, size := g.Rank(), g.Size()
	region, err := g.Endpoint().Alloc(8*2*size*long, weft.RemoteRead)
	if err != nil {
		return err
	}
	defer region.Close()
	private, mapped := make([]int64, 2*size*long), weft.SliceOf[int64](region.Bytes())
	defer clear(mapped)
	value := func(rank, i int) int64 { return int64((rank + 1) * (i + 1)) }
	sum := func(i int) int64 { return value(size*(size+1)/2-1, i) }
	for _, c := range []struct {
		name   string
		memory []int64
		n      int
	}{
		{"allreduce", private, 1}, {"allreduce", private, 1}, {"broadcast", private, 100}, {"allreduce", private, long},
		{"alltoall", private, 2}, {"allgather", private, long}, {"reducescatter", private, long}, {"allreduce", mapped, long}, {"broadcast", mapped, long},
	} {
		in, out, n := c.memory[:size*c.n], c.memory[size*c.n:][:size*c.n], c.n
		for i := range in {
			in[i], out[i] = value(rank, i), value(rank, i)
		}
		want := sum
		switch c.name {
		case "allreduce":
			out, err = out[:n], weft.Allreduce(ctx, g, in[:n], out[:n], weft.Sum)
		case "broadcast":
			out, err, want = out[:n], weft.Broadcast(ctx, g, out[:n], 1), func(i int) int64 { return value(1, i) }
		case "alltoall":
			err, want = weft.Alltoall(ctx, g, in, out), func(i int) int64 { return value(i/n, rank*n+i%n) }
		case "allgather":
			err, want = weft.Allgather(ctx, g, in[:n], out), func(i int) int64 { return value(i/n, i%n) }
		default:
			out, err, want = out[:n], weft.ReduceScatter(ctx, g, in, out[:n], weft.Sum), func(i int) int64 { return sum(rank*n + i) }
		}
		if err != nil {
			return err
		}
		for i, got := range out {
			if got != want(i) {
				return fmt.Errorf("%w: element %d of %d in %s is %d on rank %d", errWrong, i, n, c.name, got, rank)
			}
		}
	}
	return weft.Barrier(ctx, g)
}

// justLong is a block that may be direct, and has several pieces.
const justLong = 4100

// victim is a rank that signals itself at a checkpoint. Its arguments are that, the signal, its rank and the addresses.
func victim() {
	number := func(i int) int { n, _ := strconv.Atoi(os.Args[i]); return n }
	var passed atomic.Int64
	local.AtCheckpoint(func() {
		if passed.Add(1) == int64(number(1)) {
			fmt.Println("outcome: signalled")
			_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.Signal(number(2)))
		}
	})
	g, err := weft.Join(context.Background(), weft.JoinConfig{Rank: number(3), Addrs: os.Args[4:]})
	if err == nil {
		err = exercise(context.Background(), g, justLong)
	}
	fmt.Println("outcome:", err)
	if errors.Is(err, errWrong) {
		os.Exit(1)
	}
}

func addresses(t *testing.T, n int) (addrs []string) {
	for range n {
		port, err := job.ReservePort()
		if err != nil {
			t.Fatal(err)
		}
		addrs = append(addrs, fmt.Sprint("127.0.0.1:", port))
	}
	return addrs
}

// strike runs a job of three, one of which gets a signal at a checkpoint. It reports whether there was such a checkpoint.
func strike(t *testing.T, checkpoint int, signal syscall.Signal, struck int) bool {
	addrs := addresses(t, 3)
	p := testprog.Start(t, append([]string{strconv.Itoa(checkpoint), strconv.Itoa(int(signal)), strconv.Itoa(struck)}, addrs...)...)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	calls, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var failed, all sync.WaitGroup
	for rank := range addrs {
		if rank == struck {
			continue
		}
		failed.Add(1)
		all.Go(func() {
			g, err := weft.Join(ctx, weft.JoinConfig{Rank: rank, Addrs: addrs})
			if err != nil {
				failed.Done()
				t.Errorf("checkpoint %d: %v", checkpoint, err)
				return
			}
			defer g.Close()
			err = exercise(calls, g, justLong)
			if err == nil { // the victim had done its part
				err = weft.Barrier(calls, g)
			}
			failed.Done()
			blamed, ok := errors.AsType[*weft.RankError](err)
			if !ok || ctx.Err() != nil || signal == syscall.SIGKILL && (blamed.Rank != struck || !errors.Is(err, weft.ErrPeerLost)) {
				t.Errorf("with %v for rank %d at checkpoint %d, rank %d got: %v", signal, struck, checkpoint, rank, err)
			}
			next, err := g.Shrink(ctx)
			if err == nil {
				defer next.Close()
				err = exercise(ctx, next, justLong)
			}
			if err != nil || next.Size() != 2 {
				t.Errorf("with %v for rank %d at checkpoint %d, rank %d after Shrink: %v", signal, struck, checkpoint, rank, err)
			}
		})
	}
	reached := p.Expect("outcome: ") == "signalled"
	if reached && signal == syscall.SIGSTOP {
		var status syscall.WaitStatus
		_, _ = syscall.Wait4(p.Process.Pid, &status, syscall.WUNTRACED, nil)
		giveUp()
		failed.Wait()
		_ = p.Process.Signal(syscall.SIGCONT) // it must not take what the others have overwritten since
		p.Exits(0)
	}
	all.Wait()
	return reached
}

func strikeAtEach(t *testing.T, signal syscall.Signal, stride int, struck func(checkpoint int) int) {
	t.Parallel()
	checkpoint := 1
	for strike(t, checkpoint, signal, struck(checkpoint)) && !t.Failed() {
		checkpoint += stride
	}
	if checkpoint < 100 && !t.Failed() {
		t.Errorf("the calls passed fewer than %d checkpoints", checkpoint)
	}
}

func TestARankThatIsKilledOrStoppedFailsTheOthersAndShrinkWorks(t *testing.T) {
	stride := 5
	if testing.Short() {
		stride = 23
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			strikeAtEach(t, signal, stride, func(checkpoint int) int { return checkpoint % 3 })
		})
	}
}

func TestLongEachRankIsKilledAndStoppedAtEachStep(t *testing.T) {
	testenv.Long(t)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		for rank := range 3 {
			t.Run(fmt.Sprint(signal, "/", rank), func(t *testing.T) { strikeAtEach(t, signal, 1, func(int) int { return rank }) })
		}
	}
}

// runPlaced runs exercise on ranks that take themselves to be on the given hosts, and returns how many
// of them came to share memory.
func runPlaced(t *testing.T, hosts string, cfg weft.JoinConfig) (sharing int) {
	groups := joinPlaced(t, hosts, cfg)
	onRanks(t, groups, func(g *weft.Group) error {
		halves := slices.Repeat([]weft.BFloat16{weft.NewBFloat16(float32(255*(1-min(g.Rank(), 1)) + 1))}, 300_000)
		err := errors.Join(exercise(t.Context(), g, 70_001), weft.Allreduce(t.Context(), g, halves, halves, weft.Avg))
		if want := weft.NewBFloat16(float32(255+len(hosts)) / float32(len(hosts))); err == nil && !slices.Equal(slices.Compact(halves), []weft.BFloat16{want}) {
			err = fmt.Errorf("the mean is %v, want %v", halves[0], want)
		}
		return err
	})
	for late := range hosts {
		var entered atomic.Int64
		onRanks(t, groups, func(g *weft.Group) error {
			if g.Rank() == late {
				time.Sleep(2 * time.Millisecond) // long enough for the others to fall asleep
			}
			entered.Add(1)
			if err := weft.Barrier(t.Context(), g); err != nil || entered.Load() == int64(len(hosts)) {
				return err
			}
			return errors.New("it left a barrier before all had entered")
		})
	}
	sharing = doorbells(t)
	onRanks(t, groups, (*weft.Group).Close)
	if left := doorbells(t); left > 0 || strings.Contains(read(t, "/proc/self/maps"), "memfd:weft") {
		t.Errorf("%d doorbells, or some shared memory, outlived the groups", left)
	}
	return sharing
}

// doorbells counts those that this process has open.
func doorbells(t *testing.T) (n int) {
	sockets := read(t, "/proc/self/net/unix")
	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		if inode, ok := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:["); ok && strings.Contains(sockets, " "+inode+" @weft/group/") {
			n++
		}
	}
	return n
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestRanksShareMemoryWithThoseOfTheirHostAlone(t *testing.T) {
	for hosts, want := range map[string]int{"aabb": 4, "aabbcc": 6, "abacb": 4, "abc": 0} {
		if got := runPlaced(t, hosts, weft.JoinConfig{}); got != want {
			t.Errorf("of ranks on %s, %d share memory, want %d", hosts, got, want)
		}
	}
}

func TestRanksAreGroupedByCache(t *testing.T) {
	defer func(was func() uint64) { local.Cache = was }(local.Cache)
	var turn atomic.Uint64
	local.Cache = func() uint64 { return turn.Add(1) % 3 }
	if got := runPlaced(t, "aaaaa", weft.JoinConfig{Algorithms: "allreduce * * caches; broadcast * * caches; barrier * * caches"}); got != 5 {
		t.Errorf("%d ranks share memory", got)
	}
}

func TestRanksThatCannotOrMayNotShareMemoryUseMessages(t *testing.T) {
	if got := runPlaced(t, "aaa", weft.JoinConfig{Config: weft.Config{Provider: "tcp"}}); got != 0 {
		t.Errorf("%d ranks share memory, although the provider is tcp", got)
	}
	other := testprog.Command(t, "sleep", "60")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = other.Wait() })
	defer local.PretendToBe(other.Process.Pid)()
	if got := runPlaced(t, "aabb", weft.JoinConfig{}); got != 0 {
		t.Errorf("%d ranks share memory with a process that they cannot find", got)
	}
}
