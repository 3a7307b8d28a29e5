package core

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/progress"
	"github.com/weft/weft/internal/wire"
)

// A call from C into Go takes longer than a short message through shared memory. So as
// such a call returns, the plug-in may keep the shard's lock for its C code, with a BypassState
// that says what C may do by itself: write short messages to the hot links, note receives,
// give a short message to the oldest of those, have one fetch-and-add in flight, and find that
// nothing has arrived. For anything else C calls Go as usual.
//
// Whoever next wants the lock takes it from C, and first brings the shard up to date with what C
// has done. So no other code knows of the bypass, and none can see a state that is stale.

// The sizes of a BypassState. With more hot links than BypassLinks, every read goes to Go.
const (
	BypassLinks = 16
	BypassDepth = 256
)

// The values of BypassState.Lock.
const (
	BypassClosed = iota // Go has the shard
	BypassOpen          // C has it, and either may take it
	BypassBusy          // a thread of C is using it
)

// The bits of a form, which is the index of a kind of call.
const (
	FormTagged = 1 << iota
	FormData
	FormInject
)

// BypassState is shared with C, whose bypass.h has the same fields. It holds no Go pointer.
type BypassState struct {
	Lock   atomic.Uint32
	Shared uint32 // calls may overlap, so C takes Lock with an atomic operation
	// Lingers is set by C when a frame comes that only Go can read, and is cleared by a short
	// send. More such frames are then likely, and Go waits for them: see Bypass.Await.
	Lingers atomic.Uint32
	Idle    uint32 // Links are all that a round would poll

	Context uintptr // the ID of the one that C may serve
	// The IDs of its queues, or 0 for one that Go must read first.
	TransmitCQ, ReceiveCQ uintptr
	Signal                uintptr // 32 bits that are not 0 when a round is due
	Looks                 int64   // how many more reads C may answer
	BypassLimits
	Matches [2]uint32 // by FormTagged: no older receive could take a message
	Heads   [4]uint64 // by form: the first word of the frame

	AddHead, ReplyHead uint64 // likewise
	MayAdd             uint64 // the Context may post a plain fetch-and-add
	Add                BypassAdd

	LinkCount, Turn uint32
	// The two queues. Each may grow to its Room.
	SentHead, SentTail, SentRoom          uint32
	ReceiveHead, ReceiveTail, ReceiveRoom uint32

	Links    [BypassLinks]BypassLink
	Sent     [BypassDepth]BypassSend
	Receives [BypassDepth]BypassReceive
}

// BypassLimits has, by form, the length below which a call needs no check.
type BypassLimits struct {
	SendBelow    [8]uint64
	ReceiveBelow [2]uint64
	Directed     uint64 // a receive's source counts
}

// BypassLink is a hot link. Addr is NoAddr if its peer has none.
type BypassLink struct {
	Addr Addr
	engine.Delegated
}

// BypassSend is the completion of a send.
type BypassSend struct {
	Context uint64
	Flags   Flags
}

// BypassReceive is a receive that the engine has yet to hear of.
type BypassReceive struct {
	Buf, Len             uintptr
	Tag, Ignore, Context uint64
	Form                 uint32
	From                 int32 // in Links, or -1 for anyone
}

// BypassAdd is a fetch-and-add that C has sent, and whose Reply it has yet to take.
type BypassAdd struct {
	Result                     uintptr // 0 if there is none
	Link                       uint64  // in Links
	Seq, Address, Key, Context uint64
}

// Bypass lends a shard to C. Its exported methods take the lock.
type Bypass struct {
	State *BypassState

	shard   *shard
	local   atomic.Bool // the shard has had a link in shared memory
	context *Context    // that made the last plain call
	handles [BypassLinks]*progress.Handle
	peers   [BypassLinks]*engine.Peer
	looks   int64 // State.Looks, as it was given
	vain    int   // the offers since C last did anything with one
	pin     runtime.Pinner
}

// Unwrap returns the Domain, Context or CQ behind an object of package ofi, which sets it.
var Unwrap func(object any) any

// OpenBypass returns the Bypass of a Domain that has no endpoints yet, or nil if a
// goroutine makes its progress. It lasts until Close.
func (d *Domain) OpenBypass() *Bypass {
	if d.cfg.Mode == Auto {
		return nil
	}
	b := &Bypass{State: new(BypassState), shard: d.shard}
	b.pin.Pin(b.State)
	b.pin.Pin(d.shard)
	b.State.Signal = uintptr(unsafe.Pointer(d.shard.Signal()))
	for form := range b.State.Heads {
		h := wire.Header{Space: spaceOf(form)}
		if form&FormData != 0 {
			h.Flags = wire.HasData
		}
		b.State.Heads[form] = h.First()
	}
	b.State.AddHead, b.State.ReplyHead = engine.AddHeads()
	d.shard.bypass.Store(b)
	return b
}

