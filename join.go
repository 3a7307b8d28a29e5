package weft

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/param"
)

// JoinConfig describes this process's part in a job. The zero value suits any
// launcher that [Join] knows.
type JoinConfig struct {
	// Config describes the endpoint. With no Address, it listens on loopback if
	// every rank is on this host, and else on every interface. With no Secret, it
	// takes the launcher's before any other.
	Config Config
	// Addrs, if set, is the host:port of every rank, and takes the place of a
	// launcher. Rank is then this process's index in it. Unless JobID is set, every
	// rank must give the same list.
	Addrs []string
	Rank  int
	// Launcher is "none" for a job of one rank, whatever started the process, or
	// names the one launcher to believe, such as "slurm". Empty means WEFT_LAUNCHER,
	// or else the innermost.
	Launcher string
	// JobID is a name that the ranks of this job share, and no other job has. Empty
	// means WEFT_JOB_ID, or else the launcher's name for the job.
	JobID string
	// Algorithms holds rows to put first in the table that [Group.Algorithms]
	// prints, on lines or between semicolons. Empty means WEFT_COLLECTIVES.
	Algorithms string
}

// joinTimeout covers a cluster that is slow to start its last rank.
const joinTimeout = 10 * time.Minute

// Join opens an endpoint, connects it to every other rank of the job, and
// returns the group of them all. It finds them through the first of these:
//
//   - cfg.Addrs;
//   - RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as `weft run` and torchrun set them;
//   - PMI, as MPICH's mpiexec and srun --mpi=pmi2 provide it;
//   - the rank and size of Open MPI, Slurm, Kubernetes or another launcher, with
//     MASTER_ADDR and MASTER_PORT.
//
// With no sign of a launcher, the process is a job of one rank. Variables that are
// partial or in conflict are an error. Join waits for late ranks until ctx ends, or
// for ten minutes if ctx has no deadline.
//
// A process that reaches another job's rank 0, or claims a rank that is taken,
// fails with [ErrMismatch], and that job goes on. Any other peer that connects while
// the job forms is disconnected, and its messages are dropped.
func Join(ctx context.Context, cfg JoinConfig) (*Group, error) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, joinTimeout)
		defer cancel()
	}
	g, err := cfg.join(ctx)
	return g, failure("join", nil, err)
}

func (cfg *JoinConfig) join(ctx context.Context) (*Group, error) {
	table, err := schedule.NewTable(cmp.Or(cfg.Algorithms, param.Collectives.Get()))
	switch {
	case err != nil:
		return nil, err
	case cfg.Config.NoListen:
		return nil, invalid("every rank must listen, so NoListen cannot be set")
	case len(cfg.Addrs) == 0 && cfg.Rank != 0:
		return nil, invalid("Rank is set, but Addrs is not")
	case len(cfg.Addrs) > 0 && cfg.Launcher != "":
		return nil, invalid("Addrs takes the place of a launcher, so Launcher cannot be set too")
	}
	j, err := job.Join(ctx, job.Config{
		Addrs: cfg.Addrs, Rank: cfg.Rank, Launcher: cfg.Launcher, ID: cfg.JobID, Table: table.String(),
		Address: cfg.Config.Address, Advertised: cfg.Config.Advertise != "", Open: cfg.Config.openRank,
	})
	if err != nil {
		return nil, err
	}
	peers := make([]*Peer, len(j.Peers))
	for rank, p := range j.Peers {
		peers[rank] = (*Peer)(p)
	}
	inner := j.Endpoint.NewGroup(j.Rank, j.Peers, j.Places, table)
	return newGroup(&family{endpoint: (*Endpoint)(j.Endpoint), table: table}, inner, j.Rank, peers), nil
}

// openRank is a job.Config.Open.
func (cfg *Config) openRank(host, port string, secret []byte) (*core.Endpoint, error) {
	cfg.Address = net.JoinHostPort(host, port)
	if len(cfg.Secret) == 0 {
		cfg.Secret = secret
	}
	e, err := cfg.open(true)
	return e.core(), err
}
