package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

const (
	// The pause between two looks at rank 0's status doubles from the first to the last. It
	// trades how soon a rank finds that its job is forming against the load of asking.
	firstStatusPause = 2 * time.Millisecond
	lastStatusPause  = 100 * time.Millisecond
	// leaveGrace is how long a rank may take to go once its replacement has started. Until
	// then the replacement looks like a duplicate.
	leaveGrace = time.Second
	// rootStagger is how long one of the places where rank 0 may be is tried alone.
	rootStagger = 500 * time.Millisecond
)

// sighting is the outcome of looking for rank 0 in one place.
type sighting struct {
	root  *core.Peer
	round uint64
	err   error
}

// findRoot returns rank 0, once its status says that this process's job is forming. Where
// it may be at several addresses, a stranger at one of them is no reason to give up.
func (j *Job) findRoot(ctx context.Context) sighting {
	if id, known := j.root.instance(); known {
		routes := j.vantage.routes(j.root, j.root.Place == Place(), false)
		return j.awaitRoot(ctx, cmp.Or(routes...), j.waiting, func(ctx context.Context) (*core.Peer, error) {
			return j.Endpoint.Reach(ctx, id, routes)
		})
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sightings := make(chan sighting, len(j.root.Addrs))
	for i, addr := range j.root.Addrs {
		go func() {
			report := func(string) {}
			if i == 0 {
				report = j.waiting
			} else {
				pause(ctx, time.Duration(i)*rootStagger)
			}
			s := j.awaitRoot(ctx, addr, report, func(ctx context.Context) (*core.Peer, error) { return j.Endpoint.Connect(ctx, addr) })
			if s.err != nil && ctx.Err() == nil {
				j.waiting(s.err.Error())
			}
			sightings <- s
		}()
	}
	var first sighting
	for range j.root.Addrs {
		s := <-sightings
		if s.err == nil {
			first = s
			cancel()
		} else if first.root == nil && first.err == nil {
			first = s
		}
	}
	return first
}

func pause(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}

// awaitRoot looks for rank 0 at one address, and reports each obstacle that it meets.
func (j *Job) awaitRoot(ctx context.Context, addr string, report func(string), dial func(context.Context) (*core.Peer, error)) (s sighting) {
	const forever = time.Duration(math.MaxInt64)
	var h header
	var connected time.Time
	var vacantIn uint64 // the table in which this rank's holder is known to have gone
	// The first dial is cut short, so that its cause is known by the time of the warning.
	timeout := max(param.WaitWarning.Get()*3/4, time.Second)
	for wait := firstStatusPause; ; wait = min(2*wait, lastStatusPause) {
		var err error
		if s.root == nil {
			limited, stop := context.WithTimeout(ctx, timeout)
			s.root, err = dial(limited)
			stop()
			connected, h, timeout = time.Now(), header{}, joinTimeout
		}
		if err == nil && h.Size == 0 {
			h, err = readHeader(ctx, s.root)
		}
		if err == nil {
			s.round, err = readWord(ctx, s.root, wordRound)
		}
		var obstacle error
		limit := forever // how long it may last
		switch {
		case err != nil && ctx.Err() != nil:
			if s.root == nil && j.root.ID == "" {
				report(fmt.Sprintf("rank 0 is not reached at %s: %v", addr, withoutContext(err)))
			}
			return sighting{err: context.Cause(ctx)}
		case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, fault.PeerLost) && j.root.ID == "":
			// Rank 0 may not have started, or may be replaced.
			s.root, obstacle = nil, fmt.Errorf("rank 0 is not reached at %s: %s", addr, withoutContext(err))
		case errors.Is(err, fault.Access): // rank 0 listens a moment before it has a status
			obstacle, limit = refused(addr, "is an endpoint, but no job's rank 0"), j.timeout()
		case errors.Is(err, fault.Closed) && !errors.Is(err, fault.PeerLost): // this rank's own endpoint
			return sighting{err: err}
		case err != nil:
			return sighting{err: &collective.Failure{Rank: 0, Err: fmt.Errorf("connecting to %s: %w", addr, err)}}
		case j.identity.difference(h.Identity) != "":
			return sighting{err: refused(addr, "is of another job: "+j.identity.difference(h.Identity))}
		case s.round != 0:
			return s
		case h.Size != j.size:
			obstacle, limit = refused(addr, fmt.Sprintf("is of a running job of %d ranks, and this is rank %d of %d", h.Size, j.rank, j.size)), leaveGrace
		case time.Since(connected) > leaveGrace && j.rankIsTaken(ctx, s.root, &vacantIn):
			return sighting{err: refused(addr, fmt.Sprintf("is of a running job, which has its rank %d", j.rank))}
		default:
			obstacle = errors.New("rank 0 has not called Grow, nor closed its group and joined again")
		}
		if time.Since(connected) > limit {
			return sighting{err: obstacle}
		}
		report(obstacle.Error())
		pause(ctx, wait)
	}
}

// rankIsTaken reports whether another process holds this rank in root's job, and still runs.
func (j *Job) rankIsTaken(ctx context.Context, root *core.Peer, vacantIn *uint64) bool {
	key, err := readWord(ctx, root, wordTableKey)
	if err != nil || key == 0 || key == *vacantIn {
		return false
	}
	t, err := readTable(ctx, root, key, j.size)
	if err != nil {
		return false // the next look at the status finds the reason
	}
	*vacantIn = key
	node, v := j.Endpoint.Node(), j.vantage
	if t.ID(j.rank) == node.ID() {
		return false
	}
	// A holder whose host has gone answers nothing, and the survivors must not wait for that.
	ctx, stop := context.WithTimeout(ctx, leaveGrace)
	defer stop()
	v.root = v.remote(root)
	conn, _, err := node.DialInstance(ctx, t.ID(j.rank), v.routes(t.address(j.rank), true, t.host(j.rank) == 0))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// refused returns the error of a process that has no place in the job at rank 0's address.
func refused(addr, why string) error {
	return fmt.Errorf("%w: the process at %s %s. Give each job a port of its own, and the ranks of one job the same WEFT_JOB_ID",
		collective.ErrMismatch, addr, why)
}
