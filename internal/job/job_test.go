package job

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/testing/golden"
)

// setEnvironment leaves only these variables, which are between commas.
func setEnvironment(t *testing.T, variables string) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); name != "" {
			t.Setenv(name, "") // which restores it afterwards
			os.Unsetenv(name)
		}
	}
	addEnvironment(t, strings.Split(variables, ",")...)
}

func addEnvironment(t *testing.T, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			t.Setenv(name, strings.ReplaceAll(value, ";", ","))
		}
	}
}

// start reads a job from the environment, and opens nothing.
func start(t *testing.T, cfg Config) (m *member, listen listener, err error) {
	t.Helper()
	storeUsed.Store(false)
	m, err = cfg.start(t.Context(), func(l listener) (address, error) {
		listen = l
		return address{Addrs: []string{"self"}}, nil
	})
	return m, listen, err
}

const (
	atHead    = ",MASTER_ADDR=head.invalid,MASTER_PORT=29500"
	jobOfOne  = `0/1 on "127.0.0.1":0 to `
	oneOfTwo  = `1/2 on "":0 to head.invalid:29500`
	slurmTask = ",SLURM_PROCID=4,SLURM_STEP_NUM_TASKS=6"
	mpiRank   = ",OMPI_COMM_WORLD_RANK=2,OMPI_COMM_WORLD_SIZE=4,PMIX_RANK=2"
)

