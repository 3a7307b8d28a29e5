package core

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/mem"
)

// An access to a mapped region is a copy that this process makes. All but short ones are
// made without the lock, on a pinned mapping, so that each caller brings a core of its own.
// A batch that nobody waits for is copied by a worker, and a caller that then waits joins in.

const (
	// inlineCopy is the longest batch that is copied by the call that starts it. Waking a
	// worker would take as long.
	inlineCopy = 64 << 10
	// claimSize is how much of a batch a copier takes on at once.
	claimSize = 1 << 20
	// sharedCopy is the length from which a blocking batch also calls a worker.
	sharedCopy = 4 * claimSize
)

// copyMapped reads or writes a mapped region without the lock. If it is not done, the
// caller posts an Op, which also finds out why.
func (e *Endpoint) copyMapped(ctx context.Context, p *engine.Peer, kind Kind, key, offset uint64, buf []byte) (done bool, err error) {
	n := int64(len(buf))
	pin := p.Pin(kind, key, offset, n)
	if pin == nil {
		return false, nil
	}
	s := e.shard
	s.Unlock()
	for at := int64(0); at < n && err == nil && !pin.Revoked(); at += engine.Quantum {
		piece := min(n-at, engine.Quantum)
		exchange(kind, buf[at:at+piece], pin.Bytes(offset+uint64(at), piece), n >= MinNonTemporal)
		if at+piece < n {
			err = errOf(ctx, nil)
		}
	}
	s.Lock()
	valid := pin.Release()
	if err != nil {
		e.countError(p)
	} else if valid {
		p.Copied(kind, 1, n)
	}
	return valid || err != nil, err
}

// accessPinned is the fast path of a plain read or write that is too long for TryRead. One that is
// longer still is posted, since the call must not block. It may release the lock.
func (c *Context) accessPinned(kind Kind, below int, buf []byte, addr Addr, address, key, token uint64) bool {
	p := c.fastPeer(len(buf), min(below, engine.Quantum+1), addr)
	if p == nil || !p.MayPin(c.tx.order[kind]) {
		return false
	}
	done, _ := c.endpoint.copyMapped(context.Background(), p, kind, key, address, buf)
	if done && c.state == enabled {
		c.tx.ring.push().transmitted(token, (&Operation{Kind: kind}).Completes())
	}
	return done
}

func exchange(kind Kind, local, mapped []byte, nonTemporal bool) {
	if kind == Read {
		mem.CopyPiece(local, mapped, nonTemporal)
	} else {
		mem.CopyPiece(mapped, local, nonTemporal)
	}
}

// copying is the part of a batchRun that copiers use.
type copying struct {
	claimed  int64 // the bytes of the next list that they have taken on
	copiers  int   // those at work now
	attended bool  // the caller that started it will copy
	queued   bool  // it waits for a worker, or has one
	stopped  atomic.Bool
}

// workers is a shard's goroutines that copy. They exist only while there is work.
type workers struct {
	waiting []*batchRun
	running int
}

// mapped reports whether l can be copied now. A device's blocks go as Ops, which its driver serves.
func (r *batchRun) mapped(l *blockList) bool {
	first := &r.batch.blocks[l.from]
	if _, file := first.Span.(mem.FileSpan); first.Span != nil && !file {
		return false
	}
	return r.peer.inner.CanPin(r.kind, first.Key, l.low, int64(l.high-l.low))
}

// callCopiers sees to it that somebody calls help.
func (r *batchRun) callCopiers() {
	e := r.peer.endpoint
	e.shard.Duty.Wake(&r.async.first.waiter)
	if r.queued || r.attended && r.batch.total < sharedCopy {
		return
	}
	r.queued = true
	e.workers.waiting = append(e.workers.waiting, r)
	// The program is computing meanwhile, or its callers copy too, so half the cores are left to it.
	if e.workers.running == 0 || int(e.spread.workers.Load()) < runtime.GOMAXPROCS(0)/2 {
		e.workers.running++
		e.spread.workers.Add(1)
		go e.work()
	}
}

