package shm

import "time"

var epoch = time.Now()

// now reads one clock, where time.Now reads two.
func now() time.Duration { return time.Since(epoch) }

// gauge measures the time that a byte takes.
type gauge struct {
	bytes int
	spent time.Duration
	cost  float64 // 0 until the first sample
}

// add counts n bytes towards a sample of at least size bytes.
func (g *gauge) add(n int, spent time.Duration, size int) {
	g.bytes, g.spent = g.bytes+n, g.spent+spent
	if g.bytes < size {
		return
	}
	// A slow sample is often a preemption or a page fault; a fast one is never luck.
	if sample := float64(g.spent) / float64(g.bytes); g.cost == 0 || sample < g.cost {
		g.cost = sample
	} else {
		g.cost += (min(sample, 2*g.cost) - g.cost) / 4
	}
	g.bytes, g.spent = 0, 0
}