func TestEachLauncherIsUnderstood(t *testing.T) {
	for variables, want := range map[string]string{
		"RANK=0,WORLD_SIZE=4" + atHead:                                                `0/4 on "":29500 to head.invalid:29500`,
		"RANK= 3 ,WORLD_SIZE=4,WEFT_SECRET=s" + atHead:                                `3/4 on "":0 to head.invalid:29500`,
		"RANK=3,WORLD_SIZE=4,LOCAL_WORLD_SIZE=4" + atHead:                             `3/4 on "127.0.0.1":0 to 127.0.0.1:29500`,
		"RANK=1,WORLD_SIZE=2,TORCHELASTIC_USE_AGENT_STORE=True" + atHead:              `1/2 on "":0 to head.invalid:` + fmt.Sprint(sparePorts("29500")[0]),
		"RANK=1,WORLD_SIZE=2,MASTER_ADDR=[::1],MASTER_PORT=7":                         `1/2 on "::1":0 to [::1]:7`,
		"JOB_COMPLETION_INDEX=2,WORLD_SIZE=3" + atHead:                                `2/3 on "":0 to head.invalid:29500`,
		"OMPI_COMM_WORLD_RANK=1,OMPI_COMM_WORLD_SIZE=5" + atHead:                      `1/5 on "":0 to head.invalid:29500`,
		"SLURM_PROCID=4,SLURM_STEP_NUM_TASKS=6" + atHead:                              `4/6 on "":0 to head.invalid:29500`,
		"WORLD_SIZE=6,PMIX_RANK=4,PMIX_NAMESPACE=slurm.pmix.7.0" + slurmTask + atHead: `4/6 on "":0 to head.invalid:29500`,
		"PMI_RANK=1,PMI_SIZE=2" + atHead:                                              oneOfTwo,
		"MV2_COMM_WORLD_RANK=1,MV2_COMM_WORLD_SIZE=2" + atHead:                        oneOfTwo,
		"HOROVOD_RANK=1,HOROVOD_SIZE=2" + atHead:                                      oneOfTwo,
		"FLUX_TASK_RANK=1,FLUX_JOB_SIZE=2" + atHead:                                   oneOfTwo,
		"JSM_NAMESPACE_RANK=1,JSM_NAMESPACE_SIZE=2,PMIX_RANK=1" + atHead:              oneOfTwo,
		"LWS_WORKER_INDEX=1,LWS_GROUP_SIZE=2" + atHead:                                oneOfTwo,
		"AWS_BATCH_JOB_NODE_INDEX=1,AWS_BATCH_JOB_NUM_NODES=2" + atHead:               oneOfTwo,
		`SM_CURRENT_HOST=algo-2,SM_HOSTS=["algo-1";"algo-2"]` + atHead:                oneOfTwo,
		"RANK=1,WORLD_SIZE=2,PALS_RANKID=1,PMIX_RANK=1" + atHead:                      oneOfTwo,

		// Rank 0's host may be a list of Slurm's, or come from the launcher.
		"RANK=1,WORLD_SIZE=2,MASTER_ADDR=gpu-[007-009;12];b,MASTER_PORT=7":                               `1/2 on "":0 to gpu-007:7`,
		"SLURM_STEP_NODELIST=a;b[1-2],MASTER_PORT=7" + slurmTask:                                         `4/6 on "":0 to a:7`,
		"SLURM_STEP_NODELIST=r[3]n[5;7].x,SLURM_STEP_ID=0,SLURM_STEP_RESV_PORTS=12000-12003" + slurmTask: `4/6 on "":0 to r3n5.x:12000`,
		"LWS_WORKER_INDEX=1,LWS_GROUP_SIZE=2,LWS_LEADER_ADDRESS=head.invalid":                            oneOfTwo,
		"JOB_COMPLETION_INDEX=1,WORLD_SIZE=2,HOSTNAME=train-1.pods":                                      `1/2 on "":0 to train-0.pods:29500`,

		// One process is all that was started, or all that is wanted.
		"":             jobOfOne,
		"WORLD_SIZE=1": jobOfOne,
		"MASTER_PORT=7,LORA_RANK=16,LOCAL_RANK=-1": jobOfOne,
		"SLURM_PROCID=0":                 jobOfOne,
		"SLURM_JOB_ID=7,SLURM_NTASKS=32": jobOfOne, // salloc
		"SLURM_JOB_ID=7,SLURM_NTASKS=32,SLURM_PROCID=0,SLURM_LOCALID=0,SLURM_NODEID=0":             jobOfOne, // sbatch
		"SLURM_NTASKS=32,SLURM_PROCID=0,SLURM_STEP_ID=4294967290":                                  jobOfOne, // salloc's interactive step
		"SLURM_PROCID=0,SLURM_STEP_NUM_TASKS=1,PMIX_RANK=0,PMIX_NAMESPACE=slurm.pmix.7.0" + atHead: jobOfOne,
		"PBS_JOBID=7,PBS_NODENUM=0,PBS_VNODENUM=0,LSB_JOBID=7":                                     jobOfOne,
		`SM_CURRENT_HOST=algo-1,SM_HOSTS=["algo-1"]`:                                               jobOfOne,
		"JOB_COMPLETION_INDEX=0,WORLD_SIZE=1":                                                      jobOfOne,
		"WEFT_LAUNCHER=None,RANK=x,PMI_FD=9" + mpiRank:                                             jobOfOne,

		// One launcher has started another.
		"SLURM_PROCID=4,SLURM_STEP_NUM_TASKS=6,PMI_FD=9,RANK=1,WORLD_SIZE=2" + atHead:           oneOfTwo,
		"RANK=1,WORLD_SIZE=2,PMI_FD=9,PMI_RANK=4,PMI_SIZE=6" + slurmTask + atHead:               oneOfTwo,
		"RANK=1,WORLD_SIZE=2,LOCAL_RANK=1" + mpiRank + atHead:                                   oneOfTwo,
		"RANK=1,WORLD_SIZE=2,JOB_COMPLETION_INDEX=0" + atHead:                                   oneOfTwo,
		"RANK=0,WORLD_SIZE=1,TORCHELASTIC_RUN_ID=none" + mpiRank + slurmTask:                    jobOfOne,
		"OMPI_COMM_WORLD_RANK=1,OMPI_COMM_WORLD_SIZE=2,PMIX_RANK=1" + slurmTask + atHead:        oneOfTwo,
		"OMPI_COMM_WORLD_RANK=1,OMPI_COMM_WORLD_SIZE=2,PMI_FD=9,PMI_RANK=0,PMI_SIZE=1" + atHead: oneOfTwo,
		"WEFT_LAUNCHER=openmpi,RANK=0,WORLD_SIZE=1" + mpiRank + atHead:                          `2/4 on "":0 to head.invalid:29500`,
	} {
		t.Run(variables, func(t *testing.T) {
			setEnvironment(t, variables)
			m, l, err := start(t, Config{})
			if err != nil {
				t.Fatal(err)
			}
			if got := fmt.Sprintf("%d/%d on %q:%d to %s%s", m.rank, m.size, l.host, cmp.Or(l.ports...), cmp.Or(m.root.Addrs...), l.secret); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for variables, want := range map[string]string{
		"RANK=one,WORLD_SIZE=2":             `RANK="one"`,
		"RANK=-1,WORLD_SIZE=1":              `RANK="-1"`,
		"RANK=2,WORLD_SIZE=2":               "the ranks are 0 to 1",
		"RANK=0,WORLD_SIZE=0":               "from 1 to",
		"RANK=0,WORLD_SIZE=999999":          "from 1 to",
		"WORLD_SIZE=2":                      "RANK is not",
		"RANK=1":                            "WORLD_SIZE is not",
		"RANK=0,WORLD_SIZE=2":               "set MASTER_ADDR",
		"PMI_FD=1000":                       "PMI_FD",
		"PMI_FD=1000,PMI_RANK=0,PMI_SIZE=1": `PMI_FD="1000" is not a launcher's socket`,
		"PMI_FD=1000,PMI_RANK=1,PMI_SIZE=2,RANK=1,WORLD_SIZE=2": `PMI_FD="1000" is not a launcher's socket`,
		"SLURM_STEP_NODELIST=a[1-,MASTER_PORT=7" + slurmTask:    "SLURM_STEP_NODELIST",
		"SM_HOSTS=algo-1":               "SM_HOSTS",
		"WEFT_LAUNCHER=condor":          "must be one of none, env",
		"WEFT_LAUNCHER=slurm" + mpiRank: "SLURM_PROCID is not set",
		"RANK=0,WORLD_SIZE=2,MASTER_ADDR=localhost,MASTER_PORT=70000": "MASTER_PORT",
		"RANK=0,WORLD_SIZE=2,MASTER_ADDR=a b,MASTER_PORT=7":           "MASTER_ADDR",
	} {
		t.Run(variables, func(t *testing.T) {
			setEnvironment(t, variables)
			if _, _, err := start(t, Config{}); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a mention of %s", err, want)
			}
		})
	}
}

func TestNoSignOfALauncherGivesAJobOfOne(t *testing.T) {
	cases := []string{
		"RANK=,WORLD_SIZE=", "MASTER_ADDR=head", "MASTER_ADDR=", "LOCAL_RANK=0", "LOCAL_WORLD_SIZE=8", "TORCHELASTIC_RUN_ID=none",
		"PMI_ID=0", "PMIX_NAMESPACE=7", "MPI_LOCALNRANKS=2", "LWS_LEADER_ADDRESS=head", "ACME_WORLD_SIZE=4", "ACME_GLOBAL_RANK=0",
		"PMIX_RANK=0", "PALS_RANKID=0", "ALPS_APP_PE=0", "LSF_PM_TASKID=1", "JOB_COMPLETION_INDEX=0", "RANK=0",
		"LWS_WORKER_INDEX=0,LWS_GROUP_SIZE=4", `SM_CURRENT_HOST=algo-1,SM_HOSTS=["algo-1";"algo-2"]`,
		"SLURM_PROCID=0,SLURM_STEP_NUM_TASKS=4",

		"RANK=0,WORLD_SIZE=1,OMPI_COMM_WORLD_RANK=0,OMPI_COMM_WORLD_SIZE=4",
		"RANK=1,WORLD_SIZE=2,OMPI_COMM_WORLD_RANK=2,OMPI_COMM_WORLD_SIZE=4",
		"RANK=0,WORLD_SIZE=1" + slurmTask, "WORLD_SIZE=1" + slurmTask, "RANK=0" + slurmTask,
		"RANK=0,WORLD_SIZE=1,PMIX_RANK=2", "RANK=0,WORLD_SIZE=1,JOB_COMPLETION_INDEX=2", "RANK=0,WORLD_SIZE=1,PMI_PORT=head:7,PMI_ID=2",
		"OMPI_COMM_WORLD_RANK=0,OMPI_COMM_WORLD_SIZE=1,PMI_RANK=0,PMI_SIZE=4",
		"OMPI_COMM_WORLD_RANK=1,OMPI_COMM_WORLD_SIZE=2,PMI_RANK=3,PMI_SIZE=4",
		"WORLD_SIZE=8,SLURM_PROCID=0,SLURM_STEP_NUM_TASKS=1",
	}
	for _, l := range launchers { // each half of each pair, with a value and with none
		cases = append(cases, l.rank+"=2", l.rank+"=")
		if l.size != "" {
			cases = append(cases, l.size+"=4", l.size+"=")
		}
	}
	refused := func(variables, unnamed string) {
		t.Run(variables+unnamed, func(t *testing.T) {
			setEnvironment(t, variables+unnamed)
			_, _, err := start(t, Config{})
			if !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), "WEFT_LAUNCHER=none") {
				t.Fatalf("got %v, want an error with its remedy", err)
			}
			for entry := range strings.SplitSeq(variables, ",") {
				if name, _, _ := strings.Cut(entry, "="); !strings.Contains(err.Error(), name+"=") {
					t.Errorf("%s is not named in: %v", name, err)
				}
			}
			if m, _, err := start(t, Config{Launcher: "none"}); err != nil || m.size != 1 {
				t.Errorf("with the remedy: %+v, %v", m, err)
			}
		})
	}
	for _, variables := range cases {
		refused(variables, "")
	}
	refused("SLURM_PROCID=0", ",SLURM_STEP_ID=0,SLURM_NTASKS=4")
	refused("SLURM_PROCID=0,SLURM_STEP_NUM_TASKS=1,PMIX_RANK=0", ",PMIX_NAMESPACE=prterun-head-7@1")
	refused("RANK=0,WORLD_SIZE=1"+slurmTask, ",LOCAL_RANK=0")
}

