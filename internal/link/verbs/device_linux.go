//go:build amd64 || arm64

package verbs

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/hmem"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/internal/rdma/pincache"
)

// A GPU's memory is registered as a dma-buf, or else through a peer-memory client. Whether
// either works depends on the allocation as well as on the drivers, so there is no trial:
// each allocation is tried with the flags that it needs, and a refusal counts against it alone.

// way is how a device's memory is registered.
type way uint64

const (
	byDMABuf way = iota
	byPeerMemory
	ways
)

// minOwnDevice is where registering a device's memory for one transfer should cost less
// than staging it. It is an estimate, from a registration of some hundred microseconds.
const minOwnDevice = 1 << 20

func (a *adapter) holdDevice(b mem.Buffer, n int64, u use) (hold, bool) {
	span, ok := hmem.Resident(b)
	if !ok {
		return hold{}, false
	}
	around, id, ok := span.Cut(0, n).Backing()
	if !ok {
		return hold{}, false
	}
	var failures [ways]error
	for how := range ways {
		u, key := u, id*uint64(ways)+uint64(how)
		u.window = u.window && how != byDMABuf
		if u.own() && !u.Standing && n < minOwnDevice || a.refusals.has(key) {
			continue
		}
		r := pincache.Range{Address: span.Address(), Len: n, ID: key}
		h, err := a.get(r, around.Address(), around.Address()+uintptr(around.Len()), u, func(r pincache.Range, _ bool) (registration, error) {
			return a.registerDevice(how, around.Cut(int64(r.Address-around.Address()), r.Len), a.access(u))
		})
		if err == nil || errors.Is(err, pincache.ErrFull) {
			return h, err == nil
		}
		failures[how] = err
		a.refusals.add(key)
	}
	if failures[byDMABuf] != nil {
		a.refusals.logged.Do(func() {
			param.Logger(nil).Info("device memory is staged through the host", param.ProviderKey, Name, "adapter", a.device.Name,
				"dma-buf", failures[byDMABuf], "peer-memory", failures[byPeerMemory])
		})
	}
	return hold{}, false
}

func (a *adapter) registerDevice(how way, s hmem.Span, access rdma.Access) (registration, error) {
	if how == byPeerMemory {
		m, err := a.registrar.Register(s.Address(), s.Len(), access)
		return registration{m, access, a.registrar}, err
	}
	fd, off, err := s.DMABuf(os.Getpagesize())
	if err != nil {
		return registration{}, err
	}
	defer unix.Close(fd) // the registration has its own reference
	access &^= rdma.Bindable
	m, err := a.registrar.RegisterDMABuf(fd, off, s.Address(), s.Len(), access)
	return registration{m, access, a.registrar}, err
}

// refusals are the allocations and ways that have lately failed, so that the driver is not
// asked for each transfer. They are forgotten together, since the cause may have passed.
type refusals struct {
	mu     sync.Mutex
	keys   map[uint64]bool
	since  time.Time
	logged sync.Once
}

const refusalLife = 10 * time.Second

func (r *refusals) has(key uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keys != nil && time.Since(r.since) > refusalLife {
		r.keys = nil
	}
	return r.keys[key]
}

func (r *refusals) add(key uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keys == nil {
		r.keys, r.since = make(map[uint64]bool), time.Now()
	}
	r.keys[key] = true
}