// work is a worker. It finishes batches in the order of their starts, so that the first
// notice does not wait for the last batch.
func (e *Endpoint) work() {
	e.shard.Lock()
	defer e.shard.Unlock()
	w := &e.workers
	for len(w.waiting) > 0 {
		r := w.waiting[0]
		w.waiting[0], w.waiting = nil, w.waiting[1:]
		for r.copyClaim() {
			continue
		}
		r.queued = false
		r.advance()
	}
	w.running--
	e.spread.workers.Add(-1)
	e.shard.Leave()
}

// help implements helpable.
func (r *batchRun) help(ctx context.Context) {
	for errOf(ctx, r.async.shard) == nil && r.copyClaim() {
		if r.next == len(r.batch.lists) || !r.mapped(&r.batch.lists[r.next]) || r.err != nil {
			r.advance()
		}
	}
	r.advance()
}

// copyClaim copies the next part of the batch, if that is mapped. It releases the lock meanwhile.
func (r *batchRun) copyClaim() bool {
	if r.err != nil || r.next == len(r.batch.lists) || !r.mapped(&r.batch.lists[r.next]) {
		return false
	}
	l, p, s := &r.batch.lists[r.next], r.peer.inner, r.async.shard
	blocks := r.batch.blocks[l.from:l.to]
	pin := p.Pin(r.kind, blocks[0].Key, l.low, int64(l.high-l.low))
	if pin == nil { // its owner has just closed it
		return false
	}
	skip, n, extents := r.claimed, min(l.remote.Len()-r.claimed, claimSize), 0
	r.claimed += n
	if r.claimed == l.remote.Len() {
		r.next, r.claimed, extents = r.next+1, 0, len(blocks)
	}
	r.copiers++
	s.Unlock()
	last, err := r.copyBlocks(pin, blocks, skip, n)
	s.Lock()
	r.copiers--
	valid := pin.Release()
	switch {
	case err != nil:
		r.fail(last.index, err)
	case !valid && p.Err() != nil:
		r.fail(-1, p.Err())
	case !valid:
		r.fail(last.index, p.PinLost(last.Key, uint64(last.Offset), last.len()))
	case !r.stopped.Load():
		r.landed += n
		p.Copied(r.kind, extents, n)
	}
	r.settle()
	return true
}

// copyBlocks copies the n bytes of blocks that follow the first skip, unless the batch is
// cancelled or the region closed. It returns the last block that it came to, and needs no lock.
func (r *batchRun) copyBlocks(pin *engine.Pin, blocks []Block, skip, n int64) (*Block, error) {
	nonTemporal := r.batch.total >= MinNonTemporal
	at := 0
	for at < len(blocks)-1 && skip >= blocks[at].len() {
		skip, at = skip-blocks[at].len(), at+1
	}
	for n > 0 && !pin.Revoked() && !r.stopped.Load() {
		for skip == blocks[at].len() {
			skip, at = 0, at+1
			for i, to := mem.Ahead(at, len(blocks)); i < to; i++ {
				mem.Prefetch(blocks[i].Host)
				mem.Prefetch(pin.Bytes(uint64(blocks[i].Offset), blocks[i].len()))
			}
		}
		b := &blocks[at]
		piece := min(b.len()-skip, n, engine.Quantum)
		mapped := pin.Bytes(uint64(b.Offset+skip), piece)
		var err error
		switch {
		case b.Span == nil:
			exchange(r.kind, b.Host[skip:skip+piece], mapped, nonTemporal)
		case r.kind == Read:
			err = b.Span.(mem.FileSpan).Write(mapped, skip)
		default:
			err = b.Span.(mem.FileSpan).Read(mapped, skip)
		}
		if err != nil {
			return b, err
		}
		skip, n = skip+piece, n-piece
	}
	return &blocks[at], nil
}
