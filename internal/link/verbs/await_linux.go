//go:build amd64 || arm64

package verbs

import "github.com/weft/weft/internal/rdma"

// A request's way through the engine and the poller takes a fifth as long as a small read on the
// wire. So for a caller that has nothing else to do, ReadNow posts the read and polls for it. A read
// that is late is left to end in its bounce buffer, and the caller asks again in the usual way.
const (
	maxAwaited = 256 // bytes
	// awaitSkips is how many reads go the usual way after one that was late.
	awaitSkips = 1024
)

// awaitPolls take about 6 µs, which is a few round trips within a data centre. Tests change it.
var awaitPolls = 400

// ReadNow implements link.Reader.
func (c *conn) ReadNow(buf, rkey []byte, off int64) bool {
	n := int64(len(buf))
	if c.skips > 0 {
		c.skips--
		return false
	}
	if n > maxAwaited || c.moves > 0 || c.err != nil || c.pool.device.IWARP || len(rkey) < rkeyHeader+4 || !c.useOriginQP(le.Uint64(rkey)) ||
		off+n > min(int64(le.Uint64(rkey[16:])), rdma.MaxWindow) {
		return false
	}
	bounce, l := c.pool.take(), c.originQP
	if bounce == nil {
		return false
	}
	into := bounce.span
	into.Len = uint32(n)
	l.qp.Read(c.next+1, into, le.Uint64(rkey[8:])+uint64(off), le.Uint32(rkey[rkeyHeader:]), rdma.Signaled)
	var done []rdma.Completion
	err := l.qp.Post()
	for i := 0; err == nil && len(done) == 0 && i < awaitPolls; i++ {
		done = l.cq.Poll()
	}
	ok := len(done) > 0 && done[0].Status == 0
	switch {
	case ok:
		copy(buf, bounce.bytes)
	case err != nil || len(done) > 0:
		c.endOriginQP()
	default:
		m := takeSpare(&c.spareMoves)
		*m = move{conn: c, stop: m.stop, bounce: bounce}
		c.track(m, n)
		c.moves++
		c.skips = awaitSkips
		return false
	}
	c.pool.give(bounce)
	return ok
}
