//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"context"
	"fmt"
	"unsafe"
)

// store is a job.Store over a weft_store. The program's functions may need the thread that
// called weft_join, as Python's do to see Ctrl-C, so they are run there.
type store struct {
	functions *C.struct_weft_store
	rank      int
	ctx       context.Context
	errands   chan<- func()
	err       error
}

// maxValue is more than a job.Store is given.
const maxValue = 1024

func (s *store) Open() (rank, size int, name string, err error) {
	return s.rank, int(s.functions.size), "store", nil
}

func (s *store) Fence()       {} // Get waits
func (s *store) Close() error { return s.err }

func (s *store) Put(key, value string) {
	text := C.CString(value)
	defer C.free(unsafe.Pointer(text))
	s.call("put", key, func(key *C.char) C.bool { return C.capi_put(s.functions, key, text) })
}

func (s *store) Get(_ int, key string) string {
	text := (*C.char)(C.calloc(1, maxValue+1))
	defer C.free(unsafe.Pointer(text))
	s.call("get", key, func(key *C.char) C.bool { return C.capi_get(s.functions, key, text, maxValue) })
	return C.GoString(text)
}

func (s *store) call(verb, key string, function func(key *C.char) C.bool) {
	if s.err != nil {
		return
	}
	text, succeeded := C.CString(key), make(chan C.bool, 1)
	defer C.free(unsafe.Pointer(text))
	select {
	case s.errands <- func() { succeeded <- function(text) }:
		if !<-succeeded {
			s.err = fmt.Errorf("the store failed to %s %s", verb, key)
		}
	case <-s.ctx.Done():
		s.err = s.ctx.Err()
	}
}
