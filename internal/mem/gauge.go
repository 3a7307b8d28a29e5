package mem

import "time"

var epoch = time.Now()

// now reads one clock, where time.Now reads two.
func now() time.Duration { return time.Since(epoch) }

// Gauge measures the time that a byte takes.
type Gauge struct {
	bytes int
	spent time.Duration
	Cost  float64 // 0 until the first sample
}

// Add counts n bytes towards a sample of at least size bytes.
func (g *Gauge) Add(n int, spent time.Duration, size int) {
	g.bytes, g.spent = g.bytes+n, g.spent+spent
	if g.bytes < size {
		return
	}
	// A slow sample is often a preemption or a page fault; a fast one is never luck.
	if sample := float64(g.spent) / float64(g.bytes); g.Cost == 0 || sample < g.Cost {
		g.Cost = sample
	} else {
		g.Cost += (min(sample, 2*g.Cost) - g.Cost) / 4
	}
	g.bytes, g.spent = 0, 0
}
