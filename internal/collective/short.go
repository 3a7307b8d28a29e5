package collective

import (
	"time"

	"github.com/weft/weft/internal/collective/local"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/progress"
)

// Shortcut repeats a call that was one light round in shared memory. It has no Call to fill, check
// and queue, and no plan to find and step through, which together take longer than the round.
type Shortcut struct {
	channel   *channel
	short     *local.Short
	signature signature
	turns     time.Duration
	// The buffers may overlap only in the usual way, in which the input starts inPlace bytes after the output.
	inPlace    uintptr
	mayOverlap bool
}

// noteShortcut gives a plan its Shortcut, if its one step has just begun and can have one.
func (ch *channel) noteShortcut(p *plan) {
	c := ch.call
	if c.Op.ID == reduce.Custom {
		return
	}
	short := ch.arena.Short()
	if short == nil {
		return
	}
	s := &Shortcut{channel: ch, short: short, signature: p.signature, turns: ch.work.Turns(), mayOverlap: c.Kind != schedule.Alltoall && c.Kind != schedule.ReduceScatter}
	switch own := uintptr(ch.layout.Rank) * uintptr(c.bytes); c.Kind {
	case schedule.Gather, schedule.Allgather:
		s.inPlace = own
	case schedule.Scatter:
		s.inPlace = -own
	}
	p.shortcut, c.Shortcut = s, s
}

// Try makes the same call as the one that s came from, on buffers that are as long. Unless that finishes, the
// caller must try again, or start the call in the usual way with the same input, or fail the group.
func (s *Shortcut) Try(in, out []byte, again bool) local.Outcome {
	ch := s.channel
	if ch.call != nil || ch.arena == nil || ch.group.lost != nil || ch.done >= ch.group.limits[ch.index].calls || ch.done%syncEvery == syncEvery-1 || len(ch.early) > 0 {
		return local.Declined
	}
	if overlap(in, out) && (!s.mayOverlap || reduce.Address(in)-reduce.Address(out) != s.inPlace) {
		return local.Declined
	}
	signature, looks := s.signature.at(ch.past), briefLooks
	if ch.work.Spin.Crowded || again {
		looks = 0
	}
	outcome := ch.arena.Try(s.short, uint64(signature), in, out, looks)
	if outcome == local.Finished {
		ch.history[ch.done%uint64(len(ch.history))] = signature
		ch.done, ch.past = ch.done+1, mix(ch.past, uint64(signature))
	}
	return outcome
}

// Spin returns the policy for waiting between two tries, and what to begin it with. Nothing else uses it while Try is Blocked.
func (s *Shortcut) Spin() (policy *progress.Lockstep, turns time.Duration) {
	return &s.channel.work.Spin, s.turns
}
