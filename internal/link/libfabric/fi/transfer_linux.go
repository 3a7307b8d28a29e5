//go:build amd64 || arm64

package fi

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// ErrBusy says that the provider has no room now.
var ErrBusy = errors.New("the provider is busy")

// queue is the state of the data path, which allocates nothing.
type queue struct {
	recv, send     method
	posted, wanted int
	args           [8]uintptr
	entries        [16]entry
	arrivals       [16]Arrival
}

// Arrival is a packet of Len bytes. Its Buffer is the caller's, until Release.
type Arrival struct {
	*Buffer
	Len int
}

// invoke calls a method that returns a count, with no pointer into Go's memory but
// the Endpoint's own.
func (q *queue) invoke(o *object, m method, args ...uintptr) int {
	q.args[0] = o.address()
	n := copy(q.args[1:], args)
	result, _, _ := purego.SyscallN(o.function(m), q.args[:1+n]...)
	return int(result)
}

func failure(m method, result int) error {
	if Errno(-result) == errAgain {
		return ErrBusy
	}
	return fmt.Errorf("%s: %w", m.name, Errno(-result))
}

// Send sends the first n bytes of b, which it takes back whatever happens. If it
// returns no error, a later Poll tells b.Done of the end. It never injects: on ucx
// that waits for the peer, which may be asleep or dead.
func (e *Endpoint) Send(b *Buffer, n int, to Address) error {
	length, context := uintptr(e.prefix+n), uintptr(unsafe.Pointer(b.context))
	if !e.enterPeer(n) {
		e.Release(b)
		return ErrBusy
	}
	defer e.leavePeer()
	var result int
	if e.Offer.tagged {
		result = e.invoke(e.ep, e.send, b.start, length, b.descriptor, uintptr(to), 0, context)
	} else {
		result = e.invoke(e.ep, e.send, b.start, length, b.descriptor, uintptr(to), context)
	}
	if result < 0 {
		e.Release(b)
		return failure(e.send, result)
	}
	b.state, b.call = sending, e.send.name
	return nil
}

func (e *Endpoint) sent(b *Buffer, err error) {
	done := b.Done
	if b == e.reading {
		e.reading = nil
	}
	e.Release(b)
	if done != nil {
		done.Sent(err)
	}
}

// Widen keeps n more receives posted, as far as the provider has room.
func (e *Endpoint) Widen(n int) {
	e.wanted = int(min(uint64(e.wanted+n), max(e.Offer.info.rx.size, 1)))
}

// post tops the receives up. It fails only if none is left.
func (e *Endpoint) post() error {
	for e.posted < e.wanted {
		err := e.postOne()
		if errors.Is(err, ErrBusy) || err != nil && e.posted > 0 {
			break
		}
		if err != nil {
			return err
		}
		e.posted++
	}
	return nil
}

func (e *Endpoint) postOne() error {
	b, err := e.Take()
	if err != nil {
		return err
	}
	length, context := uintptr(e.prefix+e.PacketSize), uintptr(unsafe.Pointer(b.context))
	var result int
	if e.Offer.tagged {
		result = e.invoke(e.ep, e.recv, b.start, length, b.descriptor, anyAddress, 0, 0, context)
	} else {
		result = e.invoke(e.ep, e.recv, b.start, length, b.descriptor, anyAddress, context)
	}
	if result < 0 {
		e.Release(b)
		return failure(e.recv, result)
	}
	b.state = posted
	return nil
}

// Poll drives the provider. It returns a batch of packets, in any order and valid
// until the next Poll, and whether anything ended. An error is the endpoint's end.
func (e *Endpoint) Poll() (arrivals []Arrival, moved bool, err error) {
	if err := e.post(); err != nil {
		return nil, false, err
	}
	if !e.enterOwn() {
		return nil, false, nil
	}
	n := e.invoke(e.cq, fiCQRead, uintptr(unsafe.Pointer(&e.entries)), uintptr(len(e.entries)))
	e.leaveOwn(n)
	switch {
	case n == 0 || Errno(-n) == errAgain:
		return nil, false, nil
	case Errno(-n) == errAvailable:
		e.readError()
		return nil, true, nil
	case n < 0:
		return nil, false, failure(fiCQRead, n)
	}
	arrivals = e.arrivals[:0]
	for i := range e.entries[:n] {
		c := &e.entries[i]
		if b := e.buffers[c.context.index]; b.state == sending {
			e.sent(b, nil)
		} else {
			e.posted--
			b.state = held
			e.tookLong(c.length)
			arrivals = append(arrivals, Arrival{b, min(max(int(c.length)-e.prefix, 0), e.PacketSize)})
		}
	}
	return arrivals, true, nil
}

// readError takes a failed operation. That of a receive names no peer, so its
// sender learns of the loss by other means.
func (e *Endpoint) readError() {
	var c errorEntry
	if e.cq.call(fiCQReadErr, uintptr(unsafe.Pointer(&c)), 0) != nil {
		return
	}
	if c.context == nil {
		e.failRead()
		return
	}
	if b := e.buffers[c.context.index]; b.state == sending {
		e.sent(b, fmt.Errorf("%s: %w (the provider's own code is %d)", b.call, Errno(max(c.code, -c.code)), c.providerCode))
	} else {
		e.posted--
		e.Release(b)
	}
}

// withdraw cancels the receives, which some providers would leak.
func (e *Endpoint) withdraw() {
	e.wanted = 0
	for _, b := range e.buffers {
		b.Done = nil
		if b.state == posted {
			e.invoke(e.ep, fiCancel, uintptr(unsafe.Pointer(b.context)))
		}
	}
	for moved := true; moved && e.posted > 0; {
		_, moved, _ = e.Poll()
	}
}
