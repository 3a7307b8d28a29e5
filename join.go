package weft

import (
	"cmp"
	"context"
	"net"
	"slices"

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

// Join opens an endpoint, and returns the group of all the ranks of the job. It finds
// them through the first of these:
//
//   - cfg.Addrs;
//   - RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as `weft run` and torchrun set them;
//   - PMI, as MPICH's mpiexec and srun --mpi=pmi2 provide it;
//   - PMIx, as Open MPI's mpirun and srun --mpi=pmix provide it: see package launcher/pmix;
//   - the variables of Slurm, LeaderWorkerSet or an indexed Job of Kubernetes;
//   - the rank and size of another launcher, with MASTER_ADDR and MASTER_PORT.
//
// In a job of up to 16 ranks, each is then connected to every other. In a larger one, each
// is connected to about twice the logarithm of their number, and to the rest on first use.
//
// With no sign of a launcher, the process is a job of one rank. Variables that are
// partial or in conflict are an error. Join waits for late ranks until ctx ends, or
// for ten minutes if ctx has no deadline, and logs what it waits for. A process that
// takes the place of a lost rank waits until the others call [Group.Grow], or join again.
//
// A process that reaches another job's rank 0, or claims a rank that is taken,
// fails with [ErrMismatch], and that job goes on. Any other peer that connects while
// the job forms is disconnected, and its messages are dropped.
func Join(ctx context.Context, cfg JoinConfig) (*Group, error) {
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
	j, all, err := job.Join(ctx, job.Config{
		Addrs: cfg.Addrs, Rank: cfg.Rank, Launcher: cfg.Launcher, ID: cfg.JobID, Table: table,
		Address: cfg.Config.Address, Advertised: cfg.Config.Advertise != "", Insecure: cfg.Config.Insecure,
		Logger: cfg.Config.Logger, Open: cfg.Config.openRank,
	})
	if err != nil {
		return nil, err
	}
	return (&family{endpoint: (*Endpoint)(j.Endpoint), table: table, job: j}).whole(all), nil
}

func (f *family) whole(all job.Group) *Group {
	g := newGroup(f, all.Group, all.Rank)
	g.replaced = all.Replaced
	return g
}

// Grow returns a new group of all the job's ranks, each with the number that [Join] gave
// it. Every rank that is left calls Grow, and a new process calls Join in the place of each
// that was lost, with the settings that it had. That may be rank 0, if its successor has the
// same address. The survivors keep their endpoints, and so their peers, regions and unread
// messages. [Group.Replaced] tells which ranks are new.
//
// Grow waits for them as Join does, and starts over if another rank is lost meanwhile. If
// that happens at the very end, the new group's first call fails, and it can grow in turn.
//
// g may have come from Join, Shrink or Grow, but not from Split. Grow breaks it if it was not
// broken, and it must still be closed.
func (g *Group) Grow(ctx context.Context) (*Group, error) {
	g.mu.Lock()
	closed := g.closed
	g.mu.Unlock()
	switch {
	case closed:
		return nil, failure("grow", nil, ErrClosed)
	case g.split:
		return nil, failure("grow", nil, invalid("a group that came from Split cannot grow; grow the job's, and split that"))
	}
	g.inner.Break("growing")
	all, err := g.family.job.Grow(ctx)
	if err != nil {
		return nil, failure("grow", nil, err)
	}
	return g.family.whole(all), nil
}

// Replaced returns the ranks of g that came by [Join] while the others came by
// [Group.Grow], and so have none of the job's state. Every rank gets the same list.
func (g *Group) Replaced() []int { return slices.Clone(g.replaced) }

// openRank is a job.Config.Open.
func (cfg *Config) openRank(host, port string, secret []byte) (*core.Endpoint, error) {
	cfg.Address = net.JoinHostPort(host, port)
	if len(cfg.Secret) == 0 {
		cfg.Secret = secret
	}
	e, err := cfg.open(true)
	return e.core(), err
}
