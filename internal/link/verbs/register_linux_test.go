//go:build amd64 || arm64

package verbs

import (
	"math/rand/v2"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/internal/rdma/pincache"
)

// connectX stands in for an adapter that has windows and takes dma-bufs, on a host with no
// peer-memory client. It holds callers to Linux's rules.
type connectX struct {
	asked int
	open  map[*rdma.Memory]registered
}

type registered struct {
	address uintptr
	n       int64
	access  rdma.Access
}

func newConnectX(t *testing.T, bytes int64) (*adapter, *connectX) {
	x := &connectX{open: make(map[*rdma.Memory]registered)}
	a := &adapter{device: &rdma.Device{Name: "mlx5_0", Windows: true}, registrar: x}
	a.cache = pincache.New(pincache.Limits{Count: 4096, Bytes: bytes, Idle: time.Hour})
	t.Cleanup(func() {
		a.cache.Flush()
		if len(x.open) > 0 {
			t.Errorf("%d registrations are left", len(x.open))
		}
	})
	return a, x
}

func (x *connectX) add(r registered) (*rdma.Memory, error) {
	m := new(rdma.Memory)
	x.open[m] = r
	return m, nil
}

func (x *connectX) Register(address uintptr, n int64, access rdma.Access) (*rdma.Memory, error) {
	x.asked++
	first, writes := *(**byte)(unsafe.Pointer(&address)), access&(rdma.LocalWrite|rdma.RemoteWrite|rdma.Bindable) != 0
	if mem.Guard(func() {
		var b [1]byte
		copy(b[:], unsafe.Slice(first, 1))
		if writes {
			*first = b[0] + 1
		}
		lastLoaded = b[0]
	}) != nil {
		return nil, unix.EFAULT
	}
	return x.add(registered{address, n, access})
}

var lastLoaded byte

func (x *connectX) RegisterDMABuf(_ int, _ int64, address uintptr, n int64, access rdma.Access) (*rdma.Memory, error) {
	x.asked++
	if access&rdma.Bindable != 0 {
		return nil, unix.EINVAL
	}
	return x.add(registered{address, n, access})
}

func (x *connectX) Deregister(m *rdma.Memory) { delete(x.open, m) }

var toBeRead = use{remote: rdma.RemoteRead, window: true}

// take holds b until the test ends.
func take(t *testing.T, a *adapter, b mem.Buffer, u use) hold {
	t.Helper()
	h, ok := a.hold(b, b.Len(), u)
	if !ok {
		t.Fatal("the memory was left to be copied")
	}
	t.Cleanup(h.entry.Release)
	return h
}

func TestADMABufIsOpenedByARegistrationOfJustItsBytes(t *testing.T) {
	a, x := newConnectX(t, 1<<30)
	b := onDevice(2, 4096, minOwnDevice)
	local := take(t, a, b, use{})
	lent := take(t, a, b, toBeRead)
	if want := (registered{lent.address, minOwnDevice, rdma.LocalWrite | rdma.RemoteRead | rdma.Relaxed}); x.open[lent.memory] != want || lent.bindable() {
		t.Errorf("it is registered as %+v, want %+v", x.open[lent.memory], want)
	}
	if access := x.open[local.memory].access; access != rdma.LocalWrite|rdma.Relaxed {
		t.Errorf("the registration that is kept has the flags %#x", access)
	}
}

func TestOneAllocationThatIsRefusedDoesNotCountAgainstOthers(t *testing.T) {
	a, x := newConnectX(t, 1<<30)
	for range 3 {
		if _, ok := a.hold(onDevice(1, 0, minWindow), minWindow, use{}); ok || x.asked != 1 {
			t.Fatalf("the adapter was asked %d times for memory that it cannot reach, and took it: %v", x.asked, ok)
		}
	}
	take(t, a, onDevice(2, 0, minWindow), use{})
}

func TestSlicesOfOneAllocationShareRegistrations(t *testing.T) {
	const slices, n = 8192, 32 << 10
	pool := make([]byte, slices*n)
	for name, slice := range map[string]func(off int) mem.Buffer{
		"device": func(off int) mem.Buffer { return onDevice(2, off, n) },
		"host":   func(off int) mem.Buffer { return mem.Buffer{Bytes: pool[off : off+n]} },
	} {
		a, x := newConnectX(t, 1<<30)
		for range 3 {
			for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(slices) {
				h, ok := a.hold(slice(i*n), n, use{})
				if r := x.open[h.memory]; !ok || r.address > h.address || r.address+uintptr(r.n) < h.address+n {
					t.Fatalf("%s: slice %d at %#x has the registration %+v", name, i, h.address, r)
				}
				h.entry.Release()
			}
		}
		if x.asked > 32 {
			t.Errorf("%s: %d registrations", name, x.asked)
		}
	}
}

func TestPeersShareTheRegistrationOfARegion(t *testing.T) {
	const size = 8 << 20
	segment, err := mem.NewSegment(size, true)
	check(t, err)
	t.Cleanup(segment.Close)
	for _, stable := range []bool{false, true} {
		a, x := newConnectX(t, 64<<20)
		region := zeros(size)
		if stable {
			region.Bytes = segment.Bytes
		}
		take(t, a, region, use{})
		for range 16 {
			h := take(t, a, region, use{link.Terms{Standing: true, Writable: true, Stable: stable}, rdma.RemoteRead | rdma.RemoteWrite, true})
			if access := x.open[h.memory].access; access != rdma.LocalWrite|rdma.Bindable {
				t.Errorf("memory that peers write has the flags %#x", access)
			}
		}
		if x.asked != 2 {
			t.Errorf("a message and 16 leases made %d registrations", x.asked)
		}
		take(t, a, zeros(1<<20), toBeRead)
	}
}

func readOnly(t *testing.T) mem.Buffer {
	b, err := unix.Mmap(-1, 0, minWindow, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	check(t, err)
	t.Cleanup(func() { check(t, unix.Munmap(b)) })
	copy(b, random(minWindow).Bytes)
	check(t, unix.Mprotect(b, unix.PROT_READ))
	return mem.Buffer{Bytes: b}
}

func TestReadOnlyMemoryIsRegisteredWithNoWindow(t *testing.T) {
	a, x := newConnectX(t, 1<<30)
	b := readOnly(t)
	for u, want := range map[use]rdma.Access{{}: rdma.Relaxed, toBeRead: rdma.Relaxed | rdma.RemoteRead} {
		if got := x.open[take(t, a, b, u).memory]; got.access != want || got.n != minWindow {
			t.Errorf("it is registered as %+v, want the flags %#x", got, want)
		}
	}
}
