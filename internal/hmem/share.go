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
// remote key. Only the receiver copies, so no peer writes to memory that is not its own.

// RKeySize is the length of what Offer appends.
const RKeySize = 1 + 4*8 + len(Handle{})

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

type rkey struct {
	kind    Kind
	process uint64
	base    uintptr // of the allocation, in the exporter
	size    int64
	off     int64 // of the offered bytes, in the allocation
	handle  Handle
}

func (t *rkey) appendTo(b []byte) []byte {
	b = append(b, byte(t.kind))
	for _, word := range [...]uint64{t.process, uint64(t.base), uint64(t.size), uint64(t.off)} {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return append(b, t.handle[:]...)
}

func parseRKey(b []byte) (t rkey, ok bool) {
	if len(b) != RKeySize {
		return t, false
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(b[1+8*i:]) }
	t = rkey{Kind(b[0]), word(0), uintptr(word(1)), int64(word(2)), int64(word(3)), Handle(b[1+4*8:])}
	return t, 0 <= t.off && t.off <= t.size
}

// Offer appends a remote key for src, or nothing unless it is device memory that can
// be shared and is worth it. release, unless it is nil, must be called once the peer can no
// longer use the key.
func Offer(b []byte, src mem.Buffer, to *Courier) (_ []byte, release func()) {
	v, ok := src.Indirect.(*view)
	switch {
	case !ok || v.Len() < minOffer || !v.reachable():
		return b, nil
	case v.ranges != nil:
		return v.offerGathered(b, to)
	}
	return v.offer(b, to)
}

func (s Span) offer(b []byte, to *Courier) (_ []byte, release func()) {
	around, id, ok := s.Backing()
	if !ok {
		return b, nil
	}
	d := s.in.device
	var h *Handle
	if s.in.Virtual {
		h = to.pass(around, id)
	} else {
		h = d.export(s.in.Allocation)
	}
	if h != nil && !s.in.Virtual {
		release, ok = to.tie(around.address)
	}
	if h == nil || !ok {
		return b, nil
	}
	t := rkey{d.vendor.kind, process, around.address, around.size, int64(s.address - around.address), *h}
	return t.appendTo(b), release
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

// Pull is a peer's offered bytes, mapped, and where they go.
type Pull struct {
	dst     mem.Buffer
	end     int64
	device  *device
	src     uintptr
	mapping *mapping // nil for this process's own memory
}

// Open prepares to copy the first end offered bytes to dst, if it can. ours says that the
// link ends in this process, whose own handles no driver opens.
func Open(dst mem.Buffer, end int64, b []byte, ours bool, from *Courier) (Pull, bool) {
	t, ok := parseRKey(b)
	if !ok || end > t.size-t.off {
		return Pull{}, false
	}
	p := Pull{dst: dst, end: end, src: t.base + uintptr(t.off)}
	if _, vector := dst.Indirect.(*mem.Vector); vector || dst.Indirect == nil {
		p.device = deviceInUse(t.kind)
	} else if v, ok := dst.Indirect.(*view); ok && v.reachable() && v.in.device.vendor.kind == t.kind {
		p.device = v.in.device
	}
	if p.device == nil || ours && t.process == process {
		return p, p.device != nil
	}
	p.mapping = p.device.acquire(&t, from)
	if p.mapping == nil {
		return Pull{}, false
	}
	p.src = p.mapping.local + uintptr(t.off)
	return p, true
}

// Copy copies the piece at off, and returns its length, or 0 if that failed.
func (p *Pull) Copy(off int64) int64 {
	q, err := p.device.takeQueue()
	if err != nil {
		return 0
	}
	src, n := p.src+uintptr(off), p.end-off
	var room []byte
	switch v, onDevice := p.dst.Indirect.(*view); {
	case onDevice && v.ranges != nil:
		n = min(n, devicePiece)
		mapped := !v.in.foreign && (p.mapping != nil || p.device.Maps(src)) // this process's own may be another device's
		err = p.device.copyMany(q, v.moves(q, off, n, src, true), Within, mapped)
	case onDevice:
		n = min(n, devicePiece)
		err = q.Copy(v.address+uintptr(off), src, n)
	case p.dst.Indirect != nil: // the processor scatters it
		room = p.device.takeRoom()
		defer p.device.giveRoom(room)
		n = min(n, int64(len(room)))
		err = q.Download(room[:n], src)
	default:
		n = min(n, hostPiece)
		err = q.Download(p.dst.Bytes[off:off+n], src)
	}
	err = cmp.Or(err, p.device.finish(q))
	if err == nil && room != nil {
		err = p.dst.Store(room[:n], off)
	}
	runtime.KeepAlive(p.dst.Bytes)
	if err != nil {
		return 0
	}
	return n
}

// Close lets the mapping go.
func (p *Pull) Close() {
	if p.mapping != nil {
		p.device.release(p.mapping)
	}
}
