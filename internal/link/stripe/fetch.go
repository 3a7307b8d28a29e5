package stripe

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
)

const (
	// silentFor is how long a stream may owe bytes and bring none, before it counts as broken.
	silentFor = 2 * time.Second
	// abandonedAfter is how long a stream may be idle. Its sender closes it much sooner, unless a
	// transfer waits for its receive.
	abandonedAfter = time.Minute
	// awaitStreams is how long copies wait for a stream, before they fail and go on the link.
	awaitStreams = 500 * time.Millisecond
	// maxTries is how many streams may break in one piece.
	maxTries = 3
)

// fetching is the receiver's part of a set.
type fetching struct {
	fetchers []*fetcher
	want     int         // how many of them the sender last wanted
	waiting  []*transfer // those that have pieces yet to be asked for, in the order of their turns
	copies   int         // the transfers that have not ended
	ended    []*transfer // those that Poll is to report
	// With no stream, loneSince is when the wait for one began, and after a wait in vain
	// there is no other until shunTill.
	loneSince, shunTill, shunFor time.Duration
}

// transfer is one link.Copy.
type transfer struct {
	link.Copy // Off is the first byte that has not been asked for
	window    uint64
	missing   int64   // bytes
	again     []piece // those of broken streams
	users     int
	over      bool // it has ended, and its pieces are to be dropped
	stopped   bool
}

type piece struct {
	*transfer
	off, n  int64
	tries   int
	askedAt time.Duration
}

// fetcher is the receiving end of a stream.
type fetcher struct {
	Stream
	gauge
	asked    []piece
	requests []byte // that have yet to be written
	writing  bool
	retired  bool // it has been interrupted
	touching *transfer
	got      atomic.Uint64 // bytes
	gotSeen  uint64        // by the last tick
	usedAt   time.Duration
}

// Copy implements link.Direct.
func (c *Conn) Copy(from link.Copy) (int64, func()) {
	if from.Write || len(from.RKey) != rkeySize || !from.Local.InPlace() {
		return 0, nil
	}
	s := c.needSet()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setWant(from.RKey[rkeySize-1])
	if len(s.fetchers) == 0 && (from.End-from.Off < Long || now() < s.shunTill) {
		return 0, nil
	}
	t := &transfer{Copy: from, window: binary.LittleEndian.Uint64(from.RKey), missing: from.End - from.Off}
	if s.copies == 0 {
		s.loneSince = now()
	}
	s.copies++
	s.waiting = append(s.waiting, t)
	s.schedule()
	s.startTick()
	return 0, func() { s.stop(t) }
}

func (s *set) setWant(want byte) {
	s.want = min(max(int(want), 1), MaxStreams)
	s.dial(s.inward(), len(s.fetchers), s.want)
}

func (s *set) stop(t *transfer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.stopped = true
	s.end(t)
	for t.users > 0 {
		s.untouched.Wait()
	}
}

// end ends a transfer, which has failed if any of it is missing. Its memory can be taken from
// a stream in the middle of a piece only by breaking the stream.
func (s *set) end(t *transfer) {
	if t.over {
		return
	}
	t.over = true
	s.copies--
	if i := slices.Index(s.waiting, t); i >= 0 {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
	for _, f := range s.fetchers {
		if f.touching == t {
			f.retire()
		}
	}
	s.release(t)
}

// release has Poll report a transfer that is over, once no stream touches its memory.
func (s *set) release(t *transfer) {
	if !t.over || t.users > 0 || t.stopped {
		return
	}
	s.ended = append(s.ended, t)
	if !s.finished.Swap(true) {
		s.conn.wake()
	}
}

// report calls Done for the transfers that have ended, and reports whether there were any.
func (s *set) report() (moved bool) {
	s.mu.Lock()
	ended := s.ended
	s.ended = nil
	s.finished.Store(false)
	s.mu.Unlock()
	for _, t := range ended {
		if !t.stopped { // which only the caller's side changes
			t.Done(t.missing == 0)
			moved = true
		}
	}
	return moved
}

func (f *fetcher) retire() {
	f.retired = true
	f.interrupt()
}

// writeRequests has a goroutine of its own, since the stream's may be waiting for bytes.
func (s *set) writeRequests(f *fetcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(f.requests) > 0 && !f.retired {
		requests := f.requests
		f.requests = nil
		s.mu.Unlock()
		_, err := f.plain().Write(requests)
		s.mu.Lock()
		if err != nil {
			f.retire()
		}
	}
	f.writing = false
}

// fetch takes in the pieces on a stream until it ends.
func (s *set) fetch(on Stream) {
	if on.TLS != nil {
		stream.Release(on.TLS, on.TCP)
	}
	f := &fetcher{Stream: on, usedAt: now()}
	if !s.addFetcher(f) {
		return
	}
	defer s.removeFetcher(f)
	var header [headerSize]byte
	var runs [][]byte
	for {
		if _, err := io.ReadFull(f.plain(), header[:]); err != nil {
			return
		}
		var dropped int64
		var err error
		runs, dropped, err = s.beginLanding(f, &header, runs[:0])
		if err != nil {
			return
		}
		if dropped > 0 {
			_, err = io.CopyN(io.Discard, f.plain(), dropped)
		} else {
			err = guard(func() error { return s.receive(f, runs) })
		}
		clear(runs)
		if !s.endLanding(f, err) {
			return
		}
	}
}

func (s *set) receive(f *fetcher, runs [][]byte) (err error) {
	for len(runs) > 0 && err == nil {
		var n int
		if f.TLS == nil && len(runs) > 1 {
			n, err = readVector(f.TCP, runs)
		} else {
			n, err = f.plain().Read(runs[0])
		}
		f.got.Add(uint64(n))
		s.landed.Add(uint64(n))
		runs = skip(runs, n)
	}
	return err
}

func (s *set) addFetcher(f *fetcher) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.fetchers) >= MaxStreams {
		return false
	}
	s.fetchers, s.shunFor, s.shunTill = append(s.fetchers, f), 0, 0
	s.schedule()
	s.startTick()
	return true
}

