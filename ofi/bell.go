package ofi

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/progress"
)

// bell wakes those who wait on a queue or a counter, and knows which groups must
// be polled for it to change. Its lock comes after a group's.
type bell struct {
	listening atomic.Bool
	groups    atomic.Pointer[[]*progress.Group] // replaced, never changed
	closed    atomic.Bool

	mu       sync.Mutex
	sleepers []*sleeper
	spare    *sleeper
	uses     map[*progress.Group]int
	fd       *descriptor
}

// sleeper is one wait. It is roused once for each time that it listens, and
// perhaps in vain.
type sleeper struct {
	group  *progress.Group // which it polls itself, or nil
	waiter progress.Waiter
	rouse  func() // needs no lock
}

// ring wakes the sleepers. held is the group whose lock the caller has, or nil.
func (b *bell) ring(held *progress.Group) {
	if b.listening.Load() {
		b.wake(held)
	}
}

func (b *bell) wake(held *progress.Group) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.sleepers {
		if s.group == held && held != nil {
			held.Wake(&s.waiter)
		} else {
			s.rouse()
		}
	}
	clear(b.sleepers)
	b.sleepers = b.sleepers[:0]
	b.listening.Store(false)
}

func (b *bell) listen(s *sleeper) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sleepers = append(b.sleepers, s)
	b.listening.Store(true)
}

func (b *bell) ignore(s *sleeper) {
	if !b.listening.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sleepers = slices.DeleteFunc(b.sleepers, func(other *sleeper) bool { return other == s })
	b.listening.Store(len(b.sleepers) > 0)
}

// watch changes the number of reasons to poll g.
func (b *bell) watch(g *progress.Group, delta int) {
	b.mu.Lock()
	if b.uses == nil {
		b.uses = make(map[*progress.Group]int)
	}
	was := b.uses[g]
	b.uses[g] += delta
	groups := slices.Clone(b.polled())
	if b.uses[g] == 0 {
		delete(b.uses, g)
		groups = slices.DeleteFunc(groups, func(other *progress.Group) bool { return other == g })
	} else if was == 0 {
		groups = append(groups, g)
	}
	b.groups.Store(&groups)
	b.mu.Unlock()
	if was == 0 || was+delta == 0 {
		b.ring(nil) // a sleeper has other groups to see to now
	}
}

func (b *bell) polled() []*progress.Group {
	if groups := b.groups.Load(); groups != nil {
		return *groups
	}
	return nil
}

// progress polls each group once.
func (b *bell) progress() {
	for _, g := range b.polled() {
		g.Lock()
		g.Progress()
		g.Unlock()
	}
}

// close ends every wait, now and later.
func (b *bell) close() {
	b.closed.Store(true)
	b.ring(nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fd.close()
	b.fd = nil
}

// sleep makes progress until the bell rings, unless ready already holds. It may
// return early, so the caller looks and tries again.
func (b *bell) sleep(ctx context.Context, ready func() bool) error {
	groups := b.groups.Load()
	if groups == nil || len(*groups) != 1 {
		return sleepOnAll(ctx, []*bell{b}, ready)
	}
	g := (*groups)[0]
	b.mu.Lock()
	s := b.spare
	b.spare = nil
	b.mu.Unlock()
	if s == nil || s.group != g {
		s = pollingSleeper(g)
	}
	var err error
	if b.listen(s); !ready() && !b.closed.Load() && b.groups.Load() == groups {
		g.Lock()
		err = g.Wait(ctx, &s.waiter)
		g.Unlock()
	}
	b.ignore(s)
	b.mu.Lock()
	b.spare = s
	b.mu.Unlock()
	return err
}

func pollingSleeper(g *progress.Group) *sleeper {
	s := &sleeper{group: g}
	wake := func() { g.Wake(&s.waiter) }
	s.rouse = func() { g.Post(wake) }
	return s
}

// sleepOnAll is sleep for any number of bells and groups. One goroutine cannot
// poll them all and also park, so their keepers poll.
func sleepOnAll(ctx context.Context, bells []*bell, ready func() bool) error {
	roused := make(chan struct{})
	s := &sleeper{rouse: sync.OnceFunc(func() { close(roused) })}
	for _, b := range bells {
		b.listen(s)
		defer b.ignore(s)
	}
	if ready() || slices.ContainsFunc(bells, func(b *bell) bool { return b.closed.Load() }) {
		return nil
	}
	defer entrust(bells)()
	select {
	case <-roused:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// entrust has keepers poll for the bells, until its result is called. That needs
// no lock.
func entrust(bells []*bell) (relieve func()) {
	var groups []*progress.Group
	for _, b := range bells {
		for _, g := range b.polled() {
			if !slices.Contains(groups, g) {
				groups = append(groups, g)
				g.Lock()
				g.Entrust(1)
				g.Unlock()
			}
		}
	}
	return func() {
		for _, g := range groups {
			g.Post(func() { g.Entrust(-1) })
		}
	}
}
