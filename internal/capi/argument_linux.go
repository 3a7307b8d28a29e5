//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/weft/weft/hmem"
)

// Every pointer here is the program's, and is valid for as long as weft.h asks.

var errNoResult = invalid("the pointer for the result is NULL")

// needs refuses a call that has nowhere to put its result, before it has done anything.
func needs[T any](result *T) error {
	if result == nil {
		return errNoResult
	}
	return nil
}

// array returns the count elements at first, as a Go type that has their layout.
func array[T, Element any](first *Element, count C.size_t) ([]T, error) {
	switch {
	case count == 0:
		return nil, nil
	case first == nil:
		return nil, invalid("a pointer is NULL, and its length is %d", uint64(count))
	case uint64(count) > uint64(min(math.MaxInt, ^uintptr(unsafe.Pointer(first)))/unsafe.Sizeof(*first)):
		return nil, invalid("no memory has a length of %d", uint64(count))
	}
	return unsafe.Slice((*T)(unsafe.Pointer(first)), count), nil
}

// hostBytes reads *data only if there are any.
func hostBytes(data *unsafe.Pointer, size C.size_t) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	return array[byte]((*byte)(*data), size)
}

// buffer is a weft_buffer. It is the host's unless device is not empty.
type buffer struct {
	host   []byte
	device hmem.Buffer
}

func (b *buffer) onDevice() bool { return b.device.Len() > 0 }

func (b *buffer) set(from *C.struct_weft_buffer) (err error) {
	if !from.device || from.size == 0 {
		b.host, err = hostBytes(&from.data, from.size)
		return err
	}
	b.device, err = hmem.Wrap(uintptr(from.data), int64(from.size))
	b.device = b.device.On(hmem.Stream(from.stream))
	return err
}

// putText does as snprintf.
func putText(t *C.capi_thread, text string, to *C.char, size C.size_t) C.int {
	room, err := array[byte](to, size)
	if err != nil {
		return report(t, err)
	}
	if len(room) > 0 {
		room[copy(room[:len(room)-1], text)] = 0
	}
	return C.int(len(text))
}
