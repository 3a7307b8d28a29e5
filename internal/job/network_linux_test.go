package job_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testnet"
)

const secret = " WEFT_SECRET=open-sesame-open-sesame "

// crowdedHosts is hosts, where each has many more addresses that lead nowhere, and these on
// the wire, with N for its number.
func crowdedHosts(t *testing.T, onWire ...string) {
	hosts(t)
	for n := 1; n <= 3; n++ {
		var lines []string
		for i := range 20 {
			lines = append(lines, fmt.Sprintf("addr add 10.%d.N.2/24 dev aside", i))
		}
		for _, addr := range onWire {
			lines = append(lines, "addr add "+addr+" dev wire nodad")
		}
		batch := filepath.Join(t.TempDir(), "batch")
		if err := os.WriteFile(batch, []byte(strings.ReplaceAll(strings.Join(lines, "\n")+"\n", "N", fmt.Sprint(n))), 0o600); err != nil {
			t.Fatal(err)
		}
		testnet.Run(t, fmt.Sprintf("ip -n h%d -batch %s", n, batch))
	}
}

// sumOn runs a rank on each of the hosts, with the variables that follow its name, and checks their paths.
func sumOn(t *testing.T, shared string, ranks []string, paths ...string) {
	t.Helper()
	var cmds []*exec.Cmd
	outputs := make([]strings.Builder, len(ranks))
	for rank, line := range ranks {
		host, variables, _ := strings.Cut(line, " ")
		variables = strings.ReplaceAll(shared+" "+variables, "{rank}", fmt.Sprint(rank))
		cmd := command(t, "sum", "ip netns exec "+host+" env "+variables+" SELF")
		cmd.Stdout, cmd.Stderr = &outputs[rank], &outputs[rank]
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		cmds = append(cmds, cmd)
	}
	for rank, cmd := range cmds {
		if err := cmd.Wait(); err != nil || !strings.HasSuffix(outputs[rank].String(), " by "+paths[rank]+"\n") {
			t.Errorf("with %s, rank %d: %v: %s", shared, rank, err, &outputs[rank])
		}
	}
}

func TestRanksStartFromTheAddressThatReachedRankZero(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	crowdedHosts(t, "169.254.7.N/24", "fe80::N/64")
	const four = "RANK={rank} WORLD_SIZE=4 MASTER_PORT=7000" + secret
	paths := []string{"tcp tcp shm", "tcp tcp tcp", "tcp tcp tcp", "shm tcp tcp"}
	for _, master := range []string{"192.0.2.1", "169.254.7.1", "fe80::1%wire"} {
		sumOn(t, four+"MASTER_ADDR="+master, []string{"h1", "h2", "h3", "h1"}, paths...)
	}
	// Those on rank 0's host are told its loopback, or all are told that they share a host.
	sumOn(t, four+"MASTER_ADDR=192.0.2.1", []string{"h1 MASTER_ADDR=localhost", "h2", "h3", "h1 MASTER_ADDR=127.0.1.1"}, paths...)
	sumOn(t, four+"MASTER_ADDR=192.0.2.1 LOCAL_WORLD_SIZE=4", []string{"h1", "h2", "h3", "h1"}, paths...)
	// Over PMI, rank 0 has nothing but guesses to give.
	expectLines(t, command(t, "sum", "mpiexec.hydra -n 1 ip netns exec h1 SELF : -n 1 ip netns exec h2 SELF"),
		"rank 0: sum 1..1 by tcp", "rank 1: sum 1..1 by tcp")
}

func TestClonesAreNotTakenForOneHost(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	hosts(t)
	sumOn(t, "RANK={rank} WORLD_SIZE=4 MASTER_ADDR=192.0.2.1 MASTER_PORT=7000 "+cloneVar+"=1"+secret,
		[]string{"h1", "h2", "h3", "h2"}, "tcp tcp tcp", "tcp tcp shm", "tcp tcp tcp", "tcp shm tcp")
}

