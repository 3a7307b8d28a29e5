//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma/pincache"
)

// A remote key may outlive its window. shm then reads the memory all the same, and elsewhere a
// later endpoint may have the same name and keys. So each window has a word with a random value,
// which is cleared as it closes. The origin reads that word last, and trusts the bytes only if it holds.
// That is needless where a provider checks keys that we chose at random.
//
// A remote key is the buffer's address, key and length, then the word's address, key and
// value, and the number of the RMA endpoint, in 8 bytes each.
const rkeySize = 7 * 8

const (
	// These are where a read beats packets. An adapter must pin both buffers each time.
	minRead        = 64 << 10
	minAdapterRead = 1 << 20
	// maxWindows bounds an RMA endpoint's. Further transfers go in packets.
	maxWindows = 4096
)

// words are those of an RMA endpoint's windows.
type words struct {
	memory []byte
	region *fi.Region
	spare  []int // offsets in memory
}

// target is the state of a pipe's windows.
type target struct {
	windows       map[*readWindow]struct{}
	prompts       uint64 // how often the peer was heard from
	peerAbandoned uint64
}

// readWindow is a link.Window.
type readWindow struct {
	pipe   *pipe
	on     *rmaEndpoint
	region *fi.Region
	word   int
	// suspect says that the peer has abandoned reads since the window opened. The provider may
	// not know yet, and still be answering them.
	suspect bool
}

// mayUse reports whether the provider may be given b. One that copies in the library would end the
// process if the memory faulted, which Go's heap never does.
func (p *pipe) mayUse(b mem.Buffer, mayFault bool) bool {
	return p.reads != fi.NoReads && b.Indirect == nil && len(b.Bytes) > 0 && (!mayFault || p.reads != fi.BySoftware || pincache.OnHeap(b.Bytes))
}

// Expose implements link.Direct. On shm nothing keeps a peer from reading a window that has
// closed, so writes and reads go in packets there.
func (c *conn) Expose(rkey []byte, b mem.Buffer, terms link.Terms) ([]byte, link.Window) {
	p, port := c.pipe, c.pipe.port
	if len(b.Bytes) < minRead || len(b.Bytes) < minAdapterRead && p.reads == fi.ByAdapter ||
		terms.Access && p.reads == fi.ByKernel || !p.mayUse(b, terms.MayFault) {
		return rkey, nil
	}
	port.mu.Lock()
	defer port.mu.Unlock()
	if p.err != nil {
		return rkey, nil
	}
	r := port.needRMA()
	if r == nil {
		p.awaitRMA()
	}
	if r == nil || !r.hasWord() {
		return rkey, nil
	}
	region, err := r.Register(b.Bytes, true)
	if err != nil {
		return rkey, nil
	}
	p.announce(r.number, r.Name)
	last := len(r.spare) - 1
	w, value := &readWindow{pipe: p, on: r, region: region, word: r.spare[last]}, rand.Uint64()|1
	r.spare = r.spare[:last]
	mem.Word(r.memory[w.word:]).Store(value)
	if p.windows == nil {
		p.windows = make(map[*readWindow]struct{})
	}
	p.windows[w] = struct{}{}
	p.schedule(false) // any provider may need polling at the target too, now and then
	for _, word := range [...]uint64{region.Address, region.Key, uint64(len(b.Bytes)), r.region.Address + uint64(w.word), r.region.Key, value, r.number} {
		rkey = binary.LittleEndian.AppendUint64(rkey, word)
	}
	return rkey, w
}

func (r *rmaEndpoint) hasWord() bool {
	if r.memory == nil {
		r.memory = make([]byte, 8*maxWindows)
		r.region, _ = r.Register(r.memory, true) // without it, all goes in packets
		for off := 0; off < len(r.memory) && r.region != nil; off += 8 {
			r.spare = append(r.spare, off)
		}
	}
	return len(r.spare) > 0
}

// serves reports whether the peer may have reads that move only while we poll.
func (p *pipe) serves() bool { return len(p.windows) > 0 && p.reads == fi.BySoftware }

// onPrompt follows any packet or ring, since no completion tells a target that it is being read.
func (p *pipe) onPrompt() {
	p.prompts++
	if p.armed && p.serves() {
		p.wakeOwner()
	}
}

// onAbandoned takes the count in a packet's header. It is there so that it comes no later than
// the frame that lets a window close.
func (p *pipe) onAbandoned(count uint64) {
	if count > p.peerAbandoned {
		p.peerAbandoned = count
		for w := range p.windows {
			w.suspect = true
		}
	}
}

func (*readWindow) Valid() bool { return true }

func (w *readWindow) Close(abrupt bool) bool {
	w.pipe.port.mu.Lock()
	defer w.pipe.port.mu.Unlock()
	w.shut(abrupt)
	return true
}

func (w *readWindow) shut(abrupt bool) {
	p, r := w.pipe, w.on
	if _, open := p.windows[w]; !open {
		return
	}
	delete(p.windows, w)
	mem.Word(r.memory[w.word:]).Store(0)
	switch {
	case r != p.port.rma: // it has closed
	case (abrupt || w.suspect) && p.reads != fi.ByKernel:
		p.port.resetRMA()
	default:
		r.spare = append(r.spare, w.word)
		r.Deregister(w.region)
	}
}
