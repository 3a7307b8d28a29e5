package job_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testnet"
)

// sumValue joins, and prints the sum of the ranks' VALUE. Once its input has ended, it
// prints whether any message is there for the program, and sums again.
func sumValue(ctx context.Context) error {
	g, err := weft.Join(ctx, weft.JoinConfig{})
	if err != nil {
		return fmt.Errorf("mismatch %v: %w", errors.Is(err, weft.ErrMismatch), err)
	}
	defer g.Close()
	value, _ := strconv.Atoi(os.Getenv("VALUE"))
	sum := []int{value}
	if err := weft.Allreduce(ctx, g, sum, sum, weft.Sum); err != nil {
		return err
	}
	fmt.Printf("sum %d of %d\n", sum[0], g.Size())
	_, _ = io.Copy(io.Discard, os.Stdin)
	if err := weft.Barrier(ctx, g); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
	defer cancel()
	if m, err := g.Endpoint().Probe(brief, weft.Match{Ignore: ^weft.Tag(0)}); err == nil {
		return fmt.Errorf("left over: %+v", m.Status)
	}
	fmt.Println("nothing left over")
	return nil
}

// process is a rank in the role "value".
type process struct {
	rank
	input io.Closer
}

// launch starts a process with these variables. Its rank 0 is at the port.
func launch(t *testing.T, port uint16, variables string) process {
	t.Helper()
	cmd := command(t, "value", "SELF")
	cmd.Env = append(cmd.Env, strings.Fields(fmt.Sprintf("MASTER_ADDR=127.0.0.1 MASTER_PORT=%d %s", port, variables))...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return process{rank{cmd, bufio.NewScanner(out)}, in}
}

// turnedAway checks that p fails with ErrMismatch, for the reason given.
func (p process) turnedAway(t *testing.T, why string) {
	t.Helper()
	p.expect(t, "mismatch true")
	if !strings.Contains(p.lines.Text(), why) {
		t.Errorf("got %q, want a mention of %q", p.lines.Text(), why)
	}
}

func expectAll(t *testing.T, line string, ranks ...process) {
	t.Helper()
	for _, p := range ranks {
		p.expect(t, line)
	}
}

// finish checks that the job still works, and that strangers have left nothing in it.
func finish(t *testing.T, ranks ...process) {
	t.Helper()
	for _, p := range ranks {
		p.input.Close()
	}
	expectAll(t, "nothing left over", ranks...)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestARankOfAnotherJobIsTurnedAway(t *testing.T) {
	for name, variables := range map[string]string{
		"Slurm job":  "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0 SLURM_JOB_ID={job}",
		"Slurm step": "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID={job} SLURM_JOB_ID=7",
		"torchrun":   "RANK={rank} WORLD_SIZE=2 TORCHELASTIC_RUN_ID={job}",
		"restart":    "RANK={rank} WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=7 TORCHELASTIC_RESTART_COUNT={job}",
		"PMIx":       "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE={job}",
		"Kubernetes": "JOB_COMPLETION_INDEX={rank} WORLD_SIZE=2 JOB_UID={job}",
		"allocation": "RANK={rank} WORLD_SIZE=2 PBS_JOBID={job}",
		"by hand":    "RANK={rank} WORLD_SIZE=2 WEFT_JOB_ID={job} FI_PROVIDER=tcp",
	} {
		t.Run(name, func(t *testing.T) {
			port := must(job.ReservePort())
			start := func(id, rank string) process {
				return launch(t, port, strings.NewReplacer("{job}", id, "{rank}", rank).Replace(variables+" VALUE={job}"))
			}
			root := start("1", "0")
			start("100", "1").turnedAway(t, "is of another job")
			other := start("1", "1")
			expectAll(t, "sum 2 of 2", root, other)
			start("100", "1").turnedAway(t, "is of another job")
			rival := start("100", "0")
			rival.expect(t, "mismatch false")
			if !strings.Contains(rival.lines.Text(), "if another job has port") {
				t.Errorf("the other job's rank 0 says %q", rival.lines.Text())
			}
			finish(t, root, other)
		})
	}
}

func TestWithNoIdentityWhatCannotBeARankIsTurnedAway(t *testing.T) {
	t.Parallel()
	port := must(job.ReservePort())
	root := launch(t, port, "RANK=0 WORLD_SIZE=3 VALUE=1")
	launch(t, port, "RANK=1 WORLD_SIZE=2").turnedAway(t, "rank 1 is one of 2, and rank 0 one of 3")
	launch(t, port, "RANK=7 WORLD_SIZE=8").turnedAway(t, "rank 7 is one of 8")
	launch(t, port, "RANK=1 WORLD_SIZE=3 WEFT_JOB_ID=7").turnedAway(t, "is of another job")
	one, two := launch(t, port, "RANK=1 WORLD_SIZE=3 VALUE=1"), launch(t, port, "RANK=2 WORLD_SIZE=3 VALUE=1")
	expectAll(t, "sum 3 of 3", root, one, two)
	duplicate, larger := launch(t, port, "RANK=1 WORLD_SIZE=3"), launch(t, port, "RANK=7 WORLD_SIZE=8")
	duplicate.turnedAway(t, "which has its rank 1")
	larger.turnedAway(t, "a running job of 3 ranks")
	finish(t, root, one, two)
}

var quiet = slog.New(slog.DiscardHandler)

// joined is the outcome of a Join in this process.
type joined struct {
	*weft.Group
	err error
}

func join(t *testing.T, cfg weft.JoinConfig) <-chan joined {
	cfg.Config.Logger = cmp.Or(cfg.Config.Logger, quiet)
	outcome := make(chan joined, 1)
	go func() {
		g, err := weft.Join(t.Context(), cfg)
		outcome <- joined{g, err}
	}()
	return outcome
}

func addresses(n int) (addrs []string) {
	for range n {
		addrs = append(addrs, fmt.Sprint("127.0.0.1:", must(job.ReservePort())))
	}
	return addrs
}

// groups waits for Joins that must succeed.
func groups(t *testing.T, outcomes ...<-chan joined) (all []*weft.Group) {
	t.Helper()
	for _, outcome := range outcomes {
		j := <-outcome
		if j.err != nil {
			t.Fatal(j.err)
		}
		t.Cleanup(func() { j.Close() })
		all = append(all, j.Group)
	}
	return all
}

func (j joined) turnedAway(t *testing.T, why string) {
	t.Helper()
	if !errors.Is(j.err, weft.ErrMismatch) || !strings.Contains(j.err.Error(), why) {
		t.Errorf("got %v, want ErrMismatch and a mention of %q", j.err, why)
	}
}

func TestTheSecondProcessToClaimARankIsTurnedAway(t *testing.T) {
	a := addresses(4)
	rank := func(rank int, addrs ...string) <-chan joined {
		return join(t, weft.JoinConfig{Addrs: addrs, Rank: rank, JobID: "7"})
	}
	root, first, second := rank(0, a[:3]...), rank(1, a[:3]...), rank(1, a[0], a[3], a[2])
	select {
	case j := <-first:
		j.turnedAway(t, "say that they are rank 1")
		first = second
	case j := <-second:
		j.turnedAway(t, "say that they are rank 1")
	}
	groups(t, root, first, rank(2, a[:3]...))
}

func TestAListOfAddressesIsItsJobsIdentity(t *testing.T) {
	a := addresses(3)
	root := join(t, weft.JoinConfig{Addrs: a[:2]})
	(<-join(t, weft.JoinConfig{Addrs: []string{a[0], a[2]}, Rank: 1})).turnedAway(t, "is of another job")
	groups(t, root, join(t, weft.JoinConfig{Addrs: []string{" " + a[0], a[1] + "\n"}, Rank: 1}))
}

func TestRankZeroSaysWhomItTurnedAway(t *testing.T) {
	port := must(job.ReservePort())
	for _, entry := range []string{"RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", port)} {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failure := make(chan error)
	go func() {
		_, err := weft.Join(ctx, weft.JoinConfig{Algorithms: "allreduce * * ring", Config: weft.Config{Logger: quiet}})
		failure <- err
	}()
	launch(t, port, "RANK=1").turnedAway(t, "different tables")
	cancel()
	if err := <-failure; !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "ranks [1] (a process was turned away: ranks 1 and 0 have different tables") {
		t.Errorf("got %v", err)
	}
}

func TestClientsThatAreNoRanksLeaveNothingInAJob(t *testing.T) {
	for _, provider := range []string{"shm", "tcp"} {
		t.Run(provider, func(t *testing.T) {
			ctx, addrs := t.Context(), addresses(3)
			cfg := weft.Config{Provider: provider, Budget: 1 << 20, Logger: quiet}
			rank := func(rank int) <-chan joined { return join(t, weft.JoinConfig{Config: cfg, Addrs: addrs, Rank: rank}) }
			client := func(addr string) *weft.Peer {
				e := must(weft.Open(cfg))
				t.Cleanup(func() { e.Close() })
				return must(e.Connect(ctx, addr))
			}
			root, one := rank(0), rank(1)
			const hello = weft.Tag(0x776566746a6f6200)
			var clients []*weft.Peer
			for _, m := range []struct {
				tag  weft.Tag
				text string
			}{
				{0, "a request"}, {hello, ""}, {hello, "garbage"}, {hello, `{"rank":-1}`}, {hello, `{"rank":2,"size":3}`},
				{hello + 1, `{"failure":"none"}`}, {hello + 2, "{}"}, {hello, strings.Repeat("x", 3<<20)},
			} {
				// Rank 0 answers at once. Rank 1 does not look until it has the table.
				toRoot, toOne := client(addrs[0]), client(addrs[1])
				_ = toRoot.Send(ctx, m.tag, []byte(m.text)) // it may be turned away before this returns
				<-toRoot.Done()
				if err := toOne.Send(ctx, m.tag, []byte(m.text[:min(len(m.text), 100)])); err != nil {
					t.Fatal(err)
				}
				clients = append(clients, toRoot, toOne)
			}
			departed := client(addrs[1])
			if err := errors.Join(departed.Send(ctx, 7, []byte("and goodbye")), departed.Close()); err != nil {
				t.Fatal(err)
			}
			flood := client(addrs[1])
			clients = append(clients, flood, client(addrs[0]), client(addrs[1])) // two that send nothing
			go func() {
				for block := make([]byte, 1000); flood.Send(ctx, 7, block) == nil; {
					continue
				}
			}()
			for flood.Stats().CreditStalls == 0 {
				time.Sleep(time.Millisecond)
			}
			raw := must(net.Dial("tcp", addrs[0]))
			defer raw.Close()
			fmt.Fprint(raw, "GET / HTTP/1.1\r\n\r\n")

			ranks := groups(t, root, one, rank(2))
			for _, p := range clients {
				<-p.Done()
				if !errors.Is(p.Err(), weft.ErrPeerLost) {
					t.Errorf("a client got %v", p.Err())
				}
			}
			for r, g := range ranks {
				if held := g.Endpoint().Stats().Held; held != 0 {
					t.Errorf("rank %d holds %d bytes", r, held)
				}
				if err := ranks[(r+1)%3].Peer(r).Send(ctx, 99, nil); err != nil {
					t.Fatal(err)
				}
				if s, err := g.Endpoint().Recv(ctx, weft.Match{Ignore: ^weft.Tag(0)}, nil); err != nil || s.Tag != 99 {
					t.Errorf("rank %d first received %+v: %v", r, s, err)
				}
			}
		})
	}
}

func TestARankSendsNothingToAServer(t *testing.T) {
	t.Parallel()
	server := must(weft.Open(weft.Config{}))
	defer server.Close()
	cfg := weft.JoinConfig{Addrs: []string{server.Addr(), addresses(1)[0]}, Rank: 1, Config: weft.Config{PeerTimeout: time.Second}}
	(<-join(t, cfg)).turnedAway(t, "no job's rank 0")
	if stats := server.Stats(); stats.Received != 0 {
		t.Errorf("the server received %d messages", stats.Received)
	}
}

func TestARankThatJoinsAgainWaitsForRankZero(t *testing.T) {
	addrs := addresses(2)
	rank := func(rank int) <-chan joined { return join(t, weft.JoinConfig{Addrs: addrs, Rank: rank}) }
	old := groups(t, rank(0), rank(1))
	for range 5 {
		old[1].Close()
		early := rank(1)
		for stats := old[0].Endpoint().Stats(); stats.Disconnects == 0 || len(stats.Peers) == 0; stats = old[0].Endpoint().Stats() {
			time.Sleep(time.Millisecond) // until it has reached the old rank 0
		}
		old[0].Close()
		old = groups(t, rank(0), early)
		if stats := old[0].Endpoint().Stats(); stats.Errors != 0 {
			t.Errorf("joining counted %d errors", stats.Errors)
		}
	}
}

func TestALauncherThatCannotBeUsedIsAnError(t *testing.T) {
	for _, variables := range []string{"PMIX_RANK=0", "JOB_COMPLETION_INDEX=2", "RANK=", "RANK=0 WORLD_SIZE=1 SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4"} {
		p := launch(t, 7, variables)
		p.expect(t, "mismatch false")
		if name, _, _ := strings.Cut(variables, "="); !strings.Contains(p.lines.Text(), name+"=") {
			t.Errorf("under %s: %s", variables, p.lines.Text())
		}
		launch(t, 7, variables+" WEFT_LAUNCHER=none VALUE=5").expect(t, "sum 5 of 1")
	}
}

func TestOpenMPIStartsAJobOrSaysWhatIsMissing(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	const mpiexec = "mpiexec.openmpi --allow-run-as-root --oversubscribe -n 2 "
	expectLines(t, command(t, "sum", mpiexec+"-x MASTER_ADDR=127.0.0.1 -x MASTER_PORT=7000 SELF"), "rank 0: sum 1..1 by shm", "rank 1: sum 1..1 by shm")
	out, err := command(t, "sum", mpiexec+"--mca odls_base_sigkill_timeout 0 -x RANK=0 -x WORLD_SIZE=1 SELF").CombinedOutput()
	if err == nil || !strings.Contains(string(out), `OMPI_COMM_WORLD_SIZE="2" describe different jobs`) {
		t.Errorf("%v: %s", err, out)
	}
}
