package core

import (
	"sync"

	"github.com/weft/weft/internal/mux"
)

// StreamListener takes the streams that peers dial to an endpoint, in all its shards.
type StreamListener struct {
	spread *spread

	mu      sync.Mutex // comes after a shard's lock
	members []shardListener
	turn    int // the member to ask first
	// changed wakes Accept, which does not poll: as a parked caller it would have
	// every Read that returns hand the polling on.
	changed sync.Cond
	changes uint64
}

type shardListener struct {
	*mux.Listener
	shard *shard
}

// ListenStreams returns the one listener of an endpoint that came from Open.
func (e *Endpoint) ListenStreams() (l *StreamListener, err error) {
	l = &StreamListener{spread: e.spread}
	l.changed.L = &l.mu
	e.spread.withAll(func() {
		for _, member := range e.shards() {
			if err == nil {
				err = l.extend(member)
			}
		}
		if err == nil {
			e.spread.listener = l
		}
	})
	return l, err
}

// extend listens in one more shard, whose lock the caller holds.
func (l *StreamListener) extend(e *Endpoint) error {
	inner, err := e.streams.Listen(l.signal)
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.members = append(l.members, shardListener{inner, e.shard})
	}
	return err
}

func (l *StreamListener) signal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes++
	l.changed.Broadcast()
}

// Accept waits for the next stream.
func (l *StreamListener) Accept() (*Stream, error) {
	for {
		l.mu.Lock()
		l.turn++
		members, turn, seen := l.members, l.turn, l.changes
		l.mu.Unlock()
		for i := range members {
			m := members[(turn+i)%len(members)]
			m.shard.Lock()
			c, err := m.Accept()
			m.shard.Unlock()
			if err != nil {
				return nil, err
			}
			if c != nil {
				return &Stream{shard: m.shard, conn: c}, nil
			}
		}
		l.mu.Lock()
		for l.changes == seen {
			l.changed.Wait()
		}
		l.mu.Unlock()
	}
}

// Close refuses the streams that have not been accepted, and all later ones.
func (l *StreamListener) Close() (err error) {
	l.spread.withAll(func() {
		for _, m := range l.members { // which only grows under the first shard's lock
			err = m.Close()
		}
		if l.spread.listener == l {
			l.spread.listener = nil
		}
	})
	return err
}
