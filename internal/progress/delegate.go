package progress

import "sync/atomic"

// The plug-in's C code looks at the hot sources itself while it has nothing else to do: see
// core's bypass.go. Sweeps and yields must come when they would have, so its looks are counted.

// looksPerPoll is about how many of those looks take as long as an empty poll.
const looksPerPoll = 4

// Hot returns the sources that each round polls.
func (p *Poller) Hot() []*Handle { return p.hot }

// Source returns what h holds.
func (h *Handle) Source() Source { return h.source }

// Moved keeps a source hot that has moved without the Poller.
func (h *Handle) Moved() { h.used = true }

// Signal is set when there is mail, a timer or an event, and so a round to make.
func (p *Poller) Signal() *atomic.Bool { return &p.signal }

// Delegable reports whether a round would only poll the hot sources, and nobody waits for one.
func (p *Poller) Delegable() bool {
	return len(p.again)|len(p.dirty)|len(p.tasks)|len(p.later) == 0 && len(p.hot) > 0 &&
		!p.suspended && !p.closed && p.Duty.state == Idle && !p.Duty.Wanted()
}

// Looks returns how many times another may look at the hot sources before a round is due.
func (p *Poller) Looks() int {
	return int(uint32(max(min(p.countdown, yieldAfter-p.Spin.fruitless), 0)*looksPerPoll) / uint32(p.weight))
}

// Looked counts that many looks as rounds.
func (p *Poller) Looked(looks int, moved bool) {
	cost := (looks*p.weight + looksPerPoll - 1) / looksPerPoll
	p.rounds += uint64(looks)
	p.countdown -= cost
	p.Spin.fruitless += cost
	if moved {
		p.Spin.fruitless, p.Spin.skips = 0, 0
	}
}