func TestWeftRunKnowsWhetherItIsTheInnerLauncher(t *testing.T) {
	for _, size := range []int{1, 2} {
		setEnvironment(t, "WEFT_LAUNCHER=slurm,TORCHELASTIC_RUN_ID=7,TORCHELASTIC_USE_AGENT_STORE=True"+slurmTask+mpiRank)
		env := Environ(size, 7000)
		setEnvironment(t, "RANK=0,LOCAL_RANK=0")
		addEnvironment(t, env...)
		m, l, err := start(t, Config{})
		if err != nil || m.size != size || size > 1 && l.ports[0] != 7000 || !strings.HasPrefix(m.identity.ID, runID) {
			t.Errorf("inside the others: %+v at %+v, %v", m, l, err)
		}
		addEnvironment(t, "OMPI_COMM_WORLD_SIZE=8")
		if _, _, err := start(t, Config{}); err == nil || !strings.Contains(err.Error(), "describe different jobs") {
			t.Errorf("outside mpirun: %v", err)
		}
	}
}

func TestIdentityTellsJobsApart(t *testing.T) {
	const (
		pair     = ",RANK=1,WORLD_SIZE=2"
		step     = ",SLURM_PROCID=1,SLURM_STEP_NUM_TASKS=2"
		ownStep  = pair + ",SLURM_PROCID=0,SLURM_STEP_NUM_TASKS=1,PMIX_RANK=0"
		torchrun = pair + ",TORCHELASTIC_RUN_ID=7"
		openMPI  = ",OMPI_COMM_WORLD_RANK=1,OMPI_COMM_WORLD_SIZE=2"
	)
	long := strings.Repeat("<", 300)
	for _, c := range []struct {
		both, one, other string
		same             bool
	}{
		{step + ",SLURM_STEP_ID=0", "SLURM_JOB_ID=1", "SLURM_JOB_ID=2", false},
		{step + ",SLURM_JOB_ID=1", "SLURM_STEP_ID=0", "SLURM_STEP_ID=1", false},
		{step + pair + ",SLURM_JOB_ID=1", "SLURM_STEP_ID=0", "SLURM_STEP_ID=1", false},
		{pair, "TORCHELASTIC_RUN_ID=1", "TORCHELASTIC_RUN_ID=2", false},
		{torchrun + ",LOCAL_WORLD_SIZE=2", "TORCHELASTIC_RESTART_COUNT=0", "TORCHELASTIC_RESTART_COUNT=1", false},
		{pair + ",TORCHELASTIC_RUN_ID=none", "SLURM_JOB_ID=1", "SLURM_JOB_ID=2", false},
		{openMPI, "PMIX_NAMESPACE=1", "PMIX_NAMESPACE=2", false},
		{openMPI + ",PMIX_NAMESPACE=1", "OMPI_MCA_orte_precondition_transports=a", "OMPI_MCA_orte_precondition_transports=b", false},
		{pair + ",PMIX_RANK=1", "PMIX_NAMESPACE=1", "PMIX_NAMESPACE=2", false},
		{pair + ",PALS_RANKID=1", "PALS_APID=1", "PALS_APID=2", false},
		{",FLUX_TASK_RANK=1,FLUX_JOB_SIZE=2", "FLUX_JOB_ID=ƒ1", "FLUX_JOB_ID=ƒ2", false},
		{",JOB_COMPLETION_INDEX=1,WORLD_SIZE=2", "JOB_UID=1", "JOB_UID=2", false},
		{",LWS_WORKER_INDEX=1,LWS_GROUP_SIZE=2", "LWS_LEADER_ADDRESS=a", "LWS_LEADER_ADDRESS=b", false},
		{pair, "PBS_JOBID=1", "PBS_JOBID=2", false},
		{pair, "WEFT_JOB_ID=1", "", false},
		{pair, "WEFT_JOB_ID=" + long + "1", "WEFT_JOB_ID=" + long + "2", false},

		{pair, "", "", true},
		{pair, "WEFT_JOB_ID=\xff", "WEFT_JOB_ID=\xff", true},
		{pair, "PBS_JOBID=1", "", true}, // one was started over ssh
		{step + ",WEFT_JOB_ID=1,SLURM_STEP_ID=0", "SLURM_JOB_ID=1", "SLURM_JOB_ID=2", true},
		{ownStep + ",SLURM_JOB_ID=1", "SLURM_STEP_ID=0,PMIX_NAMESPACE=slurm.pmix.1.0", "SLURM_STEP_ID=1,PMIX_NAMESPACE=slurm.pmix.1.1", true},
		{torchrun + ",LOCAL_WORLD_SIZE=1", "TORCHELASTIC_RESTART_COUNT=0,SLURM_JOB_ID=1", "TORCHELASTIC_RESTART_COUNT=1,SLURM_JOB_ID=2", true},
		{openMPI + ",PMIX_NAMESPACE=1", "SLURM_PROCID=0", "SLURM_PROCID=0,SLURM_STEP_NUM_TASKS=1,SLURM_STEP_ID=3", true}, // mpirun's own host is in no step
	} {
		identityOf := func(variables string) identity {
			setEnvironment(t, variables+c.both+atHead)
			m, _, err := start(t, Config{})
			if err != nil {
				t.Fatal(err)
			}
			return m.identity
		}
		var published identity
		text, _ := json.Marshal(identityOf(c.other))
		if err := json.Unmarshal(text, &published); err != nil {
			t.Fatal(err)
		}
		if difference := identityOf(c.one).difference(published); (difference == "") != c.same {
			t.Errorf("%+v: the difference is %q", c, difference)
		}
	}
}

