//go:build !amd64

package mem

import "sync/atomic"

// Fence completes the loads and stores before it ahead of the atomic loads after it.
func Fence() {
	// A store that releases, then a load that acquires: the two keep their order.
	var word atomic.Uint32
	word.Store(1)
	word.Load()
}

// LoadFence completes the loads before it ahead of the atomic loads after it.
func LoadFence() { Fence() }

// Release stores v after all earlier loads and stores.
func Release(word *atomic.Uint64, v uint64) { word.Store(v) }
