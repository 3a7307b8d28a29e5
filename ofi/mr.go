package ofi

import (
	"slices"
	"sync"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
)

// MR is a memory region: memory that peers may reach through any endpoint of
// its domain (struct fid_mr). Local buffers need none.
type MR struct {
	domain *Domain
	core   *core.Region

	mu       sync.Mutex
	counters counterSet
	closed   bool
}

// MRAttr describes memory to register (struct fi_mr_attr).
type MRAttr struct {
	IOV [][]byte // which peers see as one run of bytes
	// Device is in place of IOV, with [CapHMEM]. Devices is too, for several runs.
	Device  hmem.Buffer
	Devices []hmem.Buffer
	// DeviceAtomics lets peers use atomics on device memory, which are otherwise refused. Each
	// copies the values to the host and back, so it is atomic against other peers and not kernels.
	DeviceAtomics bool
	// Offset is what peers give for the first byte, unless they give its virtual address.
	Offset uint64
	// Sparse says that much of IOV may not be mapped, so that no adapter tries to pin all of it.
	Sparse bool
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
	if attr.Device.Len() > 0 || len(attr.Devices) > 0 {
		return d.registerDevice(attr)
	}
	if len(attr.IOV) > iovLimit {
		return nil, errorf("mr_reg", EINVAL, "the vector has %d entries, and the limit is %d", len(attr.IOV), iovLimit)
	}
	cfg := core.RegionConfig{Key: attr.Key, Parts: slices.Clone(attr.IOV), Base: attr.Offset, Brief: attr.Sparse}
	if len(cfg.Parts) == 0 {
		cfg.Parts = [][]byte{nil}
	}
	return d.register("mr_reg", cfg, attr.Access)
}

// Alloc is [Domain.Register] for size new, zeroed bytes, which [MR.Bytes]
// returns. Peers on this host map them, so that their reads, writes and atomics
// need nothing of this process. libfabric has no such call.
func (d *Domain) Alloc(size int, access Flags, key uint64) (*MR, error) {
	if size < 0 {
		return nil, errorf("mr_alloc", EINVAL, "the size %d is negative", size)
	}
	return d.register("mr_alloc", core.RegionConfig{Key: key, Size: size}, access)
}

func (d *Domain) register(op string, cfg core.RegionConfig, access Flags) (*MR, error) {
	if err := checkFlags(op, access, accessFlags); err != nil {
		return nil, err
	}
	if err := d.life.hold(op); err != nil {
		return nil, err
	}
	mode := d.info.Domain.MRMode
	cfg.Rights, cfg.Keyed, cfg.ByAddress = rightsOf(access), mode&(MRBasic|MRProvKey) == 0, mode&(MRBasic|MRVirtAddr) != 0
	region, err := d.core.Register(cfg)
	if err != nil {
		d.life.release()
		return nil, wrapError(op, "", err)
	}
	return &MR{domain: d, core: region}, nil
}

// Key returns the key that peers give (fi_mr_key, fi_mr_raw_attr).
func (mr *MR) Key() uint64 { return mr.core.Key() }

// Base returns the address that peers give for the first byte: its virtual
// address with [MRBasic] or [MRVirtAddr], and otherwise [MRAttr.Offset].
func (mr *MR) Base() uint64 { return mr.core.Base() }

// Bytes returns the memory of a region that is one buffer, and otherwise nil.
// That of [Domain.Alloc] is invalid after Close.
func (mr *MR) Bytes() []byte {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if mr.closed {
		return nil
	}
	return mr.core.Bytes()
}

// BindCounter has c count peers' accesses to the region: FlagRemoteWrite,
// FlagRemoteRead or both (fi_mr_bind). An atomic that fetches and may change its target is both,
// and one counter counts it once. The domain needs [CapRMAEvent]. Bind before peers learn the key,
// since an access that meets this call fails.
func (mr *MR) BindCounter(c *Counter, flags Flags) error {
	const op = "mr_bind"
	if err := checkFlags(op, flags, FlagRemoteRead|FlagRemoteWrite); err != nil {
		return err
	}
	mr.mu.Lock()
	defer mr.mu.Unlock()
	d := mr.domain
	switch {
	case mr.closed:
		return closedError(op, "memory region")
	case d.info.Caps&CapRMAEvent == 0:
		return errorf(op, EOPNOTSUPP, "counting accesses needs FI_RMA_EVENT, which the domain was opened without")
	}
	if mr.counters == nil {
		mr.counters = counterSet{}
	}
	if err := mr.counters.bind(op, d, c, flags); err != nil {
		return err
	}
	return outcome(op, mr.core.Count(mr.counters[FlagRemoteRead].inner(), mr.counters[FlagRemoteWrite].inner()))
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
	mr.core.Close()
	mr.counters.release()
	mr.domain.life.release()
	return nil
}
