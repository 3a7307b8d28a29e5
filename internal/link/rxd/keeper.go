package rxd

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/weft/weft/internal/fault"
)

const (
	// keeperTick is how soon the keeper stands in for a caller that has stopped
	// polling, and servingTick how often it then looks while packets flow.
	keeperTick  = 10 * time.Millisecond
	servingTick = time.Millisecond
	// servingBatch bounds the packets taken under the lock at once.
	servingBatch = 512

	// beat is the longest gap between nudges on a busy link. They keep the side
	// connection from resting on keep-alive probes, of which few may be lost.
	beat = 750 * time.Millisecond
	// narrowTime is how long packets stay small after large ones vanished.
	narrowTime = time.Minute
)

// keeper does for a pipe what the kernel does for a TCP socket: it sends again
// and acknowledges while the application computes, and decides when the peer is
// lost. It costs a parked goroutine, and a timer while there is traffic.
//
// Silence on the path proves nothing, so a sender that is stuck nudges the peer
// on the side connection. The peer's keeper takes in its packets and answers.
//
//	no answer, and TCP acknowledges     the peer is stopped: wait
//	no answer, and TCP does not         the network is silent: lost
//	answers, and the sender stays stuck packets vanish: try small ones, then lost
type keeper struct {
	side    side
	timeout time.Duration
	wake    func()

	timer   *time.Timer
	ticking time.Duration // the timer's period; 0 if it is not running
	polled  bool          // the caller has read since the last tick

	nudging     bool // a nudge is unanswered
	nudgedAt    time.Duration
	answeredAt  time.Duration
	deaf        time.Duration // for how long the peer has run, and acknowledged nothing
	narrowUntil time.Duration
}

// keep makes sure that the keeper looks in soon.
func (p *pipe) keep() {
	if p.ticking == 0 || p.ticking > keeperTick {
		p.tickIn(keeperTick)
	}
}

func (p *pipe) tickIn(d time.Duration) {
	if p.ticking = d; p.timer == nil {
		p.timer = time.AfterFunc(d, func() { p.attend(p.tick) })
	} else {
		p.timer.Reset(d)
	}
}

// attend runs a step of the keeper, which returns what to say to the peer, if
// anything. The caller is woken if the step took away its reason to wake.
func (p *pipe) attend(step func(now time.Duration) signal) {
	p.mu.Lock()
	if p.ended != nil {
		p.mu.Unlock()
		return
	}
	heardAt := p.heardAt
	say := step(p.now())
	changed := p.heardAt != heardAt || p.ended != nil
	p.mu.Unlock()
	if changed {
		p.wake()
	}
	if say != 0 {
		p.side.say(say)
	}
}

// serve takes in what has arrived, and sends what is due.
func (p *pipe) serve(now time.Duration) {
	for i := 0; i < servingBatch || p.path.Holding(); i++ {
		packet := p.path.Recv()
		if packet == nil {
			break
		}
		p.take(now, packet, nil)
	}
	p.acknowledgeNow(now)
	p.send(now)
}

func (p *pipe) tick(now time.Duration) signal {
	if !p.polled {
		p.serve(now)
	}
	say := p.watch(now)
	switch due := p.m.deadline(); {
	case !p.polled && (now-p.heardAt < keeperTick || p.unsent != nil):
		p.tickIn(servingTick)
	case due != never:
		p.tickIn(min(max(due-now, keeperTick), maxPatience))
	case now-p.heardAt < 2*keeperTick || p.unsent != nil:
		p.tickIn(keeperTick)
	default:
		p.ticking = 0
		p.m.sender.shrink()
		p.path.Rest()
		if p.nudging && p.side.unacknowledged() > 0 {
			p.tickIn(maxPatience) // keep-alive waits for the nudge, so watch must not
		}
	}
	p.polled = false
	return say
}

// watch nudges a peer that is slow to acknowledge, and ends the pipe if its host
// does not acknowledge even that.
func (p *pipe) watch(now time.Duration) signal {
	if p.nudging {
		if now-p.nudgedAt < p.timeout/4 {
			return 0
		}
		silence := min(p.side.unacknowledged(), now-p.heardAt)
		if silence >= p.timeout*3/4 {
			p.ended = fmt.Errorf("the peer's host has not answered for %v: %w", silence.Round(time.Millisecond), os.ErrDeadlineExceeded)
		}
		return 0
	}
	gap := beat
	if stuck := p.m.sender.stuck(now); stuck > keeperTick/2+2*p.m.sender.rtt.least {
		gap = min(stuck/4, p.timeout/16)
	}
	if now-p.nudgedAt < gap {
		return 0
	}
	p.nudging, p.nudgedAt = true, now
	return nudge
}

func (p *pipe) nudged(now time.Duration) signal {
	heardAt := p.heardAt
	if p.serve(now); p.heardAt != heardAt {
		p.tickIn(servingTick)
	}
	return answer
}

func (p *pipe) answered(now time.Duration) signal {
	p.serve(now)
	p.keep()
	// Only time between answers that come close together counts: either process
	// may have been stopped for the rest.
	if gap := now - p.answeredAt; p.m.sender.stuck(now) < gap {
		p.deaf = 0
	} else {
		p.deaf += min(gap, p.timeout/16+maxPatience)
	}
	p.nudging, p.answeredAt = false, now
	if p.deaf >= min(p.timeout/4, time.Second) {
		p.narrowUntil = now + narrowTime
	}
	if p.deaf >= p.timeout*3/4 {
		p.ended = fmt.Errorf("the peer answers over TCP, but no UDP packet has reached it and returned for %v: %w",
			p.deaf.Round(time.Millisecond), os.ErrDeadlineExceeded)
	}
	return 0
}

// listen serves the side connection until it ends.
func (p *pipe) listen() {
	for {
		heard, err := p.side.hear()
		switch {
		case err != nil:
		case heard == nudge:
			p.attend(p.nudged)
			continue
		case heard == answer:
			p.attend(p.answered)
			continue
		case heard == goodbye:
			err = io.EOF
		default:
			err = fmt.Errorf("%w: signal %d on the side connection", fault.Protocol, heard)
		}
		p.attend(func(time.Duration) signal {
			p.ended = err
			return 0
		})
		return
	}
}