// ID names c in a BypassState.
func (c *Context) ID() uintptr { return uintptr(unsafe.Pointer(c)) }

// ID names q in a BypassState.
func (q *CQ) ID() uintptr { return uintptr(unsafe.Pointer(q)) }

func spaceOf(form int) Space {
	if form&FormTagged != 0 {
		return Tagged
	}
	return Untagged
}

// bypassLimits follows from the fast paths. A receive also qualifies if its queue is selective.
func (c *Context) bypassLimits() (l BypassLimits) {
	for form := range l.SendBelow {
		below := c.fast.send[spaceOf(form)]
		if form&FormInject != 0 {
			below = c.fast.inject[spaceOf(form)]
		}
		l.SendBelow[form] = uint64(min(below, link.RingLongest+1))
	}
	for form := range l.ReceiveBelow {
		plain := c.defaults.Recv[spaceOf(form)]
		if o := (Operation{Flags: plain.Flags}); o.Flags&^FlagCompletion == 0 && c.rx.tells(o.note()) && c.rx.receives == nil {
			l.ReceiveBelow[form] = uint64(plain.Below)
		}
	}
	if c.cfg.Directed {
		l.Directed = 1
	}
	return l
}

// lingerRounds is a little longer than a round trip that Go serves at both ends.
const lingerRounds = 128

// Await comes before a read of q. If C were to find a frame that only Go can read, the call
// into Go would be added to its latency. So while such frames keep coming, this polls until
// something moves, for a microsecond or two.
func (b *Bypass) Await(q *CQ) {
	if b == nil || b.State.Lingers.Load() == 0 {
		return
	}
	s, r := b.shard, q.rings.Load()
	s.Lock()
	if r != nil && r.shard == s && r.empty() {
		moved := false
		for left := lingerRounds; left > 0 && !moved && !s.Spin.Crowded && s.contenders.Load() == 0; left -= max(s.Cost(), 1) {
			moved = s.poll()
		}
		if !moved {
			b.State.Lingers.Store(0)
		}
	}
	s.Unlock()
}

// Opening and closing the bypass costs about half as much as a call into Go. After vainOffers
// offers in vain, only a plain call and one read in offerEvery make another.
const (
	vainOffers = 4
	offerEvery = 16
)

// Offer opens the bypass if it can, as a call returns to C. c is the Context of that
// call, or nil for a read.
func (b *Bypass) Offer(c *Context) {
	if b != nil && b.local.Load() {
		b.offer(c)
	}
}

func (b *Bypass) offer(c *Context) {
	s := b.shard
	s.Lock()
	if c != nil && c.shard == s {
		b.context = c
	}
	b.vain++
	if c == nil && b.vain > vainOffers && b.vain%offerEvery != 0 || !b.describe() {
		s.Unlock()
		return
	}
	if !s.shared { // so that the next Lock comes to recall
		s.mu.Lock()
		s.shared = true
	}
	b.State.Lock.Store(BypassOpen)

	// One that began to wait for the mutex before that store would wait for ever.
	if s.contenders.Load() > 0 && b.recall() {
		s.Unlock()
	}
}

// offerLater has the next reads offer the bypass for c. To open it after each call would slow a
// burst of additions, of which C takes only the first.
func (b *Bypass) offerLater(c *Context) {
	if b != nil {
		b.context, b.vain = c, 0
	}
}

// describe fills in the state, and reports whether C can do anything with it.
func (b *Bypass) describe() bool {
	s, c, state := b.shard, b.context, b.State
	if c == nil || !c.bypassable || !s.Delegable() || len(s.Hot()) > BypassLinks {
		return false
	}
	e, n := c.endpoint, 0
	for _, h := range s.Hot() {
		session, ok := h.Source().(*engine.Session)
		if !ok {
			continue
		}
		if p := session.Delegate(&state.Links[n].Delegated); p != nil && p.Engine() == e.engine {
			b.handles[n], b.peers[n], state.Links[n].Addr = h, p, e.addrOf(p)
			n++
		}
	}
	if n == 0 {
		return false
	}
	b.looks = int64(s.Looks())
	state.Shared, state.Idle = bit(s.shared), bit(n == len(s.Hot()) && !s.Spin.Crowded)
	state.Context, state.Looks, state.BypassLimits, state.LinkCount = c.ID(), b.looks, c.limits, uint32(n)
	state.MayAdd = uint64(bit(c.mayPostFetchAdd()))
	state.TransmitCQ, state.SentRoom = forBypass(c.bound.TransmitCQ, c.tx.ring)
	state.ReceiveCQ, state.ReceiveRoom = forBypass(c.bound.ReceiveCQ, c.rx.ring)
	state.ReceiveRoom = min(state.ReceiveRoom, uint32(min(max(c.rx.size-c.rx.pending, 0), BypassDepth)))
	if !e.queue.Defers() {
		state.ReceiveRoom = 0
	}
	for form := range state.Matches {
		state.Matches[form] = bit(!c.cfg.Strangers && !e.queue.MayHaveReceives(spaceOf(form)))
	}
	return true
}

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

