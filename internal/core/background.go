package core

import (
	"context"

	"github.com/weft/weft/internal/progress"
)

// background is the progress goroutine. It polls when no caller does.
func (s *shard) background() {
	for {
		ticked := false
		select {
		case <-s.stop:
			return
		case <-s.Ready():
		case <-s.Ticks():
			ticked = true
		}
		if !s.mu.TryLock() {
			if ticked && s.PostponeTick() {
				continue
			}
			s.lock()
		}
		s.look(ticked)
		s.unlock()
	}
}

// look does what is due after a kick or a tick.
func (s *shard) look(ticked bool) {
	polled := ticked && s.Ticked()
	switch {
	case s.Closed():
	case !s.Duty.Wanted():
		s.ServeMail()
	case polled || !s.serve():
		// A caller polls, and may stop at any time. One that was woken sets the tick itself.
		if s.Duty.State() != progress.Woken && !s.Closed() {
			s.StartTick()
		}
	}
	if ticked {
		s.MarkRounds()
	}
}

// serve polls until a caller takes over, or else until all is armed, which it reports.
func (s *shard) serve() (armed bool) {
	if !s.Duty.Take(progress.Background) {
		return false
	}
	var never progress.Waiter
	for !armed && s.Duty.Holds(progress.Background) && !s.Closed() {
		_ = s.spin(context.Background(), progress.Background, &never) // that context never ends
		armed = s.Duty.Holds(progress.Background) && s.arm()
	}
	s.Duty.Release(progress.Background)
	return armed
}
