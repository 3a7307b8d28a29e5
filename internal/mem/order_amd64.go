package mem

import (
	"sync/atomic"
	"unsafe"
)

// Fence completes the loads and stores before it ahead of those after it.
func Fence() {
	var word atomic.Uint32
	word.Add(1)
}

// LoadFence completes the loads before it ahead of those after it, as this
// processor always does.
func LoadFence() {}

// Release stores v after all earlier loads and stores. Every amd64 store does
// that, and the compiler keeps stores in order; Go's atomic store would add a
// locked exchange. word must lie outside the Go heap.
func Release(word *atomic.Uint64, v uint64) { *(*uint64)(unsafe.Pointer(word)) = v }
