package progress

import "time"

// Handoff is the policy for a caller that returns while others are parked. They
// need somebody to poll, but waking the progress goroutine costs microseconds,
// which is wasted if the caller is straight back. So once callers have kept
// coming back quickly, the goroutine's tick is left to cover for them.
type Handoff struct {
	distrust int           // the quick returns to go until callers are relied on
	leftAt   time.Duration // when the last caller left others waiting, or 0
}

const (
	maxDistrust = 256
	// quickReturn is long enough to ring a doorbell. Until callers are relied on,
	// the progress goroutine itself delays them by taking their lock or processor,
	// so only a return after slowReturn counts against them.
	quickReturn = 60 * time.Microsecond
	slowReturn  = 200 * time.Microsecond
)

// NewHandoff returns a policy that does not rely on callers yet.
func NewHandoff() Handoff { return Handoff{distrust: maxDistrust} }

// Prompt reports whether the progress goroutine must be woken at once.
func (h *Handoff) Prompt() bool { return h.distrust > 0 }

// Left notes that a caller has returned while others wait.
func (h *Handoff) Left(now time.Duration) { h.leftAt = now }

// Returned notes that a caller has come to wait, after Left.
func (h *Handoff) Returned(now time.Duration) {
	away := now - h.leftAt
	h.leftAt = 0
	switch {
	case h.distrust == 0 && away > quickReturn:
		h.distrust = maxDistrust / 8
	case away > slowReturn:
		h.distrust = min(h.distrust+maxDistrust/16, maxDistrust)
	case h.distrust > 0:
		h.distrust--
	}
}

// Missed notes that parked callers had to wait for the tick.
func (h *Handoff) Missed() { h.distrust = maxDistrust }
