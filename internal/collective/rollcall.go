package collective

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/engine"
)

// The rank that a call waits for is mostly waiting too, so naming it says little. A roll
// call finds the ranks that are in no call at all. It spreads from neighbour to neighbour.
// A rank that is idle adds itself to the list of absentees, and one whose neighbour does
// not answer adds that neighbour. Each passes the list on whenever it has grown.

const (
	// maxAbsent bounds the list, which keeps those that are furthest behind.
	maxAbsent = 16
	// answerTicks is how long a neighbour has to answer. It trades how late a timeout
	// returns against taking a busy rank for a stopped one.
	answerTicks = 3
	// spreadTicks is how long the list then has to cross a large group.
	spreadTicks = answerTicks + 2
	// freshTicks is how long one roll call serves every rank that asks.
	freshTicks = spreadTicks + 3
)

type absentee struct {
	rank     int
	silent   bool   // it did not answer, as when it is stopped, or has yet to make the group
	finished uint64 // its calls on the channel
}

// rollCall is a channel's latest.
type rollCall struct {
	round    uint64
	ticks    int
	absent   []absentee
	answered []*member
	news     bool // the neighbours have yet to hear all of absent
}

// longWait is what is known of a call that has outlasted a tick.
type longWait struct {
	call    uint64
	ticks   int
	asking  bool // it awaits a roll call
	warned  bool
	expired error
	missing []absentee
}

func (ch *channel) longWait() *longWait {
	if ch.wait.call != ch.done {
		ch.wait = longWait{call: ch.done}
	}
	return &ch.wait
}

func (w *longWait) age() time.Duration { return time.Duration(w.ticks) * tick }

// Expire fails a call whose deadline has passed with err. If it has waited for longer than a
// tick, that happens within spreadTicks, and the rank to blame is one that is missing.
func (g *Group) Expire(c *Call, err error) {
	switch ch := g.channels[c.Channel]; {
	case ch == nil || ch.call == nil:
		g.Fail(&Failure{g.layout.Rank, err})
	case ch.call != c:
		ch.expireQueued(c, err)
	case ch.longWait().ticks < 2:
		g.Fail(ch.timeout(err))
	default:
		ch.wait.expired = err
		ch.askWhoIsMissing()
	}
}

// overdue is a call whose deadline passed while it was queued.
type overdue struct {
	call uint64
	err  error
}

// expireQueued expires the running call in c's place, since the ranks that are missing from it
// hold up both. If that call succeeds after all, the next tick expires its successor.
func (ch *channel) expireQueued(c *Call, err error) {
	number := ch.done
	for ahead := ch.call; ahead != nil && ahead != c; ahead = ahead.next {
		number++
	}
	if number >= ch.overdue.call {
		ch.overdue = overdue{number, err}
	}
	ch.group.watch()
	ch.group.Expire(ch.call, err)
}

func (ch *channel) timeout(err error) *Failure {
	self, w := ch.group.layout.Rank, &ch.wait
	switch {
	case len(w.missing) > 0:
		return &Failure{w.missing[0].rank, fmt.Errorf("%w: %s, after rank %d waited %v", err, ch.describeMissing(), self, w.age())}
	case ch.awaited() >= 0:
		return &Failure{self, fmt.Errorf("%w, while it waited for a transfer with rank %d", err, ch.awaited())}
	}
	return &Failure{self, err}
}

func (ch *channel) askWhoIsMissing() {
	ch.wait.asking = true
	if ch.roll.round == 0 || ch.roll.ticks >= freshTicks {
		ch.beginRollCall(ch.roll.round + 1)
	}
	ch.group.schedule()
}

func (ch *channel) beginRollCall(round uint64) {
	ch.roll = rollCall{round: round, news: true}
	if ch.call == nil {
		ch.roll.add(absentee{rank: ch.group.layout.Rank, finished: ch.done})
	}
	ch.group.watch()
}

func (ch *channel) onRollCall(from *member, n control) {
	r := &ch.roll
	if n.round > r.round {
		ch.beginRollCall(n.round)
	}
	if n.round < r.round {
		return
	}
	if !slices.Contains(r.answered, from) {
		r.answered = append(r.answered, from)
	}
	for _, a := range n.absent {
		if r.add(a) && !ch.group.mesh {
			r.news = true
		}
	}
}

// add reports whether a is new to the list, and has a place on it.
func (r *rollCall) add(a absentee) bool {
	at, found := slices.BinarySearchFunc(r.absent, a, func(x, y absentee) int {
		return cmp.Or(cmp.Compare(bit(x.silent), bit(y.silent)), cmp.Compare(x.finished, y.finished), x.rank-y.rank)
	})
	if found || at == maxAbsent {
		return false
	}
	r.absent = slices.Insert(r.absent[:min(len(r.absent), maxAbsent-1)], at, a)
	return true
}

