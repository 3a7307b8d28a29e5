//go:build amd64 || arm64

package verbs

import (
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma"
)

const (
	// A copy goes in pieces, of which few are in flight, so that others take turns
	// with it and a Stop has little to wait for. maxFlying is 40 µs at 400 Gb/s.
	pieceSize = 512 << 10
	maxFlying = 2 << 20
	// stopTimeout is how long a Stop waits for those before it ends the RMA queue pair.
	stopTimeout = 300 * time.Microsecond
)

// origin is the part of a conn that reaches the peer's memory.
type origin struct {
	moves       int // that have not left finished
	originQP    *rmaQP
	arrived     atomic.Pointer[rmaQP] // one that is set up, and not yet taken
	abandonDial func()                // the control channel's goroutine alone uses it
	targetEnded atomic.Uint64         // the latest RMA queue pair that the peer has shut

	waiting     fifo[move] // those with pieces to post
	finished    fifo[move]
	pieces      [rmaDepth]piece // in flight, by their requests' numbers
	first, next uint64
	flyingBytes int64
	spareMoves  []*move
	skips       int // see awaitSkips
}

type piece struct {
	move *move
	n    int64
}

// move belongs to the origin from Copy until it leaves finished.
type move struct {
	conn   *conn
	waiter func(ok bool) // nil once stopped
	stop   func()        // its Stop, made once
	local  mem.Buffer
	hold   hold
	// bounce takes a small read, since a copy is cheaper than a registration, or
	// the byte that is read back to show that a write has reached memory.
	bounce *segment

	remote     uint64 // the address of the peer's window
	keys       [maxKeys]uint32
	off, n     int64
	posted     int64
	write      bool
	listed     bool // it is in waiting
	flying     int
	incomplete bool
}

func (b *origin) cq() *rdma.CQ {
	if b.originQP == nil {
		return nil
	}
	return b.originQP.cq
}

// useOriginQP reports whether the RMA queue pair with that number is the one in use.
func (c *conn) useOriginQP(number uint64) bool {
	if c.arrived.Load() != nil {
		c.endOriginQP()
		c.originQP = c.arrived.Swap(nil)
	}
	if c.originQP != nil && c.targetEnded.Load() >= c.originQP.number {
		c.endOriginQP()
	}
	return c.originQP != nil && c.originQP.number == number
}

func (c *conn) Copy(what link.Copy) (int64, func()) {
	rkey, off, n := what.RKey, what.Remote, what.End
	if c.err != nil || len(rkey) < rkeyHeader || !c.useOriginQP(le.Uint64(rkey)) {
		return 0, nil
	}
	size, keys := int64(le.Uint64(rkey[16:])), rkey[rkeyHeader:]
	if size <= 0 || off > size-n || (size-1)/rdma.MaxWindow >= int64(min(len(keys)/4, maxKeys)) {
		return 0, nil
	}
	m := takeSpare(&c.spareMoves)
	*m = move{conn: c, waiter: what.Done, stop: m.stop, local: what.Local, remote: le.Uint64(rkey[8:]), off: off, n: n, write: what.Write, listed: true}
	if m.stop == nil {
		m.stop = m.Stop
	}
	for i := range (size-1)/rdma.MaxWindow + 1 {
		m.keys[i] = le.Uint32(keys[4*i:])
	}
	if !m.prepare() {
		m.free()
		return 0, nil
	}
	c.moves++
	c.waiting.push(m)
	return 0, m.stop
}

func (m *move) prepare() (ok bool) {
	p := m.conn.pool
	if m.write || m.n <= segmentSize && !p.device.IWARP {
		m.bounce = p.take()
		if m.bounce == nil || !m.write {
			return m.bounce != nil
		}
	}
	m.hold, ok = p.hold(m.local, m.n, m.use())
	return ok && (m.write || m.hold.writable())
}

func (m *move) use() use {
	if m.write {
		return use{}
	}
	return use{remote: m.conn.pool.device.SinkAccess() &^ rdma.LocalWrite}
}

func (m *move) release() {
	if m.hold.entry != nil {
		m.hold.entry.Release()
	}
	m.waiter, m.local, m.hold = nil, mem.Buffer{}, hold{}
}

func (m *move) free() {
	m.release()
	if m.bounce != nil {
		m.conn.pool.give(m.bounce)
	}
	m.conn.spareMoves = append(m.conn.spareMoves, m)
}

