package progress

import (
	"context"
	"time"
)

// tickEvery bounds how long hot sources go unpolled after the last caller has
// left: two ticks. The tick runs only while callers come and go.
const tickEvery = time.Millisecond

// Entrust changes the number of those who wait outside the group, as on a wait
// descriptor. While there are any, the keeper makes progress for them.
func (g *Group) Entrust(delta int) {
	g.Share()
	if g.entrusted += delta; delta > 0 {
		g.kick()
	}
}

// attend makes sure that somebody will soon do the work that was just added.
func (g *Group) attend() {
	if !g.shared || g.spinning {
		return
	}
	if g.parked+g.entrusted > 0 && g.woken == 0 && (g.prompt > 0 || !g.ticking) {
		g.kick()
	}
	if !g.ticking && (g.auto || len(g.dirty)+g.parked+g.entrusted > 0) {
		g.startTicking()
	}
}

func (g *Group) startTicking() {
	g.ticking = true
	g.tick.Reset(tickEvery)
}

// keep is the keeper.
func (g *Group) keep() {
	var rounds uint64
	for {
		ticked := false
		select {
		case <-g.stop:
			return
		case <-g.ready:
		case <-g.tick.C:
			ticked = true
		}
		if !g.mu.TryLock() {
			if ticked && g.swept.Swap(false) { // to wait for the lock would hold that caller up
				g.tick.Reset(tickEvery)
				continue
			}
			g.lock()
		}
		attended := g.spinning || g.woken > 0
		if ticked {
			g.ticking = false
			if len(g.dirty) > 0 && !attended && now()-g.dirty[0].flushedAt > tickEvery/2 {
				g.wary = waryForBursts
			}
			g.flush()
			attended = attended || g.rounds != rounds
			if !attended && g.parked > 0 && g.busy() {
				g.prompt = promptLeaves
			}
		}
		wanted := g.auto || g.parked+g.entrusted > 0
		switch {
		case g.closed:
		case wanted:
			attended = attended || !g.serve()
		case g.signal.Load(): // connections are set up even under manual progress
			g.readMail()
			g.RunTasks()
		}
		if attended && wanted && g.woken == 0 && !g.ticking && !g.closed {
			g.startTicking()
		}
		if ticked {
			rounds = g.rounds
		}
		g.unlock()
	}
}

// serve polls until a caller takes over, or else until all is armed, which it reports.
func (g *Group) serve() (armed bool) {
	g.spinning, g.keeping, g.keeper.done = true, true, false
	for !armed && !g.keeper.done && g.woken == 0 && !g.closed {
		_ = g.spin(context.Background(), &g.keeper) // that context never ends
		armed = !g.keeper.done && g.woken == 0 && g.rest()
	}
	if g.keeping {
		g.spinning, g.keeping = false, false
	}
	return armed
}