// unanswered returns the neighbours that are there, and have not answered.
func (ch *channel) unanswered() (silent []*member) {
	for _, m := range ch.group.contacts {
		if m.neighbour && m.gone == nil && !slices.Contains(ch.roll.answered, m) {
			silent = append(silent, m)
		}
	}
	return silent
}

func (ch *channel) tickRollCall() {
	r := &ch.roll
	if r.round == 0 || r.ticks >= freshTicks {
		return
	}
	r.ticks++
	if r.ticks == answerTicks {
		for _, m := range ch.unanswered() {
			if r.add(absentee{rank: m.rank, silent: true}) && !ch.group.mesh {
				r.news = true
			}
		}
	}
	ch.group.watch()
	ch.group.schedule()
}

// advanceRollCall passes on what is new, and gives the outcome to a call that awaits it.
func (ch *channel) advanceRollCall() {
	g, r := ch.group, &ch.roll
	if r.news {
		r.news = false
		for _, m := range g.contacts {
			if m.neighbour {
				g.send(m, control{kind: controlRollCall, channel: ch.index, round: r.round, absent: r.absent})
			}
		}
	}
	if ch.call == nil || !ch.wait.asking || ch.wait.call != ch.done {
		return
	}
	if r.ticks < spreadTicks && (!g.mesh || r.ticks < answerTicks && len(ch.unanswered()) > 0) {
		return
	}
	w := &ch.wait
	w.asking, w.missing = false, nil
	for _, a := range r.absent {
		// A rank that has spoken for itself was only slow to answer.
		late := a.silent && slices.ContainsFunc(r.absent, func(b absentee) bool { return b.rank == a.rank && !b.silent })
		if a.finished <= ch.done && a.rank != g.layout.Rank && !late {
			w.missing = append(w.missing, a)
		}
	}
	switch {
	case w.expired != nil:
		g.Fail(ch.timeout(w.expired))
	case len(w.missing) > 0:
		w.warned = true
		g.logger.Warn("a collective is waiting: "+ch.describeMissing(), "subsys", "ep_data",
			"rank", g.layout.Rank, "ranks", g.layout.Size, "waited", w.age(), "missing", ranksOf(w.missing))
	}
}

func ranksOf(list []absentee) (ranks []int) {
	for _, a := range list {
		ranks = append(ranks, a.rank)
	}
	slices.Sort(ranks)
	return ranks
}

func (ch *channel) describeMissing() string {
	missing, more := ch.wait.missing, ""
	if len(missing) == maxAbsent {
		more = ", and perhaps others"
	}
	idle := slices.IndexFunc(missing, func(a absentee) bool { return a.silent })
	if idle < 0 {
		idle = len(missing)
	}
	var parts []string
	if idle > 0 {
		parts = append(parts, fmt.Sprintf("ranks %v have not called %v", ranksOf(missing[:idle]), ch.call.Kind))
	}
	if idle < len(missing) {
		parts = append(parts, fmt.Sprintf("ranks %v do not answer, and may be stopped", ranksOf(missing[idle:])))
	}
	return strings.Join(parts, ", and ") + more
}

// Waiting is a call that is under way.
type Waiting struct {
	Name    string
	Len     int64
	Age     time.Duration
	Peer    *engine.Peer // of its oldest transfer, or nil
	Missing []int        // as of its last roll call
	Queued  bool         // it is behind another, and has no age of its own
}

// Obstacle says what a call that has started, and has not ended, is waiting for.
func (g *Group) Obstacle(c *Call) string {
	switch ch := g.channel(c.Channel); {
	case ch.call != nil && len(ch.longWait().missing) > 0:
		return ch.describeMissing()
	case ch.call != nil && ch.awaited() >= 0:
		return fmt.Sprintf("%v waits for rank %d", ch.call.Kind, ch.awaited())
	}
	return fmt.Sprintf("%v is under way", c.Kind)
}

// Waiting lists the calls that are under way in the endpoint's groups, and those behind them
// until the list has limit entries.
func (r *Registry) Waiting(limit int) (calls []Waiting) {
	for _, g := range r.groups {
		for _, ch := range g.channels {
			if ch == nil || ch.call == nil {
				continue
			}
			w := Waiting{Name: ch.call.Kind.String(), Len: ch.call.bytes, Age: ch.longWait().age(), Missing: ranksOf(ch.wait.missing)}
			if rank := ch.awaited(); rank >= 0 {
				w.Peer = g.member(rank).peer
			}
			calls = append(calls, w)
			for c := ch.call.next; c != nil && len(calls) < limit; c = c.next {
				calls = append(calls, Waiting{Name: c.Kind.String(), Len: c.bytes, Peer: w.Peer, Queued: true})
			}
		}
	}
	return calls
}
