//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// queue holds the tokens of requests that have ended. Its eventfd is readable while it has any.
type queue struct {
	closed chan struct{}

	mu     sync.Mutex
	fd     int // -1 once it is closed
	tokens []uint64
}

func (q *queue) close(*C.capi_thread) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	close(q.closed)
	fd := q.fd
	q.fd, q.tokens = -1, nil
	return os.NewSyscallError("close", unix.Close(fd))
}

func (q *queue) put(token uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.fd < 0 {
		return
	}
	if len(q.tokens) == 0 {
		_, _ = unix.Write(q.fd, binary.NativeEndian.AppendUint64(nil, 1)) // it fails only if the count overflows
	}
	q.tokens = append(q.tokens, token)
}

func (q *queue) take(into []uint64) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := copy(into, q.tokens)
	q.tokens = q.tokens[n:]
	if n > 0 && len(q.tokens) == 0 {
		_, _ = unix.Read(q.fd, make([]byte, 8)) // it fails only if the program has read it
	}
	return n
}

//export capiNewQueue
func capiNewQueue(t *C.capi_thread, result *C.weft_queue, fd *C.int) C.int {
	if err := cmp.Or(needs(result), needs(fd)); err != nil {
		return report(t, err)
	}
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		*result, *fd = publish(&queue{fd: event, closed: make(chan struct{})}), C.int(event)
	}
	return report(t, os.NewSyscallError("eventfd", err))
}

//export capiWatch
func capiWatch(t *C.capi_thread, h C.weft_queue, watched C.weft_request, token C.uint64_t) C.int {
	q, err := lookUp[*queue](h, "queue")
	r, badRequest := lookUp[request](watched, "request")
	if err := cmp.Or(err, badRequest); err != nil {
		return report(t, err)
	}
	done := r.Done()
	select {
	case <-done:
		q.put(uint64(token))
	default:
		go func() {
			select {
			case <-done:
				q.put(uint64(token))
			case <-q.closed:
			}
		}()
	}
	return 0
}

//export capiTake
func capiTake(t *C.capi_thread, h C.weft_queue, first *C.uint64_t, count C.size_t) C.int {
	q, err := lookUp[*queue](h, "queue")
	tokens, badTokens := array[uint64](first, count)
	if err := cmp.Or(err, badTokens); err != nil {
		return report(t, err)
	}
	return C.int(q.take(tokens))
}
