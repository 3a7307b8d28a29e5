//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
)

const (
	// Few bytes of one link are in flight, so that a cancel has little to wait for.
	readPiece = 1 << 20
	maxFlying = 4 * readPiece
	// readChase is chase for both ends of a read. It is above what a piece takes at 10 Gb/s.
	readChase = time.Millisecond
	// promptEvery is how often an origin reminds its target to poll.
	promptEvery = readChase / 2
	// errorWait is how long a provider has to fail the reads of an endpoint that has closed.
	errorWait = 100 * time.Millisecond
)

// origin is the state of a pipe's reads.
type origin struct {
	pulls       []*pull
	flying      int64 // bytes
	readsEnded  uint64
	readRefused bool   // the provider had no room, or no connection yet
	abandoned   uint64 // how often reads ended that the peer may still be answering
	fetched     atomic.Uint64

	// No read has ended since stalledSince, when stalledAt had. It is zero until a tick has looked.
	stalledAt    uint64
	stalledSince time.Time
	declineUntil time.Time

	promptedAt   time.Time
	sentAtPrompt uint64
	trialMade    bool // on shm
	kernelReads  bool // and it was passed
}

// pull is a copy, which is some reads and then that of the word.
type pull struct {
	pipe       *pipe
	on         *rmaEndpoint
	route      *route
	into       *fi.Region
	from, word fi.Remote
	value      uint64
	posted, n  int64
	flying     int  // reads
	checking   bool // all have been posted
	trusted    bool // the word's found the value
	ended, ok  bool
	done       func(ok bool)
}

// read is one fi_read, of n bytes of its pull or with none of the word.
type read struct {
	pull   *pull
	n      int64
	buffer *fi.Buffer
}

// Copy implements link.Direct.
func (c *conn) Copy(what link.Copy) (int64, func()) {
	p, port := c.pipe, c.pipe.port
	if len(what.RKey) != rkeySize || what.Off != 0 || !p.mayUse(what.Local, what.MayFault) {
		return 0, nil
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(what.RKey[8*i:]) }
	u := &pull{pipe: p, from: fi.Remote{Address: word(0), Key: word(1)}, word: fi.Remote{Address: word(3), Key: word(4)}, value: word(5), n: what.End}
	port.mu.Lock()
	defer port.mu.Unlock()
	if p.err != nil || uint64(u.n) > word(2) || u.value == 0 || word(6) != p.peerRMA || time.Now().Before(p.declineUntil) || !u.findRoute() {
		return 0, nil
	}
	if p.reads == fi.ByKernel && !p.passesTrial(*u) {
		return 0, nil
	}
	var err error
	u.into, err = u.on.Register(what.Local.Bytes[:u.n], false)
	if err != nil {
		return 0, nil
	}
	if len(p.pulls) == 0 {
		p.stalledSince = time.Time{}
	}
	u.done, p.pulls = what.Done, append(p.pulls, u)
	p.postReads()
	p.schedule(true)
	return 0, u.stop
}

func (u *pull) findRoute() bool {
	p := u.pipe
	u.on = p.port.needRMA()
	if p.reads == fi.ByKernel {
		u.route = p.route
		return true
	}
	if u.on != nil && p.rmaRoute == nil && p.peerRMA != 0 {
		p.rmaRoute, _ = u.on.routeTo(u.on.Endpoint, p.peerRMAName) // without one, all goes in packets
	}
	u.route = p.rmaRoute
	return u.route != nil
}

// passesTrial reports whether shm reads by process_vm_readv, which ends within the call. Where
// it does not, the peer's process does the work whenever it next polls, and could not be stopped.
func (p *pipe) passesTrial(trial pull) bool {
	if !p.trialMade {
		p.port.endpoint.Exclude(func() {
			p.port.drain()
			if trial.readWord() == nil {
				p.port.drain()
				p.trialMade, p.kernelReads = true, trial.flying == 0
			}
		})
	}
	return p.kernelReads
}

// due reports whether u has a read to post. The word's follows the last piece at once, since
// a window that closes in between takes its endpoint with it. On shm that piece has ended.
func (u *pull) due() bool {
	return !u.ended && !u.checking && (u.posted == u.n || u.pipe.flying < maxFlying)
}

func (p *pipe) postReads() {
	if p.err != nil {
		return
	}
	tried, budget := false, int64(readPiece)
	p.readRefused = false
	for _, u := range p.pulls {
		for u.due() && !p.readRefused && (budget > 0 || u.posted == u.n) {
			before := u.posted
			err := u.readNext()
			tried, p.readRefused = true, errors.Is(err, fi.ErrBusy)
			u.ended = u.ended || err != nil && !p.readRefused
			if p.reads == fi.ByKernel { // the copy is done, and has taken this caller's time
				budget -= u.posted - before
				p.port.progress(p)
			}
		}
	}
	if tried && (p.reads == fi.BySoftware || p.reads == fi.ByAdapter && p.readRefused) {
		p.prompt()
	}
}

