//go:build race

package shm

import "sync/atomic"

var raceWord atomic.Uint32

// raceSync shows the race detector, which does not watch mapped memory, that a
// frame is read after it was written. Two endpoints in one process need that.
func raceSync() { raceWord.Add(1) }
