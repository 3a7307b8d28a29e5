//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"math"
	"sync"
	"unsafe"
)

// failures keeps the reasons for a queue's latest error entries. An entry's
// prov_errno is its number here, since many programs leave its err_data unset.
type failures struct {
	lends bool // the application is too old to bring a buffer for err_data

	mu         sync.Mutex
	latest     [64]failure
	count      C.int
	data, text unsafe.Pointer // each lasts until it is next used
}

type failure struct {
	number C.int
	err    error
}

type hasFailures interface {
	object
	failed() *failures
}

func (cq *completionQueue) failed() *failures { return &cq.failures }
func (eq *eventQueue) failed() *failures      { return &eq.failures }

func (f *failures) keep(err error) C.int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count = f.count%math.MaxInt32 + 1
	f.latest[int(f.count)%len(f.latest)] = failure{f.count, err}
	return f.count
}

// lend returns one of the two buffers, under the lock.
func lend(buffer *unsafe.Pointer) unsafe.Pointer {
	if *buffer == nil {
		*buffer = C.malloc(maxErrData)
	}
	return *buffer
}

// putData fills in err_data: the application's buffer, or if it has none ours.
func (f *failures) putData(data []byte, at *unsafe.Pointer, size *C.size_t) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lends && len(data) == 0 { // so old a structure ends before the size
		setPointer(at, 0)
		return
	}
	if f.lends || *size == 0 || contextAt(at) == 0 {
		setPointer(at, 0)
		*size = maxErrData
		if len(data) > 0 {
			*at = lend(&f.data)
		}
	}
	if len(data) == 0 {
		*size = 0
		return
	}
	*size = C.size_t(copy(bytesAt(*at, min(*size, maxErrData)), data))
}

// freeUnless frees the buffers if their queue has closed.
func (f *failures) freeUnless(err error) error {
	if err == nil {
		C.free(f.data)
		C.free(f.text)
	}
	return err
}

//export weftErrorText
func weftErrorText(p unsafe.Pointer, number C.int, buf unsafe.Pointer, size C.size_t) *C.char {
	f := self[hasFailures](p).failed()
	f.mu.Lock()
	defer f.mu.Unlock()
	text := "not one of the queue's latest failures"
	if kept := f.latest[uint(number)%uint(len(f.latest))]; kept.number == number && kept.err != nil {
		text = kept.err.Error()
	}
	if buf == nil || size == 0 {
		buf, size = lend(&f.text), maxErrData
	}
	putText(bytesAt(buf, size), text)
	return (*C.char)(buf)
}