// addrOf returns the number by which a plain call reaches p, or NoAddr.
func (e *Endpoint) addrOf(p *engine.Peer) Addr {
	peer := e.adopt(p)
	if e.known(peer.number) != p {
		e.source(p) // which brings the number up to date
	}
	if e.known(peer.number) != p {
		return NoAddr
	}
	return peer.number
}

// forBypass returns the ID of a queue that C may answer for, and how many completions
// C may add to it without filling it.
func forBypass(q *CQ, r *ring) (id uintptr, room uint32) {
	if r == nil || r.full() {
		return 0, 0
	}
	if r.empty() && q.rings.Load() == r && r.sibling.Load() == nil {
		id = q.ID()
	}
	return id, uint32(min(r.limit-(r.tail-r.head)-1, BypassDepth))
}

// recall takes the shard's lock from C, and reports whether C had it. It needs no lock.
func (b *Bypass) recall() bool {
	if b == nil {
		return false
	}
	for state := b.State; ; progress.YieldThread() {
		switch now := state.Lock.Load(); {
		case now == BypassClosed:
			return false
		case now == BypassOpen && state.Lock.CompareAndSwap(BypassOpen, BypassClosed):
			if state.Shared == 0 {
				b.shard.shared = false
				b.shard.mu.Unlock()
			}
			b.settle()
			return true
		}
	}
}

// settle brings the shard up to date with what C has done.
func (b *Bypass) settle() {
	c, state, moved := b.context, b.State, false
	for i, h := range b.handles[:state.LinkCount] {
		if h.Source().(*engine.Session).Resume(&state.Links[i].Delegated) {
			h.Moved()
			moved = true
		}
	}
	if state.Add.Result != 0 {
		b.awaitAdd(&state.Add)
	}
	looks := int(b.looks - state.Looks)
	b.shard.Looked(looks, moved)
	if moved || state.ReceiveHead != state.ReceiveTail || looks > 1 {
		b.vain = 0
	}
	for ; state.SentHead != state.SentTail; state.SentHead++ {
		sent := &state.Sent[state.SentHead%BypassDepth]
		c.tx.ring.push().transmitted(sent.Context, sent.Flags)
	}
	for ; state.ReceiveHead != state.ReceiveTail; state.ReceiveHead++ {
		b.post(&state.Receives[state.ReceiveHead%BypassDepth])
	}
}

// awaitAdd leaves the Reply to C's fetch-and-add for the engine to take.
func (b *Bypass) awaitAdd(a *BypassAdd) {
	result := unsafe.Slice(*(**byte)(unsafe.Pointer(&a.Result)), 8)
	op := b.context.newFetchAdd(nil, result, a.Address, a.Key, a.Context)
	b.handles[a.Link].Source().(*engine.Session).AwaitAdd(op, a.Seq)
	a.Result = 0
}

// post posts a receive that C has noted. describe has seen to it that this cannot fail.
func (b *Bypass) post(r *BypassReceive) {
	c, space := b.context, spaceOf(int(r.Form))
	var buf []byte
	if r.Len > 0 { // or the address may be anything
		buf = unsafe.Slice(*(**byte)(unsafe.Pointer(&r.Buf)), r.Len)
	}
	var from *engine.Peer
	if r.From >= 0 {
		from = b.peers[r.From]
	}
	if len(buf) < c.fast.recv[space&1] {
		if bare := c.endpoint.queue.PostBare(from); bare != nil {
			*bare = engine.Bare{Buf: buf, From: from, Tag: r.Tag, Ignore: r.Ignore, Context: r.Context, Space: space}
			c.rx.pending++
			c.endpoint.posts++
			return
		}
	}
	o := Operation{Kind: Recv, Space: space, Flags: c.defaults.Recv[space].Flags, Tag: r.Tag, Ignore: r.Ignore, Context: r.Context}
	o.Buffer.Bytes = buf
	c.startReceive(&o, from, nil)
}
