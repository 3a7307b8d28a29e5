//go:build amd64 || arm64

package rdma

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Status is how a request ended: 0 is success.
type Status uint32

// Unanswered is the Status of a request that the adapter has given up sending.
const Unanswered Status = 12

func (s Status) Error() string { return wcStatusStr.text(uintptr(s)) }

// Batch is the most requests that one call posts, and completions that one yields.
const Batch = 32

// Events is a completion channel.
type Events struct {
	channel *ibvCompChannel
	call    fastCall
	cq, _   uintptr // what ibv_get_cq_event returns
}

// NewEvents returns a completion channel.
func (d *Device) NewEvents() (*Events, error) {
	handle, err := createCompChannel.make(addressOf(d.context))
	if err != nil {
		return nil, err
	}
	e := &Events{channel: at[ibvCompChannel](handle)}
	if err := unix.SetNonblock(e.Fd(), true); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Fd is readable from when an armed queue gains a completion until Take.
func (e *Events) Fd() int { return int(e.channel.fd) }

// Take takes one event, and disarms the one of queues that raised it. It reports
// whether there was any.
func (e *Events) Take(queues ...*CQ) bool {
	cq := addressOf(&e.cq)
	if e.call.do(getCQEvent.address, addressOf(e.channel), cq, cq+unsafe.Sizeof(cq)) != 0 {
		return false
	}
	e.call.do(ackCQEvents.address, e.cq, 1, 0)
	for _, q := range queues {
		if q != nil && q.handle == e.cq {
			q.armed = false
		}
	}
	return true
}

// Close frees a channel whose queues are closed.
func (e *Events) Close() { destroyCompChannel.free(addressOf(e.channel)) }

// CQ is a completion queue. It serves one goroutine at a time.
type CQ struct {
	call    fastCall
	context *ibvContext
	handle  uintptr
	armed   bool
	taken   [Batch]Completion
}

// NewCQ returns a queue with room for n completions. events may be nil.
func (d *Device) NewCQ(n int, events *Events) (*CQ, error) {
	var channel uintptr
	if events != nil {
		channel = addressOf(events.channel)
	}
	handle, err := createCQ.make(addressOf(d.context), uintptr(n), 0, channel, 0)
	if err != nil {
		return nil, err
	}
	return &CQ{context: d.context, handle: handle}, nil
}

// Poll returns up to Batch completions, which are valid until the next Poll. A
// queue that is broken yields a failure with every bit of its ID set.
func (q *CQ) Poll() []Completion {
	n := q.call.do(q.context.pollCQ, q.handle, Batch, addressOf(&q.taken))
	if n < 0 {
		const generalError = 21
		q.taken[0], n = Completion{ID: Nobody, Status: generalError}, 1
	}
	return q.taken[:n]
}

// Nobody is the ID of a completion that belongs to no request.
const Nobody = 1<<64 - 1

// Arm asks for an event at the next completion. One that is already in the queue
// raises none, so if Arm reports that it had to ask, the caller polls once more.
func (q *CQ) Arm() (asked bool) {
	if q.armed {
		return false
	}
	q.armed = q.call.do(q.context.reqNotifyCQ, q.handle, 0, 0) == 0
	return true
}

// Close frees a queue whose queue pair is closed.
func (q *CQ) Close() { destroyCQ.free(q.handle) }

// SRQ is a receive queue that queue pairs share. It is safe from any goroutine.
type SRQ struct {
	context *ibvContext
	handle  uintptr
}

// NewSRQ returns a queue with room for n receives.
func (d *Device) NewSRQ(n int) (*SRQ, error) {
	attr := ibvSRQInitAttr{maxWR: uint32(n), maxSGE: 1}
	handle, err := createSRQ.make(d.pd, uintptr(unsafe.Pointer(&attr)))
	if err != nil {
		return nil, err
	}
	return &SRQ{d.context, handle}, nil
}

// Close frees a queue whose queue pairs are closed.
func (q *SRQ) Close() { destroySRQ.free(q.handle) }

// Receives gathers receives, to post them in one call.
type Receives struct {
	call             fastCall
	function, target uintptr
	n                int
	refused          uintptr
	requests         [Batch]ibvRecvWR
	spans            [Batch]Span
}

// Receives returns a new way to post to q, for one goroutine at a time.
//
//go:noinline
func (q *SRQ) Receives() *Receives {
	return &Receives{function: q.context.postSRQRecv, target: q.handle}
}

// Len returns how many receives wait for Post.
func (r *Receives) Len() int { return r.n }

// Add adds a receive to fewer than Batch.
func (r *Receives) Add(id uint64, into Span) {
	r.spans[r.n] = into
	r.requests[r.n] = ibvRecvWR{id: uintptr(id), spans: addressOf(&r.spans[r.n]), count: 1}
	if r.n > 0 {
		r.requests[r.n-1].next = addressOf(&r.requests[r.n])
	}
	r.n++
}

// Post posts what was added.
func (r *Receives) Post() error {
	if r.n == 0 {
		return nil
	}
	r.n = 0
	return posted("receive", r.call.do(r.function, r.target, addressOf(&r.requests), addressOf(&r.refused)))
}

func posted(what string, code int32) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("posting a %s: %w", what, unix.Errno(max(code, -code)))
}

