package engine

import (
	"sync"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// Moving a piece of a transfer is slow: a copy, a system call, a cipher or a device's driver.
// Under the lock it would hold up every caller of the shard. So the poller takes the link and
// the one Op for itself, and releases the lock until the piece has moved. Meanwhile:
//
//   - The session has a link that is full, so what others post to that peer is queued. The
//     poller sends it as soon as it is back.
//   - Nobody else polls the shard, so no frame is taken in, and no session ends or is replaced.
//   - Whoever cancels the Op waits for the piece, and the poller then finds that it has no Op.

// minUnlocked is the shortest piece that is worth releasing the lock for.
const minUnlocked = 8 << 10

// Releaser is a Driver whose lock a poller can release in the middle of a round.
type Releaser interface {
	// MayRelease reports whether the caller is such a poller.
	MayRelease() bool
	// Release releases the lock, and keeps others from polling until Retake.
	Release()
	Retake()
}

// absence is the time that a session's poller spends without the lock. It stands in for the link.
type absence struct {
	link.Conn
	moving  sync.Mutex // held while the piece moves
	op      *Op        // nil once it has been halted
	recall  func()
	active  bool
	refused bool  // a write was
	failure error // that the session is to end with
}

func (a *absence) Reserve(int) []byte {
	a.refused = true
	return nil
}

func (a *absence) Post(_, _ uint64, _ []byte) bool {
	a.refused = true
	return false
}

func (*absence) Reached(link.Stage) bool { return false }

// await returns once the piece has moved. The link is then the lock holder's to look at.
func (a *absence) await() {
	a.moving.Lock()
	defer a.moving.Unlock()
}

func (s *Session) absent() bool { return s.absence != nil && s.absence.active }

func (s *Session) awaitPiece() {
	if s.absent() {
		s.absence.await()
	}
}

// AwaitPiece comes before a look at p's link from outside the engine.
func (p *Peer) AwaitPiece() {
	if p.last != nil {
		p.last.awaitPiece()
	}
}

func (s *Session) mayLeave() bool {
	return s.engine.releaser != nil && s.traits.Unlocked && !s.draining && s.engine.releaser.MayRelease()
}

// leave releases the lock for a piece of op of about n bytes, if that is allowed and worth it.
// It returns the link. Until rejoin, the caller may touch only that, and op's buffer.
func (s *Session) leave(op *Op, n int64) link.Conn {
	if n < minUnlocked && !op.onDevice() || !s.mayLeave() {
		return s.conn
	}
	if s.absence == nil {
		a := &absence{Conn: s.conn}
		a.recall = func() {
			a.await()
			a.op = nil
		}
		s.absence = a
	}
	a := s.absence
	a.op, a.active, op.stop, s.conn = op, true, a.recall, a
	a.moving.Lock()
	s.engine.releaser.Release()
	return a.Conn
}

// onDevice reports whether op's bytes are a device's. Even a few of those take a call to its
// driver, and a wait.
func (op *Op) onDevice() bool {
	_, ordered := op.Buffer.Indirect.(mem.Ordered)
	return ordered
}

// settleLast comes before rejoin, after a piece of n bytes. If that was op's last it waits for the
// device, which halt would do under the lock.
func (op *Op) settleLast(n int64) error {
	if op.off+n < op.end || !op.onDevice() {
		return nil
	}
	return op.Buffer.Settle()
}

// rejoin undoes leave, and reports whether the Op is still in flight.
func (s *Session) rejoin() bool {
	if !s.absent() {
		return true
	}
	a := s.absence
	a.moving.Unlock()
	s.engine.releaser.Retake()
	op := a.op
	a.op, a.active, s.conn = nil, false, a.Conn
	if op != nil {
		op.stop = nil
	}
	return op != nil
}

// sendRefused sends what others posted while the link only looked full.
func (s *Session) sendRefused() {
	if a := s.absence; a != nil && a.refused {
		a.refused, s.full = false, false
		s.sendBacklog()
		s.sendQueued()
	}
}
