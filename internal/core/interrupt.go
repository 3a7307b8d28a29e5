package core

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/progress"
)

// Python runs a signal's handler only on its main thread, and only the handler knows whether
// the call that this thread is in should end. To cancel the call and make it again would lose
// its place in the order of matching, or break its group. So the call stays posted, and its
// thread looks up from the wait now and then.

// InterruptEvery is how long an Interruptible waits between two questions, at most.
const InterruptEvery = 20 * time.Millisecond

// Interruptible is the context of one blocking call, which only the calling goroutine may use.
// Its Done channel does not tell of an interrupt.
type Interruptible struct {
	context.Context
	// Interrupted says whether to cancel the call. It runs with no lock held, and may call core.
	Interrupted func() bool

	period    context.Context // at whose end it is next asked
	cancelled bool
}

// Err implements context.Context.
func (c *Interruptible) Err() error {
	if c.cancelled {
		return context.Canceled
	}
	return c.Context.Err()
}

// interruptPeriod is shared by all calls, since a timer costs more than a small message does.
var interruptPeriod atomic.Pointer[context.Context]

func currentPeriod() context.Context {
	if period := interruptPeriod.Load(); period != nil && (*period).Err() == nil {
		return *period
	}
	period, end := context.WithCancel(context.Background())
	time.AfterFunc(InterruptEvery, end)
	interruptPeriod.Store(&period)
	return period
}

// attend asks about an interrupt, if it is time to. It releases held meanwhile, unless that is nil.
func (c *Interruptible) attend(held *shard) {
	switch {
	case c.period == nil:
	case c.cancelled || c.period.Err() == nil:
		return
	case held == nil:
		c.cancelled = c.Interrupted()
	default:
		held.Unlock()
		c.cancelled = c.Interrupted()
		held.Lock()
	}
	c.period = currentPeriod()
}

// errOf is ctx.Err for a caller that works for long and does not wait. It may release held.
func errOf(ctx context.Context, held *shard) error {
	if c, ok := ctx.(*Interruptible); ok {
		c.attend(held)
	}
	return ctx.Err()
}

func (s *shard) waitInterruptibly(c *Interruptible, w *progress.Waiter) error {
	for {
		c.attend(s)
		if c.cancelled && !w.Done() {
			return context.Canceled
		}
		if deadline, ok := c.Deadline(); ok && time.Until(deadline) < InterruptEvery {
			return s.wait(c.Context, w)
		}
		if s.wait(c.period, w) == nil {
			return nil
		}
		if err := c.Context.Err(); err != nil {
			return err
		}
	}
}
