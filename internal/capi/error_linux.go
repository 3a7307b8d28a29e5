//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"context"
	"errors"
	"strings"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/fault"
)

// codes is in order of precedence. A rank that gives up because another was lost reports both.
var codes = []struct {
	kind error
	code C.int
}{
	{weft.ErrMismatch, C.WEFT_EMISMATCH},
	{weft.ErrAbandoned, C.WEFT_EABANDONED},
	{context.DeadlineExceeded, C.WEFT_ETIMEDOUT},
	{context.Canceled, C.WEFT_ECANCELED},
	{weft.ErrAuth, C.WEFT_EAUTH},
	{weft.ErrRefused, C.WEFT_EREFUSED},
	{weft.ErrPeerLost, C.WEFT_EPEERLOST},
	{weft.ErrTruncated, C.WEFT_ETRUNCATED},
	{weft.ErrAccess, C.WEFT_EACCESS},
	{weft.ErrClosed, C.WEFT_ECLOSED},
	{fault.Invalid, C.WEFT_EINVAL},
}

// report returns the code of err, which becomes the thread's last error.
func report(t *C.capi_thread, err error) C.int {
	if err == nil {
		return 0
	}
	return record(&t.error, err)
}

func record(last *C.struct_weft_error, err error) C.int {
	last.code, last.rank, last.extent = C.WEFT_EOTHER, -1, -1
	last.in_doubt = C.bool(errors.Is(err, weft.ErrInDoubt))
	for _, c := range codes {
		if errors.Is(err, c.kind) {
			last.code = c.code
			break
		}
	}
	if e, ok := errors.AsType[*weft.RankError](err); ok {
		last.rank = C.int(e.Rank)
	}
	if e, ok := errors.AsType[*weft.ExtentError](err); ok {
		last.extent = C.int64_t(e.Index)
	}
	C.capi_set_text(C.CString(withoutContext.Replace(err.Error())))
	return last.code
}

// A caller in C has given no context.
var withoutContext = strings.NewReplacer(context.DeadlineExceeded.Error(), "timed out", context.Canceled.Error(), "cancelled")

func invalid(format string, args ...any) error {
	return fault.Errorf(fault.Invalid, "invalid argument: "+format, args...)
}
