package engine

// A server has a pool of goroutines, each in a receive from anyone. The last to have come back
// is the one that polls, and its buffer is in the cache. If the oldest receive got the next
// message, each message would cost a switch to a goroutine that sleeps. Nobody can tell in which
// order blocked calls were posted, so among receives that are all alike the youngest goes first.

// poolAfter is how many receives must have joined such a run, each after one had left it. Up to
// then they may be a program's own sequence, and keep their order.
const poolAfter = 64

// handlers is the run of alike receives at the young end of a Queue.
type handlers struct {
	from, last uint64 // the sequence numbers of its first and latest
	headSeq    uint64 // of the Queue's oldest receive, when the latest came
	turnover   int
}

func (op *Op) alike(other *Op) bool {
	return other.Unordered && other.Peer == nil && other.Tag == op.Tag && other.Ignore == op.Ignore &&
		other.Space == op.Space && op.plain() && other.plain() && len(other.Buffer.Bytes) == len(op.Buffer.Bytes)
}

// waitAmongHandlers is for a new, Unordered receive from anyone, while others wait.
func (q *Queue) waitAmongHandlers(op *Op) {
	h, head, tail := &q.handlers, q.fresh.head.item, q.fresh.tail.item
	if tail.seq > h.last || !op.alike(tail) { // another kind came in between
		h.from = op.seq
	}
	h.last = op.seq
	if head.seq != h.headSeq {
		h.headSeq, h.turnover = head.seq, min(h.turnover+1, poolAfter)
	}
	if head.seq < h.from || h.turnover < poolAfter {
		q.fresh.push(&op.place, op)
		return
	}
	q.fresh.insert(&op.place, op, q.fresh.head)
}
