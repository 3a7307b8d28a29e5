package progress

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/link"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long a test waits before a wake-up counts as lost.
const patience = time.Minute

var modes = map[string]Mode{"Auto": Auto, "Manual": Manual, "Exclusive": Exclusive}

// source gives no more than link.Conn promises: as a memory link it wakes the
// group only while it is armed.
type source struct {
	handle  *Handle
	memory  bool
	fd      int
	signal  func() // wakes the group
	consume func() // undoes signal, for a descriptor
	arrived atomic.Int64
	armed   atomic.Bool

	taken, polls, flushes int64
	after                 time.Duration
	onArrival, onFlush    func()
}

func (s *source) Start(wake func()) link.Traits {
	if s.signal == nil {
		s.signal, s.fd = wake, -1
	}
	return link.Traits{Fd: s.fd, Memory: s.memory}
}

// arrive needs no lock.
func (s *source) arrive() {
	if s.arrived.Add(1); s.armed.Swap(false) || !s.memory {
		s.signal()
	}
}

func (s *source) Poll(ready bool) (moved bool) {
	if s.consume != nil && (ready || !s.memory) {
		s.consume()
	}
	s.polls++
	s.armed.Store(false)
	for ; s.taken < s.arrived.Load(); moved = true {
		s.taken++
		s.onArrival()
	}
	return moved
}

func (s *source) Arm() link.Wait {
	if s.armed.Store(true); s.taken < s.arrived.Load() {
		return link.Wait{}
	}
	return link.Wait{After: s.after}
}

func (s *source) Flush() {
	if s.flushes++; s.onFlush != nil {
		s.onFlush()
	}
}

func (*source) SetQuiet(bool) {}

// rig is a group whose lock the test holds.
type rig struct {
	*Group
	t       *testing.T
	ctx     context.Context
	sources []*source
}

func newRig(t *testing.T, mode Mode) *rig {
	g, err := New(mode)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r := &rig{Group: g, t: t, ctx: ctx}
	g.Lock()
	t.Cleanup(func() {
		cancel()
		for _, s := range r.sources {
			s.handle.Forget()
		}
		g.Unlock()
		g.Close()
	})
	return r
}

func (r *rig) watch(s *source, onArrival func()) *source {
	s.onArrival, s.after = onArrival, link.Forever
	var err error
	if s.handle, err = r.Watch(s); err != nil {
		r.t.Fatal(err)
	}
	r.sources = append(r.sources, s)
	return s
}

func (r *rig) wait(w *Waiter) {
	if err := r.Wait(r.ctx, w); err != nil {
		r.t.Errorf("a wake-up was lost: %v", err)
	}
}

// away lets go of the lock, and calls nothing, until done has a value.
func (r *rig) away(done <-chan struct{}) {
	r.Unlock()
	defer r.Lock()
	select {
	case <-done:
	case <-r.ctx.Done():
		r.t.Error("nobody made progress")
	}
}

// dawdle takes no time, or about as long as a spin, or longer than a tick.
func dawdle(i int) {
	switch {
	case i%50 == 0:
		time.Sleep(3 * tickEvery)
	case i%5 == 0:
		for start := now(); now()-start < spinFor*time.Duration(i%23)/12; {
			continue
		}
	}
}

// pingPong has each arrival race with its waiter's going to sleep.
func pingPong(t *testing.T, mode Mode, n int, newSource func(i int) *source) {
	r := newRig(t, mode)
	var w Waiter
	for i := range n {
		r.watch(newSource(i), func() { r.Wake(&w) })
	}
	turns := make(chan int)
	var sender sync.WaitGroup
	sender.Go(func() {
		for i := range turns {
			dawdle(i)
			r.sources[i*7%n].arrive()
		}
	})
	for i := 0; i < 300 && !t.Failed(); i++ {
		turns <- i
		r.wait(&w)
	}
	close(turns)
	sender.Wait()
}

func TestEveryArrivalEndsItsWait(t *testing.T) {
	for name, mode := range modes {
		t.Run(name+"/OneMemoryLink", func(t *testing.T) { pingPong(t, mode, 1, func(int) *source { return &source{memory: true} }) })
		t.Run(name+"/MoreThanCanBeHot", func(t *testing.T) {
			pingPong(t, mode, 2*maxHot+1, func(i int) *source { return &source{memory: i%8 != 0} })
		})
	}
}

