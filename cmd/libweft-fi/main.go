//go:build plugin

// Libweft-fi is a provider for libfabric, named weft, that translates each call
// onto package ofi. Build it with
//
//	go build -tags plugin -buildmode=c-shared -o libweft-fi.so ./cmd/libweft-fi
//
// and name its directory in FI_PROVIDER_PATH.
//
// The C files hold libfabric's tables of functions, and the Go files do the work.
// Every pointer that Go is given is to the application's memory or to malloc's,
// and is valid for as long as libfabric's manual says.
package main

// #include "plugin.h"
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"time"
	"unsafe"

	_ "github.com/weft/weft/hmem/cuda"
	_ "github.com/weft/weft/internal/capi" // so that this library can also be libweft.so
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/ofi"
	_ "github.com/weft/weft/provider/verbs"
)

func main() {}

// object is the Go value behind a struct fid. Each kind starts with a handle.
type object interface {
	base() *handle
	close() error
	bind(other object, flags ofi.Flags) error
	control(command C.int, arg unsafe.Pointer) error
}

// handle ties an object to its C half.
type handle struct {
	fid   *C.struct_fid
	owner object
	pin   runtime.Pinner
	bypassed
}

// live holds the open objects by their fids, since the collector does not see C's pointers.
var live sync.Map

// publish gives o its C half.
func publish(o object, class C.size_t, context C.uintptr_t) *C.struct_fid {
	h, c := o.base(), C.weft_new_object(class, context)
	h.fid, h.owner = (*C.struct_fid)(unsafe.Pointer(c)), o
	h.pin.Pin(h)
	c.self = unsafe.Pointer(h)
	live.Store(h.fid, o)
	return h.fid
}

func (h *handle) retire() {
	live.Delete(h.fid)
	h.pin.Unpin()
	C.free(unsafe.Pointer(h.fid))
}

func (h *handle) base() *handle { return h }

func (*handle) bind(other object, _ ofi.Flags) error {
	return refusal("bind", ofi.EINVAL, "this object cannot be bound to a %T", other)
}

func (*handle) control(command C.int, _ unsafe.Pointer) error {
	return refusal("control", ofi.ENOSYS, "this object has no command %d", command)
}

// self returns the object that C found in a struct fid of a known class.
func self[T object](p unsafe.Pointer) T { return (*handle)(p).owner.(T) }

// lookUp returns the object that an argument names, which may be anything.
func lookUp[T any, F any](op string, fid *F) (found T, err error) {
	o, _ := live.Load((*C.struct_fid)(unsafe.Pointer(fid)))
	if found, ok := o.(T); ok {
		return found, nil
	}
	return found, refusal(op, ofi.EINVAL, "an argument is null, closed, of the wrong class, or another provider's")
}

//export weftClose
func weftClose(p unsafe.Pointer) C.int {
	o := self[object](p)
	// After any other failure the object is closed, and C could not know.
	if code := status(o.close()); code == -C.FI_EBUSY {
		return code
	}
	o.base().retire()
	return 0
}

//export weftBind
func weftBind(p unsafe.Pointer, fid *C.struct_fid, flags C.uint64_t) C.int {
	other, err := lookUp[object]("bind", fid)
	if err != nil {
		return status(err)
	}
	return status(self[object](p).bind(other, ofi.Flags(flags)))
}

//export weftControl
func weftControl(p unsafe.Pointer, command C.int, arg unsafe.Pointer) C.int {
	if arg == nil && command != C.FI_ENABLE && command != C.FI_FLUSH_WORK && command != C.FI_REFRESH {
		return status(refusal("control", ofi.EINVAL, "command %d has a null argument", command))
	}
	return status(self[object](p).control(command, arg))
}

func refusal(op string, code ofi.Errno, format string, args ...any) error {
	return &ofi.Error{Op: op, Code: code, Err: fmt.Errorf(format, args...)}
}

var logger = sync.OnceValue(func() *slog.Logger { return param.Logger(nil) })

// status returns an error as libfabric does. A number cannot say why, so the log does.
func status(err error) C.int {
	if err == nil {
		return 0
	}
	if code, bare := err.(ofi.Errno); bare { //nolint:errorlint // EAGAIN must cost nothing
		return -C.int(code)
	}
	code, level := ofi.ErrnoOf(err), slog.LevelWarn
	switch code {
	case ofi.ETIMEDOUT, ofi.ETOOSMALL:
		level = slog.LevelDebug
	case ofi.ENODATA, ofi.ENOSYS, ofi.EOPNOTSUPP, ofi.ENOPROTOOPT, ofi.ENOENT, ofi.ENOKEY: // programs probe for these
		level = slog.LevelInfo
	}
	logger().Log(context.Background(), level, "a libfabric call failed", param.ProviderKey, "weft", "why", err)
	return -C.int(code)
}

// within returns the context of a timeout in milliseconds, which is none if negative.
func within(timeout C.int) (context.Context, context.CancelFunc) {
	if timeout < 0 {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), time.Duration(timeout)*time.Millisecond)
}

// A context is any value that fits a pointer, and the memory for a result holds
// anything. Go's runtime must see neither as a pointer, so they pass as numbers.

func numberOf(p unsafe.Pointer) uint64 { return uint64(uintptr(p)) }

func contextAt(at *unsafe.Pointer) uint64 { return uint64(*(*uintptr)(unsafe.Pointer(at))) }

func setPointer(at *unsafe.Pointer, address uint64) {
	*(*uintptr)(unsafe.Pointer(at)) = uintptr(address)
}

func give[P ~*T, T any](at *P, value P) {
	*(*uintptr)(unsafe.Pointer(at)) = uintptr(unsafe.Pointer(value))
}

// putText copies as much as fits of text and its terminator, and always terminates.
func putText(buf []byte, text string) {
	if len(buf) > 0 {
		buf[copy(buf[:len(buf)-1], text)] = 0
	}
}
