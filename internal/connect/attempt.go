package connect

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/connect/admit"
)

// Attempt is how far a dial has come. Whoever gives up waiting for the dial has no error
// from it, and asks this for the cause. Any goroutine may.
type Attempt struct{ last atomic.Pointer[obstacle] }

type obstacle struct {
	err   error
	since time.Time
}

type attemptKey struct{}

// WithAttempt returns a context whose dials report to a.
func WithAttempt(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, a)
}

// attemptOf returns the context's Attempt, or one that nobody reads.
func attemptOf(ctx context.Context) *Attempt {
	if a, ok := ctx.Value(attemptKey{}).(*Attempt); ok {
		return a
	}
	return new(Attempt)
}

// Obstacle returns what last stood in the way, or nil.
func (a *Attempt) Obstacle() error {
	if o := a.last.Load(); o != nil {
		return o.err
	}
	return nil
}

// Explain adds the obstacle to the error of a context.
func (a *Attempt) Explain(ended error) error {
	if err := a.Obstacle(); err != nil {
		return fmt.Errorf("%w; %s", ended, err.Error())
	}
	return ended
}

func (a *Attempt) note(err error) { a.last.Store(&obstacle{err, time.Now()}) }

// shakingHands reports whether the host has just taken a connection.
func (a *Attempt) shakingHands() bool {
	o := a.last.Load()
	return o != nil && errors.Is(o.err, ErrSilent) && time.Since(o.since) < time.Second
}

// awaiting is the obstacle of a step that has not ended.
type awaiting string

func (a awaiting) Error() string { return "no answer yet " + string(a) }

// await notes the step that the dial is in, unless an earlier round has said more.
func (a *Attempt) await(step string) {
	if last := a.Obstacle(); last == nil || errors.As(last, new(awaiting)) {
		a.note(awaiting(step))
	}
}

// ErrSilent says that the host took a connection, and the process there did not answer.
var ErrSilent = admit.ErrSilent