func TestTheRoleOfPollerIsHandedOn(t *testing.T) {
	for _, mode := range []Mode{Auto, Manual} {
		r := newRig(t, mode)
		var all sync.WaitGroup
		for id := range 8 {
			w := new(Waiter)
			s := r.watch(&source{memory: id%4 != 0}, func() { r.Wake(w) })
			all.Go(func() {
				for i := range 40 * (id + 1) { // so that some leave for good while others wait
					all.Go(func() { dawdle(i + id); s.arrive() })
					r.Lock()
					r.wait(w)
					r.Unlock()
				}
			})
		}
		r.Unlock()
		all.Wait()
		r.Lock()
	}
}

func TestTheKeeperPollsWhenNobodyCalls(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mode)
			if mode != Auto {
				r.Entrust(1)
			}
			arrived := make(chan struct{}, 1)
			s := r.watch(&source{memory: true}, func() { arrived <- struct{}{} })
			for i := range 60 {
				if i%2 == 0 {
					s.handle.Wrote() // which leaves it hot, and so unarmed
				}
				s.arrive()
				r.away(arrived)
			}
		})
	}
}

func TestAManualGroupReadsMailAndLeavesItsSourcesAlone(t *testing.T) {
	r := newRig(t, Manual)
	s := r.watch(&source{memory: true}, func() {})
	s.arrive()
	read := make(chan struct{})
	r.Post(func() { close(read) })
	if r.away(read); s.polls != 0 {
		t.Errorf("it was polled %d times", s.polls)
	}
	if !r.Progress() || s.taken != 1 {
		t.Error("Progress did not take the arrival")
	}
}

func TestAHeldBackWriteLeavesWithNoFurtherCall(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mode)
			s := r.watch(new(source), func() {})
			if s.handle.Wrote(); s.flushes != 1 && !r.spinning {
				t.Error("a lone write did not leave at once")
			}
			for !s.handle.dirty && r.ctx.Err() == nil {
				s.handle.flushedAt = now() + time.Hour // a burst, however slow this machine is
				s.handle.Wrote()
			}
			flushed := make(chan struct{})
			s.onFlush = sync.OnceFunc(func() { close(flushed) })
			r.away(flushed)
		})
	}
}

func TestASleeperCostsNoPolls(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mode)
			var w Waiter
			s := r.watch(&source{memory: true}, func() {})
			s.handle.Wrote()
			var look func()
			last := int64(-1)
			look = func() {
				if s.polls == last && s.armed.Load() {
					r.Wake(&w)
					return
				}
				last = s.polls
				time.AfterFunc(10*tickEvery, func() { r.Post(look) })
			}
			look()
			r.wait(&w)
		})
	}
}

func TestASourceIsPolledWhenItsTimeComes(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mode)
			var w Waiter
			r.watch(&source{memory: true}, func() {}).after = time.Hour
			s := r.watch(&source{memory: true}, func() { r.Wake(&w) })
			s.after, s.signal = 2*time.Millisecond, func() {} // only its timer tells
			for range 3 {
				time.AfterFunc(5*time.Millisecond, s.arrive)
				r.wait(&w)
			}
		})
	}
}

func TestAContextEndsAWaitUnlessItWasWoken(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mode)
			var w Waiter
			ctx, cancel := context.WithTimeout(r.ctx, 2*time.Millisecond)
			defer cancel()
			if err := r.Wait(ctx, &w); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("asleep: %v", err)
			}
			var busy *source
			busy = r.watch(&source{memory: true}, func() { r.DeferRound(task(busy.arrive)) })
			busy.arrive()
			if err := r.Wait(ctx, &w); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("beside a source that never stops: %v", err)
			}
			if r.Wake(&w); r.Wait(ctx, &w) != nil {
				t.Error("a Wake before the Wait was lost")
			}
		})
	}
}

type task func()

func (f task) Run() { f() }

