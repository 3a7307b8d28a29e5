package core

import (
	"cmp"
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
// It has no Done channel and no timer, which would cost more than a small message does. Core's
// waits know it by its type, and only they end it, so a call always makes one attempt.
type Interruptible struct {
	Until time.Time // the deadline, unless it is zero
	// Interrupted, unless nil, says whether to cancel the call. It runs with no lock held, and may call core.
	Interrupted func() bool

	period context.Context // at whose end it is next asked
	err    error
}

// Deadline implements context.Context, as the next three do.
func (c *Interruptible) Deadline() (time.Time, bool) { return c.Until, !c.Until.IsZero() }
func (c *Interruptible) Done() <-chan struct{}       { return nil }
func (c *Interruptible) Err() error                  { return c.err }
func (c *Interruptible) Value(any) any               { return nil }

// interruptPeriod is the one timer that all calls share.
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

// attend ends c if a period has passed and it should end. It releases held meanwhile, unless that is nil.
func (c *Interruptible) attend(held *shard) {
	switch {
	case c.period == nil:
	case c.err != nil || c.period.Err() == nil:
		return
	case !c.Until.IsZero() && time.Until(c.Until) <= 0:
		c.err = context.DeadlineExceeded
	case c.Interrupted != nil && c.ask(held):
		c.err = context.Canceled
	}
	c.period = currentPeriod()
}

func (c *Interruptible) ask(held *shard) bool {
	if held != nil {
		held.Unlock()
		defer held.Lock()
	}
	return c.Interrupted()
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
		if c.err != nil && !w.Done() {
			return c.err
		}
		if !c.Until.IsZero() && time.Until(c.Until) < InterruptEvery {
			return s.waitToDeadline(c, w)
		}
		if s.wait(c.period, w) == nil {
			return nil
		}
	}
}

func (s *shard) waitToDeadline(c *Interruptible, w *progress.Waiter) error {
	last, stop := context.WithDeadline(context.Background(), c.Until)
	defer stop()
	err := s.wait(last, w)
	c.err = cmp.Or(c.err, err)
	return err
}
