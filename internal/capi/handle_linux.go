//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/fault"
)

// A handle is an index into a table, under a serial number. A slot is used again under the
// next number, so a stale handle never names another object. Looking one up takes no lock.
type handle = C.uint64_t

const indexBits = 26

// object is what a handle names.
type object interface {
	close(*C.capi_thread) error
}

type entry struct {
	handle handle
	object object
}

var handles struct {
	sync.Mutex
	slots  atomic.Pointer[[]atomic.Pointer[entry]]
	used   int      // the slots that have ever held an object
	unused []handle // the last handle of each slot that is free, oldest first
}

func publish(o object) handle {
	handles.Lock()
	defer handles.Unlock()
	var h handle
	if len(handles.unused) > 0 {
		h, handles.unused = handles.unused[0], handles.unused[1:]
	} else {
		if handles.used == len(slots()) {
			growSlots()
		}
		h = handle(handles.used)
		handles.used++
	}
	h += 1 << indexBits
	slots()[indexOf(h)].Store(&entry{h, o})
	return h
}

func slots() []atomic.Pointer[entry] {
	if all := handles.slots.Load(); all != nil {
		return *all
	}
	return nil
}

func growSlots() {
	old := slots()
	if len(old) == 1<<indexBits {
		panic("weft: 67 million handles are open: each request, too, needs weft_close")
	}
	all := make([]atomic.Pointer[entry], max(2*len(old), 64))
	for i := range old {
		all[i].Store(old[i].Load())
	}
	handles.slots.Store(&all)
}

func indexOf(h handle) int { return int(h % (1 << indexBits)) }

// retire frees a handle, and returns its object, or nil if it has none.
func retire(h handle) object {
	handles.Lock()
	defer handles.Unlock()
	o := objectOf(h)
	if o != nil {
		slots()[indexOf(h)].Store(nil)
		if h+1<<indexBits > h { // or else the slot's numbers have run out
			handles.unused = append(handles.unused, h)
		}
	}
	return o
}

func objectOf(h handle) object {
	if all := slots(); indexOf(h) < len(all) {
		if e := all[indexOf(h)].Load(); e != nil && e.handle == h {
			return e.object
		}
	}
	return nil
}

// lookUp returns the object of a handle that should name what.
func lookUp[T any](h handle, what string) (T, error) {
	o, ok := objectOf(h).(T)
	if !ok {
		return o, badHandle(h, what)
	}
	return o, nil
}

func badHandle(h handle, what string) error {
	handles.Lock()
	defer handles.Unlock()
	if h>>indexBits == 0 || indexOf(h) >= handles.used || objectOf(h) != nil {
		return invalid("%#x is not the handle of any %s", uint64(h), what)
	}
	return fault.Errorf(fault.Closed, "the %s is closed", what)
}

//export capiClose
func capiClose(t *C.capi_thread, h C.weft_handle) C.int {
	o := retire(h)
	if o == nil {
		return report(t, badHandle(h, "object"))
	}
	return report(t, o.close(t))
}
