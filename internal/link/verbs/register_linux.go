//go:build amd64 || arm64

package verbs

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/internal/rdma/pincache"
)

// registrar is the part of an rdma.Device that registers memory.
type registrar interface {
	Register(address uintptr, n int64, access rdma.Access) (*rdma.Memory, error)
	RegisterDMABuf(fd int, off int64, address uintptr, n int64, access rdma.Access) (*rdma.Memory, error)
	Deregister(*rdma.Memory)
}

// adapter is what this process has registered on one device.
type adapter struct {
	device    *rdma.Device
	registrar registrar
	cache     *pincache.Cache
	pools     int
	refusals  refusals
}

var adapters struct {
	sync.Mutex
	byDevice map[*rdma.Device]*adapter
}

// idleTime trades registering a buffer again against keeping garbage pinned.
const idleTime = 2 * time.Second

func adapterOf(d *rdma.Device) *adapter {
	adapters.Lock()
	defer adapters.Unlock()
	a := adapters.byDevice[d]
	if a == nil {
		limits := pincache.Limits{Count: int(param.CacheCount.Get()), Bytes: cacheBytes(), Idle: idleTime}
		a = &adapter{device: d, registrar: d, cache: pincache.New(limits)}
		if adapters.byDevice == nil {
			adapters.byDevice = make(map[*rdma.Device]*adapter)
		}
		adapters.byDevice[d] = a
	}
	a.pools++
	return a
}

func cacheBytes() int64 {
	if n := param.CacheSize.Get(); n > 0 {
		return n
	}
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only on a bad address
	n := int64(info.Totalram) * int64(info.Unit) / 4
	if limit, limited := rdma.LockLimit(); limited {
		n = min(n, limit/3)
	}
	return n
}

func (a *adapter) leave() {
	adapters.Lock()
	a.pools--
	last := a.pools == 0
	adapters.Unlock()
	if last {
		a.cache.Flush()
	}
}

// use is what memory is registered for. The zero value is for this side's own requests.
type use struct {
	link.Terms
	remote rdma.Access // the rights that a peer needs
	// window says that a window will grant them, if one can be bound to the memory.
	// Otherwise the registration does, and so holds just those bytes and serves nobody else.
	window bool
}

func (u use) own() bool { return u.remote != 0 && !u.window }

// access returns the flags to register with.
func (a *adapter) access(u use) rdma.Access {
	access := rdma.LocalWrite
	// A peer reads back the last byte of a write to learn that all of it is in place, which
	// proves that only while stores keep their order.
	if !u.Writable {
		access |= rdma.Relaxed
	}
	switch {
	case u.own():
		access |= u.remote
	case a.device.Windows:
		access |= rdma.Bindable
	}
	return access
}

// hold is registered memory, for one operation or one window.
type hold struct {
	entry *pincache.Entry
	registration
	address uintptr
}

// registration is a Memory in a cache.
type registration struct {
	memory *rdma.Memory
	access rdma.Access
	by     registrar
}

func (r registration) Close()         { r.by.Deregister(r.memory) }
func (r registration) writable() bool { return r.access&rdma.LocalWrite != 0 }
func (r registration) bindable() bool { return r.access&rdma.Bindable != 0 }

// hold registers the first n bytes of b. It lets the adapter write if the memory allows.
func (a *adapter) hold(b mem.Buffer, n int64, u use) (hold, bool) {
	if b.Indirect != nil {
		return a.holdDevice(b, n, u)
	}
	r := pincache.Range{Bytes: b.Bytes[:n], Address: mem.Address(b.Bytes), Len: n, Stable: u.Stable}
	h, err := a.get(r, 0, 0, u, func(r pincache.Range, exact bool) (registration, error) {
		got, err := a.registerHost(r, a.access(u))
		// Linux takes a window for a way to write, so read-only memory can have none.
		if errors.Is(err, unix.EFAULT) && exact && !u.Standing {
			got, err = a.registerHost(r, u.remote|rdma.Relaxed)
		}
		return got, err
	})
	return h, err == nil
}

func (a *adapter) registerHost(r pincache.Range, access rdma.Access) (registration, error) {
	m, err := a.registrar.Register(r.Address, r.Len, access)
	if errors.Is(err, unix.ENOMEM) && a.cache.Flush() {
		m, err = a.registrar.Register(r.Address, r.Len, access)
	}
	return registration{m, access, a.registrar}, err
}

// get finds or makes a registration that covers r, which on a device may grow to the
// bounds. It tells register whether it is given r itself.
func (a *adapter) get(r pincache.Range, start, end uintptr, u use, register func(_ pincache.Range, exact bool) (registration, error)) (hold, error) {
	loose := a.device.LooseWindows // a lease or a wider registration would then open too much
	r.Own, r.Strict = u.own() || u.Standing && loose, u.Writable
	try := func(what pincache.Range, exact bool) (hold, error) {
		entry, err := a.cache.Get(what, func() (pincache.Registration, bool, error) {
			got, err := register(what, exact)
			return got, got.writable(), err // pages that are only read may be ones that a later store replaces
		})
		if err != nil {
			return hold{}, err
		}
		return hold{entry, entry.Registration.(registration), r.Address}, nil
	}
	if wide, wider := a.cache.Widen(r, start, end); wider && !loose {
		if h, err := try(wide, false); err == nil {
			return h, nil
		}
	}
	return try(r, true)
}

// registrable reports whether b is of a kind that hold may take.
func registrable(b mem.Buffer) bool {
	_, onDevice := hmem.BusID(b)
	return b.Indirect == nil || onDevice
}
