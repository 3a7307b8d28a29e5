package ofi

import (
	"errors"
	"slices"
	"sync"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/hook"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/progress"
)

// MR is a memory region: memory that peers may reach through any endpoint of
// its domain (struct fid_mr). Local buffers need none.
type MR struct {
	domain *Domain
	watch  hook.Object

	mu       sync.Mutex
	region   *engine.Region
	counters regionCounters
	closed   bool
}

// MRAttr describes memory to register (struct fi_mr_attr).
type MRAttr struct {
	IOV [][]byte // which peers see as one run of bytes
	// Device is in place of IOV, with [CapHMEM]. Atomics on it are refused.
	Device hmem.Buffer
	// Access is what peers may do: FlagRemoteRead and FlagRemoteWrite. The flags of
	// local access are accepted, and mean nothing.
	Access Flags
	// Key is the key to have, unless the domain's MRMode has [MRBasic] or
	// [MRProvKey]; then it is random. One that is in use fails with [ENOKEY].
	Key uint64
}

const accessFlags = FlagSend | FlagRecv | FlagRead | FlagWrite | FlagRemoteRead | FlagRemoteWrite | FlagCollective

// Register opens buf to peers (fi_mr_reg). access and key are as in [MRAttr].
func (d *Domain) Register(buf []byte, access Flags, key uint64) (*MR, error) {
	return d.RegisterAttr(MRAttr{IOV: [][]byte{buf}, Access: access, Key: key})
}

// RegisterAttr opens several buffers, or device memory, as one region (fi_mr_regv, fi_mr_regattr).
func (d *Domain) RegisterAttr(attr MRAttr) (*MR, error) {
	if attr.Device.Len() > 0 {
		return d.registerDevice(attr)
	}
	if len(attr.IOV) > iovLimit {
		return nil, errorf("mr_reg", EINVAL, "the vector has %d entries, and the limit is %d", len(attr.IOV), iovLimit)
	}
	region := &engine.Region{Key: attr.Key, Parts: slices.Clone(attr.IOV)}
	if len(region.Parts) == 0 {
		region.Parts = [][]byte{nil}
	}
	return d.register("mr_reg", region, attr.Access)
}

// Alloc is [Domain.Register] for size new, zeroed bytes, which [MR.Bytes]
// returns. Peers on this host map them, so that their reads, writes and atomics
// need nothing of this process. libfabric has no such call.
func (d *Domain) Alloc(size int, access Flags, key uint64) (*MR, error) {
	if size < 0 {
		return nil, errorf("mr_alloc", EINVAL, "the size %d is negative", size)
	}
	segment, err := mem.NewSegment(size, access&FlagRemoteWrite != 0)
	if err != nil {
		return nil, wrapError("mr_alloc", "", err)
	}
	mr, err := d.register("mr_alloc", &engine.Region{Key: key, Segment: segment, Parts: [][]byte{segment.Bytes}}, access)
	if err != nil {
		segment.Close()
	}
	return mr, err
}

func (d *Domain) register(op string, region *engine.Region, access Flags) (*MR, error) {
	if err := checkFlags(op, access, accessFlags); err != nil {
		return nil, err
	}
	if err := d.life.hold(op); err != nil {
		return nil, err
	}
	mode := d.info.Domain.MRMode
	if d.namesByAddress() && len(region.Parts) > 0 {
		region.Base = uint64(mem.Address(region.Parts[0]))
	}
	// Memory that no peer may reach takes no key, so that all of it may ask for the same.
	if region.Rights = rightsOf(access); region.Rights != 0 {
		if err := d.addRegion(op, region, mode&(MRBasic|MRProvKey) == 0); err != nil {
			d.life.release()
			return nil, err
		}
	}
	return &MR{domain: d, region: region, watch: d.hooks.Opened("region")}, nil
}

// namesByAddress reports whether peers give a virtual address, not an offset.
func (d *Domain) namesByAddress() bool { return d.info.Domain.MRMode&(MRBasic|MRVirtAddr) != 0 }

func (d *Domain) addRegion(op string, region *engine.Region, keyed bool) error {
	err := d.regions.Add(region, keyed)
	switch {
	case errors.Is(err, engine.ErrKeyInUse):
		return &Error{Op: op, Code: ENOKEY, Err: err}
	case err != nil:
		return wrapError(op, "", err)
	}
	return nil
}

func rightsOf(access Flags) (rights engine.Rights) {
	if access&FlagRemoteRead != 0 {
		rights |= engine.RightRead
	}
	if access&FlagRemoteWrite != 0 {
		rights |= engine.RightWrite
	}
	return rights
}

func (mr *MR) current() *engine.Region {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	return mr.region
}

// Key returns the key that peers give (fi_mr_key, fi_mr_raw_attr).
func (mr *MR) Key() uint64 { return mr.current().Key }

// Base returns the address that peers give for the first byte: its virtual
// address with [MRBasic] or [MRVirtAddr], and otherwise zero.
func (mr *MR) Base() uint64 { return mr.current().Base }

// Bytes returns the memory of a region that is one buffer, and otherwise nil.
// That of [Domain.Alloc] is invalid after Close.
func (mr *MR) Bytes() []byte {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if mr.closed || len(mr.region.Parts) != 1 {
		return nil
	}
	return mr.region.Parts[0]
}

// regionCounters counts the accesses to one region. It is the region's Note.
type regionCounters struct{ reads, writes *Counter }

// Complete counts a peer's access, and leaves the Op to its caller.
func (c *regionCounters) Complete(op *engine.Op) { c.count(remoteFlags(op), nil) }

func (c *regionCounters) count(access Flags, held *progress.Group) {
	if access&FlagRemoteRead != 0 {
		c.reads.count(nil, held)
	} else {
		c.writes.count(nil, held)
	}
}

// BindCounter has c count peers' accesses to the region: FlagRemoteWrite,
// FlagRemoteRead or both (fi_mr_bind). The domain needs [CapRMAEvent]. Bind before
// peers learn the key, since an access that meets this call fails.
func (mr *MR) BindCounter(c *Counter, flags Flags) error {
	const op = "mr_bind"
	if err := checkFlags(op, flags, FlagRemoteRead|FlagRemoteWrite); err != nil {
		return err
	}
	mr.mu.Lock()
	defer mr.mu.Unlock()
	d, counters := mr.domain, mr.counters
	switch {
	case mr.closed:
		return closedError(op, "memory region")
	case d.info.Caps&CapRMAEvent == 0:
		return errorf(op, EOPNOTSUPP, "counting accesses needs FI_RMA_EVENT, which the domain was opened without")
	}
	if err := bindCounter(op, c, d, d.group, flags, map[Flags]**Counter{FlagRemoteRead: &counters.reads, FlagRemoteWrite: &counters.writes}); err != nil {
		return err
	}
	mr.counters = counters
	// A region never changes while peers can reach it, so another takes its place.
	next := *mr.region
	next.Events, next.Note = true, &counters
	if d.regions.Remove(mr.region) {
		mr.region = &next
		return d.addRegion(op, &next, true)
	}
	return nil
}

// Close closes the region, and its bindings (fi_close). Once it returns no peer
// reads or changes the memory, and accesses under way fail with [EACCES].
func (mr *MR) Close() error {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if mr.closed {
		return closedError("close", "memory region")
	}
	mr.closed = true
	mr.watch.Closed()
	d := mr.domain
	d.regions.Remove(mr.region)
	if mr.region.Segment != nil {
		mr.region.Segment.Close()
	}
	mr.counters.reads.release(d.group)
	mr.counters.writes.release(d.group)
	d.life.release()
	return nil
}
