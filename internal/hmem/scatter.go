package hmem

import (
	"cmp"
	"sort"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/mem"
)

// A call into the driver costs more than moving a block of a few KiB, and a KV cache is
// thousands of those. So a view may be a list of ranges, which one kernel gathers into a
// staging buffer or scatters from it. Long ranges are left to the device's copy engines,
// which take nothing from the model's kernels.
const (
	maxKernelMove = 32 << 10
	minKernelRun  = 4 // fewer moves than this are as quick by a call each
	tableLen      = 1024
)

// queue is a Queue, and the room for its lists.
type queue struct {
	Queue
	moves []Move
	table []Move // pinned; nil until it is needed
}

// gathered is Spans of one allocation that move as one.
type gathered struct {
	Span   // the first, which the ranges count from
	ranges mem.Ranges
}

// Joins implements mem.Gatherer.
func (s Span) Joins(other mem.Span) bool {
	o, ok := other.(Span)
	return ok && o.in == s.in && o.stream == s.stream
}

// Gather implements mem.Gatherer.
func (s Span) Gather(spans []mem.Span) mem.Span {
	var ranges mem.Ranges
	for _, each := range spans {
		ranges = ranges.Add(int64(each.(Span).address-s.address), each.Len())
	}
	if len(ranges) == 1 {
		return s.Cut(0, ranges.Len())
	}
	s.Prepare()
	return gathered{s, ranges}
}

func (g gathered) Len() int64         { return g.ranges.Len() }
func (g gathered) Memory() mem.Memory { return &view{Span: g.Span, ranges: g.ranges} }

func (g gathered) MemoryAfter(m mem.Ordered) mem.Memory {
	return &view{Span: g.Span, ranges: g.ranges, after: m.(*mark)}
}

// Select implements mem.Selector.
func (v *view) Select(ranges mem.Ranges) mem.Memory {
	var own mem.Ranges
	for _, r := range ranges {
		v.each(r.Off, r.Len, func(off, n int64) { own = own.Add(off, n) })
	}
	switch len(own) {
	case 0:
		return &view{Span: v.Cut(0, 0)}
	case 1:
		return &view{Span: v.Cut(own[0].Off, own[0].Len), after: v.after}
	}
	return &view{Span: v.Span, ranges: own, after: v.after}
}

// each calls f with the runs of the Span that make the n bytes of v at off.
func (v *view) each(off, n int64, f func(off, n int64)) {
	rs := v.ranges
	if rs == nil && n > 0 {
		f(off, n)
		return
	}
	for i := sort.Search(len(rs), func(i int) bool { return off < rs[i].At+rs[i].Len }); n > 0; i++ {
		if part := min(n, rs[i].At+rs[i].Len-off); part > 0 {
			f(rs[i].Off+off-rs[i].At, part)
			off, n = off+part, n-part
		}
	}
}

// check is Span.check for just the bytes of v. A kernel that touched a chunk that has gone
// would break the context, and with it the program.
func (v *view) check() error {
	if v.ranges == nil || !v.in.Virtual {
		return v.Span.check()
	}
	var lastFirst, lastEnd int
	for _, r := range v.ranges {
		part := v.Cut(r.Off, r.Len)
		first, end := part.touched()
		if first >= lastFirst && end <= lastEnd {
			continue
		}
		if err := part.check(); err != nil {
			return err
		}
		lastFirst, lastEnd = first, end
	}
	return nil
}

// moves lists the copies between the n bytes of v at off and a run at address. The list
// lasts until q's next.
func (v *view) moves(q *queue, off, n int64, address uintptr, into bool) []Move {
	q.moves = q.moves[:0]
	v.each(off, n, func(off, n int64) {
		m := Move{Dst: address, Src: v.address + uintptr(off), Len: n}
		if into {
			m.Dst, m.Src = m.Src, m.Dst
		}
		q.moves, address = append(q.moves, m), address+uintptr(n)
	})
	return q.moves
}

// copyMany starts the moves on an idle queue, and may reorder the list. mapped says that
// the device's kernels reach all of their memory.
func (d *device) copyMany(q *queue, moves []Move, way Way, mapped bool) error {
	proved := d.kernels.proved.Load()
	if proved == nil || !mapped {
		return q.CopyEach(moves, way)
	}
	short := 0
	for i, m := range moves {
		if m.Len <= maxKernelMove {
			moves[short], moves[i] = m, moves[short]
			short++
		}
	}
	if short < minKernelRun || proved.Scatter != nil || !d.hasTable(q) {
		short = 0
	}
	for rest := moves[:short]; len(rest) > 0; {
		n := copy(q.table, rest)
		err := q.CopyByKernel(q.table[:n])
		rest = rest[n:]
		if err == nil && len(rest) > 0 {
			err = q.Wait() // until then the table is the kernel's
		}
		if err != nil {
			return err
		}
	}
	if long := moves[short:]; len(long) > 1 && proved.Batch == nil {
		return q.CopyBatch(long)
	}
	return q.CopyEach(moves[short:], way)
}

func (d *device) hasTable(q *queue) bool {
	if q.table == nil && !d.holds.any() {
		if pinned, err := d.Pin(tableLen * int(unsafe.Sizeof(Move{}))); err == nil {
			q.table = unsafe.Slice((*Move)(unsafe.Pointer(&pinned[0])), tableLen)
		}
	}
	return q.table != nil
}

// A remote key has no room for a list. So scattered bytes that a process on this host is to
// copy are first gathered in a slot of device memory, which is offered in their place.
const (
	slotSize  = 4 << 20 // the longest list of a batch
	slotCount = 16
)

type slots struct {
	sync.Mutex
	tried bool
	spare []Span
}

// takeSlot returns a slot, or nothing if none is free.
func (d *device) takeSlot() Span {
	s := &d.slots
	s.Lock()
	defer s.Unlock()
	if !s.tried && !d.holds.any() {
		s.tried = true
		all, _ := d.alloc(slotCount * slotSize) // without it, lists are staged
		for off := int64(0); off < all.size; off += slotSize {
			s.spare = append(s.spare, all.Cut(off, slotSize))
		}
	}
	return pop(&s.spare)
}

// offerGathered is Offer for a view with ranges.
func (v *view) offerGathered(b []byte, to *Courier) ([]byte, func()) {
	d, n := v.in.device, v.Len()
	if n > slotSize {
		return b, nil
	}
	slot := d.takeSlot()
	if slot.size == 0 {
		return b, nil
	}
	release := func() {
		d.slots.Lock()
		defer d.slots.Unlock()
		d.slots.spare = append(d.slots.spare, slot)
	}
	if offer, _ := slot.offer(b, to); len(offer) > len(b) { // a slot is never unshared
		q, err := d.takeQueue()
		if err == nil && cmp.Or(d.copyMany(q, v.moves(q, 0, n, slot.address, false), Within, !v.in.foreign), d.finish(q)) == nil {
			return offer, release
		}
	}
	release()
	return b, nil
}