// postMoves posts a piece of each waiting move in turn, as far as there is room.
func (c *conn) postMoves() {
	if c.waiting.len() == 0 {
		return
	}
	qp := c.originQP.qp
	for c.waiting.len() > 0 && c.next-c.first+2 <= rmaDepth && c.flyingBytes < maxFlying && qp.Len()+2 <= rdma.Batch {
		m := c.waiting.pop()
		if m.waiter != nil {
			c.addPiece(qp, m)
		}
		m.listed = m.waiter != nil && m.posted < m.n
		if m.listed {
			c.waiting.push(m)
		} else if m.flying == 0 {
			c.finished.push(m)
		}
	}
	if qp.Post() != nil {
		c.endOriginQP()
	}
}

func (c *conn) addPiece(qp *rdma.QP, m *move) {
	at := m.off + m.posted
	n := min(m.n-m.posted, pieceSize, rdma.MaxWindow-at%rdma.MaxWindow)
	address, key := m.remote+uint64(at), m.keys[at/rdma.MaxWindow]
	var local rdma.Span
	if m.hold.entry != nil {
		local = rdma.Span{Address: m.hold.address, Key: m.hold.memory.LocalKey}
	} else {
		local = m.bounce.span
	}
	local.Address, local.Len = local.Address+uintptr(m.posted), uint32(n)
	m.posted += n
	switch {
	case !m.write:
		qp.Read(c.track(m, n), local, address, key, rdma.Signaled)
	case m.posted < m.n:
		qp.Write(c.track(m, n), local, address, key, rdma.Signaled)
	default: // an acknowledgement says only that the peer's adapter has the bytes
		qp.Write(c.track(m, n), local, address, key, 0)
		back := m.bounce.span
		back.Len = 1
		qp.Read(c.track(m, 0), back, address+uint64(n)-1, key, rdma.Signaled)
	}
}

func (c *conn) track(m *move, n int64) uint64 {
	c.pieces[c.next%rmaDepth] = piece{m, n}
	m.flying++
	c.flyingBytes += n
	c.next++
	return c.next
}

// retire ends the pieces up to the one with that ID.
func (c *conn) retire(id uint64, ok bool) {
	for ; c.first < id; c.first++ {
		p := c.pieces[c.first%rmaDepth]
		m := p.move
		c.flyingBytes -= p.n
		m.incomplete = m.incomplete || !ok
		m.flying--
		if m.flying == 0 && !m.listed {
			c.finished.push(m)
		}
	}
}

// reap takes the RMA queue pair's completions, and reports whether there were any.
func (c *conn) reap() bool {
	if c.originQP == nil || c.first == c.next {
		return false
	}
	done := c.originQP.cq.Poll()
	for i := range done {
		if done[i].Status != 0 {
			if done[i].Status == rdma.Unanswered && c.targetEnded.Load() < c.originQP.number {
				c.breakWith(done[i].Status) // frames would take as long again to find the same
			}
			c.endOriginQP()
			return true
		}
		c.retire(done[i].ID, true)
	}
	if len(done) == 0 && c.targetEnded.Load() >= c.originQP.number {
		c.endOriginQP()
		return true
	}
	return len(done) > 0
}

// endOriginQP closes the RMA queue pair, and fails the moves on it.
func (c *conn) endOriginQP() {
	l := c.originQP
	c.originQP = nil
	if l == nil {
		return
	}
	l.close()
	if !c.closed {
		c.control.send(kindOriginEnded, l.number, nil)
	}
	c.retire(c.next, false)
	for c.waiting.len() > 0 {
		m := c.waiting.pop()
		m.listed, m.incomplete = false, true
		c.finished.push(m)
	}
}

func (c *conn) pollMoves() bool {
	moved := c.reap() || c.finished.len() > 0
	c.postMoves()
	for c.finished.len() > 0 && !c.closed {
		m := c.finished.pop()
		w, ok := m.waiter, !m.incomplete
		if w != nil && ok && m.hold.entry == nil {
			ok = m.local.Store(m.bounce.bytes[:m.n], 0) == nil
		}
		m.free()
		c.moves--
		if w != nil {
			w(ok)
		}
	}
	return moved
}

// armMoves reports whether Poll has work.
func (c *conn) armMoves() bool {
	c.postMoves()
	if c.originQP != nil && (c.originQP.cq.Arm() || c.targetEnded.Load() >= c.originQP.number) && c.reap() {
		return true
	}
	return c.finished.len() > 0
}

func (m *move) Stop() {
	c := m.conn
	m.waiter = nil
	stopped := func() bool {
		c.reap()
		return m.flying == 0
	}
	if m.flying > 0 && m.hold.entry != nil && (c.err != nil || !spin(stopTimeout, stopped)) {
		c.endOriginQP()
	}
	m.release()
}

func (c *conn) closeOrigin() {
	c.endOriginQP()
	if l := c.arrived.Swap(nil); l != nil {
		l.close()
	}
	for c.finished.len() > 0 {
		c.finished.pop().free()
	}
}