// removeFetcher has the pieces of a stream that has ended asked for again.
func (s *set) removeFetcher(f *fetcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetchers = slices.DeleteFunc(s.fetchers, func(other *fetcher) bool { return other == f })
	s.loneSince = now()
	for i, p := range f.asked {
		if i == 0 && !f.retired {
			p.tries++
		}
		if p.tries == maxTries {
			s.end(p.transfer)
		}
		if !p.over && !p.hasPieces() {
			s.waiting = append(s.waiting, p.transfer)
		}
		p.again = append(p.again, p)
	}
	f.asked, f.retired = nil, true
	s.schedule()
	if s.copies > 0 {
		s.dial(s.inward(), len(s.fetchers), s.want)
	}
}

var errUnasked = errors.New("the answer is to no request")

// beginLanding returns where the bytes after a header go, or else how many to drop.
func (s *set) beginLanding(f *fetcher, header *[headerSize]byte, runs [][]byte) (_ [][]byte, dropped int64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(f.asked) == 0 || f.retired || parseRequest(header[:]) != f.asked[0].request() {
		return runs, 0, errUnasked
	}
	p := f.asked[0]
	if f.delay == 0 {
		s.proved(s.inward())
	}
	f.answered(now() - p.askedAt)
	s.setWant(header[wantAt])
	switch {
	case header[statusAt] != granted:
		s.end(p.transfer)
		return runs, 0, nil
	case p.over:
		return runs, p.n, nil
	}
	f.touching = p.transfer
	p.users++
	return p.Local.AppendRuns(runs, p.off, p.n), 0, nil
}

// endLanding follows the bytes of a piece, and reports whether the stream can go on.
func (s *set) endLanding(f *fetcher, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, at := f.asked[0], now()
	if t := f.touching; t != nil {
		f.touching = nil
		t.users--
		s.untouched.Broadcast()
		s.release(t)
		if err == nil && !t.over {
			t.missing -= p.n
			f.carried(p, at)
		}
		if t.missing == 0 || isFault(err) {
			s.end(t)
		}
	}
	if err != nil {
		return false
	}
	f.asked[0] = piece{}
	f.asked, f.backlog, f.usedAt = f.asked[1:], f.backlog-p.n, at
	s.schedule()
	return true
}

func (p piece) request() request { return request{p.window, p.Remote + p.off, p.n} }

func (s *set) tickFetchers(at time.Duration) {
	for _, f := range s.fetchers {
		if got := f.got.Load(); got != f.gotSeen {
			f.gotSeen, f.usedAt = got, at
		}
		if at-f.usedAt > abandonedAfter || len(f.asked) > 0 && at-f.usedAt > silentFor {
			f.interrupt()
		}
	}
	if s.copies == 0 {
		return
	}
	s.dial(s.inward(), len(s.fetchers), s.want)
	if len(s.fetchers) == 0 && at-s.loneSince > awaitStreams {
		for len(s.waiting) > 0 {
			s.end(s.waiting[0])
		}
		s.shunFor = min(max(2*s.shunFor, 8*awaitStreams), lastPause)
		s.shunTill = at + s.shunFor
	}
}
