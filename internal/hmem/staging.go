package hmem

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/weft/weft/internal/mem"
)

const (
	// stagingSize trades the 10 µs that a copy takes to start and finish against
	// how long the link waits for the first piece.
	stagingSize = 1 << 20
	// maxStagings bounds the pinned memory of a device. Transfers beyond it use
	// small staging buffers of ordinary memory, whose copies do not overlap with the link.
	maxStagings      = 64
	plainStagingSize = 64 << 10
)

// device is an open Device, and what is kept for it between operations.
type device struct {
	Device
	vendor  *vendor
	ordinal int
	busID   string

	mu         sync.Mutex
	queues     []*queue
	pinned     [][]byte // not in use
	workspaces []Span   // not in use
	stagings   int      // pinned so far

	exports exports
	imports imports
	marks   marks
	kernels kernels
	slots   slots
	holds   holds
}

// staging is host memory that stands in for a run of a device's.
type staging struct {
	room  []byte
	queue *queue // held while a copy is in flight
	off   int64  // where the run starts in the Span
	n     int    // how much of room it covers
}

func (l *staging) holds(off int64) bool { return l.off <= off && off < l.off+int64(l.n) }

func (d *device) takeRoom() []byte {
	d.mu.Lock()
	room, grow := pop(&d.pinned), d.stagings < maxStagings && !d.holds.any()
	if room == nil && grow {
		d.stagings++
	}
	d.mu.Unlock()
	if room == nil && grow {
		room, _ = d.Pin(stagingSize) // a failure uses up its turn, so a host that is short is not asked for ever
	}
	if room == nil {
		room = make([]byte, plainStagingSize)
	}
	return room
}

func (d *device) giveRoom(room []byte) {
	if len(room) == stagingSize {
		d.mu.Lock()
		d.pinned = append(d.pinned, room)
		d.mu.Unlock()
	}
}

func (d *device) takeQueue() (*queue, error) {
	d.mu.Lock()
	q := pop(&d.queues)
	d.mu.Unlock()
	if q != nil {
		return q, nil
	}
	made, err := d.NewQueue()
	if err != nil {
		return nil, err
	}
	return &queue{Queue: made}, nil
}

// finish waits for q, and takes it back.
func (d *device) finish(q *queue) error {
	err := q.Wait()
	d.mu.Lock()
	d.queues = append(d.queues, q)
	d.mu.Unlock()
	return err
}

// start begins the copy between l and its bytes of v.
func (d *device) start(l *staging, v *view, way Way) (err error) {
	l.queue, err = d.takeQueue()
	if err != nil {
		return err
	}
	switch address := v.address + uintptr(l.off); {
	case v.ranges != nil:
		err = d.copyMany(l.queue, v.moves(l.queue, l.off, int64(l.n), mem.Address(l.room), way == Up), way, len(l.room) == stagingSize && !v.in.foreign)
	case way == Up:
		err = l.queue.Upload(address, l.room[:l.n])
	default:
		err = l.queue.Download(l.room[:l.n], address)
	}
	if err != nil || len(l.room) != stagingSize { // so that queues are bounded as staging buffers are
		return cmp.Or(err, d.await(l))
	}
	return nil
}

// await ends l's copy, if it has one in flight.
func (d *device) await(l *staging) error {
	q := l.queue
	if q == nil {
		return nil
	}
	l.queue = nil
	return d.finish(q)
}

func pop[T any](stack *[]T) (top T) {
	if n := len(*stack) - 1; n >= 0 {
		top, *stack = (*stack)[n], (*stack)[:n]
	}
	return top
}

// blame names the device in an error of its driver's.
func (d *device) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s device %d: %w", d.vendor.Name(), d.ordinal, err)
}
