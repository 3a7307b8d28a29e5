package core

import (
	"math/bits"
	"sync/atomic"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/progress"
)

// A caller waits in one shard, but what it waits for may depend on another: a receive from
// anyone does, and so does a peer that must be served before this one answers. To leave that to
// the other's progress goroutine would cost a switch for each message, and a core. So whoever
// polls a shard also polls its siblings that have busy links and no poller. One caller thus
// serves a whole endpoint, and many callers a shard each.

// siblings is a shard's part in an endpoint that has several.
type siblings struct {
	spread    *spread // nil unless its endpoint came from Open
	index     int
	spreadOut bool // the endpoint has more than one

	parcels atomic.Pointer[engine.Parcel] // from other shards, the latest first
	readied bool                          // its holder has woken a goroutine in another shard

	shunned   uint64 // the siblings that were found to have a poller
	countdown int    // until they are tried again, in the unit of Poller.Cost
	swept     int    // the last sibling that was polled although it was not hot
	unmoved   int    // the cost of the empty rounds that siblings have made here
}

const (
	// retryEvery trades how soon a sibling is noticed against taking cache lines from its poller.
	retryEvery = 1 << 10
	// coolAfter is about a millisecond of empty rounds.
	coolAfter = 1 << 16
)

func (s *shard) joinSiblings(q *engine.Queue) {
	s.spreadOut = true
	s.Join(&s.spread.hot, s.index, q.Wildcards())
}

// help polls the siblings that need it, and reports whether any moved. It may release the lock.
func (s *shard) help() (moved bool) {
	all, own := s.spread.all(), uint64(1)<<s.index
	due := s.spread.hot.Load() &^ s.shunned
	s.countdown -= s.Cost()
	if s.countdown <= 0 { // Go's netpoller may be slow to tell of an armed link, if every processor is busy
		s.countdown, s.shunned, s.swept = retryEvery, 0, (s.swept+1)%len(all)
		due |= 1 << s.swept
	}
	if due&^own == 0 {
		return false
	}
	var shunned uint64
	var cost int
	readied := false
	s.Unlock()
	for due &^= own; due != 0; due &= due - 1 {
		i := bits.TrailingZeros64(due)
		if i >= len(all) || !all[i].shard.lockUnattended() {
			shunned |= 1 << i
			continue
		}
		other := all[i].shard
		moved = other.roundForSibling() || moved
		readied = readied || other.readied || other.Duty.State() == progress.Woken
		other.readied, cost = false, cost+other.Cost()
		other.Unlock()
	}
	s.Lock()
	s.shunned, s.countdown, s.readied = s.shunned|shunned, s.countdown-cost, s.readied || readied
	return moved
}

// lockUnattended takes the lock if nobody has it and nobody polls. It needs no lock.
func (s *shard) lockUnattended() bool {
	if !s.mu.TryLock() {
		return false
	}
	if s.Duty.State() != progress.Idle || s.Suspended() || s.Closed() {
		s.unlock()
		return false
	}
	return true
}

func (s *shard) roundForSibling() bool {
	moved := s.round(nil)
	s.unmoved += s.Cost()
	if moved {
		s.unmoved = 0
	} else if s.unmoved > coolAfter {
		s.unmoved = 0
		s.arm()
	}
	s.Cover()
	return moved
}

// armSiblings comes before a poller sleeps. It may release the lock.
func (s *shard) armSiblings() {
	all, hot := s.spread.all(), s.spread.hot.Load()&^(1<<s.index)
	if hot == 0 {
		return
	}
	s.Unlock()
	for i, e := range all {
		if hot&(1<<i) != 0 && e.shard.lockUnattended() {
			if !e.shard.arm() {
				e.shard.Kick()
			}
			e.shard.Unlock()
		}
	}
	s.Lock()
}

// Deliver implements engine.Shard. If the lock is taken, its holder opens the parcel.
func (s *shard) Deliver(p *engine.Parcel, from engine.Shard) {
	for {
		p.Next = s.parcels.Load()
		if s.parcels.CompareAndSwap(p.Next, p) {
			break
		}
	}
	if s.collectParcels() {
		from.(*shard).readied = true
	}
}

// collectParcels opens them if the lock is free, and reports whether that woke a goroutine.
// Whoever releases the lock calls it, so none is left lying.
func (s *shard) collectParcels() (woke bool) {
	for s.parcels.Load() != nil && s.mu.TryLock() {
		woken := s.Duty.Woken()
		s.openParcels()
		woke = woke || s.Duty.Woken() > woken
		s.mu.Unlock()
	}
	return woke
}

func (s *shard) openParcels() {
	for p := s.parcels.Swap(nil); p != nil; {
		next := p.Next
		p.Next = nil
		p.Contents.Arrive()
		p = next
	}
}

// attendSiblings follows a round of a shard that has some, and reports whether any moved.
// It may release the lock.
func (s *shard) attendSiblings(w *progress.Waiter) (moved bool) {
	if s.parcels.Load() != nil {
		s.openParcels()
	}
	if !w.Done() && s.Duty.Woken() == 0 {
		moved = s.help()
	}
	if s.readied && !w.Done() { // that goroutine is queued on this processor
		s.readied = false
		s.stepAside()
	}
	return moved
}
