//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
)

// request is a transfer or a taskRequest. Its exported methods are those of weft.Request.
type request interface {
	object
	Test() (bool, error)
	Cancel() error
	Done() <-chan struct{}
	Progress() (moved, total int64)
	wait(t *C.capi_thread, timeout C.int) error
	// status is for a request that has ended.
	status(*C.struct_weft_status)
}

type transfer struct {
	*weft.Request
	source source
}

func (r *transfer) status(to *C.struct_weft_status) { r.source.describe(r.Status(), to) }

func (r *transfer) wait(t *C.capi_thread, timeout C.int) error {
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	return r.Wait(ctx)
}

func (r *transfer) close(*C.capi_thread) error {
	_ = r.Cancel() // the program has not asked for the outcome
	return nil
}

// taskRequest is a connect or a probe.
type taskRequest struct {
	*task
	found    C.struct_weft_status
	told     atomic.Bool // the program has had the status, and so any message is its to close
	timedOut atomic.Bool
}

func (r *taskRequest) Done() <-chan struct{}          { return r.ended.Done() }
func (r *taskRequest) Progress() (moved, total int64) { return 0, 0 }

func (r *taskRequest) Test() (bool, error) {
	if r.ended.Err() == nil {
		return false, nil
	}
	return true, r.Cancel()
}

func (r *taskRequest) Cancel() error {
	err := r.cancel()
	if r.timedOut.Load() && errors.Is(err, context.Canceled) {
		return fault.Errorf(context.DeadlineExceeded, "%v: %v", context.DeadlineExceeded, err)
	}
	return err
}

func (r *taskRequest) wait(t *C.capi_thread, timeout C.int) error {
	ctx, stop := limit(timeout)
	defer stop()
	if r.ended.Err() == nil && !r.await(ctx, t) && ctx.Err() != nil {
		r.timedOut.Store(true)
	}
	return r.Cancel()
}

func (r *taskRequest) status(to *C.struct_weft_status) {
	if to != nil {
		*to = r.found
		r.told.Store(true)
	}
}

func (r *taskRequest) close(t *C.capi_thread) error {
	if r.cancel() == nil && !r.told.Load() {
		if m := retire(r.found.message); m != nil {
			return m.close(t)
		}
	}
	return nil
}

//export capiTest
func capiTest(t *C.capi_thread, h C.weft_request, status *C.struct_weft_status) C.int {
	r, err := lookUp[request](h, "request")
	if err != nil {
		return report(t, err)
	}
	ended, err := r.Test()
	if !ended {
		return C.WEFT_PENDING
	}
	r.status(status)
	return report(t, err)
}

//export capiWait
func capiWait(t *C.capi_thread, h C.weft_request, timeout C.int, status *C.struct_weft_status) C.int {
	r, err := lookUp[request](h, "request")
	if err == nil {
		err = r.wait(t, timeout)
		r.status(status)
	}
	return report(t, err)
}

//export capiCancel
func capiCancel(t *C.capi_thread, h C.weft_request, status *C.struct_weft_status) C.int {
	r, err := lookUp[request](h, "request")
	if err == nil {
		err = r.Cancel()
		r.status(status)
	}
	return report(t, err)
}

//export capiProgress
func capiProgress(t *C.capi_thread, h C.weft_request, moved, total *C.int64_t) C.int {
	r, err := lookUp[request](h, "request")
	if err := cmp.Or(err, needs(moved), needs(total)); err != nil {
		return report(t, err)
	}
	some, all := r.Progress()
	*moved, *total = C.int64_t(some), C.int64_t(all)
	return 0
}

//export capiWaitAny
func capiWaitAny(t *C.capi_thread, first *C.capi_request, count C.size_t, timeout C.int, index *C.size_t) C.int {
	given, err := array[handle](first, count)
	if err := cmp.Or(err, needs(index)); err != nil {
		return report(t, err)
	}
	if !slices.ContainsFunc(given, func(h handle) bool { return h != 0 }) {
		return report(t, invalid("there is no request to wait for"))
	}
	ctx, stop := limit(timeout)
	defer stop()
	ctx, taskEnded := context.WithCancel(ctx)
	defer taskEnded()
	transfers, tasks := make([]*weft.Request, len(given)), map[int]*taskRequest{}
	for i, h := range given {
		switch r := objectOf(h).(type) {
		case *transfer:
			transfers[i] = r.Request
		case *taskRequest:
			tasks[i] = r
			defer context.AfterFunc(r.ended, taskEnded)()
		default:
			if h != 0 {
				return report(t, badHandle(h, "request"))
			}
		}
	}
	for {
		ended, err := waitAWhile(ctx, t, transfers)
		for i, r := range tasks {
			if r.ended.Err() != nil && (ended < 0 || i < ended) {
				ended = i
			}
		}
		switch {
		case ended >= 0:
			*index = C.size_t(ended)
			return 0
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return report(t, err)
		case interrupted():
			return report(t, context.Canceled)
		}
	}
}

// waitAWhile is weft.WaitAny until it is time to ask about an interrupt. All may be nil.
func waitAWhile(ctx context.Context, t *C.capi_thread, requests []*weft.Request) (int, error) {
	if t.interrupted != nil {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, core.InterruptEvery)
		defer stop()
	}
	if slices.ContainsFunc(requests, func(r *weft.Request) bool { return r != nil }) {
		return weft.WaitAny(ctx, requests...)
	}
	<-ctx.Done()
	return -1, ctx.Err()
}
