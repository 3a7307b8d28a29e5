package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/fault"
)

// One failure causes others: a rank that hears of it gives up its other calls, closes the
// group or exits. A supervisor evicts the rank that an error names, so all of those must
// name the first. Each rank therefore passes on what it hears before its own calls fail.
// Messages between two ranks keep their order, so whoever finds that rank gone has by
// then heard why.

// Failure is why a group's calls fail, and the rank that it began with.
type Failure struct {
	Rank int
	Err  error
}

func (f *Failure) Error() string { return fmt.Sprintf("rank %d: %v", f.Rank, f.Err) }
func (f *Failure) Unwrap() error { return f.Err }

// Then returns f as the error of a call that has also met err.
func (f *Failure) Then(err error) *Failure {
	if errors.Is(f, err) {
		return f
	}
	return &Failure{f.Rank, fmt.Errorf("%w; and then here: %w", f.Err, err)}
}

// When a rank stops, slower ranks may still be in calls that it has finished. It has
// done its part in those, so they can succeed. limit says how many of a channel's
// calls can, and why the rest fail.
type limit struct {
	calls uint64
	cause error
}

// blame returns the failure of a transfer with a rank, which is this rank's own
// if it has closed the endpoint.
func (g *Group) blame(rank int, err error) *Failure {
	if errors.Is(err, fault.Closed) && !errors.Is(err, fault.PeerLost) {
		rank = g.layout.Rank
	}
	return &Failure{rank, err}
}

// noteFailure keeps f, if it is the first.
func (g *Group) noteFailure(f *Failure) {
	if g.first == nil {
		g.first = f
		g.markBroken(f)
	}
}

// Broken returns a context that ends with the group's first failure as its cause. It needs no lock.
func (g *Group) Broken() context.Context { return g.broken }

// firstCause records f, and returns the failure to report in its place. No loss can
// cause a disagreement, so that is reported as itself.
func (g *Group) firstCause(f *Failure) *Failure {
	g.noteFailure(f)
	if g.first == g.lost && errors.Is(f, ErrMismatch) {
		return f
	}
	return g.first
}

// reported notes that a call has failed. What the program does next follows from that.
func (g *Group) reported(cause error) {
	if f, ok := errors.AsType[*Failure](cause); ok && !g.closed {
		g.noteFailure(f)
	}
}

// unexplained reports whether f is the loss of a rank that is no neighbour, and may have
// left because of another. Its neighbours know, and their word is on its way.
func (g *Group) unexplained(f *Failure) bool {
	return g.first == nil && errors.Is(f, fault.PeerLost) && f.Rank != g.layout.Rank && !g.member(f.Rank).neighbour
}

// Fail ends every call of this rank, now and later, and tells the other ranks. They
// fail with f, unless the group has an earlier cause.
func (g *Group) Fail(f *Failure) {
	if !g.stopped {
		f, g.stopped = g.firstCause(f), true
		g.restrict(g.noticeOf(f), f)
		g.sweepAll()
	}
}

// FirstCause returns why an open group is broken, or nil.
func (g *Group) FirstCause() *Failure {
	if g.closed {
		return nil
	}
	return g.first
}

// Close ends every call of this rank with fault.Closed, and tells the other
// ranks. The Group lives on in the engine until they have closed it too.
func (g *Group) Close() {
	if g.closed {
		return
	}
	g.closed, g.stopped = true, true
	f := &Failure{g.layout.Rank, fmt.Errorf("the group is %w", fault.Closed)}
	n := g.noticeOf(cmp.Or(g.first, f))
	n.orderly = g.first == nil
	g.lower(n, f)
	g.abortPastLimits()
	for i := range g.limits {
		g.limits[i] = limit{0, fault.Closed}
	}
	clear(g.channels[:])
	if !g.withdraw() {
		g.leave()
	}
}

// leave sends each contact this rank's last control message.
func (g *Group) leave() {
	g.left = true
	for _, m := range g.contacts {
		g.release(m)
	}
	g.sweepAll()
	g.registry.retire(g)
}

func (g *Group) release(m *member) {
	n := g.notice
	n.last = true
	g.send(m, n)
	m.released = true
}

// noticeOf returns the notice that this rank stops where it is, because of f.
func (g *Group) noticeOf(f *Failure) control {
	n := control{kind: controlStop, rank: f.Rank, text: f.Err.Error()}
	n.reason = max(0, slices.IndexFunc(reasons, func(kind error) bool { return errors.Is(f, kind) }))
	for i := range n.calls {
		n.calls[i] = g.Finished(i)
	}
	return n
}

func (n control) failure() *Failure { return &Failure{n.rank, &reworded{reasons[n.reason], n.text}} }

// onStop takes another rank's notice.
func (g *Group) onStop(n control) {
	if g.closed {
		return
	}
	f := n.failure()
	if !n.orderly {
		f = g.firstCause(f)
		calls := n.calls
		n = g.noticeOf(f)
		n.calls = calls
	}
	n.last = false
	g.restrict(n, f)
}

// restrict lowers the channels' limits, passes that on, and ends the calls that are past them.
func (g *Group) restrict(n control, f *Failure) {
	if g.lower(n, f) {
		g.sendAll(g.notice)
		g.abortPastLimits()
	}
}

// lower reports whether a notice says anything new, and if so makes it the one to pass on.
func (g *Group) lower(n control, f *Failure) (news bool) {
	news = g.notice.orderly && !n.orderly
	for i := range g.limits {
		if n.calls[i] < g.limits[i].calls {
			g.limits[i], news = limit{n.calls[i], f}, true
		}
		n.calls[i] = g.limits[i].calls
	}
	switch {
	case !news:
	case n.orderly && g.cause != nil && !g.notice.orderly:
		g.notice.calls = n.calls // the failure remains the reason
	default:
		g.cause, g.notice = f, n
	}
	return news
}

func (g *Group) abortPastLimits() {
	for i, ch := range g.channels {
		switch {
		case ch == nil || ch.done < g.limits[i].calls:
		case ch.call != nil:
			ch.abort(g.limits[i].cause)
		default:
			ch.releaseMemory()
		}
	}
}

// onLoss notes the first rank that is lost without a word, and passes that on.
func (g *Group) onLoss(f *Failure) {
	if g.lost == nil {
		g.lost = f
		g.noteFailure(f)
		g.sendAll(g.lossNotice())
	}
}

func (g *Group) lossNotice() control {
	n := g.noticeOf(g.lost)
	n.kind = controlLoss
	return n
}
