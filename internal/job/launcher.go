package job

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/fault"
)

// launcher is the variables by which one kind of launcher describes a job.
type launcher struct {
	name       string // in WEFT_LAUNCHER
	rank, size string // the second is empty if the launcher does not say
	local      string // how many ranks are on this host
	// ids tell one launch from another. The rest count only if the first is set.
	ids []string
	// scheduler says that it often starts one process on each host, which starts the ranks.
	scheduler bool
	// read is set if the rank and the size are not just two numbers.
	read func(*launcher) (claim, error)
}

// launchers is in the order in which they start each other, from the innermost.
var launchers = []*launcher{
	{name: "env", rank: "RANK", size: "WORLD_SIZE", local: "LOCAL_WORLD_SIZE", ids: []string{runID}},
	{name: "horovod", rank: "HOROVOD_RANK", size: "HOROVOD_SIZE", local: "HOROVOD_LOCAL_SIZE", ids: []string{"HOROVOD_GLOO_RENDEZVOUS_PORT"}},
	// Before version 5, a namespace is a hash of 16 bits. The second variable is random.
	{name: "openmpi", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", local: "OMPI_COMM_WORLD_LOCAL_SIZE",
		ids: []string{"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
	{name: "pmi", rank: "PMI_RANK", size: "PMI_SIZE", read: readPMI},
	{name: "mvapich", rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE", local: "MV2_COMM_WORLD_LOCAL_SIZE", ids: []string{"MPIRUN_ID"}},
	{name: "pmix", rank: "PMIX_RANK", ids: []string{"PMIX_NAMESPACE"}},
	{name: "flux", scheduler: true, rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", ids: []string{"FLUX_JOB_ID", "FLUX_JOB_ID_PATH"}},
	{name: "slurm", scheduler: true, rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", local: "SLURM_STEP_TASKS_PER_NODE",
		ids: []string{"SLURM_STEP_ID", "SLURM_JOB_ID"}, read: readSlurm},
	{name: "jsrun", scheduler: true, rank: "JSM_NAMESPACE_RANK", size: "JSM_NAMESPACE_SIZE", ids: []string{"PMIX_NAMESPACE", "LSB_JOBID"}},
	{name: "pals", scheduler: true, rank: "PALS_RANKID", ids: []string{"PALS_APID"}},
	{name: "alps", scheduler: true, rank: "ALPS_APP_PE", ids: []string{"ALPS_APP_ID"}},
	{name: "torque", scheduler: true, rank: "PBS_VNODENUM", read: readPBS},
	{name: "pbs", scheduler: true, rank: "PBS_NODENUM", read: readPBS},
	{name: "lsf", scheduler: true, rank: "LSF_PM_TASKID", read: readLSF},
	{name: "lws", scheduler: true, rank: "LWS_WORKER_INDEX", size: "LWS_GROUP_SIZE"},
	{name: "kubernetes", scheduler: true, rank: "JOB_COMPLETION_INDEX", size: "WORLD_SIZE", ids: []string{"JOB_UID"}, read: readKubernetes},
	{name: "awsbatch", scheduler: true, rank: "AWS_BATCH_JOB_NODE_INDEX", size: "AWS_BATCH_JOB_NUM_NODES"},
	{name: "sagemaker", scheduler: true, rank: "SM_CURRENT_HOST", size: "SM_HOSTS", read: readSageMaker},
}

// unknown is a rank or a size that a launcher does not state.
const unknown = -1

// claim is what one launcher's variables say of this process.
type claim struct {
	launcher   *launcher
	rank, size int
	socket     bool   // the launcher answers PMI
	source     string // the variables and their values
}

func (c claim) present() bool  { return c.socket || c.rank != unknown || c.size != unknown }
func (c claim) complete() bool { return c.socket || c.rank != unknown && c.size != unknown }

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// describe returns those of the variables that are set, with their values.
func describe(names ...string) string {
	var set []string
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			set = append(set, fmt.Sprintf("%s=%.60q", name, value))
		}
	}
	return strings.Join(set, " ")
}

func (l *launcher) claim() (claim, error) {
	if l.read != nil {
		return l.read(l)
	}
	return l.numbers(l.rank, l.size)
}

// numbers returns the claim that two variables make. Either may be unset.
func (l *launcher) numbers(rank, size string) (claim, error) {
	values := [2]int{unknown, unknown}
	for i, name := range []string{rank, size} {
		if getenv(name) == "" {
			continue
		}
		n, err := strconv.ParseUint(getenv(name), 10, 31)
		if err != nil {
			return claim{}, fmt.Errorf("%w: %s is not a whole number: correct it, %s", fault.Invalid, describe(name), orAlone)
		}
		values[i] = int(n)
	}
	return claim{launcher: l, rank: values[0], size: values[1], source: describe(rank, size)}, nil
}

func readPMI(l *launcher) (claim, error) {
	rank := l.rank
	if getenv(rank) == "" && getenv("PMI_ID") != "" {
		rank = "PMI_ID"
	}
	c, err := l.numbers(rank, l.size)
	c.source = describe(rank, l.size, "PMI_FD", "PMI_PORT")
	// Over a shared port the launcher tells the rank and size. Over a descriptor it does not.
	if getenv("PMI_FD") != "" {
		c.socket = c.complete()
	} else {
		c.socket = getenv("PMI_PORT") != ""
	}
	return c, err
}

// readSlurm passes over a batch script, and the shell of salloc. Each is task 0 of
// no step, or of one with a reserved number, and is the only process that was started.
func readSlurm(l *launcher) (claim, error) {
	const firstReservedStep = 0xfffffff0
	c, err := l.numbers(l.rank, l.size)
	step, stepErr := strconv.ParseUint(getenv("SLURM_STEP_ID"), 10, 32)
	if c.rank == 0 && c.size == unknown && (stepErr != nil || step >= firstReservedStep) {
		c.rank = unknown
	}
	return c, err
}

// readPBS passes over node 0, because the job's script has that number too.
func readPBS(l *launcher) (claim, error) {
	c, err := l.numbers(l.rank, "")
	if c.rank == 0 {
		c.rank = unknown
	}
	return c, err
}

// readLSF reads the number of a task of blaunch, which counts from 1.
func readLSF(l *launcher) (claim, error) {
	c, err := l.numbers(l.rank, "")
	c.rank = max(c.rank-1, unknown)
	return c, err
}

// readKubernetes needs the index, because WORLD_SIZE alone is no sign of an indexed Job.
func readKubernetes(l *launcher) (claim, error) {
	if getenv(l.rank) == "" {
		return l.numbers("", "")
	}
	return l.numbers(l.rank, l.size)
}

// readSageMaker finds this host's name in a list of them, in JSON.
func readSageMaker(l *launcher) (claim, error) {
	c := claim{launcher: l, rank: unknown, size: unknown, source: describe(l.rank, l.size)}
	if getenv(l.size) == "" {
		return c, nil
	}
	var hosts []string
	if err := json.Unmarshal([]byte(getenv(l.size)), &hosts); err != nil {
		return c, fmt.Errorf("%w: %s is not a list of hosts in JSON: correct it, %s", fault.Invalid, describe(l.size), orAlone)
	}
	c.rank, c.size = slices.Index(hosts, getenv(l.rank)), len(hosts)
	return c, nil
}

// signs are variables that only a launcher, or a script for one, would set. Each has
// the value, if any, with which it says that the process is alone.
var signs = map[string]string{
	"MASTER_ADDR": "", "LOCAL_RANK": "-1", "NODE_RANK": "", "GROUP_RANK": "", "TORCHELASTIC_RUN_ID": "", runID: "",
	"PMI_FD": "", "PMI_PORT": "", "PMI_ID": "", "PMIX_NAMESPACE": "", "MPI_LOCALRANKID": "", "MPI_LOCALNRANKS": "1",
	"MPIRUN_RANK": "", "MPIRUN_NPROCS": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "", "OMPI_COMM_WORLD_LOCAL_SIZE": "",
	"MV2_COMM_WORLD_LOCAL_RANK": "", "HOROVOD_LOCAL_RANK": "", "PALS_APID": "", "PALS_LOCAL_RANKID": "", "ALPS_APP_ID": "",
	"SLURM_LOCALID": "0", "SLURM_NODEID": "0", "LWS_LEADER_ADDRESS": "",
	"SLURM_PROCID": "0", "PBS_VNODENUM": "0", "PBS_NODENUM": "0",
}

// strayVariables lists the signs of a launcher, in an environment that makes no claim.
// They include a rank or a size that is set and empty, as a script leaves it that
// copies from the wrong variable, and the like of WORLD_SIZE from an unknown launcher.
func strayVariables() (names []string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		alone, sign := signs[name]
		switch {
		case sign:
		case slices.ContainsFunc(launchers, func(l *launcher) bool { return name != "" && (name == l.rank || name == l.size) }):
			sign = true
		case strings.HasSuffix(name, "_WORLD_SIZE"):
			sign, alone = true, "1"
		case strings.HasSuffix(name, "_WORLD_RANK") || strings.HasSuffix(name, "GLOBAL_RANK"):
			sign = true
		}
		if sign && (alone == "" || getenv(name) != alone) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// The remedies that errors give.
const (
	orAlone = "or set WEFT_LAUNCHER=none for a job of one rank"
	setAll  = "set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, " + orAlone
)

// alone is the claim of a process that no launcher started.
var alone = claim{launcher: &launcher{name: "none"}, rank: 0, size: 1}

// chooseLauncher returns the claim of the launcher with that name or, if the name is
// empty, of the one that started this process. It also returns the other claims.
//
// A process that takes itself for a job of one computes on its own data, and nothing
// fails. So any variable that points to a larger job must be used or accounted for.
func chooseLauncher(name string) (chosen claim, others []claim, err error) {
	if name != "" {
		chosen, err = namedLauncher(strings.ToLower(name))
		return chosen, nil, err
	}
	var claims []claim
	for _, l := range launchers {
		c, err := l.claim()
		if err != nil {
			return c, nil, err
		}
		if c.present() {
			claims = append(claims, c)
		}
	}
	i := slices.IndexFunc(claims, claim.complete)
	if i < 0 && len(claims) > 0 && claims[0].launcher.name == "pmix" && offersPMIx() {
		return claims[0], nil, nil // its server has the size
	}
	if i < 0 {
		return alone, nil, checkAlone(claims)
	}
	chosen = claims[i]
	for j, other := range claims {
		// An earlier claim is a partial one, of a launcher that would be the inner of the two.
		if j != i && !chosen.agrees(other) && (j < i || !chosen.runsInside(other, claims)) {
			return chosen, nil, conflict(chosen, other)
		}
	}
	// A script may have copied the rank and size from PMI, which also knows where rank 0 is.
	pmi := slices.IndexFunc(claims, func(c claim) bool { return c.socket && chosen.agrees(c) })
	if pmi >= 0 && chosen.launcher.name == "env" && getenv("MASTER_ADDR") == "" {
		return claims[pmi], nil, nil
	}
	return chosen, slices.Delete(claims, i, i+1), nil
}

func namedLauncher(name string) (claim, error) {
	names := []string{alone.launcher.name}
	if name == names[0] {
		return alone, nil
	}
	for _, l := range launchers {
		if l.name == name {
			c, err := l.claim()
			if err == nil && !c.complete() && (name != "pmix" || !offersPMIx()) {
				err = fmt.Errorf("%w: the launcher is to be %s, but %s: %s", fault.Invalid, name, c.lack(), setAll)
			}
			return c, err
		}
		if l.size != "" || l.name == "pmix" {
			names = append(names, l.name)
		}
	}
	return claim{}, fmt.Errorf("%w: WEFT_LAUNCHER or JoinConfig.Launcher is %.40q, and must be one of %s", fault.Invalid, name, strings.Join(names, ", "))
}

// checkAlone returns why a process with these claims, none complete, is no job of one.
func checkAlone(claims []claim) error {
	var lacks []string
	for _, c := range claims {
		if c.size != 1 {
			lacks = append(lacks, c.lack())
		}
	}
	if len(lacks) > 0 {
		return fmt.Errorf("%w: a launcher started this process, but %s: %s", fault.Invalid, strings.Join(lacks, "; "), setAll)
	}
	if strays := strayVariables(); len(claims) == 0 && len(strays) > 0 {
		return fmt.Errorf("%w: %s is the sign of a launcher, but nothing gives a rank and a size: %s", fault.Invalid, describe(strays...), setAll)
	}
	return nil
}

// lack says what is missing from a claim that is not complete.
func (c claim) lack() string {
	l := c.launcher
	switch {
	case !c.present():
		return l.rank + " is not set"
	case c.rank == unknown:
		return fmt.Sprintf("with %s, %s is not set to a rank", c.source, l.rank)
	case l.size == "":
		return fmt.Sprintf("with %s, nothing gives the number of ranks", c.source)
	}
	return fmt.Sprintf("with %s, %s is not set", c.source, l.size)
}

// agrees reports whether two claims may describe one launch.
func (c claim) agrees(other claim) bool {
	// PMIx states no size, so only its namespace shows that it is not srun's own.
	if c.launcher.name == "slurm" && other.launcher.name == "pmix" && getenv("PMIX_NAMESPACE") != "" && !other.slurmsPMIx() {
		return false
	}
	same := func(a, b int) bool { return a == b || a == unknown || b == unknown }
	return same(c.rank, other.rank) && same(c.size, other.size)
}

// slurmsPMIx reports whether c is what srun --mpi=pmix says.
func (c claim) slurmsPMIx() bool {
	return c.launcher.name == "pmix" && strings.HasPrefix(getenv("PMIX_NAMESPACE"), "slurm.")
}

// runsInside reports whether it is plain that outer's launcher started c's.
func (c claim) runsInside(outer claim, claims []claim) bool {
	byVariables, run := c.launcher.name == "env", getenv(runID)
	switch {
	case byVariables && (getenv("TORCHELASTIC_RUN_ID") != "" || strings.HasSuffix(run, "-"+outerLaunchers())):
		return true
	case outer.size == 1 && outer.rank <= 0:
		return true
	case c.size == 1: // as RANK=0 and WORLD_SIZE=1 say, when they are the defaults of an image
		return false
	case byVariables && run == "" && getenv("LOCAL_RANK") != "": // which launchers set, and a stale pair lacks
		return true
	}
	// A scheduler repeats its claim through PMI and PMIx.
	return outer.launcher.scheduler || slices.ContainsFunc(claims, func(s claim) bool { return s.launcher.scheduler && s.agrees(outer) })
}

func conflict(a, b claim) error {
	var choices []string
	for _, c := range []claim{a, b} {
		if c.complete() {
			choices = append(choices, "WEFT_LAUNCHER="+c.launcher.name)
		}
	}
	return fmt.Errorf("%w: %s and %s describe different jobs: unset the ones that are wrong, or choose with %s, %s",
		fault.Invalid, a.source, b.source, strings.Join(choices, " or "), orAlone)
}