// QP is a queue pair. It gathers up to Batch requests, to post them in one call,
// and serves one goroutine at a time.
type QP struct {
	Inline int // the most that a request with that flag carries

	call     fastCall
	context  *ibvContext
	qp       *ibvQP
	n        int
	refused  uintptr
	requests [Batch]ibvSendWR
	spans    [Batch]Span
}

// Receives returns the way to post to the queue pair's own receive queue.
//
//go:noinline
func (q *QP) Receives() *Receives {
	return &Receives{function: q.context.postRecv, target: addressOf(q.qp)}
}

// Len returns how many requests wait for Post.
func (q *QP) Len() int { return q.n }

func (q *QP) add(id uint64, opcode uint32, flags Flags, local Span) *ibvSendWR {
	r := &q.requests[q.n]
	r.id, r.next, r.count, r.opcode, r.flags, r.invalidate = uintptr(id), 0, 0, opcode, flags, 0
	if local.Len > 0 { // to an adapter, a span of no bytes may mean 2 GiB
		q.spans[q.n] = local
		r.spans, r.count = addressOf(&q.spans[q.n]), 1
	}
	if q.n > 0 {
		q.requests[q.n-1].next = addressOf(r)
	}
	q.n++
	return r
}

// Send adds a message.
func (q *QP) Send(id uint64, from Span, flags Flags) { q.add(id, opSend, flags, from) }

// SendTo adds a datagram.
func (q *QP) SendTo(id uint64, from Span, to *Route, flags Flags) {
	r := q.add(id, opSend, flags, from)
	r.remote, r.key, r.qkey = to.handle, to.qp, datagramKey
}

// Read adds a read of the peer's memory.
func (q *QP) Read(id uint64, into Span, address uint64, key uint32, flags Flags) {
	r := q.add(id, opRead, flags, into)
	r.remote, r.key = uintptr(address), key
}

// Write adds a write to the peer's memory. One of no bytes needs no key.
func (q *QP) Write(id uint64, from Span, address uint64, key uint32, flags Flags) {
	r := q.add(id, opWrite, flags, from)
	r.remote, r.key = uintptr(address), key
}

// Bind adds a request that gives w a new key, and opens n bytes of m with it.
func (q *QP) Bind(w *Window, m *Memory, address uintptr, n int64, access Access) {
	at[ibvMW](w.handle).rkey = w.Key // the driver names the window by its present key
	w.Key = w.Key&^0xff | (w.Key+1)&0xff
	r := q.add(0, opBind, 0, Span{})
	r.window, r.windowKey, r.mr, r.address, r.length, r.access = w.handle, w.Key, m.handle, address, uintptr(n), access
}

// Unbind adds a request that shuts w.
func (q *QP) Unbind(w *Window) { q.add(0, opInvalidate, 0, Span{}).invalidate = w.Key }

// Signal makes the request that was added last Signaled.
func (q *QP) Signal() { q.requests[q.n-1].flags |= Signaled }

// Post posts what was added. After an error some of it may be under way.
func (q *QP) Post() error {
	if q.n == 0 {
		return nil
	}
	q.n = 0
	return posted("request", q.call.do(q.context.postSend, addressOf(q.qp), addressOf(&q.requests), addressOf(&q.refused)))
}

// Halt fails the queue pair: it stops serving the peer, and flushes its requests.
// It alone may overlap with other calls.
func (q *QP) Halt() { q.modify(&ibvQPAttr{state: stateError}, attrState) }

// Hasten makes a peer that found no receive posted try again after 0.08 ms.
// rdma_cm's choice is 655 ms. iWARP has no such retry, and refuses.
func (q *QP) Hasten() { q.modify(&ibvQPAttr{minRNRTimer: 6}, attrMinRNRTimer) }

func (q *QP) modify(attr *ibvQPAttr, mask uintptr) {
	_, _ = modifyQP.call(addressOf(q.qp), uintptr(unsafe.Pointer(attr)), mask)
}

// Route leads datagrams to one queue pair.
type Route struct {
	handle uintptr
	qp     uint32
}

// Header is the room that precedes a datagram in its receive's buffer.
const Header = 40

// Close frees the Route.
func (r *Route) Close() { destroyAH.free(r.handle) }