func TestTheLargestIdentityFitsInTheStatus(t *testing.T) {
	id := identity{ID: abbreviate(strings.Repeat("x", maxValue-2))}
	for _, name := range append([]string{"TORCHELASTIC_RESTART_COUNT"}, allocations...) {
		t.Setenv(name, id.ID)
		id.addHints(name)
	}
	if text, _ := json.Marshal(header{id, MaxRanks}); len(text) > headerSize {
		t.Errorf("it takes %d bytes of %d", len(text), headerSize)
	}
}

func TestGoldenBootstrap(t *testing.T) {
	var r golden.Record
	a := address{ID: "0102", Place: "0304", Addrs: []string{"10.0.0.1:4000", "[2001:db8::1]:4000"}, Local: "127.0.0.1:4000"}
	a.Via = "10.0.0.2:4000"
	r.Textf("hello", "%s", message{Kind: kindHello, Round: 9, Rank: 1, Size: 2, Algorithms: "0506", Address: &a, Survivor: true}.encode())
	r.Textf("welcome", "%s", message{Kind: kindWelcome, Round: 9, Rank: 1, Position: 17, Near: true, WithRoot: true, HangUp: true}.encode())
	r.Textf("failure", "%s", message{Kind: kindFailure, Round: 9, Rank: 1, Text: "why", Lost: true}.encode())
	r.Textf("other kinds", "%v, with a fan-out of %d", []kind{kindRefusal, kindAttach, kindWaiting, kindReady, kindStart}, fanOut)
	r.Bytes("table", tableMessage(9, newTable([]row{{a, "here", true}, {address{}, "there", false}})).encode())
	r.Textf("spare ports", "%v", sparePorts("29500"))
	text, _ := json.Marshal(header{identity{"7", map[string]string{"PBS_JOBID": "8"}}, 2})
	r.Textf("header", "%s in %d bytes at key %#x", text, headerSize, keyHeader)
	r.Textf("state", "round %d, table key %d, table length %d at key %#x", wordRound, wordTableKey, wordTableLen, keyState)
	r.Check(t)
}

