package pincache

import (
	"errors"
	"runtime"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/weft/weft/internal/mem"
)

// Registration is an adapter's hold on memory.
type Registration interface{ Close() }

// Range is memory to register. Bytes is set for the host's, and the rest for a device's.
type Range struct {
	Bytes []byte
	// Stable says that Bytes stay mapped until the Entry is released.
	Stable bool
	// Own asks for an Entry of exactly this Range, which nobody else will get.
	Own bool
	// Strict keeps it apart from ranges that lack it, whose registrations differ.
	Strict bool

	Address uintptr
	Len     int64
	ID      uint64 // of the allocation
}

// Limits bound what a Cache holds, in use or not.
type Limits struct {
	Count int
	Bytes int64 // of the host's memory
	// Idle is how long an unused entry stays, at most twice over, since it keeps
	// its memory from being freed.
	Idle time.Duration
}

// ErrFull says that entries in use leave no room within the Limits.
var ErrFull = errors.New("the registration cache is full")

// Cache is the registrations of one adapter. It is safe from any goroutine.
type Cache struct {
	limits Limits
	// sorted holds the entries that can be found, by device and start. None
	// contains another, so their ends are in order too.
	sorted   []*Entry
	unused   Entry // heads a ring of those that can be found and have no users, the oldest first
	count    int
	bytes    int64
	sweeping bool
}

// mu guards every Cache and the monitor. Nothing that may unmap memory, which any
// call into C may, runs under it: that would wait for the monitor.
var mu sync.Mutex

// New returns an empty Cache.
func New(limits Limits) *Cache {
	c := &Cache{limits: limits}
	c.unused.prev, c.unused.next = &c.unused, &c.unused
	return c
}

func (c *Cache) hasUnused() bool { return c.unused.next != &c.unused }

func (e *Entry) leaveRing() {
	if e.next != nil {
		e.prev.next, e.next.prev, e.prev, e.next = e.next, e.prev, nil, nil
	}
}

// Entry is a registration that covers the Range that it was got for.
type Entry struct {
	Registration Registration

	cache      *Cache
	device     uint64 // the bits below, and above them the allocation's ID
	start, end uintptr
	pinner     runtime.Pinner
	users      int
	lasting    bool // its address leads to its pages, or else its guards hear of it
	keep       bool // it may be found again
	stable     bool // only Stable ranges find it, and only while it has users
	listed     bool // it is in sorted
	old        bool // it has been unused since the last sweep
	prev, next *Entry
	guards     map[Guard]int
}

const (
	strictBit = 1 << iota
	deviceBit
	kindBits = iota
)

func (r *Range) key() Entry {
	device, start, n := r.ID<<kindBits|deviceBit, r.Address, uintptr(r.Len)
	if r.Bytes != nil {
		device, start, n = 0, mem.Address(r.Bytes), uintptr(len(r.Bytes))
	}
	if r.Strict {
		device |= strictBit
	}
	return Entry{device: device, start: start, end: start + n}
}

// Get returns an Entry for r, which is not empty, to be released. On a miss it
// calls register, which also says whether its result may serve later callers.
func (c *Cache) Get(r Range, register func() (_ Registration, reusable bool, _ error)) (*Entry, error) {
	key, heap := r.key(), r.Bytes != nil && OnHeap(r.Bytes)
	foreign := r.Bytes != nil && !heap
	mu.Lock()
	if e := c.find(&key); e != nil && !r.Own && (!foreign || e.stable && r.Stable || !e.stable && watch.settled()) {
		e.users++
		e.leaveRing()
		mu.Unlock()
		return e, nil
	}
	e := &Entry{cache: c, device: key.device, start: key.start, end: key.end, users: 1, lasting: true, stable: foreign && r.Stable}
	e.keep = !foreign || e.stable
	evicted, fits := c.makeRoom(e.size())
	if fits {
		c.count, c.bytes = c.count+1, c.bytes+e.size()
		if foreign && !r.Stable { // first, so that no change slips in after the registration
			e.keep = watch.add(e)
			e.lasting = e.keep
		}
	}
	mu.Unlock()
	free(evicted)
	if !fits {
		return nil, ErrFull
	}
	if heap {
		e.pinner.Pin(&r.Bytes[0])
	}
	registration, reusable, err := register()
	private := !foreign || r.Stable || err == nil && anonymous(e.start, e.end)
	mu.Lock()
	if err == nil {
		e.Registration = registration
	}
	e.lasting = e.lasting && private
	evicted = nil
	e.keep = e.keep && private && reusable && err == nil && !r.Own
	if e.keep {
		evicted = c.insert(e)
	}
	mu.Unlock()
	free(evicted)
	if err != nil {
		e.Release()
		return nil, err
	}
	return e, nil
}

