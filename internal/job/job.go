package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/param"
)

const (
	// MaxRanks bounds a job. A vote to shrink it has a bit for each, and must fit a small message.
	MaxRanks = 16384
	// MaxMembers bounds a group of package ofi, where every rank connects to every other.
	MaxMembers = 4096
)

// joinTimeout covers a cluster that is slow to start its last rank.
const joinTimeout = 10 * time.Minute

// Config is one process's part in a job, as weft.JoinConfig describes it.
type Config struct {
	Addrs    []string
	Rank     int
	Launcher string
	ID       string
	Table    *schedule.Table // which must be the same on every rank

	Address    string // where the program asks to listen, if anywhere
	Advertised bool   // the endpoint gives out an address of the program's choice
	Insecure   bool
	Logger     *slog.Logger
	// Open opens the endpoint. An empty host means every interface. The secret is the
	// launcher's, if it has one.
	Open func(host, port string, secret []byte) (*core.Endpoint, error)
}

// Job is one process's part in a job, for as long as its endpoint is open.
type Job struct {
	Endpoint *core.Endpoint
	*member
	cfg     Config
	vantage vantage
	status  *status // on rank 0

	forming sync.Mutex             // over the rest
	formed  bool                   // the program has had a group
	group   *core.Group            // of the current round, once it has the table
	hasAll  atomic.Bool            // the current round has the table
	awaited atomic.Pointer[string] // what it waits for
	refusal string                 // why the last stranger was turned away
}

// Group is all the ranks of a job.
type Group struct {
	*core.Group
	Rank     int
	Replaced []int
}

// Join opens an endpoint, and forms the job's group.
func Join(ctx context.Context, cfg Config) (*Job, Group, error) {
	j := &Job{cfg: cfg}
	g, err := j.explained(ctx, func(ctx context.Context) (g Group, err error) {
		j.vantage.here, err = connect.HostAddrs()
		if err == nil {
			j.waiting("the launcher has not heard from every rank")
			j.member, err = cfg.start(ctx, func(l listener) (address, error) { return j.listen(ctx, l) })
		}
		if err == nil && j.rank == 0 {
			j.status, err = publishStatus(j.Endpoint, header{j.identity, j.size})
		}
		if err != nil {
			return g, err
		}
		j.algorithms = digest(cfg.Table.String())
		return j.formGroup(ctx)
	})
	if err != nil && j.Endpoint != nil {
		_ = j.Endpoint.Close() // the cause matters more
	}
	return j, g, err
}

// Grow forms the job's group again, with a replacement for each rank that has gone.
func (j *Job) Grow(ctx context.Context) (Group, error) {
	if j.root.ID != "" && j.size > 1 {
		return Group{}, fmt.Errorf("%w: a job that started over PMI or PMIx has no address for a replacement to join at: "+
			"set MASTER_ADDR and MASTER_PORT, or use Shrink", fault.Invalid)
	}
	if !j.forming.TryLock() {
		return Group{}, fmt.Errorf("%w: another goroutine is in Grow", fault.Invalid)
	}
	defer j.forming.Unlock()
	return j.explained(ctx, j.formGroup)
}

// explained runs f. It logs what f waits for, ever more rarely, and puts that in the error
// of a context that ends.
func (j *Job) explained(ctx context.Context, f func(context.Context) (Group, error)) (Group, error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(joinTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	var warner sync.WaitGroup
	defer warner.Wait()
	defer cancel()
	j.waiting("no other rank has come")
	warner.Go(func() {
		start := time.Now()
		for next := param.WaitWarning.Get(); ; next *= 2 {
			pause(ctx, next-time.Since(start))
			if ctx.Err() != nil {
				return
			}
			param.Logger(j.cfg.Logger).Warn("the job has not formed: "+*j.awaited.Load(), param.SubsystemKey, "ep_ctrl", "waited", next)
		}
	})
	g, err := f(ctx)
	if _, blamed := errors.AsType[*collective.Failure](err); !blamed && ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		err = fmt.Errorf("%s: %w", *j.awaited.Load(), err)
	}
	return g, err
}

func (j *Job) waiting(what string) { j.awaited.Store(&what) }

// withoutContext returns the cause in the error of a dial that was cut short.
func withoutContext(err error) string {
	text := err.Error()
	for _, ended := range []error{context.DeadlineExceeded, context.Canceled} {
		text = strings.TrimPrefix(text, ended.Error()+"; ")
	}
	return text
}

func (j *Job) timeout() time.Duration { return j.Endpoint.Node().Config().PeerTimeout }

// formGroup runs rounds until one succeeds. A loss is a reason for another only if a
// replacement is to be expected.
func (j *Job) formGroup(ctx context.Context) (Group, error) {
	for healing := j.restarts; ; pause(ctx, lastStatusPause) {
		r := &round{member: j.member, net: j, vantage: j.vantage, survivor: j.formed, timeout: j.timeout()}
		j.group = nil
		err := j.runRound(ctx, r)
		if err == nil {
			j.formed = true
			return Group{j.group, j.rank, r.table.replaced()}, nil
		}
		cause, blamed := errors.AsType[*collective.Failure](err)
		if j.group != nil { // for other ranks the round may have gone well
			if !blamed {
				cause = &collective.Failure{Rank: j.rank, Err: err}
			}
			j.group.Fail(cause.Rank, cause.Err)
			j.group.Close()
		}
		healing = healing || r.healing || j.formed
		if !healing || !errors.Is(err, fault.PeerLost) || errors.Is(err, errEnded) || ctx.Err() != nil {
			return Group{}, err
		}
		j.waiting(fmt.Sprintf("an attempt to form it has failed (%v)", err))
	}
}

func (j *Job) runRound(ctx context.Context, r *round) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	j.hasAll.Store(false)
	defer j.watchLauncher(func(err error) {
		if !j.hasAll.Load() { // or else that rank may have finished its work
			cancel(err)
		}
	})()
	if j.rank != 0 {
		s := j.findRoot(ctx)
		if s.err != nil {
			return s.err
		}
		r.id = s.round
		return r.run(ctx, s.root)
	}
	r.id = rand.Uint64() | 1
	j.status.setRound(r.id)
	defer j.status.setRound(0)
	return r.run(ctx, nil)
}

func (j *Job) reach(ctx context.Context, id link.ID, routes []string) (peer, error) {
	p, err := j.Endpoint.Reach(ctx, id, routes)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (j *Job) next(ctx context.Context, parent peer, limit int64) (peer, []byte, error) {
	return j.Endpoint.ReceiveSetup(ctx, func(from *core.Peer) int64 {
		if peer(from) == parent {
			return limit
		}
		return maxMessage
	})
}

func (j *Job) form(ctx context.Context, id uint64, d directory) error {
	j.hasAll.Store(true)
	if j.status != nil {
		j.status.setRound(0)
		if err := j.status.setTable(d.table); err != nil {
			return err
		}
	}
	j.group = j.Endpoint.NewGroup(id, j.rank, d, j.cfg.Table)
	err := j.group.Connect(ctx)
	if _, lost := errors.AsType[*collective.Failure](context.Cause(ctx)); lost && err != nil {
		return context.Cause(ctx)
	}
	return err
}
