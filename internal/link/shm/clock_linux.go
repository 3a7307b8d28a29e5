package shm

import "time"

var epoch = time.Now()

// now reads one clock, where time.Now reads two.
func now() time.Duration { return time.Since(epoch) }
