package mem

// Between cores that share no cache, a line that the reader has read takes so long
// to win back that stores which go round the caches are several times faster.
// Where they share one, those are the slower. So the writer times some of its
// copies, and now and then tries the other kind.
const (
	minNonTemporal    = 2 << 10 // a shorter copy is not worth a fence
	timeEvery         = 128 << 10
	trialEvery        = 8 << 20
	trialSize         = 8 << 10
	nonTemporalMargin = 1.3  // they also make the reader wait for memory
	slowCopy          = 0.25 // ns a byte, which no copy takes through a shared cache
)

// Copier fills memory that another process reads.
type Copier struct {
	kinds   [2]Gauge
	kind    int
	untimed int // bytes
	untried int
}

// The kinds of copy.
const (
	cached = iota
	nonTemporal
)

// NonTemporal reports whether Fill now uses non-temporal stores.
func (c *Copier) NonTemporal() bool { return c.kind == nonTemporal }

// SetNonTemporal chooses the kind of copy until Fill next times one.
func (c *Copier) SetNonTemporal(on bool) {
	c.kind = cached
	if on {
		c.kind = nonTemporal
	}
}

// Fill copies src to dst, which is shared and as long.
func (c *Copier) Fill(dst, src []byte) {
	if len(src) < minNonTemporal || !CanCopyNonTemporal {
		copy(dst, src)
		return
	}
	c.untimed += len(src)
	if c.untimed < timeEvery {
		copyBy(c.kind, dst, src)
		return
	}
	c.untried, c.untimed = c.untried+c.untimed, 0
	kind, n := c.kind, len(src)
	if c.untried >= trialEvery || c.kinds[1-kind].Cost == 0 {
		kind, n, c.untried = 1-kind, min(n, trialSize), 0
	}
	start := now()
	copyBy(kind, dst[:n], src[:n])
	Fence() // or the stores would be timed only as far as the core's queue
	c.kinds[kind].Add(n, now()-start, 0)
	copyBy(c.kind, dst[n:], src[n:])
	c.kind = cached
	if cost := c.kinds[nonTemporal].Cost; cost != 0 && max(cost*nonTemporalMargin, slowCopy) < c.kinds[cached].Cost {
		c.kind = nonTemporal
	}
}

func copyBy(kind int, dst, src []byte) {
	if kind == nonTemporal {
		CopyNonTemporal(dst, src)
	} else {
		copy(dst, src)
	}
}