// prompt has the peer poll, which a software provider needs for a read and any for a connection.
func (p *pipe) prompt() {
	now := time.Now()
	switch {
	case p.peerAsleep:
		p.ring()
	case now.Sub(p.promptedAt) < promptEvery:
		return
	case p.sent == p.sentAtPrompt: // or a packet has done so
		_, _ = p.transmit(nil, nil) // the peer's ticks poll too
	}
	p.promptedAt, p.sentAtPrompt = now, p.sent
}

// promptCrossed reports whether a peer that has just gone to sleep may have missed a prompt.
func (p *pipe) promptCrossed() bool {
	return len(p.pulls) > 0 && time.Since(p.promptedAt) < readChase
}

func (u *pull) readNext() error {
	if u.posted == u.n {
		return u.readWord()
	}
	n := min(u.n-u.posted, readPiece, u.on.MaxRead())
	err := u.post(u.into, u.posted, n, u.from)
	if err == nil {
		u.posted += n
	}
	if u.posted == u.n && u.on.KeysAreUnique() { // the word would tell nothing, at a tenth of the cost
		u.checking, u.trusted = true, true
	}
	return err
}

func (u *pull) readWord() error {
	err := u.post(nil, 0, 8, u.word)
	u.checking = err == nil
	return err
}

func (u *pull) post(into *fi.Region, off, n int64, remote fi.Remote) error {
	b, err := u.on.Take()
	if err != nil {
		return err
	}
	r := &read{pull: u, buffer: b}
	if into != nil {
		r.n = n
	}
	b.Done = r
	if err := u.on.Read(b, into, off, n, u.route.address, remote); err != nil {
		return err
	}
	u.route.users++
	u.flying++
	u.on.flying++
	u.pipe.flying += r.n
	return nil
}

// Sent implements fi.Sender. The Buffer is free by now, but nobody has taken it yet.
func (r *read) Sent(err error) {
	u, p := r.pull, r.pull.pipe
	if p.reads == fi.ByKernel {
		p.port.leave(u.route)
	} else {
		u.on.leave(u.route)
	}
	u.flying--
	u.on.flying--
	p.flying -= r.n
	p.readsEnded++
	switch {
	case err != nil: // the connection may have broken at this end alone
		u.ended = true
		p.abandoned++
	case r.n == 0:
		u.trusted = binary.NativeEndian.Uint64(r.buffer.Bytes) == u.value
	default:
		p.fetched.Add(uint64(r.n))
	}
	if !u.ended && u.checking && u.flying == 0 {
		u.ended, u.ok = true, u.trusted
	}
	p.moved = true
	if p.armed {
		p.wakeOwner()
	}
}

// over reports whether u's outcome is known, and none of its reads can still land.
func (u *pull) over() bool { return u.ended && u.flying == 0 }

// pullsDue reports whether a Poll would have work.
func (p *pipe) pullsDue() bool {
	return p.err == nil && slices.ContainsFunc(p.pulls, func(u *pull) bool { return u.over() || u.due() && !p.readRefused })
}

func (p *pipe) nextEnded() *pull {
	p.port.mu.Lock()
	defer p.port.mu.Unlock()
	i := slices.IndexFunc(p.pulls, (*pull).over)
	if i < 0 {
		return nil
	}
	u := p.pulls[i]
	u.forget()
	return u
}

func (u *pull) forget() {
	u.on.Deregister(u.into)
	u.pipe.pulls = slices.DeleteFunc(u.pipe.pulls, func(other *pull) bool { return other == u })
}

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
	u.ended = true
	if u.pipe.reads == fi.ByKernel { // only the report is outstanding
		port.drain()
	} else {
		port.settle(u.over)
		if !u.over() {
			port.resetRMA()
		}
	}
	u.forget()
}

// endPulls fails the copies, each once its reads in flight have ended.
func (p *pipe) endPulls() {
	for _, u := range p.pulls {
		u.ended = true
	}
	if len(p.pulls) > 0 {
		p.schedule(true)
		p.wakeOwner()
	}
}

// abandonPulls follows the closing of our RMA endpoint.
func (p *pipe) abandonPulls() {
	for _, u := range p.pulls {
		if u.flying > 0 {
			u.flying = 0
			p.abandoned++
		}
	}
	p.flying = 0
	p.endPulls()
}

// tickReads gives up reads that have stalled. The fabric may be silent, a firewall may stop the
// second connection, or the peer may be stopped. Packets then tell which.
func (p *pipe) tickReads(now time.Time) {
	p.readRefused = false // so that its owner tries again
	if len(p.pulls) == 0 || p.readsEnded != p.stalledAt || p.stalledSince.IsZero() {
		p.stalledAt, p.stalledSince = p.readsEnded, now
		return
	}
	stalled := now.Sub(p.stalledSince)
	doomed := slices.ContainsFunc(p.pulls, func(u *pull) bool { return u.ended && u.flying > 0 })
	if stalled > p.control.Timeout/4 {
		p.declineUntil = now.Add(p.control.Timeout)
	} else if !doomed || stalled < errorWait {
		return
	}
	p.stalledSince = now
	p.endPulls()
	if p.reads != fi.ByKernel && slices.ContainsFunc(p.pulls, func(u *pull) bool { return u.flying > 0 }) {
		p.port.resetRMA()
	}
}
