package job_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testnet"
	_ "github.com/weft/weft/launcher/pmix"
)

// The test program is a rank when this names a role.
const roleVar = "LAUNCH_TEST_ROLE"

// These make a rank take every host for its own, and behave as if it did not import launcher/pmix.
const (
	cloneVar  = "LAUNCH_TEST_CLONE"
	noPMIxVar = "LAUNCH_TEST_NO_PMIX"
)

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] == job.RelayCommand {
		_ = job.Relay(must(job.LoadPMIx()), os.Stdin, os.Stdout) // its parent reports a failure
		return
	}
	if os.Getenv(cloneVar) != "" {
		job.Place = func() string { return "cloned" }
	}
	if os.Getenv(noPMIxVar) != "" {
		job.LoadPMIx = nil
	}
	role := os.Getenv(roleVar)
	if role == "" {
		os.Exit(m.Run())
	}
	if err := play(role); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// play prints a line of what the rank saw. In the role "survive", it then sums
// until that fails, and prints another.
func play(role string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if role == "impatient" {
		ctx, cancel = context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
	}
	if role == "value" {
		return sumValue(ctx)
	}
	g, err := weft.Join(ctx, weft.JoinConfig{})
	if err != nil {
		return err
	}
	defer g.Close()
	v := slices.Repeat([]int{g.Rank()}, 100_000)
	if err := weft.Allreduce(ctx, g, v, v, weft.Sum); err != nil {
		return err
	}
	line := fmt.Sprintf("rank %d: sum %d..%d by", g.Rank(), slices.Min(v), slices.Max(v))
	for rank := range g.Size() {
		if rank != g.Rank() {
			line += " " + g.Peer(rank).Path()
		}
	}
	if role == "guarded" {
		line += fmt.Sprint(", guarded ", refusesStrangers(ctx, g))
	}
	if fmt.Println(line); role != "survive" {
		return weft.Barrier(ctx, g)
	}
	for err == nil {
		err = weft.Allreduce(ctx, g, v, v, weft.Max)
	}
	lost, ok := errors.AsType[*weft.RankError](err)
	if !ok || !errors.Is(err, weft.ErrPeerLost) {
		return err
	}
	next, err := g.Shrink(ctx)
	if err != nil {
		return err
	}
	defer next.Close()
	left := make([]int, next.Size())
	err = weft.Allgather(ctx, next, []int{g.Rank()}, left)
	fmt.Printf("lost %d, left %v\n", lost.Rank, left)
	return err
}

// refusesStrangers reports whether the rank's own port asks for a secret.
func refusesStrangers(ctx context.Context, g *weft.Group) bool {
	stranger, err := weft.Open(weft.Config{})
	if err != nil {
		return false
	}
	defer stranger.Close()
	_, err = stranger.Connect(ctx, g.Endpoint().Addr())
	return errors.Is(err, weft.ErrAuth)
}

