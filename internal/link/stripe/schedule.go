package stripe

import "time"

// Streams differ in speed: they take different routes, and lose different packets. A piece on
// a slow one would hold up its whole transfer. So the receiver times each stream, and asks for
// the next piece on the one that will finish it first. It asks only a little ahead, so that a
// new transfer gets its turn soon.

const (
	// A transfer is cut into a piece for each stream, within these bounds. Short pieces cost
	// system calls, and long ones delay other transfers.
	minPiece = 128 << 10
	maxPiece = 512 << 10
	// lookAhead, with two round trips, is how much work a stream is given at a time.
	lookAhead = 4 * time.Millisecond
	maxAsked  = 1024 // pieces on one stream
)

// gauge is what is known of a stream's speed.
type gauge struct {
	cost    float64       // nanoseconds a byte; 0 until its first piece
	delay   time.Duration // the least from a request to its answer
	freeAt  time.Duration // when its last piece ended
	backlog int64         // bytes that were asked for, and have not come
}

func (g *gauge) answered(after time.Duration) {
	if g.delay == 0 || after < g.delay {
		g.delay = max(after, 1)
	}
}

func (g *gauge) carried(p piece, at time.Duration) {
	sample := float64(max(at-max(p.askedAt, g.freeAt), 1)) / float64(p.n)
	if g.cost == 0 {
		g.cost = sample
	}
	g.cost += (sample - g.cost) / 8
	g.freeAt = at
}

// full reports whether the stream has enough to do.
func (g *gauge) full() bool {
	if g.cost == 0 {
		return g.backlog > 0
	}
	return g.backlog >= 2*maxPiece && float64(g.backlog)*g.cost >= float64(lookAhead+2*g.delay)
}

func (t *transfer) hasPieces() bool { return len(t.again) > 0 || t.Off < t.End }

// schedule asks for pieces of the waiting transfers in turn, until the streams are full.
func (s *set) schedule() {
	for len(s.waiting) > 0 {
		t := s.waiting[0]
		if !s.askNext(t) {
			return
		}
		s.waiting[0], s.waiting = nil, s.waiting[1:]
		if t.hasPieces() {
			s.waiting = append(s.waiting, t)
		}
	}
}

// askNext asks for one piece of t, and reports whether it could.
func (s *set) askNext(t *transfer) bool {
	usable := s.fetchers[:min(len(s.fetchers), s.want)]
	if len(usable) == 0 {
		return false
	}
	share := min(max(t.End*int64(s.copies)/int64(len(usable))&^(minPiece-1), minPiece), maxPiece)
	p := piece{transfer: t, off: t.Off, n: min(share, t.End-t.Off)}
	if len(t.again) > 0 {
		p = t.again[0]
	}
	f := firstToFinish(usable, p.n)
	if f == nil || f.full() || len(f.asked) == maxAsked {
		return false
	}
	if len(t.again) > 0 {
		t.again = t.again[1:]
	} else {
		t.Off += p.n
	}
	p.askedAt = now()
	if len(f.asked) == 0 {
		f.usedAt = p.askedAt
	}
	f.asked, f.backlog, f.requests = append(f.asked, p), f.backlog+p.n, p.request().appendTo(f.requests)
	if !f.writing {
		f.writing = true
		go s.writeRequests(f)
	}
	return true
}

// forgiveness lowers the cost of a stream each time that it stands idle, so that one which
// was once slow is tried again.
const forgiveness = 0.98

// firstToFinish returns the stream on which n more bytes would arrive first, or nil. One that
// has not been timed gets a single piece, and no more until that has come.
func firstToFinish(fetchers []*fetcher, n int64) (best *fetcher) {
	var soonest float64
	for _, f := range fetchers {
		if f.retired || f.cost == 0 && f.full() {
			continue
		}
		if f.backlog == 0 {
			f.cost *= forgiveness
		}
		if finish := float64(f.backlog+n) * f.cost; best == nil || finish < soonest {
			best, soonest = f, finish
		}
	}
	return best
}
