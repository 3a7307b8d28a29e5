//go:build amd64 || arm64

package verbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/rdma"
)

const (
	// segmentSize trades the requests that a middling message takes against the
	// memory that a small one occupies. It holds a 16 KiB message and its headers.
	segmentSize  = 16<<10 + 256
	slabSegments = rdma.Batch
	slabSize     = slabSegments * segmentSize

	// An endpoint's bounds on one adapter: 16 MiB to receive in, 65 MiB to send from.
	maxInboxSlabs  = 32
	maxOutboxSlabs = 128
)

// Host is what the links of one endpoint share. It is safe from any goroutine.
type Host struct {
	ports        []port
	trafficClass uint8
	plain        bool // tests treat the adapter as one with no shared queue and no windows

	mu    sync.Mutex
	pools map[*rdma.Device]*pool
	chooser
}

// NewHost returns a Host that takes connections on those ports.
func NewHost(ports []rdma.Port) *Host {
	h := &Host{pools: make(map[*rdma.Device]*pool), trafficClass: param.TrafficClass.Get()}
	h.locate(ports)
	return h
}

// hostFor is NewHost for an endpoint, which may have a traffic class of its own.
func hostFor(cfg connect.Config, ports []rdma.Port) *Host {
	h := NewHost(ports)
	if cfg.DSCP != nil {
		h.trafficClass = *cfg.DSCP << 2 // the low bits are ECN's
	}
	return h
}

func (h *Host) has(ip netip.Addr) bool {
	for _, p := range h.ports {
		if p.IP.WithZone("") == ip.WithZone("") {
			return true
		}
	}
	return false
}

// pool is a Host's buffers on one adapter. It grows with its links, and goes with
// the last of them.
type pool struct {
	*adapter
	host    *Host
	links   int
	windows bool

	shared     *rdma.SRQ // nil if each link has its own receive queue
	inbox      inbox
	inboxSlabs int // the most

	mu     sync.Mutex
	outbox []*rdma.Slab
	spare  []*segment
	most   int // slabs
}

// segment is a registered buffer to send from.
type segment struct {
	bytes []byte
	span  rdma.Span
	n     int    // how much of it is filled
	id    uint64 // of the request that carries it
}

// inbox is the buffers of one receive queue. A receive's ID is its buffer's number
// with receiveBit set.
type inbox struct {
	slabs [maxInboxSlabs]atomic.Pointer[rdma.Slab]
	n     int
}

const receiveBit = 1 << 62

func (b *inbox) buffer(id uint64) (*rdma.Slab, int) {
	i := int(id &^ receiveBit)
	return b.slabs[i/slabSegments].Load(), i % slabSegments * segmentSize
}

func (b *inbox) grow(d *rdma.Device, r *rdma.Receives) error {
	slab, err := d.NewSlab(slabSize)
	if err != nil {
		return err
	}
	b.slabs[b.n].Store(slab)
	for i := range slabSegments {
		r.Add(receiveBit|uint64(b.n*slabSegments+i), slab.Span(i*segmentSize, segmentSize))
	}
	b.n++
	return r.Post()
}

func (b *inbox) close() {
	for i := range b.n {
		b.slabs[i].Load().Close()
	}
}

// join returns the pool for one more link.
func (h *Host) join(d *rdma.Device) (*pool, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pools[d]
	if p == nil {
		p = &pool{adapter: adapterOf(d), host: h, most: maxOutboxSlabs, windows: d.Windows && !d.IWARP && !h.plain}
		if limit, limited := rdma.LockLimit(); limited {
			p.most = int(min(max(limit/4/slabSize, 2), maxOutboxSlabs))
		}
		p.inboxSlabs = min(p.most, maxInboxSlabs)
		if err := p.open(); err != nil {
			p.close()
			return nil, fmt.Errorf("buffers on %s: %w", d.Name, err)
		}
		h.pools[d] = p
	}
	// Up to the bound, every link's window has its buffers. Past it they are
	// shared, and an adapter that finds none tries again.
	p.links++
	if p.shared != nil && p.inbox.n < min(p.links, p.inboxSlabs) {
		_ = p.inbox.grow(d, p.shared.Receives()) // it has some already
	}
	return p, nil
}

func (p *pool) open() (err error) {
	const depth = maxInboxSlabs * slabSegments
	if d := p.device; d.SharedDepth >= depth && !d.IWARP && !p.host.plain {
		p.shared, err = d.NewSRQ(depth)
		if err == nil {
			err = p.inbox.grow(d, p.shared.Receives())
		}
	}
	return cmp.Or(err, p.grow())
}

func (p *pool) leave() {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	p.links--
	if p.links == 0 {
		delete(p.host.pools, p.device)
		p.close()
	}
}

func (p *pool) close() {
	if p.shared != nil {
		p.shared.Close()
	}
	p.inbox.close()
	for _, slab := range p.outbox {
		slab.Close()
	}
	p.adapter.leave()
}

func (p *pool) grow() error {
	slab, err := p.device.NewSlab(slabSize)
	if err != nil {
		return err
	}
	p.outbox = append(p.outbox, slab)
	for off := 0; off < slabSize; off += segmentSize {
		p.spare = append(p.spare, &segment{bytes: slab.Bytes[off : off+segmentSize], span: slab.Span(off, segmentSize)})
	}
	return nil
}

// take returns a segment, or nil if all are in use.
func (p *pool) take() *segment {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) == 0 && (len(p.outbox) >= p.most || p.grow() != nil) {
		p.most = min(p.most, len(p.outbox))
		return nil
	}
	s := p.spare[len(p.spare)-1]
	p.spare = p.spare[:len(p.spare)-1]
	return s
}

func (p *pool) give(s *segment) {
	p.mu.Lock()
	p.spare = append(p.spare, s)
	p.mu.Unlock()
}

// fifo is a queue that allocates only as it grows.
type fifo[T any] struct {
	items []*T
	head  int
}

func (q *fifo[T]) len() int  { return len(q.items) - q.head }
func (q *fifo[T]) first() *T { return q.items[q.head] }

func (q *fifo[T]) push(item *T) {
	if len(q.items) == cap(q.items) && q.head >= q.len() {
		q.items, q.head = q.items[:copy(q.items, q.items[q.head:])], 0
	}
	q.items = append(q.items, item)
}

func (q *fifo[T]) pop() *T {
	q.head++
	return q.items[q.head-1]
}
