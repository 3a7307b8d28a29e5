package shm

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// A large message either streams through the ring, copied by both cores at once,
// or is pulled with process_vm_readv. Which is faster depends on whether the
// sender is running and the cores share a cache, and that changes as they are
// scheduled. So the receiver times both, uses the faster, and now and then tries
// the other.
const (
	minPull    = 2 * pieceSize // shorter ones cannot be timed against the ring
	pullPiece  = 256 << 10
	sampleSize = 512 << 10
	retryAfter = 32 << 20 // bytes; trying a way that is half as fast costs 3%
	pullMargin = 1.1      // so that a close race does not flap
	rkeySize   = 16
)

// cookie tells this process from another that has the same pid, in another PID
// namespace or after this one has ended.
var cookie = binary.NativeEndian.AppendUint64(nil, rand.Uint64()|1)

type puller struct {
	pid              int // the peer's, or 0 if it cannot be pulled from
	streamed, pulled mem.Gauge
	sinceTrial       int64
	lastID           uint64
	lastAt           time.Duration
	sameProcess      bool
	closing          devicePull
	courier          *hmem.Courier // nil until device memory is shared
}

// timePiece notes the time between two pieces of one transfer, which takes in
// the wait for the writer.
func (p *puller) timePiece(id uint64, n int) {
	if p.pid == 0 {
		return
	}
	at := now()
	if id == p.lastID {
		p.streamed.Add(n, at-p.lastAt, sampleSize)
	}
	p.lastID, p.lastAt = id, at
}

// prefersPull chooses the way for a message of n bytes.
func (p *puller) prefersPull(n int64) bool {
	if p.streamed.Cost == 0 || p.pulled.Cost == 0 {
		return p.streamed.Cost != 0
	}
	better := p.pulled.Cost*pullMargin < p.streamed.Cost
	p.sinceTrial += n
	if p.sinceTrial < retryAfter+32*n {
		return better
	}
	if p.sinceTrial >= retryAfter+32*n+2*sampleSize-n {
		p.sinceTrial = 0
	}
	return !better
}

func (c *conn) Expose(rkey []byte, src mem.Buffer, _ link.Terms) ([]byte, link.Window) {
	if src.Indirect != nil {
		return c.exposeDevice(rkey, src)
	}
	if len(src.Bytes) < minPull {
		return rkey, nil
	}
	rkey = binary.LittleEndian.AppendUint64(rkey, uint64(mem.Address(src.Bytes)))
	return binary.LittleEndian.AppendUint64(rkey, c.me.retracts.Load()), (*hostWindow)(c)
}

// hostWindow stands for all the host memory that is exposed. The peer checks after each
// piece that its remote key is still valid, so nothing need wait for it.
type hostWindow conn

func (*hostWindow) Valid() bool { return true }

func (w *hostWindow) Close(abrupt bool) bool {
	if abrupt {
		w.me.retracts.Add(1)
	}
	return true
}

// Copy only reads: no peer ever writes into private memory.
func (c *conn) Copy(from link.Copy) (int64, func()) {
	return c.pull(from.Local, from.Off, from.End, from.RKey), nil
}

func (c *conn) pull(dst mem.Buffer, off, end int64, rkey []byte) int64 {
	if len(rkey) == deviceRKeySize {
		return c.pullDevice(dst, off, end, rkey)
	}
	if c.pid == 0 || len(rkey) != rkeySize || dst.Indirect != nil || off == 0 && !c.prefersPull(end) {
		return 0
	}
	address, retracts := binary.LittleEndian.Uint64(rkey), binary.LittleEndian.Uint64(rkey[8:])
	if c.peer.retracts.Load() != retracts {
		return 0
	}
	n := min(end-off, pullPiece)
	start := now()
	if !c.read(dst.Bytes[off:off+n], address+uint64(off)) {
		return 0
	}
	c.pulled.Add(int(n), now()-start, sampleSize)
	c.lastID = 0 // the time to the next piece is not the ring's
	mem.Fence()
	if c.peer.retracts.Load() != retracts {
		return 0
	}
	return n
}

// read copies from the peer's memory. It gives pulling up for good if that is
// forbidden, or the pid is another process's.
func (c *conn) read(dst []byte, address uint64) bool {
	got, err := readProcess(c.pid, dst, address, c.peer.cookieAt.Load())
	if err == nil && got == c.peer.cookie.Load() && got != 0 {
		return true
	}
	clear(dst) // they may be a stranger's bytes
	if !errors.Is(err, unix.EFAULT) || len(dst) == 0 {
		c.pid = 0
	}
	return false
}