// command returns a command line in which SELF is this program, in a role.
func command(t *testing.T, role, line string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(line)
	for i := range words {
		words[i] = strings.Replace(words[i], "SELF", self, 1)
	}
	if _, err := exec.LookPath(words[0]); err != nil {
		testenv.Missing(t, err.Error())
	}
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Env = append(os.Environ(), roleVar+"="+role, "FI_LOG_LEVEL=off")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func expectLines(t *testing.T, cmd *exec.Cmd, want ...string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if got := slices.Sorted(strings.SplitSeq(strings.TrimSpace(string(out)), "\n")); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

func TestMpiexecStartsAJobWithASecret(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	for _, flags := range []string{"", "-pmi-port -localhost 127.0.0.1 -hosts 127.0.0.1"} {
		expectLines(t, command(t, "guarded", "mpiexec.hydra "+flags+" -n 3 SELF"),
			"rank 0: sum 3..3 by shm shm, guarded true", "rank 1: sum 3..3 by shm shm, guarded true", "rank 2: sum 3..3 by shm shm, guarded true")
	}
	expectLines(t, command(t, "sum", "mpiexec.hydra -n 1 SELF"), "rank 0: sum 0..0 by")
}

// hosts makes the hosts h1 to h3 at 192.0.2.1 to 3. The interface that each
// would give out first leads nowhere, and all have the same container bridge.
func hosts(t *testing.T) {
	testnet.Run(t, "mount -t tmpfs run /run", "ip link add switch type bridge", "ip link set switch up")
	for _, n := range []string{"1", "2", "3"} {
		for line := range strings.Lines(`ip netns add hN
			ip -n hN link add aside type veth peer name docker0
			ip link add portN type veth peer name wire netns hN
			ip link set portN master switch up
			ip -n hN addr add 198.51.100.N/24 dev aside
			ip -n hN addr add 203.0.113.1/24 dev docker0
			ip -n hN addr add 192.0.2.N/24 dev wire
			ip -n hN link set lo up
			ip -n hN link set aside up
			ip -n hN link set docker0 up
			ip -n hN link set wire up`) {
			testnet.Run(t, strings.ReplaceAll(line, "N", n))
		}
	}
}

func TestMpiexecAcrossHostsFindsTheAddressesThatWork(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	hosts(t)
	expectLines(t, command(t, "sum", "mpiexec.hydra -n 2 ip netns exec h1 SELF : -n 2 ip netns exec h2 SELF : -n 1 ip netns exec h3 SELF"),
		"rank 0: sum 10..10 by shm tcp tcp tcp", "rank 1: sum 10..10 by shm tcp tcp tcp", "rank 2: sum 10..10 by tcp tcp shm tcp",
		"rank 3: sum 10..10 by tcp tcp shm tcp", "rank 4: sum 10..10 by tcp tcp tcp tcp")
}

// rank is a process that the test started by variables.
type rank struct {
	*exec.Cmd
	lines *bufio.Scanner
}

// startRanks runs each line as a rank that survives, the last first, and waits
// until all have summed.
func startRanks(t *testing.T, variables string, lines ...string) []rank {
	ranks := make([]rank, len(lines))
	for r, line := range slices.Backward(lines) {
		cmd := command(t, "survive", line)
		cmd.Env = append(cmd.Env, strings.Fields(fmt.Sprintf("RANK=%d WORLD_SIZE=%d %s", r, len(lines), variables))...)
		out, err := cmd.StdoutPipe()
		if err := cmp.Or(err, cmd.Start()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
		ranks[r] = rank{cmd, bufio.NewScanner(out)}
	}
	for r := range ranks {
		ranks[r].expect(t, fmt.Sprintf("rank %d: sum", r))
	}
	return ranks
}

func (r rank) expect(t *testing.T, start string) {
	t.Helper()
	if r.lines.Scan(); !strings.HasPrefix(r.lines.Text(), start) {
		t.Fatalf("got %q, want %q", r.lines.Text(), start)
	}
}

func TestSurvivorsNameAKilledRankAndGoOn(t *testing.T) {
	for victim, provider := range map[int]string{0: "shm", 3: "tcp"} {
		port, err := job.ReservePort()
		if err != nil {
			t.Fatal(err)
		}
		variables := fmt.Sprintf("MASTER_ADDR=localhost MASTER_PORT=%d FI_PROVIDER=%s", port, provider)
		ranks := startRanks(t, variables, slices.Repeat([]string{"SELF"}, 5)...)
		if err := ranks[victim].Process.Kill(); err != nil {
			t.Fatal(err)
		}
		left := slices.Delete([]int{0, 1, 2, 3, 4}, victim, victim+1)
		for _, r := range left {
			ranks[r].expect(t, fmt.Sprintf("lost %d, left %v", victim, left))
		}
	}
}

func TestLongSurvivorsNameASilentHostAndGoOn(t *testing.T) {
	if testenv.Long(t); !testnet.Isolate(t) {
		return
	}
	hosts(t)
	ranks := startRanks(t, "MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 WEFT_SECRET=open-sesame-open-sesame WEFT_PEER_TIMEOUT=3s",
		"ip netns exec h1 SELF", "ip netns exec h2 SELF", "ip netns exec h3 SELF", "ip netns exec h1 SELF")
	testnet.Run(t, "ip link set port2 nomaster")
	start := time.Now()
	for _, r := range []int{0, 2, 3} {
		ranks[r].expect(t, "lost 1, left [0 2 3]")
	}
	t.Logf("they had a new group after %v, with a PeerTimeout of 3s", time.Since(start))
}

func TestAJobBeyondLoopbackNeedsASecret(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	out, err := command(t, "sum", "env RANK=0 WORLD_SIZE=2 MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 WEFT_SECRET= SELF").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "WEFT_SECRET") {
		t.Errorf("%v: %s", err, out)
	}
}
