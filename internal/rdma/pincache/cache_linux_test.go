package pincache

import (
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"
	"weak"

	"golang.org/x/sys/unix"
)

const size = 64 << 10

var roomy = Limits{Count: 100, Bytes: 1 << 30, Idle: time.Hour}

// registration remembers the first byte of the pages that it was made on.
type registration struct {
	first  byte
	closed atomic.Bool
}

func (r *registration) Close() {
	if r.closed.Swap(true) {
		panic("closed twice")
	}
}

func get(t *testing.T, c *Cache, b []byte) (*Entry, *registration) {
	e, err := c.Get(Range{Bytes: b}, func() (Registration, bool, error) { return &registration{first: b[0]}, true, nil })
	if err != nil {
		t.Error(err)
		runtime.Goexit()
	}
	return e, e.Registration.(*registration)
}

func use(t *testing.T, c *Cache, b []byte) *registration {
	e, r := get(t, c, b)
	e.Release()
	return r
}

func newCache(t *testing.T, limits Limits) *Cache {
	c := New(limits)
	t.Cleanup(func() {
		c.Flush()
		if count, bytes := c.Held(); count != 0 || bytes != 0 {
			t.Errorf("%d entries of %d bytes are left", count, bytes)
		}
	})
	return c
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal(what)
		}
	}
}

func TestABufferOrAPartOfItIsRegisteredOnce(t *testing.T) {
	c, b := newCache(t, roomy), make([]byte, 4*size)
	half := use(t, c, b[:2*size])
	if use(t, c, b[:2*size]) != half || use(t, c, b[size:2*size]) != half {
		t.Error("a part of a cached buffer was registered again")
	}
	if use(t, c, b[size:2*size+1]) == half {
		t.Error("a registration was used beyond its end")
	}
	whole := use(t, c, b)
	if count, _ := c.Held(); count != 1 || !half.closed.Load() || use(t, c, b[:size]) != whole {
		t.Errorf("the whole did not replace its parts: %d entries", count)
	}
}

func TestAnyUseIsCoveredWithinTheLimits(t *testing.T) {
	limits := Limits{Count: 6, Bytes: 8 * size, Idle: time.Hour}
	c, b, r := newCache(t, limits), make([]byte, 16*size), rand.New(rand.NewPCG(1, 1))
	var held []*Entry
	for range 20_000 {
		if len(held) > 0 && r.IntN(2) == 0 {
			e := held[0]
			if held = held[1:]; e.Registration.(*registration).closed.Load() {
				t.Fatal("a registration was closed while in use")
			}
			e.Release()
			continue
		}
		part := b[r.IntN(13)*size:][:(1+r.IntN(4))*size]
		e, err := c.Get(Range{Bytes: part}, func() (Registration, bool, error) { return new(registration), true, nil })
		start := uintptr(unsafe.Pointer(&part[0]))
		switch {
		case errors.Is(err, ErrFull) && len(held) > 0:
		case err != nil || e.start > start || e.end < start+uintptr(len(part)):
			t.Fatalf("%+v, %v", e, err)
		default:
			held = append(held, e)
		}
		if count, bytes := c.Held(); count > limits.Count || bytes > limits.Bytes {
			t.Fatalf("%d entries of %d bytes", count, bytes)
		}
	}
	for _, e := range held {
		e.Release()
	}
}

func TestTheLeastRecentlyUsedGoesFirst(t *testing.T) {
	c := newCache(t, Limits{Count: 2, Bytes: 1 << 30, Idle: time.Hour})
	x := make([]byte, size)
	kept, dropped := use(t, c, x), use(t, c, make([]byte, size))
	use(t, c, x)
	use(t, c, make([]byte, size))
	if kept.closed.Load() || !dropped.closed.Load() {
		t.Error("the wrong entry was evicted")
	}
}

func TestGoMemoryIsPinnedWhileCachedAndNoLonger(t *testing.T) {
	c, b := newCache(t, roomy), make([]byte, size)
	alive := weak.Make(&b[0])
	use(t, c, b)
	if runtime.GC(); alive.Value() == nil {
		t.Fatal("cached memory was collected")
	}
	c.Flush()
	eventually(t, "the memory stayed pinned", func() bool { runtime.GC(); return alive.Value() == nil })
}