func TestSchedulersNeedOnlyTheirOwnVariables(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	hosts(t)
	names := filepath.Join(t.TempDir(), "hosts")
	text := "192.0.2.1 r1n08 leader.set train-0.pods.example\n192.0.2.2 train-1.pods.example train-1\n192.0.2.1 train-0.pods.example train-0\n"
	if err := os.WriteFile(names, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	testnet.Run(t, "mount --bind "+names+" /etc/hosts")
	for _, variables := range []string{
		"SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=r[1-2]n[08-09,11],login",
		"LWS_WORKER_INDEX={rank} LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=leader.set",
		"JOB_COMPLETION_INDEX={rank} WORLD_SIZE=2 HOSTNAME=train-{rank}",
	} {
		sumOn(t, variables+secret, []string{"h1", "h2"}, "tcp", "tcp")
	}
}

func TestTorchrunsRanksDependOnNoOnePort(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	// The agents hold their own ports, and something else the first that one job would take.
	for _, port := range []uint16{29500, 29501, 29502, job.SparePorts("29500")[0]} {
		defer must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))).Close()
	}
	start := func(port uint16, rank int) process {
		return launch(t, port, fmt.Sprint("TORCHELASTIC_USE_AGENT_STORE=True WORLD_SIZE=2 RANK=", rank, " VALUE=", port-29499))
	}
	a, b := []process{start(29500, 0), start(29500, 1)}, []process{start(29501, 0), start(29501, 1)}
	expectAll(t, "sum 2 of 2", a...)
	expectAll(t, "sum 4 of 2", b...)
	finish(t, append(a, b...)...)
}

func TestAJobLeavesItsOwnPortsFree(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	setRange := func(ports string) {
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte(ports), 0); err != nil {
			t.Fatal(err)
		}
	}
	// A dial can only get the port that rank 2 is about to listen on.
	setRange("40002 40002")
	cfg := weft.JoinConfig{Addrs: []string{"127.0.0.1:7000", "127.0.0.1:7001", "127.0.0.1:40002"}, Config: weft.Config{Provider: "tcp"}}
	server := must(weft.Open(weft.Config{Address: "127.0.0.1:7100", Provider: "tcp"}))
	defer server.Close()
	client := must(weft.Open(weft.Config{NoListen: true, Provider: "tcp"}))
	defer client.Close()
	must(client.Connect(t.Context(), server.Addr()))
	setRange("41000 42000")
	var outcomes []<-chan joined
	for cfg.Rank = range 3 {
		outcomes = append(outcomes, join(t, cfg))
	}
	groups(t, outcomes...)

	// Rank 1 comes first, and may have only two ports, one of which is rank 0's.
	for range 4 {
		const variables = "WORLD_SIZE=2 VALUE=1 FI_TCP_PORT_LOW_RANGE=7200 FI_TCP_PORT_HIGH_RANGE=7201 RANK="
		one := launch(t, 7200, variables+"1")
		must(client.Connect(t.Context(), "127.0.0.1:7201")).Close()
		root := launch(t, 7200, variables+"0")
		expectAll(t, "sum 2 of 2", root, one)
		finish(t, root, one)
		_, _ = root.Wait(), one.Wait() // for their ports
	}
}

func TestANameThatNeverResolvesIsTheCause(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	var out []byte
	// On a busy host the deadline may pass before the first lookup has ended.
	for tries := 0; tries < 5 && !strings.Contains(string(out), "lookup"); tries++ {
		out, _ = command(t, "impatient", "env RANK=1 WORLD_SIZE=2 MASTER_ADDR=misspelt.invalid MASTER_PORT=7000"+secret+"SELF").CombinedOutput()
	}
	if !strings.Contains(string(out), "lookup") || strings.Count(string(out), "FI_ETIMEDOUT") != 1 {
		t.Errorf("got %s", out)
	}
}

func TestMpirunNeedsNoVariables(t *testing.T) {
	if !testnet.Isolate(t) {
		return
	}
	const mpirun = "mpiexec.openmpi --allow-run-as-root --oversubscribe -n 2 "
	// With PMIx the ranks have a secret of their own, and without it they are the user's.
	for launcher, guarded := range map[string]bool{
		"":                        true,
		"env " + noPMIxVar + "=1": false,
		"env " + noPMIxVar + "=1 OMPI_COMM_WORLD_LOCAL_SIZE=1 PATH=" + relayOnPath(t): true,
		"env -u OMPI_COMM_WORLD_RANK -u OMPI_COMM_WORLD_SIZE":                         true, // as under prterun
	} {
		line := fmt.Sprint("sum 1..1 by shm, guarded ", guarded)
		expectLines(t, command(t, "guarded", mpirun+launcher+" SELF"), "rank 0: "+line, "rank 1: "+line)
	}
	line := mpirun + "--mca odls_base_sigkill_timeout 0 env " + noPMIxVar + "=1 OMPI_COMM_WORLD_LOCAL_SIZE=1 PATH=/nowhere SELF"
	if out, err := command(t, "sum", line).CombinedOutput(); err == nil || !strings.Contains(string(out), "launcher/pmix") {
		t.Errorf("with no way to PMIx: %v: %s", err, out)
	}
}

// relayOnPath returns a folder in which this program is the weft command.
func relayOnPath(t *testing.T) string {
	dir := t.TempDir()
	if err := os.Symlink(must(os.Executable()), filepath.Join(dir, "weft")); err != nil {
		testenv.Missing(t, err.Error())
	}
	return dir
}