func (e *Entry) size() int64 {
	if e.device&deviceBit != 0 {
		return 0
	}
	return int64(e.end - e.start)
}

// after returns the place of the first entry that starts after key.
func (c *Cache) after(key *Entry) int {
	return sort.Search(len(c.sorted), func(i int) bool {
		e := c.sorted[i]
		return e.device > key.device || e.device == key.device && e.start > key.start
	})
}

func (e *Entry) contains(other *Entry) bool {
	return e.device == other.device && e.start <= other.start && other.end <= e.end
}

func (c *Cache) find(key *Entry) *Entry {
	if i := c.after(key); i > 0 && c.sorted[i-1].contains(key) {
		return c.sorted[i-1]
	}
	return nil
}

// insert lists e in place of the entries that it contains, and returns those to free.
func (c *Cache) insert(e *Entry) (evicted []*Entry) {
	if c.find(e) != nil { // another goroutine was first
		return nil
	}
	for i := max(c.after(e)-1, 0); i < len(c.sorted) && (c.sorted[i].device < e.device || c.sorted[i].device == e.device && c.sorted[i].start < e.end); {
		if e.contains(c.sorted[i]) {
			evicted = c.sorted[i].evict(evicted)
		} else {
			i++
		}
	}
	c.sorted, e.listed = slices.Insert(c.sorted, c.after(e), e), true
	return evicted
}

// evict keeps e from being found. If it is unused, it joins those to free.
func (e *Entry) evict(evicted []*Entry) []*Entry {
	c := e.cache
	e.keep = false
	if e.listed {
		i := c.after(e) - 1
		c.sorted, e.listed = slices.Delete(c.sorted, i, i+1), false
	}
	if e.users > 0 {
		return evicted
	}
	e.leaveRing()
	c.count, c.bytes = c.count-1, c.bytes-e.size()
	watch.remove(e)
	return append(evicted, e)
}

func (c *Cache) makeRoom(n int64) (evicted []*Entry, fits bool) {
	for n <= c.limits.Bytes {
		fits = c.count < c.limits.Count && c.bytes+n <= c.limits.Bytes
		if fits || !c.hasUnused() {
			break
		}
		evicted = c.unused.next.evict(evicted)
	}
	return evicted, fits
}

func free(evicted []*Entry) {
	for _, e := range evicted {
		if e.Registration != nil {
			e.Registration.Close()
		}
		e.pinner.Unpin()
	}
}

// Release ends one use of e.
func (e *Entry) Release() {
	c := e.cache
	var evicted []*Entry
	mu.Lock()
	e.users--
	switch {
	case e.users > 0:
	case !e.listed || e.stable:
		evicted = e.evict(nil)
	default:
		e.prev, e.next, e.old = c.unused.prev, &c.unused, false
		e.prev.next, c.unused.prev = e, e
		if !c.sweeping {
			c.sweeping = true
			time.AfterFunc(c.limits.Idle, c.sweep)
		}
	}
	mu.Unlock()
	free(evicted)
}

func (c *Cache) sweep() {
	var evicted []*Entry
	mu.Lock()
	for next := c.unused.next; next != &c.unused; {
		e := next
		next = e.next
		if e.old {
			evicted = e.evict(evicted)
		}
		e.old = true
	}
	c.sweeping = c.hasUnused()
	if c.sweeping {
		time.AfterFunc(c.limits.Idle, c.sweep)
	}
	mu.Unlock()
	free(evicted)
}

// Flush frees the entries that are not in use, and reports whether there were any.
func (c *Cache) Flush() bool {
	var evicted []*Entry
	mu.Lock()
	for c.hasUnused() {
		evicted = c.unused.next.evict(evicted)
	}
	mu.Unlock()
	free(evicted)
	return len(evicted) > 0
}

// Held returns how many entries there are, and how many of the host's bytes they cover.
func (c *Cache) Held() (count int, bytes int64) {
	mu.Lock()
	defer mu.Unlock()
	return c.count, c.bytes
}

// Guard is a user that leaves an Entry open to an adapter between operations.
type Guard interface {
	// Shut stops the adapter's use of the entries. It is called before a munmap or
	// the like that may concern one returns. It must not call this package, free
	// C's memory, or wait for anything that does.
	Shut()
}

// Guard adds g until a matching Unguard. It reports false, and adds nothing, if
// a change of e's pages might go unnoticed.
func (e *Entry) Guard(g Guard) bool {
	mu.Lock()
	defer mu.Unlock()
	if e.lasting {
		if e.guards == nil {
			e.guards = make(map[Guard]int)
		}
		e.guards[g]++
	}
	return e.lasting
}

// Unguard undoes a Guard that succeeded.
func (e *Entry) Unguard(g Guard) {
	mu.Lock()
	defer mu.Unlock()
	e.guards[g]--
	if e.guards[g] == 0 {
		delete(e.guards, g)
	}
}