func TestAnIdleEntryExpires(t *testing.T) {
	r := use(t, newCache(t, Limits{Count: 1, Bytes: size, Idle: time.Millisecond}), make([]byte, size))
	eventually(t, "it is still registered", r.closed.Load)
}

func TestADevicesAllocationsAreToldApart(t *testing.T) {
	c := newCache(t, roomy)
	var got [3]Registration
	for i, id := range []uint64{7, 7, 8} {
		e, err := c.Get(Range{Address: 1 << 40, Len: 1 << 35, ID: id}, func() (Registration, bool, error) { return new(registration), true, nil })
		if err != nil {
			t.Fatal(err)
		}
		got[i] = e.Registration
		e.Release()
	}
	if got[0] != got[1] || got[1] == got[2] {
		t.Error("an allocation is known by its address")
	}
}

// mapAt maps fresh pages that start with first, at where unless that is nil.
func mapAt(where []byte, first byte) []byte {
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	if where != nil {
		flags |= unix.MAP_FIXED
	}
	p, err := unix.MmapPtr(-1, 0, unsafe.Pointer(unsafe.SliceData(where)), size, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		panic(err)
	}
	b := unsafe.Slice((*byte)(p), size)
	b[0] = first
	return b
}

func unmap(b []byte) { _ = unix.MunmapPtr(unsafe.Pointer(&b[0]), uintptr(len(b))) }

func needMonitor(t *testing.T) {
	if err := Watchable(); err != nil {
		t.Skip(err) // the guest, in which CI runs these too, has it
	}
}

type guard struct{ shut atomic.Bool }

func (g *guard) Shut() { g.shut.Store(true) }

func TestNoRegistrationOutlivesItsPages(t *testing.T) {
	for name, replace := range map[string]func([]byte){
		"mapped over": func(b []byte) { mapAt(b, 2) },
		"discarded":   func(b []byte) { _ = unix.Madvise(b, unix.MADV_DONTNEED); b[0] = 2 },
		"moved onto": func(b []byte) {
			_, _ = unix.MremapPtr(unsafe.Pointer(&mapAt(nil, 2)[0]), size, unsafe.Pointer(&b[0]), size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, b := newCache(t, roomy), mapAt(nil, 1)
			defer unmap(b)
			e, old := get(t, c, b)
			g := new(guard)
			guarded := e.Guard(g)
			if watched := Watchable() == nil; guarded != watched || (use(t, c, b) == old) != watched {
				t.Errorf("userfaultfd works: %v; the memory is guarded: %v", watched, guarded)
			}
			if replace(b); guarded && !g.shut.Load() {
				t.Error("the pages were replaced before their guard heard of it")
			}
			if r := use(t, c, b); r.first != 2 {
				t.Error("the old pages were used")
			}
			if guarded {
				e.Unguard(g)
			}
			if e.Release(); !old.closed.Load() {
				t.Error("the old pages are still registered")
			}
		})
	}
}

// One goroutine's munmap frees the address that another's mmap gets at once.
func TestAddressesThatChangeHandsAreNeverStale(t *testing.T) {
	needMonitor(t)
	c := newCache(t, roomy)
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			for i := range 200 {
				first := byte(4*i + worker)
				b := mapAt(nil, first)
				if r := use(t, c, b); r.first != first {
					t.Error("the pages of another mapping were used")
				}
				unmap(b)
			}
		})
	}
	wg.Wait()
	eventually(t, "unmapped memory is still cached", func() bool { count, _ := c.Held(); return count == 0 })
}

func TestAFilesPagesAreNotCached(t *testing.T) {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(fd), "memfd")
	defer file.Close()
	b, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err = errors.Join(err, file.Truncate(size)); err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(b) //nolint:errcheck // it is mapped
	if r := use(t, newCache(t, roomy), b); !r.closed.Load() {
		t.Error("pages that a truncation would replace were kept")
	}
}
