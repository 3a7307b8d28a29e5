//go:build amd64 || arm64

package fi

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// libfabric's shm keeps each endpoint's queues in a file that its peers map, under a spin lock
// that they all take. A process that is stopped or killed while it has that lock would leave the
// others spinning inside the library for ever. So an Endpoint that has one peer is given a guard
// for each of the two files. A call that may take a file's lock is made only with its guard, which
// can be tried. Then the lock is always free, and a peer that halts stalls only its own link.

// ShmDirectory is where the provider keeps its files.
const ShmDirectory = "/dev/shm/"

const shmScheme = "fi_shm://"

// GuardsSize is the shared memory that Guard needs.
const GuardsSize = 2 * int(unsafe.Sizeof(guard{}))

// A guard's words have two cache lines each, which some processors fetch together.
type guard struct {
	held atomic.Uint32
	_    [124]byte
	news atomic.Uint32 // counts the peer's calls that may have left work in the file
	_    [124]byte
}

// try spins for about as long as a running peer takes over a packet.
func (g *guard) try() bool {
	for range 1000 {
		if g.held.Load() == 0 && g.held.CompareAndSwap(0, 1) {
			return true
		}
	}
	return false
}

// shmState is the part of an Endpoint that only shm uses.
type shmState struct {
	file       string
	own, peer  *guard
	inPeer     bool // its guard is held for one call
	peerMapped bool
	excluding  bool   // both guards are held, by Exclude
	seen       uint32 // own.news, at the last Poll
	unpolled   bool   // a call may have left a completion that no Poll has taken

	reading     *Buffer // the one read that has not been reported
	readRefused bool    // the provider refused a read, and may yet say that it failed
	readFailed  bool    // and it has said so
}

// setName chooses the file. The provider would name it after the process's number, which another
// PID namespace may share.
func (e *Endpoint) setName() error {
	if e.Offer.Core() != "shm" {
		return nil
	}
	e.file = "weft-" + rand.Text()
	name := shmScheme + e.file
	return e.ep.call(fiSetName, uintptr(cString(name)), uintptr(len(name)+1))
}

// checkDescriptors comes right before fi_enable, which in release 2.6 crashes if it cannot open
// its file. It asks for several, since other goroutines may take some meanwhile.
func (e *Endpoint) checkDescriptors() error {
	const several = 8
	for i := 0; i < several && e.file != ""; i++ {
		fd, err := unix.Open(ShmDirectory, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: ShmDirectory, Err: err}
		}
		defer unix.Close(fd)
	}
	return nil
}

// FindPeer reports whether a guarded Endpoint has mapped the file of the peer with that name, which
// the first Send tries to. Until then Poll does nothing: the provider would crash on that peer's
// greeting if the file had gone by then, or no descriptor was left.
func (e *Endpoint) FindPeer(name []byte) (bool, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	file := bytes.TrimPrefix(bytes.TrimRight(name, "\x00"), []byte(shmScheme))
	e.peerMapped = len(file) > 0 && bytes.Contains(maps, append([]byte("/"), file...))
	return e.peerMapped, err
}

// AvoidKernel keeps packets to the size that the provider copies through its file. It moves longer
// ones by process_vm_readv, and would lose them where that is forbidden.
func (e *Endpoint) AvoidKernel() {
	e.PacketSize, e.Reads = min(e.PacketSize, int(e.Offer.info.tx.injectSize)), NoReads
}

// Unlink removes the name of the Endpoint's file, so that nothing is left of it if the process
// is killed. No further process can reach the Endpoint then.
func (e *Endpoint) Unlink() {
	if e.file != "" {
		_ = os.Remove(ShmDirectory + e.file) // it may have gone already
	}
}

// Guard gives the Endpoint its guards, in zeroed memory that its one peer shares. first is true
// at one end.
func (e *Endpoint) Guard(shared []byte, first bool) {
	guards := (*[2]guard)(unsafe.Pointer(&shared[:GuardsSize][0]))
	e.own, e.peer = &guards[0], &guards[1]
	if !first {
		e.own, e.peer = e.peer, e.own
	}
}

// Idle reports whether a Poll is known to find nothing. A loop that took the guard each time would
// keep it from the peer.
func (e *Endpoint) Idle() bool {
	return e.own != nil && !e.unpolled && e.own.news.Load() == e.seen && e.posted >= e.wanted
}

// Exclude calls f while the peer can make no call of its own, and reports whether it could.
func (e *Endpoint) Exclude(f func()) bool {
	if e.own != nil {
		if !e.own.try() {
			return false
		}
		defer e.own.held.Store(0)
		if !e.peer.try() {
			return false
		}
		defer e.peer.held.Store(0)
	}
	e.excluding = true
	f()
	e.excluding = false
	return true
}

// enterPeer comes before a call that moves n bytes. Since release 1.18, only one that copies them
// through the file takes its lock.
func (e *Endpoint) enterPeer(n int) bool {
	const firstWithFewLocks = 1<<16 | 18
	if e.peer == nil || e.excluding || library.version >= firstWithFewLocks && uint64(n) > e.Offer.info.tx.injectSize {
		return true
	}
	e.inPeer = e.peer.try()
	return e.inPeer
}

func (e *Endpoint) leavePeer() {
	if e.peer == nil {
		return
	}
	if e.inPeer {
		e.peer.held.Store(0)
	}
	e.unpolled, e.inPeer = true, false
	e.peer.news.Add(1)
}

func (e *Endpoint) enterOwn() bool {
	if e.own == nil {
		return true
	}
	if !e.peerMapped || !e.excluding && !e.own.try() {
		return false
	}
	e.seen = e.own.news.Load()
	return true
}

// leaveOwn takes the result of fi_cq_read.
func (e *Endpoint) leaveOwn(result int) {
	e.unpolled = result != 0 && Errno(-result) != errAgain
	e.readRefused = e.readRefused && e.unpolled
	if e.own != nil && !e.excluding {
		e.own.held.Store(0)
	}
}

// When process_vm_readv fails, shm reports an error that names no operation. Release 1.17 has
// accepted the read by then, and 2.6 refuses it as if it were busy. So there is one read at a
// time, and the next waits until a Poll has told how it went.

var errKernelRead = errors.New("fi_read: process_vm_readv failed")

// tookLong follows a Poll that took a packet by process_vm_readv. Its send has then ended.
func (e *Endpoint) tookLong(n uint64) {
	if e.peer != nil && n > e.Offer.info.tx.injectSize {
		e.peer.news.Add(1)
	}
}

func (e *Endpoint) beginRead(n int64) error {
	if e.readFailed {
		e.readFailed = false
		return errKernelRead
	}
	if e.reading != nil || e.readRefused || !e.enterPeer(int(n)) {
		return ErrBusy
	}
	return nil
}

func (e *Endpoint) endRead(b *Buffer, accepted bool) {
	e.leavePeer()
	if e.Reads == ByKernel && accepted {
		e.reading = b
	}
	e.readRefused = e.Reads == ByKernel && !accepted
}

func (e *Endpoint) failRead() {
	e.readFailed = e.readRefused
	if e.reading != nil {
		e.sent(e.reading, errKernelRead)
	}
}
