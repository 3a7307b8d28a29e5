package hmem

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/mem"
)

// A program starts kernels and goes on, so when it names a buffer one may still be writing
// or reading it. An operation therefore puts an event in the buffer's stream, and nothing
// touches the buffer until the device has reached it. The driver's own wait would take a
// thread for each operation, so one goroutine for each device asks about all its events.

// Ready, in place of a stream, says that no work on the device touches a Span.
const Ready = ^uintptr(0)

// On returns s with operations ordered after that stream. 0 is the default stream.
func (s Span) On(stream uintptr) Span {
	s.stream = stream
	return s
}

// The goroutine asks without pause for askBusily after an event was added or reached, since
// many kernels are shorter than a sleep. Then it sleeps for an eighth of the time so far.
const (
	askBusily    = 100 * time.Microsecond
	longestPause = time.Millisecond
)

// mark is an event that an operation waits for. A nil one has been reached.
type mark struct {
	device  *device
	event   Event
	reached atomic.Bool
	err     error    // valid once it is reached
	waiters []func() // under the lock of the device's marks
}

type marks struct {
	sync.Mutex
	spare    []Event
	byStream map[uintptr][]*mark // oldest first; nil unless the goroutine runs
	movedAt  time.Time
}

// mark returns the present end of the stream of s.
func (s Span) mark() *mark {
	if s.size == 0 || s.stream == Ready {
		return nil
	}
	d := s.in.device
	all := &d.marks
	all.Lock()
	event := pop(&all.spare)
	all.Unlock()
	var err error
	if event == nil {
		event, err = d.NewEvent()
	}
	if err == nil {
		err = event.Record(s.stream)
	}
	reached := false
	if err == nil {
		reached, err = event.Reached()
	}
	all.Lock()
	defer all.Unlock()
	if reached {
		all.spare = append(all.spare, event)
		return nil
	}
	m := &mark{device: d, event: event}
	if err != nil {
		m.end(err)
		return m
	}
	if all.byStream == nil {
		all.byStream = make(map[uintptr][]*mark)
		go d.watchMarks()
	}
	all.byStream[s.stream], all.movedAt = append(all.byStream[s.stream], m), time.Now()
	return m
}

// end needs the lock of the device's marks.
func (m *mark) end(err error) {
	if all := &m.device.marks; m.event != nil {
		all.spare, all.movedAt = append(all.spare, m.event), time.Now()
	}
	m.err = err
	m.reached.Store(true)
}

func (d *device) watchMarks() {
	all := &d.marks
	oldest := make(map[uintptr]*mark)
	for {
		clear(oldest)
		all.Lock()
		for stream, waiting := range all.byStream {
			oldest[stream] = waiting[0]
		}
		if len(oldest) == 0 {
			all.byStream = nil
			all.Unlock()
			return
		}
		quiet := time.Since(all.movedAt)
		all.Unlock()
		moved := false
		for stream, m := range oldest {
			moved = m.ask(stream) || moved
		}
		if moved || quiet < askBusily {
			runtime.Gosched()
		} else {
			time.Sleep(min(quiet/8, longestPause))
		}
	}
}

// ask ends the oldest mark of a stream if the device has reached it, and reports whether it has.
func (m *mark) ask(stream uintptr) bool {
	reached, err := m.event.Reached()
	if !reached && err == nil {
		return false
	}
	all := &m.device.marks
	all.Lock()
	all.byStream[stream] = all.byStream[stream][1:]
	if len(all.byStream[stream]) == 0 {
		delete(all.byStream, stream)
	}
	m.end(err)
	waiters := m.waiters
	m.waiters = nil
	all.Unlock()
	for _, f := range waiters {
		f()
	}
	return true
}

// Queue implements mem.Queued.
func (s Span) Queue() any {
	type stream struct {
		device *device
		handle uintptr
	}
	return stream{s.in.device, s.stream}
}

// Mark implements mem.Queued.
func (s Span) Mark() mem.Ordered { return s.mark() }

// MemoryAfter implements mem.Queued.
func (s Span) MemoryAfter(m mem.Ordered) mem.Memory { return &view{Span: s, after: m.(*mark)} }

// Busy implements mem.Ordered.
func (m *mark) Busy() bool { return m != nil && !m.reached.Load() }

// WhenFree implements mem.Ordered.
func (m *mark) WhenFree(f func()) {
	if m.Busy() {
		m.device.marks.Lock()
		waits := m.Busy()
		if waits {
			m.waiters = append(m.waiters, f)
		}
		m.device.marks.Unlock()
		if waits {
			return
		}
	}
	f()
}

func (m *mark) wait(ctx context.Context) error {
	if m == nil {
		return nil
	}
	done := make(chan struct{})
	m.WhenFree(func() { close(done) })
	select {
	case <-done:
		return m.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Await returns once the device has done the work that the stream of s has been given.
func (s Span) Await(ctx context.Context) error {
	err := s.mark().wait(ctx)
	if err != nil && ctx.Err() == nil {
		return s.in.device.blame(err)
	}
	return err
}

// holds are the words of pinned memory that streams wait on. Each only counts up, so it can
// serve the next hold before the device has seen the last.
type holds struct {
	sync.Mutex
	spare []*atomic.Uint32
	count atomic.Int32
}

// any reports whether a stream is held. Pinning memory, unmapping it and loading a kernel
// may each wait for all of the device's work, and that would be waiting for the transfer
// that is to release the stream. So they are left undone meanwhile.
func (h *holds) any() bool { return h.count.Load() > 0 }

// Hold makes the work that the stream of s is given from now on wait until done is closed.
func (s Span) Hold(done <-chan struct{}) error {
	switch {
	case s.in == nil:
		return nil
	case s.stream == Ready || done == nil:
		return fmt.Errorf("%w: it needs a buffer that has a stream, and a channel", fault.Invalid)
	}
	d := s.in.device
	s.Prepare() // while kernels can still be loaded
	word, err := d.takeWord()
	if err != nil {
		return d.blame(err)
	}
	release := func() {
		word.Add(1)
		d.holds.Lock()
		defer d.holds.Unlock()
		d.holds.spare = append(d.holds.spare, word)
		d.holds.count.Add(-1)
	}
	if err := d.Hold(s.stream, uintptr(unsafe.Pointer(word)), word.Load()+1); err != nil {
		release()
		return d.blame(err)
	}
	go func() {
		<-done
		d.ShowRemoteWrites()
		release()
	}()
	return nil
}

// maxHolds bounds the holds of a device at one time.
const maxHolds = 16 << 10

func (d *device) takeWord() (*atomic.Uint32, error) {
	h := &d.holds
	h.Lock()
	defer h.Unlock()
	if h.spare == nil {
		pinned, err := d.Pin(4 * maxHolds)
		if err != nil {
			return nil, err
		}
		clear(pinned)
		for off := 0; off < len(pinned); off += 4 {
			h.spare = append(h.spare, (*atomic.Uint32)(unsafe.Pointer(&pinned[off])))
		}
		front, back := d.takeRoom(), d.takeRoom() // while they can still be pinned
		d.giveRoom(front)
		d.giveRoom(back)
	}
	if len(h.spare) == 0 {
		return nil, fmt.Errorf("%w: its streams wait for %d transfers already", fault.Invalid, maxHolds)
	}
	h.count.Add(1)
	return pop(&h.spare), nil
}
