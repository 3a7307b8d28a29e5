package hmem

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"sync"

	"github.com/weft/weft/internal/mem"
)

// A process on this host copies straight out of our device memory, given a
// ticket. Only the receiver copies, so no peer writes to memory that is not its own.

// TicketSize is the length of what Offer appends.
const TicketSize = 1 + 4*8 + len(Handle{})

const (
	// minOffer is where one copy by the receiver starts to beat one on each side.
	// Below it, mapping an allocation might never pay.
	minOffer = 4 << 10
	// A piece is copied with the caller waiting. These take 50 µs within an H100,
	// 1 to 3 ms between devices over PCIe, and under 1 ms to ordinary memory.
	devicePiece = 64 << 20
	hostPiece   = 8 << 20
)

// process tells our addresses from those of another exporter.
var process = rand.Uint64()

type ticket struct {
	kind    Kind
	process uint64
	base    uintptr // of the allocation, in the exporter
	size    int64
	off     int64 // of the offered bytes, in the allocation
	handle  Handle
}

func (t *ticket) appendTo(b []byte) []byte {
	b = append(b, byte(t.kind))
	for _, word := range [...]uint64{t.process, uint64(t.base), uint64(t.size), uint64(t.off)} {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return append(b, t.handle[:]...)
}

func parseTicket(b []byte) (t ticket, ok bool) {
	if len(b) != TicketSize {
		return t, false
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(b[1+8*i:]) }
	t = ticket{Kind(b[0]), word(0), uintptr(word(1)), int64(word(2)), int64(word(3)), Handle(b[1+4*8:])}
	return t, 0 <= t.off && t.off <= t.size
}

// Offer appends a ticket for src, or nothing unless it is device memory that can
// be shared and is worth it.
func Offer(b []byte, src mem.Buffer) []byte {
	v, ok := src.Far.(*view)
	if !ok || v.size < minOffer || v.in.check() != nil {
		return b
	}
	d := v.in.device
	h := d.export(v.in.Allocation)
	if h == nil {
		return b
	}
	t := ticket{d.vendor.kind, process, v.in.Base, v.in.Size, int64(v.address - v.in.Base), *h}
	return t.appendTo(b)
}

// exports remembers handles by the ID of their allocation, and nil for one that has none.
type exports struct {
	sync.Mutex
	byID map[uint64]*Handle
}

// maxExports bounds the memory of allocations that may be long gone.
const maxExports = 4096

func (d *device) export(a Allocation) *Handle {
	e := &d.exports
	e.Lock()
	defer e.Unlock()
	known, ok := e.byID[a.ID]
	if ok {
		return known
	}
	if e.byID == nil || len(e.byID) >= maxExports {
		e.byID = make(map[uint64]*Handle)
	}
	if h, err := d.Export(a.Base); err == nil {
		known = &h
	}
	e.byID[a.ID] = known
	return known
}

// Accepts reports whether Pull may be able to copy to dst.
func Accepts(dst mem.Buffer) bool {
	_, onDevice := dst.Far.(*view)
	return dst.Len() >= minOffer && (onDevice || dst.Far == nil && len(vendors) > 0)
}

// Pull copies a piece of the offered bytes [off, end) to the same offset of dst,
// and returns its length, or 0 if it cannot. ours says that the ticket is known
// to come from this process, to which drivers do not give its own handles back.
func Pull(dst mem.Buffer, off, end int64, b []byte, ours bool) int64 {
	t, ok := parseTicket(b)
	if !ok || end > t.size-t.off {
		return 0
	}
	var d *device
	v, onDevice := dst.Far.(*view)
	if dst.Far == nil {
		d = deviceInUse(t.kind)
	} else if onDevice && v.in.device.vendor.kind == t.kind && v.in.check() == nil {
		d = v.in.device
	}
	if d == nil {
		return 0
	}
	base := t.base
	if !ours {
		m := d.acquire(&t)
		if m == nil {
			return 0
		}
		defer d.release(m)
		base = m.local
	}
	q, err := d.takeQueue()
	if err != nil {
		return 0
	}
	src, n := base+uintptr(t.off+off), end-off
	if onDevice {
		n = min(n, devicePiece)
		err = q.Copy(v.address+uintptr(off), src, n)
	} else {
		n = min(n, hostPiece)
		err = q.Download(dst.Bytes[off:off+n], src)
	}
	err = cmp.Or(err, d.finish(q))
	runtime.KeepAlive(dst.Bytes)
	if err != nil {
		return 0
	}
	return n
}
