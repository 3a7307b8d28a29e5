package collective

import "time"

// Ranks that disagree may each wait for a message that the other never sends,
// so that no signature is ever compared. A lane that has stood still for a tick
// therefore sends its signature to the rank that it is waiting for.

// tick trades how soon a stall is looked into against wake-ups in a long wait.
const tick = 200 * time.Millisecond

// graceTicks is how long a call may stand still after a rank has vanished. That
// rank may have done its part, and exited without closing the group.
const graceTicks = 2

type stall struct {
	seen  position // at the last tick
	ticks int      // spent there
	// early holds the probes of ranks that are ahead of this one, by rank.
	early map[int]probe
}

type position struct {
	call           uint64
	steps, settled int
	moved          int64
}

type probe struct {
	call      uint64
	signature signature
}

// watch makes sure that a tick is coming.
func (g *Group) watch() {
	if g.watching {
		return
	}
	if g.watching = true; g.timer == nil {
		onTick := g.tick
		g.timer = time.AfterFunc(tick, func() { g.progress.Post(onTick) })
	} else {
		g.timer.Reset(tick)
	}
}

func (g *Group) tick() {
	g.watching = false
	for _, l := range g.lanes {
		if l == nil || l.call == nil {
			continue
		}
		g.watch()
		if now := (position{l.done, len(l.steps), l.settled, l.moved}); now != l.seen {
			l.seen, l.ticks = now, 0
			continue
		}
		switch l.ticks++; {
		case g.vanished != nil && l.ticks >= graceTicks:
			g.Fail(g.vanished)
		case l.skipped && l.ticks >= graceTicks:
			g.Fail(l.failure)
		case l.ticks == 1 && l.settled < len(l.ops):
			g.send(int(l.ops[l.settled].Key), note{kind: noteProbe, lane: l.index, probe: probe{l.done, l.signature}}.bytes())
		}
	}
}

// onProbe compares a rank's call with this one's, now or when it begins.
func (l *lane) onProbe(rank int, p probe) {
	begun := l.done
	if l.call != nil {
		begun++
	}
	if p.call >= begun {
		if l.early == nil {
			l.early = map[int]probe{}
		}
		l.early[rank] = p
	} else if mine := l.history[p.call%uint64(len(l.history))]; mine != p.signature && begun-p.call <= uint64(len(l.history)) {
		l.group.Fail(l.group.mismatch(rank, mine, p.signature))
	}
}

// answerEarly compares the probes that awaited the running call, and reports
// whether they all agree with it.
func (l *lane) answerEarly() bool {
	for rank, p := range l.early {
		if p.call == l.done {
			delete(l.early, rank)
			if l.onProbe(rank, p); l.call == nil {
				return false
			}
		}
	}
	return true
}
