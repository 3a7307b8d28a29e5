//go:build amd64 || arm64

package libfabric

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/control"
)

// Providers move data only while they are polled, at both ends, and the application may
// not be polling. So while any pipe has packets under way the Port's progress goroutine
// polls, ever more rarely if nothing comes of it.
const (
	minTick = time.Millisecond
	maxTick = 100 * time.Millisecond
	// lingering is how long a pipe that is not used stays awake beside busy ones.
	lingering = 100 * time.Millisecond
	// afterClose is how long a Port is polled after a pipe has closed. A provider frees its
	// connection to a process that has gone only when it is.
	afterClose = time.Second
)

// progressLoop is the state of a Port's progress goroutine.
type progressLoop struct {
	active        []*pipe
	awake         int       // pipes that are not armed
	polled        bool      // by a pipe's owner, since the last tick
	slow          bool      // the next tick is more than minTick away
	closedAt      time.Time // of the last pipe to close
	kick, stopped chan struct{}
}

// progressState is what the progress goroutine knows of one pipe.
type progressState struct {
	listed  bool // it is in active
	moved   bool // it sent or received since the last tick
	movedAt time.Time
	widened bool // the endpoint has posted more receives for it

	// The peer has lacked a packet since stuckSince, and all that time has had just
	// stuckAt of them. stuckSince is zero until a tick has looked.
	stuckAt    uint64
	stuckSince time.Time
	monitor    control.PathMonitor
}

func (p *Port) startProgress() {
	p.slow, p.kick, p.stopped = true, make(chan struct{}, 1), make(chan struct{})
	go p.runProgress()
}

func (p *Port) stopProgress() {
	close(p.kick)
	<-p.stopped
}

// schedule has the progress goroutine look after p. moved says that it should look often.
func (p *pipe) schedule(moved bool) {
	loop := &p.port.progressLoop
	if !p.listed {
		p.listed, moved = true, true
		p.stuckSince = time.Time{}
		loop.active = append(loop.active, p)
	}
	p.moved = p.moved || moved
	if moved && loop.slow {
		loop.slow = false
		select {
		case loop.kick <- struct{}{}:
		default:
		}
	}
}

func (p *Port) runProgress() {
	defer close(p.stopped)
	timer := time.NewTimer(minTick)
	defer timer.Stop()
	for {
		select {
		case _, open := <-p.kick:
			if !open {
				return
			}
			timer.Reset(minTick)
		case <-timer.C:
			if next, busy := p.tick(); busy {
				timer.Reset(next)
			}
		}
	}
}

func (p *Port) tick() (next time.Duration, busy bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slow = false
	attended := p.polled && p.awake > 0
	p.polled = false
	moved := !attended && p.drain()
	moved = p.progressRMA() || moved
	now, quiet := time.Now(), 8*maxTick
	p.active = slices.DeleteFunc(p.active, func(each *pipe) bool {
		each.listed = each.tick(now, attended)
		if each.listed {
			quiet = min(quiet, now.Sub(each.movedAt))
		}
		return !each.listed
	})
	next, busy = max(quiet/8, minTick), len(p.active) > 0 || now.Sub(p.closedAt) < afterClose
	if moved {
		next = 0
	}
	p.slow = next > minTick || !busy
	return next, busy
}

// owed reports whether the peer lacks something that we have for it.
func (p *pipe) owed() bool { return p.peerHas < p.sent || p.refused }

// stuck reports whether the peer lacks something, and has got nothing since stuckSince.
func (p *pipe) stuck() bool { return p.owed() && p.peerHas == p.stuckAt && !p.stuckSince.IsZero() }

// tick reports whether p still needs the progress goroutine. attended says that the
// application is polling the Port.
func (p *pipe) tick(now time.Time, attended bool) bool {
	if p.err != nil {
		return false
	}
	p.tickReads(now)
	p.notify()
	if p.moved {
		p.moved, p.movedAt, p.widened = false, now, false
	}
	idle := now.Sub(p.movedAt)
	if !attended || idle > lingering {
		p.requestRing()
	}
	if !p.stuck() {
		p.stuckAt, p.stuckSince = p.peerHas, now
	}
	if idle > 0 && (p.owed() || p.wanting && p.peerRead+p.window <= p.peerHas && idle > lingering) || p.draining && p.owed() {
		p.ping()
	}
	// Peers that stopped in mid-packet may be holding every posted receive.
	if p.expected > p.arrived && idle > lingering && !p.widened {
		p.widened = true
		p.port.endpoint.Widen(int(p.window))
	}
	return len(p.pulls) > 0 || len(p.windows) > 0 || !p.asleep || p.owed() || p.wanting || p.expected > p.arrived || p.read < p.arrived && !p.notified
}

// onPong gives up on a fabric that delivers nothing between two running processes.
func (p *pipe) onPong() {
	p.pinging = false
	var stuck time.Duration
	if p.stuck() {
		stuck = time.Since(p.stuckSince)
	}
	if p.monitor.Answered(time.Since(p.port.openedAt), stuck, p.control.Timeout) {
		p.fail(fmt.Errorf("the peer answers over TCP, but %s has stopped delivering to it: %w", p.port.endpoint.Offer.Provider, unix.ETIMEDOUT))
	}
}