func TestALauncherThatMisbehavesGivesAnError(t *testing.T) {
	t.Setenv("PMI_FD", "3")
	const polite = "cmd=response_to_init rc=0|cmd=my_kvsname kvsname=k|cmd=put_result rc=0|cmd=barrier_out|cmd=barrier_out|"
	for answers, want := range map[string]string{
		"cmd=response_to_init rc=-1": "response_to_init",
		"cmd=response_to_init":       "launcher",
		"\x1b[2J":                    `\x1b`,
		polite + "cmd=get_result rc=0 value=e30x|cmd=finalize_ack": "garbled",
	} {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			requests := bufio.NewScanner(far)
			for answer := range strings.SplitSeq(answers, "|") {
				requests.Scan()
				fmt.Fprintln(far, answer)
			}
		}()
		_, err := exchange(&pmi{requests: near, lines: bufio.NewScanner(near), claim: &claim{rank: 1, size: 2}}, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a mention of %s", answers, err, want)
		}
	}
}

func TestRoutesPreferASharedNetwork(t *testing.T) {
	here := []connect.HostAddr{{IP: netip.MustParseAddr("192.0.2.1"), Bits: 24}, {IP: netip.MustParseAddr("198.51.100.1"), Bits: 24}}
	a := address{Place: "elsewhere", Local: "127.0.0.1:7", Addrs: []string{"198.51.100.1:7", "203.0.113.2:7", "192.0.2.2:7"}}
	if got, want := (vantage{here: here}).routes(a, false, false), []string{"192.0.2.2:7", "203.0.113.2:7", "198.51.100.1:7"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := (vantage{here: here}).routes(a, true, false); got[0] != a.Local || len(got) != 4 {
		t.Errorf("a rank that seems to be on this host is reached by %v", got)
	}
	a.Via, a.Addrs = "[fe80::2]:7", a.Addrs[2:]
	v := vantage{append(here, connect.HostAddr{IP: netip.MustParseAddr("fe80::1%a"), Bits: 64}), netip.MustParseAddr("fe80::9%b")}
	if got, want := v.routes(a, false, true), []string{"[fe80::2%b]:7", "[fe80::2%a]:7", "[fe80::9%b]:7", "[fe80::9%a]:7", "192.0.2.2:7"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
