package core

import (
	"context"
	"runtime"
	"time"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/progress"
)

// The copies and reductions of a collective are done without the lock. A caller that waits for the
// collective does them itself. Otherwise a goroutine does, of which a channel has at most one, and
// only while there is something to do.

// Follow implements collective.Host.
func (s *shard) Follow(source progress.Source) (*progress.Handle, error) { return s.watch(source) }

// Offload implements collective.Host.
func (s *shard) Offload(w *collective.Work) {
	switch {
	case w.Helper != nil:
		s.Duty.Wake(w.Helper)
	case !w.Staffed:
		s.share()
		w.Staffed = true
		go s.staff(w)
	}
}

// staff does Work for as long as there is any, and no caller has come to do it. It takes the lock.
func (s *shard) staff(w *collective.Work) {
	s.Lock()
	defer s.Unlock()
	for w.Helper == nil && w.Take() {
		s.perform(w)
		if !s.Closed() {
			s.Round()
		}
	}
	w.Staffed = false
	if s.Closed() {
		return
	}
	// What the channel now waits for needs polling, and there may be no caller to do that.
	s.addExternal(1)
	s.addExternal(-1)
	s.Leave()
}

// workUntil makes progress, and does a channel's Work, until *ended or ctx ends. Whatever sets that wakes waiter.
func (s *shard) workUntil(ctx context.Context, w *collective.Work, waiter *progress.Waiter, ended *bool) (err error) {
	for !*ended && err == nil {
		if w.Helper == nil {
			w.Helper = waiter
		}
		waiter.Reset()
		if w.Helper != waiter || !w.Take() {
			err = s.wait(ctx, waiter)
			continue
		}
		s.perform(w)
		if !*ended && w.Offered() && !s.Closed() {
			s.Round()
			s.Leave()
			err = ctx.Err()
		}
	}
	s.stopHelping(w, waiter)
	if *ended {
		return nil
	}
	return err
}

func (s *shard) stopHelping(w *collective.Work, waiter *progress.Waiter) {
	if w.Helper == waiter {
		w.Helper = nil
		if w.Offered() {
			s.Offload(w)
		}
	}
}

// perform does a piece of Work that was taken. It releases the lock meanwhile.
func (s *shard) perform(w *collective.Work) {
	s.Flush()
	s.Unlock()
	for w.Do() && awaitRank(&w.Spin, w.Turns(), w.Ready) && !w.Interrupted() {
		continue
	}
	w.Finish()
	s.Lock()
	w.Return()
}

// awaitRank spins until ready says that a rank which shares memory has moved, and reports whether it has.
// It needs no lock, and does not call ready again after a yes.
func awaitRank(policy *progress.Lockstep, turns time.Duration, ready func() bool) (moved bool) {
	now := progress.Now()
	if !policy.Begin(now, turns) {
		return false
	}
	for !moved {
		switch policy.Next(now) {
		case progress.Sleep:
			return false
		case progress.Poll:
			for looks := 0; looks < 8 && !moved; looks++ {
				mem.Relax()
				moved = ready()
			}
			if !moved {
				now = progress.Now()
			}
			continue
		case progress.Share:
			if !foreignThreads {
				runtime.Gosched()
			}
			moved = ready()
			policy.Shared(moved)
		}
		if !moved {
			progress.YieldThread()
		}
		now = progress.Now()
		policy.Yielded(now)
		moved = moved || ready()
	}
	return true
}
