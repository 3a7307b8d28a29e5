// Package progress decides who polls, how long it spins and how it sleeps.
//
// A goroutine hand-off costs more than a shared-memory round trip, so a caller
// that waits polls the links itself. Only a few busy sources are polled; the rest
// are armed, and watched through one epoll descriptor. A background goroutine,
// the keeper, polls when no caller does.
package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
)

// Mode says who makes progress, and who may call.
type Mode uint8

// The modes.
const (
	// Auto makes progress even when nobody calls.
	Auto Mode = iota
	// Manual makes progress in Progress and Wait.
	Manual
	// Exclusive is Manual for callers that never overlap. Lock costs nothing
	// until something needs the keeper: a link that batches, Entrust or Share.
	Exclusive
)

// Group is one lock and one poller. Its methods need the lock unless they say otherwise.
type Group struct {
	shared     bool // the lock is in use, and the keeper runs
	auto       bool
	spinning   bool // somebody polls in a loop
	ticking    bool
	signal     atomic.Bool  // there is mail, a timer or an event to sweep up
	swept      atomic.Bool  // somebody has polled since the keeper last asked
	contenders atomic.Int32 // goroutines that wait for the lock
	mu         sync.Mutex

	hot       []*Handle   // polled in every round
	claim     *link.Claim // of the one that last moved
	again     []*Handle   // to be polled in the next round
	dirty     []*Handle   // written to, and not flushed
	tasks     []Task
	later     []Task // they join tasks after the next poll
	rounds    uint64
	weight    int // the cost of a round, in empty polls of a memory link
	countdown int // to the next sweep, in the same unit
	interval  int
	fruitless int // the cost of the rounds since anything moved
	cooledAt  time.Duration
	sockets   int // how many of hot need a system call
	spare     []*Handle

	batching
	waiting

	poller  *poller
	timers  timerHeap
	alarm   *time.Timer
	alarmAt time.Duration

	mailMu    sync.Mutex
	mail      []func()
	spareMail []func() // the last batch's memory; under the group's lock
	closed    bool     // guarded by both locks

	ready   chan struct{} // holds a token when the keeper, or an Exclusive waiter, should look
	tick    *time.Timer
	stop    chan struct{}
	stopped sync.WaitGroup
}

// Task is work that a completion leaves for the end of the round, such as a
// triggered operation. It runs under the lock, and may post.
type Task interface{ Run() }

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// New starts a Group. The caller does not hold its lock.
func New(mode Mode) (*Group, error) {
	g := &Group{auto: mode == Auto, claim: &noClaim, interval: minInterval, ready: make(chan struct{}, 1), stop: make(chan struct{})}
	g.prompt, g.procs = promptLeaves, runtime.GOMAXPROCS(0)
	var err error
	if g.poller, err = newPoller(); err != nil {
		return nil, err
	}
	g.tick, g.alarm = time.NewTimer(time.Hour), time.AfterFunc(time.Hour, g.alert)
	g.tick.Stop()
	g.alarm.Stop()
	g.stopped.Go(func() { g.poller.watch(g.alert) })
	if mode != Exclusive {
		g.Share()
		g.Unlock()
	}
	return g, nil
}

// Lock takes the group's lock.
func (g *Group) Lock() {
	if g.shared {
		g.lock()
	}
}

func (g *Group) lock() {
	if !g.mu.TryLock() {
		g.contenders.Add(1)
		g.mu.Lock()
		g.contenders.Add(-1)
	}
}

// Unlock releases the lock.
func (g *Group) Unlock() {
	if g.shared {
		g.unlock()
	}
}

//go:noinline
func (g *Group) unlock() { g.mu.Unlock() } // apart, so that Unlock is inlined

// Share makes an Exclusive group Manual, so that other goroutines may lock it.
func (g *Group) Share() {
	if !g.shared {
		g.mu.Lock()
		g.shared = true
		g.stopped.Go(g.keep)
	}
}

// alert asks whoever polls to sweep. It needs no lock.
func (g *Group) alert() {
	g.signal.Store(true)
	g.kick()
}

func (g *Group) kick() {
	select {
	case g.ready <- struct{}{}:
	default:
	}
}

// Post has f run under the lock by the next poller, or by Close. It needs no
// lock, and returns false if the group is closed.
func (g *Group) Post(f func()) bool {
	g.mailMu.Lock()
	defer g.mailMu.Unlock()
	if g.closed {
		return false
	}
	g.mail = append(g.mail, f)
	g.alert()
	return true
}

func (g *Group) readMail() bool {
	g.mailMu.Lock()
	mail := g.mail
	g.mail, g.spareMail = g.spareMail, nil
	g.mailMu.Unlock()
	for _, f := range mail {
		f()
	}
	clear(mail)
	g.spareMail = mail[:0]
	return len(mail) > 0
}

// Defer has t run at the end of this round, or in the next.
func (g *Group) Defer(t Task) {
	g.tasks = append(g.tasks, t)
	g.attend()
}

// DeferRound has t run after the sources have been polled again, so that a long
// job done in pieces starves none of them.
func (g *Group) DeferRound(t Task) {
	g.later = append(g.later, t)
	g.attend()
}

// RunTasks runs the deferred tasks now. It must not be called from the engine.
func (g *Group) RunTasks() {
	for i := 0; i < len(g.tasks); i++ {
		t := g.tasks[i]
		g.tasks[i] = nil
		if t != nil { // or a task has called RunTasks
			t.Run()
		}
	}
	g.tasks = g.tasks[:0]
}

// Close runs the last mail and ends the group's goroutines. The caller does not
// hold the lock, and has had every source forgotten.
func (g *Group) Close() {
	g.Lock()
	g.mailMu.Lock()
	was := g.closed
	g.closed = true
	g.mailMu.Unlock()
	g.readMail()
	g.alarm.Stop()
	g.Unlock()
	if !was {
		close(g.stop)
		g.poller.close()
		g.stopped.Wait()
	}
}
