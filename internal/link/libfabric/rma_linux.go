//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/mem"
)

// Packets cost a large message a copy on each side. Where the provider can, the receiver
// reads the message straight out of the sender's buffer.
//
// Not every provider stops a read when its registration is closed, and a sender that has
// cancelled may change the bytes. So each window has a word with a random value, which is
// cleared as it closes. The receiver reads that word last, and trusts the bytes only if it holds.
//
// A remote key is the buffer's address, key and length, then the word's address, key and
// value, in 8 bytes each.
const rkeySize = 6 * 8

const (
	// These are where a read beats packets. An adapter must pin both buffers each time.
	minLocalRead   = 64 << 10
	minAdapterRead = 1 << 20
	// Few reads of one link are in flight, so that a cancel has little to wait for.
	readPiece = 1 << 20
	maxReads  = 2
	// maxWindows bounds a Port's. Further messages go in packets.
	maxWindows = 4096
)

// conn is a link.Conn and a link.Direct.
type conn struct {
	link.Conn
	pipe *pipe
}

// windows is the words of a Port's windows.
type windows struct {
	words  []byte
	region *fi.Region
	spare  []int // offsets in words
}

// reader is the state of a pipe's reads, and of the windows for its peer's.
type reader struct {
	windows     map[*readWindow]struct{}
	readRefused bool // the provider had no room
	pulls       []*pull
	reads       int // in flight
	readsEnded  uint64
	proved      int  // how many trials have shown that the kernel does the reads
	declines    bool // one has shown that it does not
}

func (p *Port) local() bool { return slices.Contains(local, p.endpoint.Offer.Core()) }

// readWindow is a link.Window.
type readWindow struct {
	pipe   *pipe
	region *fi.Region
	word   int
}

// Expose implements link.Direct.
func (c *conn) Expose(rkey []byte, b mem.Buffer, _ link.Terms) ([]byte, link.Window) {
	p, port := c.pipe, c.pipe.port
	if len(b.Bytes) < minLocalRead || b.Indirect != nil {
		return rkey, nil
	}
	port.mu.Lock()
	defer port.mu.Unlock()
	if p.err != nil || !port.endpoint.Reads || len(b.Bytes) < minAdapterRead && !port.local() || !port.hasWord() {
		return rkey, nil
	}
	region, err := port.endpoint.Register(b.Bytes, true)
	if err != nil {
		return rkey, nil
	}
	last := len(port.spare) - 1
	w, value := &readWindow{p, region, port.spare[last]}, rand.Uint64()|1
	port.spare = port.spare[:last]
	mem.Word(port.words[w.word:]).Store(value)
	if p.windows == nil {
		p.windows = make(map[*readWindow]struct{})
	}
	p.windows[w] = struct{}{}
	p.schedule(false) // a provider may need polling at the target too, now and then
	for _, word := range [...]uint64{region.Address, region.Key, uint64(len(b.Bytes)), port.region.Address + uint64(w.word), port.region.Key, value} {
		rkey = binary.LittleEndian.AppendUint64(rkey, word)
	}
	return rkey, w
}

func (p *Port) hasWord() bool {
	if p.words == nil {
		p.words = make([]byte, 8*maxWindows)
		p.region, _ = p.endpoint.Register(p.words, true) // without it, all goes in packets
		for off := 0; off < len(p.words) && p.region != nil; off += 8 {
			p.spare = append(p.spare, off)
		}
	}
	return len(p.spare) > 0
}

func (*readWindow) Valid() bool { return true }

func (w *readWindow) Close(bool) bool {
	w.pipe.port.mu.Lock()
	defer w.pipe.port.mu.Unlock()
	w.shut()
	return true
}

func (w *readWindow) shut() {
	port := w.pipe.port
	if _, open := w.pipe.windows[w]; open {
		delete(w.pipe.windows, w)
		mem.Word(port.words[w.word:]).Store(0)
		port.spare = append(port.spare, w.word)
		port.endpoint.Deregister(w.region)
	}
}

// pull is a copy, which is some reads and then that of the word.
type pull struct {
	pipe       *pipe
	into       *fi.Region
	from, word fi.Remote
	value      uint64
	posted, n  int64
	flying     int        // reads into the caller's memory
	check      *fi.Buffer // where the word lands, while it is being read
	ended, ok  bool
	done       func(ok bool)
}

// Copy implements link.Direct.
func (c *conn) Copy(what link.Copy) (int64, func()) {
	p, port := c.pipe, c.pipe.port
	port.mu.Lock()
	defer port.mu.Unlock()
	if p.err != nil || !port.endpoint.Reads || p.declines || len(what.RKey) != rkeySize || what.Local.Indirect != nil || what.Off != 0 {
		return 0, nil
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(what.RKey[8*i:]) }
	u := &pull{pipe: p, from: fi.Remote{Address: word(0), Key: word(1)}, word: fi.Remote{Address: word(3), Key: word(4)}, value: word(5), n: what.End}
	if uint64(u.n) > word(2) || u.value == 0 || port.local() && !p.kernelReads(*u) {
		return 0, nil
	}
	var err error
	u.into, err = port.endpoint.Register(what.Local.Bytes[:u.n], false)
	if err != nil {
		return 0, nil
	}
	u.done, p.pulls = what.Done, append(p.pulls, u)
	p.postReads()
	p.schedule(true)
	return 0, u.stop
}

