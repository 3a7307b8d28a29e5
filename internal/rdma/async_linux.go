//go:build amd64 || arm64

package rdma

import (
	"fmt"
	"sync"
	"unsafe"
)

// asyncEvents is what an adapter has said outside any completion queue. The events wait in
// the kernel, and are read only when someone has a question that they answer.
type asyncEvents struct {
	sync.Mutex
	usable  bool             // reading one does not block
	silent  bool             // the adapter does not say when a queue pair has taken its last receive
	sharers map[uintptr]bool // the queue pairs of shared queues, and whether each has
	down    [256]bool        // by port
	fatal   bool
}

// readEvents needs the lock.
func (d *Device) readEvents() {
	a := &d.async
	for e := new(ibvAsyncEvent); a.usable && getAsyncEvent.do(addressOf(d.context), uintptr(unsafe.Pointer(e))) == nil; {
		switch e.kind {
		case eventDeviceFatal:
			a.fatal = true
		case eventPortActive, eventPortError:
			a.down[uint8(e.element)] = e.kind == eventPortError
		case eventLastReceive:
			if _, ours := a.sharers[e.element]; ours {
				a.sharers[e.element] = true
			}
		}
		_, _ = ackAsyncEvent.call(uintptr(unsafe.Pointer(e)))
	}
}

// Trouble says what the adapter has reported of itself or of that port, or nothing.
func (d *Device) Trouble(port int) string {
	d.async.Lock()
	defer d.async.Unlock()
	d.readEvents()
	switch {
	case d.async.fatal:
		return "the adapter has had a fatal error"
	case d.async.down[uint8(port)]:
		return fmt.Sprintf("its port %d has gone down", port)
	}
	return ""
}

// share starts or ends the watch on a queue pair that takes its receives from a shared queue.
func (d *Device) share(qp *ibvQP, start bool) {
	d.async.Lock()
	defer d.async.Unlock()
	if d.async.sharers == nil {
		d.async.sharers = make(map[uintptr]bool)
	}
	if start {
		d.async.sharers[addressOf(qp)] = false
	} else {
		delete(d.async.sharers, addressOf(qp))
	}
}

// TookLastReceive reports whether a halted queue pair will take no more from its shared
// queue, so that all that it took are in its completion queue. It holds at once on an
// adapter that never says so.
func (d *Device) TookLastReceive(q *QP) bool {
	d.async.Lock()
	defer d.async.Unlock()
	d.readEvents()
	return d.async.sharers[addressOf(q.qp)] || d.async.silent || !d.async.usable
}

// NeverTells is for a caller that has waited for TookLastReceive in vain, so that the next need not.
func (d *Device) NeverTells() {
	d.async.Lock()
	defer d.async.Unlock()
	d.async.silent = true
}
