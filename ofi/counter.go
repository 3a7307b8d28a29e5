package ofi

import (
	"context"
	"sync/atomic"

	"github.com/weft/weft/internal/progress"
)

// Counter counts the operations that succeed and, apart, those that fail (struct
// fid_cntr).
type Counter struct {
	value, errors tally
	armed         atomic.Bool // operations wait on it
	bell          bell
	life          lifetime
	domain        *Domain

	waiting [2]workHeap // triggered and deferred, under the lock of the domain's workQueue
}

// tally is one count. Each knows whether it has changed since it was last read,
// so that reading one does not hide the other's news from a waiter.
type tally struct {
	n       atomic.Uint64
	changed atomic.Bool
}

func (t *tally) add(n uint64) {
	if t.n.Add(n); !t.changed.Load() {
		t.changed.Store(true)
	}
}

func (t *tally) set(n uint64) {
	t.n.Store(n)
	t.changed.Store(true)
}

func (t *tally) read() uint64 {
	t.changed.Store(false)
	return t.n.Load()
}

// OpenCounter opens a counter at zero (fi_cntr_open).
func (d *Domain) OpenCounter() (*Counter, error) {
	if err := d.life.hold("cntr_open"); err != nil {
		return nil, err
	}
	return &Counter{life: d.newLife("counter"), domain: d}, nil
}

// Read makes progress, and returns the count of successes (fi_cntr_read).
func (c *Counter) Read() uint64 {
	c.bell.progress()
	return c.value.read()
}

// ReadErr makes progress, and returns the count of failures (fi_cntr_readerr).
func (c *Counter) ReadErr() uint64 {
	c.bell.progress()
	return c.errors.read()
}

// Add adds to the count of successes (fi_cntr_add).
func (c *Counter) Add(n uint64) {
	c.value.add(n)
	c.moved(nil)
}

// AddErr adds to the count of failures (fi_cntr_adderr).
func (c *Counter) AddErr(n uint64) {
	c.errors.add(n)
	c.moved(nil)
}

// Set sets the count of successes (fi_cntr_set).
func (c *Counter) Set(n uint64) {
	c.value.set(n)
	c.moved(nil)
}

// SetErr sets the count of failures (fi_cntr_seterr).
func (c *Counter) SetErr(n uint64) {
	c.errors.set(n)
	c.moved(nil)
}

// count counts an operation that ended under the lock of held. c may be nil.
func (c *Counter) count(err error, held *progress.Group) {
	switch {
	case c == nil:
		return
	case err == nil:
		c.value.add(1)
	default:
		c.errors.add(1)
	}
	c.moved(held)
}

func (c *Counter) moved(held *progress.Group) {
	c.bell.ring(held)
	if c.armed.Load() {
		c.domain.work.release(c, held)
	}
}

// Wait blocks until the count of successes is at least threshold (fi_cntr_wait).
// It fails with [EAVAIL] if the count of failures changes first, and with
// [ETIMEDOUT] or [ECANCELED] when ctx ends.
func (c *Counter) Wait(ctx context.Context, threshold uint64) error {
	failures := c.errors.n.Load()
	over := func() bool { return c.value.n.Load() >= threshold || c.errors.n.Load() != failures }
	for !over() {
		if c.bell.closed.Load() {
			return closedError("cntr_wait", c.life.kind)
		}
		if err := c.bell.sleep(ctx, over); err != nil {
			return wrapError("cntr_wait", "", err)
		}
	}
	if c.value.n.Load() < threshold {
		return EAVAIL
	}
	return nil
}

// FD is as [CQ.FD], for a change to either count since that one was last read.
func (c *Counter) FD() (uintptr, error) { return c.bell.waitFD(c.life.kind) }

// TryWait is as [CQ.TryWait].
func (c *Counter) TryWait() error { return c.bell.tryWait(c.life.kind, []*bell{&c.bell}, c.pending) }

func (c *Counter) parts() (*lifetime, *bell) { return &c.life, &c.bell }

func (c *Counter) pending() bool { return c.value.changed.Load() || c.errors.changed.Load() }

// hold adds a user of the counter, which g is polled for.
func (c *Counter) hold(op string, d *Domain, g *progress.Group) error {
	if c == nil {
		return nilError(op, "counter")
	}
	if err := d.owns(op, "counter", c.domain); err != nil {
		return err
	}
	if err := c.life.hold(op); err != nil {
		return err
	}
	c.bell.watch(g, 1)
	return nil
}

// release undoes hold. c may be nil.
func (c *Counter) release(g *progress.Group) {
	if c != nil {
		c.bell.watch(g, -1)
		c.life.release()
	}
}

// Close closes the counter (fi_close).
func (c *Counter) Close() error {
	if err := c.life.end(); err != nil {
		return err
	}
	c.bell.close()
	c.domain.life.release()
	return nil
}
