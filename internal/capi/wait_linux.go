//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"context"
	"sync"
	"time"

	"github.com/weft/weft/internal/core"
)

// limit returns the context of a timeout.
func limit(timeout C.int) (context.Context, context.CancelFunc) {
	if timeout < 0 {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), time.Duration(timeout)*time.Millisecond)
}

// interruptibles spares a small message an allocation, which is a tenth of its time.
var interruptibles = sync.Pool{New: func() any { return new(core.Interruptible) }}

// blocking returns the context of a call that waits inside core, on the calling thread.
func blocking(t *C.capi_thread, timeout C.int) context.Context {
	if timeout < 0 && t.interrupted == nil {
		return context.Background()
	}
	ctx := interruptibles.Get().(*core.Interruptible)
	*ctx = core.Interruptible{}
	if timeout >= 0 {
		ctx.Until = time.Now().Add(time.Duration(timeout) * time.Millisecond)
	}
	if t.interrupted != nil {
		ctx.Interrupted = interrupted
	}
	return ctx
}

// recycle takes back what blocking returned.
func recycle(ctx context.Context) {
	if c, ok := ctx.(*core.Interruptible); ok {
		interruptibles.Put(c)
	}
}

func interrupted() bool { return bool(C.capi_interrupted()) }

// task is a call that runs on a goroutine, because Go has no request for it.
type task struct {
	stop  context.CancelFunc
	ended context.Context
	err   error
	// errands are functions that the call needs run on the thread that waits for it.
	errands chan func()
}

func newTask() *task { return &task{errands: make(chan func())} }

func (k *task) start(timeout C.int, run func(context.Context) error) *task {
	limited, release := limit(timeout)
	ctx, stop := context.WithCancel(limited)
	ended, end := context.WithCancel(context.Background())
	k.stop, k.ended = stop, ended
	go func() {
		defer end()
		defer release()
		defer stop()
		k.err = run(ctx)
	}()
	return k
}

// await waits until k has ended, and returns false if the thread is interrupted or ctx ends first.
func (k *task) await(ctx context.Context, t *C.capi_thread) bool {
	var ask <-chan time.Time
	if t.interrupted != nil {
		ticker := time.NewTicker(core.InterruptEvery)
		defer ticker.Stop()
		ask = ticker.C
	}
	for {
		select {
		case <-k.ended.Done():
			return true
		case <-ctx.Done():
			return false
		case errand := <-k.errands:
			errand()
		case <-ask:
			if interrupted() {
				return false
			}
		}
	}
}

func (k *task) cancel() error {
	k.stop()
	<-k.ended.Done()
	return k.err
}

// finish waits for k, and cancels it if the thread is interrupted.
func (k *task) finish(t *C.capi_thread) error {
	k.await(context.Background(), t)
	return k.cancel()
}

// closeInterruptibly calls a Close that may wait for a peer. After an interrupt it goes on alone.
func closeInterruptibly(t *C.capi_thread, closeIt func() error) error {
	k := newTask().start(C.WEFT_FOREVER, func(context.Context) error { return closeIt() })
	if !k.await(context.Background(), t) {
		return context.Canceled
	}
	return k.err
}