func TestTasksRunInOrderAtTheEndOfARound(t *testing.T) {
	r := newRig(t, Exclusive)
	var ran []string
	note := func(name string) task { return func() { ran = append(ran, name) } }
	r.watch(&source{memory: true}, func() {
		r.Defer(task(func() {
			r.DeferRound(note("next round"))
			r.Defer(note("nested"))
			r.RunTasks()
		}))
		r.Defer(note("second"))
		note("arrival")()
	}).arrive()
	r.Progress()
	note("returned")()
	r.Progress()
	if want := []string{"arrival", "second", "nested", "returned", "next round"}; !slices.Equal(ran, want) {
		t.Errorf("got %q", ran)
	}
}

func TestAForgottenSourceIsNeverCalled(t *testing.T) {
	r := newRig(t, Manual)
	s := r.watch(new(source), func() {})
	s.after = time.Nanosecond
	r.Progress()
	for range 100 {
		s.handle.Wrote()
	}
	s.arrive()
	s.handle.Forget()
	r.sources, s.polls, s.flushes = nil, 0, 0
	if r.Refresh(); s.polls+s.flushes != 0 {
		t.Errorf("%d polls and %d flushes", s.polls, s.flushes)
	}
}

func TestMailIsEitherRunOrRefused(t *testing.T) {
	for _, mode := range modes {
		g, err := New(mode)
		if err != nil {
			t.Fatal(err)
		}
		var accepted, ran atomic.Int64
		var posters sync.WaitGroup
		for range 4 {
			posters.Go(func() {
				for i := 0; i < 1000 && g.Post(func() { ran.Add(1) }); i++ {
					accepted.Add(1)
				}
			})
		}
		g.Post(func() { ran.Add(1) })
		g.Close()
		if posters.Wait(); ran.Load() != accepted.Load()+1 || g.Post(func() {}) {
			t.Errorf("%d of %d ran", ran.Load(), accepted.Load()+1)
		}
	}
}

// drowse makes the group's waits count as long ones.
func (r *rig) drowse() { r.skips = hoggedSkips }

// ending is a context that has ended, and calls asked as it says so.
type ending struct {
	context.Context
	asked func()
}

func (e ending) Err() error {
	e.asked()
	return context.Canceled
}

func TestAWakeAsTheWaitIsLeftStillCounts(t *testing.T) {
	r := newRig(t, Manual)
	r.drowse()
	var w Waiter
	ctx := ending{r.ctx, func() { r.Post(func() { r.Wake(&w) }) }}
	if err := r.Wait(ctx, &w); err != nil || w.done {
		t.Errorf("it ended with %v; its Wake is kept for the next: %v", err, w.done)
	}
}

func TestADrowsyCallerLeavesNothingUnwatched(t *testing.T) {
	for _, memory := range []bool{true, false} {
		r := newRig(t, Auto)
		var w Waiter
		arrived := make(chan struct{}, 1)
		own := r.watch(&source{memory: memory}, func() { r.Wake(&w) })
		other := r.watch(&source{memory: memory}, func() { arrived <- struct{}{} })
		for i := 0; i < 200 && !t.Failed(); i++ {
			r.drowse()
			go func() { own.arrive(); dawdle(i); other.arrive() }()
			r.wait(&w)
			if i%2 == 0 {
				other.handle.Wrote()
			}
			r.away(arrived)
		}
	}
}

func TestATickThatFindsTheLockHeldComesAgain(t *testing.T) {
	r := newRig(t, Auto)
	arrived := make(chan struct{}, 1)
	s := r.watch(&source{memory: true}, func() { arrived <- struct{}{} })
	for i := 0; i < 10 && !t.Failed(); i++ {
		for start := now(); now()-start < time.Duration(i)*tickEvery/2; time.Sleep(tickEvery / 4) {
			r.countdown = 0
			r.round()
		}
		s.handle.Wrote()
		s.arrive()
		r.away(arrived)
	}
}

func TestAManualGroupReadsMailThatCameAsItsSpinnerLeft(t *testing.T) {
	r := newRig(t, Manual)
	read := make(chan struct{})
	r.spinning = true // and it lets go of the lock, never to poll again
	r.Post(func() { close(read) })
	r.away(read)
}