// kernelReads reports whether libfabric's shm reads by process_vm_readv, which ends within
// the call. Where that is forbidden, the peer's process does the work, whenever it next polls.
func (p *pipe) kernelReads(trial pull) bool {
	const enough = 3 // since the peer might have answered one at once
	if p.proved < enough {
		if trial.readWord() != nil {
			return false
		}
		p.port.drain()
		p.proved, p.declines = p.proved+1, !trial.ended
	}
	return !p.declines
}

func (p *pipe) postReads() {
	for _, u := range p.pulls {
		var err error
		for err == nil && !u.ended && u.posted < u.n && p.reads < maxReads {
			err = u.readPiece()
		}
		if err == nil && !u.ended && u.posted == u.n && u.flying == 0 && u.check == nil {
			err = u.readWord()
		}
		p.readRefused = errors.Is(err, fi.ErrBusy)
		u.ended = u.ended || err != nil && !p.readRefused
		if p.readRefused || p.reads >= maxReads {
			return
		}
	}
}

func (u *pull) read(into *fi.Region, off, n int64, remote fi.Remote, done fi.Sender) (*fi.Buffer, error) {
	p := u.pipe
	b, err := p.port.endpoint.Take()
	if err != nil {
		return nil, err
	}
	b.Done = done
	if err := p.port.endpoint.Read(b, into, off, n, p.route.address, remote); err != nil {
		return nil, err
	}
	p.route.users++
	return b, nil
}

func (u *pull) readPiece() error {
	n := min(u.n-u.posted, readPiece, u.pipe.port.endpoint.MaxRead())
	_, err := u.read(u.into, u.posted, n, u.from, u)
	if err == nil {
		u.posted += n
		u.flying++
		u.pipe.reads++
	}
	return err
}

func (u *pull) readWord() (err error) {
	u.check, err = u.read(nil, 0, 8, u.word, (*wordRead)(u))
	return err
}

// Sent implements fi.Sender, for a piece.
func (u *pull) Sent(err error) {
	u.flying--
	u.pipe.reads--
	u.ended = u.ended || err != nil
	u.readEnded()
}

type wordRead pull

// Sent implements fi.Sender. The Buffer is free by now, but nobody has taken it yet.
func (w *wordRead) Sent(err error) {
	w.ended, w.ok = true, err == nil && binary.NativeEndian.Uint64(w.check.Bytes) == w.value
	(*pull)(w).readEnded()
}

func (u *pull) readEnded() {
	p := u.pipe
	p.port.leave(p.route)
	p.readsEnded++
	p.moved = true
	if p.armed {
		p.wakeOwner()
	}
}

// pullsDue reports whether a Poll would have work.
func (p *pipe) pullsDue() bool {
	return p.err == nil && slices.ContainsFunc(p.pulls, func(u *pull) bool {
		if u.ended {
			return u.flying == 0
		}
		return !p.readRefused && p.reads < maxReads && (u.posted < u.n || u.flying == 0 && u.check == nil)
	})
}

func (c *conn) Poll(r link.Receiver, ready bool) (bool, error) {
	moved, err := c.Conn.Poll(r, ready)
	p := c.pipe
	if len(p.pulls) == 0 || err != nil { // only the owner's calls change the list
		return moved, err
	}
	p.port.mu.Lock()
	before := p.readsEnded
	if p.err == nil {
		p.port.progress(p)
	}
	if p.err == nil {
		p.postReads()
	}
	moved = moved || p.readsEnded != before
	p.port.mu.Unlock()
	for u := p.nextEnded(); u != nil; u = p.nextEnded() {
		u.done(u.ok)
		moved = true
	}
	return moved, nil
}

func (p *pipe) nextEnded() *pull {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	i := slices.IndexFunc(p.pulls, func(u *pull) bool { return u.ended && u.flying == 0 })
	if i < 0 {
		return nil
	}
	u := p.pulls[i]
	u.forget()
	return u
}

func (u *pull) forget() {
	u.pipe.port.endpoint.Deregister(u.into)
	u.pipe.pulls = slices.DeleteFunc(u.pipe.pulls, func(other *pull) bool { return other == u })
}

// stop waits for the reads that are in flight, which takes microseconds unless the fabric is
// silent. If they outlast the timeout, only closing the endpoint keeps them from landing later.
func (u *pull) stop() {
	port := u.pipe.port
	port.mu.Lock()
	defer port.mu.Unlock()
	u.halt()
}

func (u *pull) halt() {
	port := u.pipe.port
	if !slices.Contains(u.pipe.pulls, u) {
		return
	}
	for began := time.Now(); u.flying > 0 && port.err == nil; port.progress(nil) {
		if time.Since(began) > u.pipe.control.Timeout {
			port.fail(fmt.Errorf("a read over %s could not be stopped, so its endpoint was closed: %w", port.endpoint.Offer.Provider, unix.ETIMEDOUT))
		}
		port.mu.Unlock() // other endpoints of the process share the Port
		runtime.Gosched()
		port.mu.Lock()
	}
	if u.flying > 0 {
		port.endpoint.Halt()
	}
	u.forget()
}

// closeReads ends a closing pipe's copies and registrations.
func (p *pipe) closeReads() {
	for len(p.pulls) > 0 {
		p.pulls[0].halt()
	}
	for w := range p.windows {
		w.shut()
	}
}
