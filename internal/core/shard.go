package core

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// Mode says who makes progress, and who may call.
type Mode uint8

// The modes.
const (
	// Auto makes progress even when nobody calls.
	Auto Mode = iota
	// Manual makes progress while a caller polls or waits.
	Manual
	// Exclusive is Manual for callers that never overlap. Locking then costs nothing,
	// until something needs the progress goroutine, such as a link that batches.
	Exclusive
)

// shard is one lock, and the poller of all that the lock guards. Its methods need
// the lock unless they say otherwise.
type shard struct {
	shared     bool         // the lock is in use, and the progress goroutine runs
	contenders atomic.Int32 // the goroutines that wait for the lock
	mu         sync.Mutex
	progress.Poller
	siblings

	releasable bool // the holder of the lock is in a round in which it may release it

	gather    progress.Gather
	gathering bool // a caller has yielded, and will then flush and poll
	joined    int  // the callers that have left their flush to another

	procs   int // GOMAXPROCS, when a spin last failed
	stop    chan struct{}
	stopped sync.WaitGroup

	bypass atomic.Pointer[Bypass]
}

// newShard returns a shard that is not locked.
func newShard(mode Mode) (*shard, error) {
	s := &shard{procs: runtime.GOMAXPROCS(0), stop: make(chan struct{})}
	if err := s.Open(mode == Auto); err != nil {
		return nil, err
	}
	if mode != Exclusive {
		s.share()
		s.Unlock()
	}
	return s, nil
}

// Lock takes the lock.
func (s *shard) Lock() {
	if s.shared {
		s.lock()
	}
}

func (s *shard) lock() {
	if !s.mu.TryLock() {
		s.contend()
	}
}

// contend waits for the lock, or takes it from the plug-in's C code.
func (s *shard) contend() {
	if s.bypass.Load().recall() {
		return
	}
	s.contenders.Add(1)
	if !s.bypass.Load().recall() { // which may have got the lock before that count
		s.mu.Lock()
	}
	s.contenders.Add(-1)
}

// Unlock releases the lock.
func (s *shard) Unlock() {
	if s.shared {
		s.unlock()
	}
}

// unlock is apart, so that Unlock is inlined.
func (s *shard) unlock() {
	s.mu.Unlock()
	if s.parcels.Load() != nil {
		s.collectParcels()
	}
}

// share makes an Exclusive shard Manual, so that other goroutines may lock it.
func (s *shard) share() {
	if !s.shared {
		s.mu.Lock()
		s.shared = true
		s.SetBackground()
		s.stopped.Go(s.background)
	}
}

// watch starts a source, and begins to poll it.
func (s *shard) watch(source progress.Source) (*progress.Handle, error) {
	h, err := s.Poller.Watch(source)
	if err == nil && h.Batches() {
		s.share()
	} else if b := s.bypass.Load(); b != nil {
		b.local.Store(true)
	}
	return h, err
}

// Watch implements engine.Driver.
func (s *shard) Watch(session *engine.Session) (engine.Watcher, error) { return s.watch(session) }

// MayRelease implements engine.Releaser.
func (s *shard) MayRelease() bool { return s.releasable }

// Release implements engine.Releaser.
func (s *shard) Release() {
	s.releasable = false
	s.Suspend(true)
	s.unlock()
}

// Retake implements engine.Releaser.
func (s *shard) Retake() {
	s.lock()
	s.Suspend(false)
	s.releasable = true
}

// arm is Arm for a caller that lets the lock be released meanwhile, since Arm may find work.
func (s *shard) arm() bool {
	s.releasable = true
	armed := s.Arm()
	s.releasable = false
	return armed
}

// round is RoundFor for such a caller.
func (s *shard) round(w *progress.Waiter) bool {
	s.releasable = true
	moved := s.RoundFor(w)
	s.releasable = false
	return moved
}

// addExternal changes the number of those who wait outside Weft.
func (s *shard) addExternal(delta int) {
	s.share()
	s.AddExternal(delta)
}

// close runs the last mail, and ends the shard's goroutines. The caller does not
// hold the lock, and has had every source forgotten.
func (s *shard) close() {
	s.Lock()
	s.Close()
	s.Unlock()
	close(s.stop)
	s.stopped.Wait()
}
