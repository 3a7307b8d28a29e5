package core

import (
	"context"
	"runtime"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// wait makes progress until w is woken, or returns the error of ctx. It releases
// the lock meanwhile.
func (s *shard) wait(ctx context.Context, w *progress.Waiter) (err error) {
	if c, ok := ctx.(*Interruptible); ok {
		return s.waitInterruptibly(c, w)
	}
	s.Enter()
	for !w.Done() && err == nil {
		if !s.gathering && s.Duty.Take(progress.Caller) {
			err = s.spin(ctx, progress.Caller, w)
			// A caller that has been woken inherits the duty, so nothing needs arming for it.
			asleep := !w.Done() && err == nil && (!s.Duty.Holds(progress.Caller) || s.arm())
			s.Duty.Release(progress.Caller)
			if !asleep || w.Done() {
				continue
			}
		}
		err = s.park(ctx, w)
	}
	if s.shared && (!s.Spin.BackingOff() || s.Duty.State() != progress.Idle || !s.arm()) {
		s.Leave()
	}
	if !w.Done() { // which that last Arm may have changed
		return err
	}
	w.Reset()
	return nil
}

// spin polls until w is woken, ctx ends, who no longer holds the duty, or nothing
// has moved for a while.
func (s *shard) spin(ctx context.Context, who progress.State, w *progress.Waiter) error {
	for spinner := s.Spin.Begin(); ; {
		moved := s.round(w)
		if s.spreadOut {
			moved = s.attendSiblings(w) || moved
		}
		if s.Suspended() { // that poller may need this processor
			s.stepAside()
		}
		if s.contenders.Load() > 0 && !w.Done() {
			s.admit()
			if who == progress.Background && !s.Duty.Awaited() {
				s.Duty.Release(who) // it would only be in that caller's way
			}
		}
		if w.Done() || !s.Duty.Holds(who) {
			spinner.Succeeded()
			return nil
		}
		if !spinner.Round(moved, s.Cost()) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.ShowLife()
		now := progress.Now()
		action := spinner.Next(moved, now)
		switch action {
		case progress.Share:
			s.Unlock()
			progress.YieldThread()
			s.Lock()
			spinner.Shared(now, progress.Now())
		case progress.Yield:
			// Other processors can run other goroutines, and if those are all busy a
			// Gosched costs a time slice.
			action = spinner.Yielded(now, s.yield(now, s.procs == 1))
		case progress.Sleep:
			if !s.Spin.BackingOff() {
				s.procs = runtime.GOMAXPROCS(0)
			}
		}
		if action == progress.Sleep && s.spreadOut {
			s.armSiblings()
		}
		if action == progress.Sleep || w.Done() || !s.Duty.Holds(who) {
			return nil
		}
	}
}

// admit releases the lock until those who wait for it have had it. A spinner holds
// it otherwise, which spares two atomic operations in every round.
func (s *shard) admit() {
	s.Unlock()
	for i := 0; i < 200 && s.contenders.Load() > 0; i++ {
		continue
	}
	if s.contenders.Load() > 0 {
		runtime.Gosched()
	}
	s.Lock()
}

// foreignThreads says that callers come from C.
var foreignThreads bool

// ServeForeignThreads readies the process for callers that come from C. Each is
// locked to its thread, where a Gosched costs microseconds even with nothing else
// to run. So goroutines get a processor of their own, and the kernel shares out
// the time. It is called from init.
func ServeForeignThreads() {
	foreignThreads = true
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
}

// switchTime is how long a Gosched takes at least if it runs another goroutine.
const switchTime = 750 * time.Nanosecond

// yield releases the lock, and lets another goroutine run if asked to, or else
// another thread. It notes whether there was one, and returns the time.
func (s *shard) yield(start time.Duration, goroutines bool) (end time.Duration) {
	single, crowded := s.procs == 1, false
	s.Unlock()
	if goroutines && !foreignThreads {
		runtime.Gosched()
		end = progress.Now()
		crowded, start = single && end-start > switchTime, end
	}
	if !crowded {
		progress.YieldThread()
		end = progress.Now()
		crowded = end-start > 2*switchTime
	}
	s.Lock()
	s.Spin.Crowded = crowded
	return end
}

// giveWay comes before a wait by a caller that has probably just made other
// goroutines ready. They run first, and the spin starts by yielding.
func (s *shard) giveWay() {
	s.stepAside()
	s.Spin.Crowded = true
}

// stepAside releases the lock, and lets other goroutines run.
func (s *shard) stepAside() {
	s.Unlock()
	runtime.Gosched()
	s.Lock()
}

// park releases the lock, and sleeps until w is woken or ctx ends.
func (s *shard) park(ctx context.Context, w *progress.Waiter) (err error) {
	var ready <-chan struct{}
	if !s.shared { // there is no progress goroutine to take the token
		ready = s.Ready()
	}
	woken := s.Duty.Park(w)
	s.Unlock()
	select {
	case <-woken:
	case <-ready:
	case <-ctx.Done():
		err = ctx.Err()
	}
	s.Lock()
	s.Duty.Resume(w)
	return err
}

// poll makes one round for a caller that does not wait, and reports whether
// anything moved. It may release the lock.
func (s *shard) poll() bool {
	moved := s.round(nil)
	if s.spreadOut {
		moved = s.help() || moved
	}
	if s.shared {
		s.Leave()
	}
	if s.Spin.Polled(moved, s.Cost()) {
		s.yield(progress.Now(), s.procs == 1 || !s.Spin.Crowded)
	}
	return moved
}

// pollAll is poll that also looks at every armed source.
func (s *shard) pollAll() {
	s.SweepNext()
	s.poll()
}

// awaitRound is pollAll that also works while another poller is in the middle of a round. It gives
// up when ctx ends.
func (s *shard) awaitRound(ctx context.Context) {
	if !s.Suspended() {
		s.pollAll()
		return
	}
	for range 2 { // the first mail may be read at the end of that round
		w := new(progress.Waiter)
		if s.Post(func() { s.Duty.Wake(w) }) {
			_ = s.wait(ctx, w) // the caller finds that out at its next wait
		}
	}
}

// flushTogether sends what was written to p, for a caller that waits until that has left.
// Callers that send at about the same time share one system call: all but the last leave
// the flush to it, and their waits park. It may release the lock.
func (s *shard) flushTogether(p *engine.Peer) {
	if s.gathering || s.Duty.State() == progress.Woken {
		s.joined++
		return
	}
	if s.gather.Yields(s.contenders.Load() > 0 || s.joined > 0, progress.Now) {
		start := progress.Now()
		s.gathering = true
		s.stepAside()
		s.gathering = false
		s.gather.Yielded(start, progress.Now(), s.joined)
		s.joined++ // whoever began to wait meanwhile has parked too
	}
	s.Flush()
	p.CompleteHandedOff()
	if s.joined > 0 && s.Duty.Awaited() {
		s.poll()
	}
	s.joined = 0
}
