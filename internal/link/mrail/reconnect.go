package mrail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/weft/weft/internal/fault"
)

const (
	// When its last rail is reset, a listener cannot tell whether the peer has died or will
	// dial again. So it waits grace for a new rail. The dialler may not be polling, and so
	// not know, which is why the listener dials too after dialBackAfter.
	grace         = 800 * time.Millisecond
	dialBackAfter = 100 * time.Millisecond

	// The pause between dials doubles from the first to the last, which bounds
	// how long a route that is back goes unused.
	firstPause = 5 * time.Millisecond
	lastPause  = 500 * time.Millisecond
	// attempt is how long a dial waits for its TCP connection, which would try ever less
	// often. The handshake has longer: giving up a place in a busy listener's backlog only
	// lengthens it, and a rail that joins after its dialler has left replaces a live one.
	attempt = 3 * time.Second
)

// slot is the place of a rail, which outlives it.
type slot struct {
	Stats      // State is for when it has no rail in service
	rail       *rail
	dial       func(context.Context) (Rail, error) // nil if the peer dials
	redialling bool
	failure    error // of the last dial
}

func (s *slot) stats() Stats {
	stats := s.Stats
	if r := s.rail; r != nil {
		stats.State, stats.RoundTrip = Up, r.rtt
		if r.stalled {
			stats.State = Stalled
		}
		if r.measured {
			stats.Speed = r.speed
		}
	}
	return stats
}

func (p *pipe) join(r Rail) {
	p.mu.Lock()
	if p.ended != nil || p.pollSet.open() != nil { // its dialler tries again
		p.mu.Unlock()
		r.Close()
		return
	}
	// Rails wait here until the link is polled. Only the latest of each slot is kept, or a
	// peer could pile them up.
	if i := slices.IndexFunc(p.joining, func(old Rail) bool { return old.Slot == r.Slot }); i >= 0 {
		p.joining[i].Close()
		p.joining = slices.Delete(p.joining, i, i+1)
	}
	p.joining = append(p.joining, r)
	if p.slots[r.Slot] == nil {
		p.slots[r.Slot] = new(slot)
	}
	s := p.slots[r.Slot]
	s.Provider, s.Local, s.Remote, s.State = r.Provider, r.Local, r.Remote, Stalled
	p.joins++
	if p.joins == 1 {
		close(p.first)
	}
	wake := p.wake
	p.mu.Unlock()
	wake()
}

func (p *pipe) wait(ctx context.Context) error {
	select {
	case <-p.first:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	text := ""
	for _, s := range p.slots {
		if s != nil && s.failure != nil {
			text += fmt.Sprintf("; %s to %s: %v", s.Provider, s.Remote, s.failure)
		} else if s != nil {
			text += fmt.Sprintf("; %s to %s: no answer", s.Provider, s.Remote)
		}
	}
	return fmt.Errorf("no rail came up: %w%s", context.Cause(ctx), text)
}

// startJoined starts the rails that have joined.
func (p *pipe) startJoined() {
	for len(p.joining) > 0 {
		joined := p.joining[0]
		s := p.slots[joined.Slot]
		if s.rail != nil {
			p.fail(s.rail, errors.New("the peer has replaced it"))
		}
		p.joining = slices.Delete(p.joining, 0, 1)
		traits := joined.Start(p.wake)
		// Data waits until a further rail answers: the peer may not have it yet.
		r := &rail{Conn: joined.Conn, pipe: p, slot: s, fd: traits.Fd, ackAt: never, stalled: len(p.rails) > 0}
		r.speed, r.bulkAt, r.number = firstSpeed, -stale, joined.Slot
		r.adapter, _ = joined.Conn.(Adapter)
		s.rail, s.redialling, s.State = r, false, Down
		p.rails = append(p.rails, r)
		if err := p.pollSet.add(r); err != nil {
			p.fail(r, err)
		} else if p.cfg.Changed != nil {
			p.cfg.Changed(s.stats(), nil)
		}
	}
}

// fail takes a rail out of service, and decides whether the link can go on.
func (p *pipe) fail(r *rail, err error) {
	p.reclaim(r)
	p.pollSet.remove(r)
	p.retire(r)
	p.rails = slices.DeleteFunc(p.rails, func(other *rail) bool { return other == r })
	p.cause = err
	r.slot.Failures++
	if p.cfg.Changed != nil && !p.in.finished {
		p.cfg.Changed(r.slot.stats(), err)
	}
	switch {
	case errors.Is(err, fault.Protocol):
		p.end(err)
	case !p.noRails():
	case silent(err), p.in.whole():
		p.end(err) // a rail that timed out has used up the peer's time already
	case p.in.finished: // the rest may be on a rail that is about to join
		p.await(grace, nil)
	case len(p.cfg.Routes) == 0:
		p.await(grace, p.cfg.DialBack)
	default:
		p.await(p.cfg.Timeout, nil)
	}
	if p.ended == nil && !p.in.finished {
		p.redial(r.slot)
	}
}

func (p *pipe) noRails() bool { return len(p.rails)+len(p.joining) == 0 }

// silent reports whether err says that the peer's host did not answer.
func silent(err error) bool {
	// TCP reports a timeout as the last ICMP error that it met, if any.
	return slices.ContainsFunc([]error{os.ErrDeadlineExceeded, syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH},
		func(kind error) bool { return errors.Is(err, kind) })
}

// await ends the link unless a rail joins in time. dialBack may be nil.
func (p *pipe) await(timeout time.Duration, dialBack func(context.Context) (Rail, error)) {
	joins := p.joins
	go func() {
		ctx, cancel := context.WithTimeout(p.ctx, min(timeout, p.cfg.Timeout))
		defer cancel()
		if dialBack != nil && sleep(ctx, dialBackAfter) && p.noJoinSince(joins) {
			if r, err := dialBack(ctx); err == nil {
				p.join(r)
			}
		}
		<-ctx.Done()
		p.giveUp(func() bool { return p.joins == joins })
	}()
}

func (p *pipe) noJoinSince(joins int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.joins == joins
}

// giveUp ends the link with the last rail's error, if hopeless says so under the lock.
func (p *pipe) giveUp(hopeless func() bool) {
	p.mu.Lock()
	ending := p.ended == nil && hopeless()
	if ending {
		p.end(p.cause)
	}
	wake := p.wake
	p.mu.Unlock()
	if ending {
		wake()
	}
}

// redial dials a slot's route until it gives a rail.
func (p *pipe) redial(s *slot) {
	if s.dial == nil || s.redialling {
		return
	}
	s.redialling, s.failure = true, nil
	go func() {
		for pause := firstPause; ; pause = min(2*pause, lastPause) {
			ctx, cancel := context.WithTimeout(p.ctx, max(attempt, p.cfg.Timeout))
			r, err := s.dial(ctx)
			cancel()
			if err == nil {
				p.join(r)
				return
			}
			p.giveUp(func() bool {
				s.failure = err
				return s.refused() && p.noRails() && p.refusedEverywhere()
			})
			if !sleep(p.ctx, pause) {
				return
			}
		}
	}()
}

// refused reports whether a route that once worked says that the peer is gone.
func (s *slot) refused() bool { return s.Failures > 0 && errors.Is(s.failure, ErrGone) }

// refusedEverywhere reports whether all such routes agree. One alone may have met
// a firewall, so the others get as long as the listener will wait.
func (p *pipe) refusedEverywhere() bool {
	for _, s := range p.slots[:len(p.cfg.Routes)] {
		if s.Failures > 0 && !s.refused() {
			p.await(grace, nil)
			return false
		}
	}
	return true
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
