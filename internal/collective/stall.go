package collective

import "time"

// Ranks that disagree may each wait for a message that the other never sends,
// so that no signature is ever compared. A channel that has stood still for a while
// therefore sends its signature to the rank that it is waiting for.

// tick trades how soon a stall is looked into against wake-ups in a long wait.
const tick = 100 * time.Millisecond

const (
	// probeTicks is how long a call stands still before its signature is sent.
	probeTicks = 2
	// graceTicks is how long a call may stand still after a rank has vanished. That
	// rank may have done its part, and exited without closing the group.
	graceTicks = 4
)

type stall struct {
	seen  position // at the last tick
	ticks int      // spent there
	wait  longWait
	roll  rollCall

	overdue overdue // the last of the queue that is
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
	g.watching = true
	if g.timer == nil {
		onTick := g.tick
		g.timer = time.AfterFunc(tick, func() { g.progress.Post(onTick) })
	} else {
		g.timer.Reset(tick)
	}
}

func (g *Group) tick() {
	g.watching = false
	for _, ch := range g.channels {
		if ch == nil {
			continue
		}
		if ch.call != nil {
			ch.tick()
		}
		ch.tickRollCall()
	}
}

func (ch *channel) tick() {
	g := ch.group
	g.watch()
	ch.longWait().ticks++
	if late := ch.overdue; late.err != nil && late.call >= ch.done && ch.wait.expired == nil {
		g.Expire(ch.call, late.err)
		return
	}
	if now := (position{ch.done, len(ch.steps), ch.settled, ch.moved}); now != ch.seen {
		ch.seen, ch.ticks = now, 0
		return
	}
	ch.ticks++
	switch warnTicks := int((g.warnAfter + tick - 1) / tick); {
	case g.lost != nil && ch.ticks >= graceTicks:
		g.Fail(g.lost)
	case ch.failure != nil && ch.ticks >= graceTicks:
		g.Fail(ch.failure)
	case ch.ticks == probeTicks && ch.awaited() >= 0:
		g.send(g.member(ch.awaited()), control{kind: controlProbe, channel: ch.index, probe: probe{ch.done, ch.signature}})
	case warnTicks > 0 && ch.ticks%warnTicks == 0 && !ch.wait.warned:
		ch.askWhoIsMissing()
	}
}

// awaited returns the rank of the running call's oldest transfer, or the one that it waits for in shared memory, or -1.
func (ch *channel) awaited() int {
	if ch.awaits == nobody && ch.settled < len(ch.ops) {
		return int(ch.ops[ch.settled].Key)
	}
	return ch.awaits
}

// onProbe compares a rank's call with this one's, now or when it begins.
func (ch *channel) onProbe(rank int, p probe) {
	begun := ch.done
	if ch.call != nil {
		begun++
	}
	if p.call >= begun {
		if ch.early == nil {
			ch.early = map[int]probe{}
		}
		ch.early[rank] = p
	} else if mine := ch.history[p.call%uint64(len(ch.history))]; mine != p.signature && begun-p.call <= uint64(len(ch.history)) {
		ch.group.Fail(ch.group.mismatch(rank, mine, p.signature))
	}
}

// answerEarly compares the probes that awaited the running call, and reports
// whether they all agree with it.
func (ch *channel) answerEarly() bool {
	for rank, p := range ch.early {
		if p.call == ch.done {
			delete(ch.early, rank)
			ch.onProbe(rank, p)
			if ch.call == nil {
				return false
			}
		}
	}
	return true
}
