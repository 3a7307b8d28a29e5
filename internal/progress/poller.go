package progress

import (
	"sync"
	"sync/atomic"
	"time"
)

// Poller is a set of sources, and the work that is due on them. Its methods need
// the shard's lock unless they say otherwise.
type Poller struct {
	Duty Duty
	Spin Spin

	signal atomic.Bool // there is mail, a timer or an event to sweep up
	alive  atomic.Bool // somebody has polled since the progress goroutine last asked

	hot       []*Handle // polled in every round
	again     []*Handle // to be polled in the next round
	dirty     []*Handle // written to, and not flushed
	tasks     []Task
	later     []Task // they join tasks after the next poll
	rounds    uint64
	turn      int  // in hot, where pollInTurn stopped
	suspended bool // in the middle of a round, its poller has released the lock
	weight    int  // the cost of a round, in empty polls of a memory link
	countdown int  // to the next sweep, in the same unit
	interval  int
	cooledAt  time.Duration
	sockets   int // how many of hot need a system call
	spare     []*Handle

	batch  Batch
	more   bool // the writes now being made are followed by others
	corked bool // some of dirty wait for the last of those

	handoff    Handoff
	background bool // there is a progress goroutine
	ticking    bool // tick is set
	tickRounds uint64
	tick       *time.Timer
	ready      chan struct{}

	epoll   *epoll
	timers  timerHeap
	alarm   *time.Timer
	alarmAt time.Duration

	siblingsHot *atomic.Uint64 // see Join
	bit         uint64

	mailbox mailbox
	closed  bool // guarded by the mailbox's lock too
	watcher sync.WaitGroup
}

// Task is work that a completion leaves for the end of the round, such as a
// triggered operation. It runs under the lock, and may post.
type Task interface{ Run() }

// TaskFunc is a function as a Task.
type TaskFunc func()

// Run implements Task.
func (f TaskFunc) Run() { f() }

var epoch = time.Now()

// Now is the clock that the policies are given.
func Now() time.Duration { return time.Since(epoch) }

// Open readies a zero Poller. With auto, progress is due even when nobody waits.
func (p *Poller) Open(auto bool) (err error) {
	if p.epoll, err = newEpoll(); err != nil {
		return err
	}
	p.Duty, p.handoff = Duty{auto: auto}, NewHandoff()
	p.interval, p.ready = minInterval, make(chan struct{}, 1)
	p.tick, p.alarm = time.NewTimer(time.Hour), time.AfterFunc(time.Hour, p.alert)
	p.tick.Stop()
	p.alarm.Stop()
	p.watcher.Go(func() { p.epoll.watch(p.alert) })
	return nil
}

// Join makes p one of several Pollers whose callers poll for each other. They share hot, in
// which p keeps bit number index set while it has hot sources. While awaited is not 0, somebody
// may be waiting for any of them.
func (p *Poller) Join(hot *atomic.Uint64, index int, awaited *atomic.Int32) {
	p.siblingsHot, p.bit, p.Duty.anywhere = hot, 1<<index, awaited
	p.showHeat()
}

func (p *Poller) showHeat() {
	switch {
	case p.siblingsHot == nil:
	case len(p.hot) > 0:
		p.siblingsHot.Or(p.bit)
	default:
		p.siblingsHot.And(^p.bit)
	}
}

// Defer has t run at the end of this round, or in the next.
func (p *Poller) Defer(t Task) {
	p.tasks = append(p.tasks, t)
	p.attend()
}

// DeferRound has t run after the sources have been polled again, so that a long
// job done in pieces starves none of them.
func (p *Poller) DeferRound(t Task) {
	p.later = append(p.later, t)
	p.attend()
}

// RunTasks runs the deferred tasks now. It must not be called from the engine.
func (p *Poller) RunTasks() {
	for i := 0; i < len(p.tasks); i++ {
		t := p.tasks[i]
		p.tasks[i] = nil
		if t != nil { // or a task has called RunTasks
			t.Run()
		}
	}
	p.tasks = p.tasks[:0]
}

// Closed reports whether Close has been called.
func (p *Poller) Closed() bool { return p.closed }

// Close runs the last mail, and refuses any more. Every source has been forgotten.
func (p *Poller) Close() {
	p.mailbox.mu.Lock()
	p.closed = true
	p.mailbox.mu.Unlock()
	p.readMail()
	p.alarm.Stop()
	p.epoll.close()
	p.watcher.Wait()
}
