package engine

import (
	"sync"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// A request for each block of a scattered transfer costs more than moving a small block.
// So a write or a read can carry a list of ranges in place of one address. The target
// checks them all before any byte moves, and the bytes then travel as one transfer, with
// one Reply. Package core cuts a batch into such lists.

// MaxRanges bounds the ranges of one Op.
const MaxRanges = wire.MaxRanges

// maxLists bounds a session's lists that await a Reply. A target keeps twice as many, since
// cancelled ones may linger there, and refuses the rest: a peer that ignores the bound then
// cannot fill its memory.
const maxLists = 64

// minDirectRun is the mean length from which runs of memory are given to a link one by one.
// Shorter ones are gathered in a staging buffer, since a copy costs less than a system call.
const minDirectRun = 128 << 10

// lists counts a session's accesses that have a list.
type lists struct{ sent, served int16 }

// TakesList reports whether a list is the best way to p for blocks of that mean length.
func (p *Peer) TakesList(mean int64) bool {
	s := p.session
	if s == nil || s.gateway != nil || p.hooked {
		return false
	}
	// An adapter moves a block with no copy, but only with a request of its own.
	return !s.traits.RDMA || mean <= int64(s.traits.MaxFrame)
}

// SetRuns makes the Op's buffer the concatenation of runs, which hold n bytes. The list must
// not change until the Op ends.
func (op *Op) SetRuns(runs [][]byte, n int64) {
	if len(runs) == 1 {
		op.Buffer = mem.Buffer{Bytes: runs[0]}
		return
	}
	op.Extend().runs.Share(runs, n)
	op.Buffer, op.scattered = mem.Buffer{Indirect: &op.runs}, n < minDirectRun*int64(len(runs))
}

// SetRanges has a write or a read go to those ranges of the region, which are as long as its
// buffer. The list must not change until the Op ends.
func (op *Op) SetRanges(ranges mem.Ranges) {
	op.Address = uint64(ranges[0].Off)
	if len(ranges) > 1 {
		op.Extend().ranges = ranges
	}
}

func (op *Op) listed() bool { return op.extended && op.ranges != nil }

// startList is startAccess for an Op with a list.
func (s *Session) startList(op *Op) bool {
	if s.lists.sent >= maxLists || !s.hasSlot(op) {
		return false
	}
	a := wire.Access{Kind: wire.KindRead, Flags: wire.Listed, Key: op.Key, Len: op.Len}
	streamed := op.Len > wire.MaxInline
	if op.Kind == Write {
		a.Kind, streamed = wire.KindWrite, op.Len > 0
	}
	if op.Flags&NonTemporal != 0 {
		a.Flags |= wire.Bulk
	}
	if s.sharer != nil && s.mayAskForMap(op.Key) {
		a.Flags |= wire.WantMap
	}
	size := wire.AccessSize + wire.RangeSize*len(op.ranges)
	var rkey []byte
	// On one host a device gathers its blocks, for the peer to pull.
	if op.Kind == Write && (s.traits.Striped || s.sharer != nil && size+link.MaxRKey <= s.traits.MaxFrame) {
		rkey = s.offer(op, size)
	}
	if len(rkey) > 0 {
		a.Flags, a.Data = a.Flags|wire.Pullable, uint64(len(rkey))
	}
	frame := s.reserve(size + len(rkey))
	if frame == nil {
		s.closeWindow(op.takeWindow(), false, nil)
		return false
	}
	copy(frame[size:], rkey)
	a.Put(frame)
	for i, r := range op.ranges {
		wire.PutRange(frame[wire.AccessSize:], i, uint64(r.Off), r.Len)
	}
	s.commit(op, 0)
	s.lists.sent++
	s.awaitReply(op, a.Flags, streamed)
	return true
}

var selections = sync.Pool{New: func() any { return new(mem.Selection) }}

// openList checks each range of a peer's list against op's region, and makes them op's buffer.
func (s *Session) openList(op *Op, need Rights, list []byte) (wire.Status, error) {
	if s.lists.served >= 2*maxLists {
		return wire.Unsupported, nil
	}
	s.lists.served++
	r, sel := op.Region, selections.Get().(*mem.Selection)
	op.selection = sel
	for i := range len(list) / wire.RangeSize {
		address, n := wire.ParseRange(list, i)
		if n < 0 || n > op.Len-sel.Len() {
			return 0, violation("its list has more than the %d bytes that it states", op.Len)
		}
		off, status := locate(r.Rights&^s.engine.denied, need, r.Base, r.size, address, n)
		if status != wire.OK {
			return status, nil
		}
		sel.Ranges = sel.Ranges.Add(off, n)
	}
	if sel.Len() != op.Len {
		return 0, violation("its list has %d bytes, and it states %d", sel.Len(), op.Len)
	}
	r.open(op)
	sel.Of = op.Buffer
	op.Buffer = mem.Buffer{Indirect: sel.Memory()}
	op.scattered = op.scattered || r.Device == nil && op.Len < minDirectRun*int64(len(sel.Ranges))
	return wire.OK, nil
}

// selectRun is narrow for a buffer that is a mem.Selection.
func (op *Op) selectRun() {
	if op.Len < op.Buffer.Len() {
		op.Buffer = mem.Buffer{Indirect: &mem.Selection{Of: op.Buffer, Ranges: mem.Ranges{{Off: op.off, Len: op.Len}}}}
		op.off, op.end = 0, op.Len
	}
}

// dropList frees the list of a peer's access.
func (x *Extra) dropList() {
	x.session.lists.served--
	*x.selection = mem.Selection{Ranges: x.selection.Ranges[:0]}
	selections.Put(x.selection)
}

// CountExtents counts further reads or writes that one Op has stood for.
func (p *Peer) CountExtents(kind Kind, n int) {
	if kind == Read {
		p.counts.Reads += uint64(n)
	} else {
		p.counts.Writes += uint64(n)
	}
}
