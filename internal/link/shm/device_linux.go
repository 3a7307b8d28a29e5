package shm

import (
	"encoding/binary"
	"time"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// Device memory is always pulled, by the device's own copy out of the sender's
// allocation. That copy may go straight into a region, where a check afterwards
// would come too late, and the sender may free the memory once it has retracted.
// So the receiver counts the start and the end of each piece, and a window stays open
// until the piece that was under way has ended.
const (
	deviceRKeySize = 8 + hmem.RKeySize
	_              = uint(link.MaxRKey - deviceRKeySize)
	// pullTimeout bounds that wait, for a peer that is stopped or has died.
	pullTimeout = time.Second
)

func (c *conn) exposeDevice(rkey []byte, src mem.Buffer) ([]byte, link.Window) {
	offer, release := hmem.Offer(binary.LittleEndian.AppendUint64(rkey, c.me.retracts.Load()), src, c.chunks())
	switch {
	case len(offer)-len(rkey) != deviceRKeySize:
		return rkey, nil
	case release != nil:
		return offer, &releasingWindow{(*deviceWindow)(c), release}
	}
	return offer, (*deviceWindow)(c)
}

// releasingWindow is one whose offer has to be released once it has closed.
type releasingWindow struct {
	*deviceWindow
	release func()
}

func (w *releasingWindow) Close(abrupt bool) bool {
	closed := w.deviceWindow.Close(abrupt)
	if closed && w.release != nil {
		w.release()
		w.release = nil
	}
	return closed
}

func (c *conn) pullDevice(dst mem.Buffer, off, end int64, rkey []byte) (n int64) {
	retracts := binary.LittleEndian.Uint64(rkey)
	if c.peer.retracts.Load() != retracts {
		return 0
	}
	c.me.pulling.Add(1) // before it is mapped, or that could come after the owner's Unshare
	if c.peer.retracts.Load() == retracts {
		if pull, ok := hmem.Open(dst, end, rkey[8:], c.sameProcess, c.chunks()); ok {
			if c.peer.retracts.Load() == retracts { // mapping may have taken long
				n = pull.Copy(off)
			}
			pull.Close()
		}
	}
	c.me.pulling.Add(1)
	if c.peer.retracts.Load() != retracts {
		return 0
	}
	return n
}

// devicePull is a piece that the peer was pulling when a window closed.
type devicePull struct {
	count uint64 // of the peer's starts and ends, so it is odd
	since time.Duration
}

// deviceWindow stands for all the device memory that is exposed.
type deviceWindow conn

func (*deviceWindow) Valid() bool { return true }

func (w *deviceWindow) Close(abrupt bool) bool {
	if abrupt {
		w.me.retracts.Add(1)
	}
	count := w.peer.pulling.Load()
	if abrupt && count%2 == 1 && count != w.closing.count {
		w.closing = devicePull{count, now()}
	}
	return count%2 == 0 || count != w.closing.count || w.ended != nil || now()-w.closing.since > pullTimeout
}
