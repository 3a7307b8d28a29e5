// Package av is the table behind an address vector: it gives each address a number.
package av

import (
	"container/heap"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/connect/av/sharedlog"
	"github.com/weft/weft/internal/fault"
)

// Addr is an address's number. Its top bits may name a context of a scalable endpoint.
type Addr uint64

// None is no address's number.
const None Addr = 1<<64 - 1

// Table numbers addresses, and is safe from any goroutine. A shared one is the
// replay of a log of changes, so every process gives each address the same number.
type Table struct {
	contextBits int
	shared      bool
	byID        bool // an address that was given no ID has no Source
	version     atomic.Uint32

	mu      sync.Mutex
	entries []entry
	index   map[string]int
	free    lowestFirst
	log     *sharedlog.Log // nil unless shared
}

// Open returns a Table whose Addrs name a context in their top contextBits. With
// a name it is shared among this user's processes, and with create it need not exist.
func Open(contextBits int, name string, create bool) (t *Table, err error) {
	t = &Table{contextBits: contextBits, shared: name != "", index: make(map[string]int)}
	t.version.Store(1)
	if t.shared {
		t.log, err = sharedlog.Open(name, create)
	}
	return t, err
}

// Shared reports whether another process may change the table. Such a change shows
// only when the table is next asked, so no answer may be kept.
func (t *Table) Shared() bool { return t.shared }

// Version counts the changes, from 1.
func (t *Table) Version() uint32 { return t.version.Load() }

// Split returns the number and the context that make up addr.
func (t *Table) Split(addr Addr) (number Addr, context uint16) {
	return addr << t.contextBits >> t.contextBits, uint16(addr >> (64 - t.contextBits))
}

// Insert adds a use of name, and returns its number.
func (t *Table) Insert(name string) (Addr, error) { return t.InsertNoted(name, Note{}) }

// Note is what this process alone knows of an address.
type Note struct {
	ID         Addr // with HasID, its Source
	HasID      bool
	Firewalled bool // it cannot be dialled
}

// InsertNoted is Insert with a Note, which replaces an earlier one unless it is empty.
func (t *Table) InsertNoted(name string, note Note) (Addr, error) {
	return t.change(insert, name, note)
}

// UseIDs has Source give IDs alone. It comes before any other use of the table.
func (t *Table) UseIDs() { t.byID = true }

// SetID sets the Source of an address.
func (t *Table) SetID(addr, id Addr) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, err := t.entryAt(addr)
	if err == nil {
		e.ID, e.HasID = id, true
		t.version.Add(1)
	}
	return err
}

// Source returns what completions call the address that has a number, which may be None.
func (t *Table) Source(number Addr) Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case number < Addr(len(t.entries)) && t.entries[number].HasID:
		return t.entries[number].ID
	case t.byID:
		return None
	}
	return number
}

// Firewalled reports whether name's Note says so.
func (t *Table) Firewalled(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	number := t.find(name)
	return number != None && t.entries[number].Firewalled
}

// Remove takes away a use of name. The last frees its number.
func (t *Table) Remove(name string) error {
	_, err := t.change(remove, name, Note{})
	return err
}

type entry struct {
	name string // empty if the number is free
	uses int
	Note
}

// A change is one of these, and then the address.
const (
	insert = "+"
	remove = "-"
)

// change inserts or removes name, and returns the number that it then has.
func (t *Table) change(how, name string, note Note) (Addr, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.log == nil {
		t.apply(how + name)
	} else if err := t.log.Append(how + name); err != nil {
		return None, err
	}
	err := t.catchUp()
	number := t.find(name)
	if number != None && note != (Note{}) {
		t.entries[number].Note = note
	}
	return number, err
}

func (t *Table) catchUp() error {
	if t.log == nil {
		return nil
	}
	return t.log.Replay(t.apply)
}

func (t *Table) apply(change string) {
	if change == "" {
		return
	}
	t.version.Add(1)
	how, name := change[:1], change[1:]
	i, known := t.index[name]
	switch {
	case how == insert && known:
		t.entries[i].uses++
	case how == insert:
		i = len(t.entries)
		if t.free.Len() > 0 {
			i = heap.Pop(&t.free).(int)
		} else {
			t.entries = append(t.entries, entry{})
		}
		t.entries[i], t.index[name] = entry{name: name, uses: 1}, i
	case known:
		t.entries[i].uses--
		if t.entries[i].uses == 0 {
			t.entries[i] = entry{}
			delete(t.index, name)
			heap.Push(&t.free, i)
		}
	}
}

func (t *Table) find(name string) Addr {
	if i, ok := t.index[name]; ok {
		return Addr(i)
	}
	return None
}

// Number returns name's number, or None.
func (t *Table) Number(name string) Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.catchUp() // a sender that cannot be looked up is unknown
	return t.find(name)
}

// Lookup returns the address that addr stands for.
func (t *Table) Lookup(addr Addr) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, err := t.entryAt(addr)
	if err != nil {
		return "", err
	}
	return e.name, nil
}

func (t *Table) entryAt(addr Addr) (*entry, error) {
	number, _ := t.Split(addr)
	if err := t.catchUp(); err != nil {
		return nil, err
	}
	if number >= Addr(len(t.entries)) || t.entries[number].name == "" {
		return nil, fault.Errorf(fault.Invalid, "the address vector has no peer %#x", uint64(addr))
	}
	return &t.entries[number], nil
}

// Numbers returns the numbers that are in use, in order.
func (t *Table) Numbers() (used []Addr, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	err = t.catchUp()
	for i, e := range t.entries {
		if e.name != "" {
			used = append(used, Addr(i))
		}
	}
	return used, err
}

// Close empties the table.
func (t *Table) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	log := t.log
	t.entries, t.index, t.log = nil, nil, nil
	if log == nil {
		return nil
	}
	return log.Close()
}

type lowestFirst struct{ sort.IntSlice }

func (h *lowestFirst) Push(x any) { h.IntSlice = append(h.IntSlice, x.(int)) }

func (h *lowestFirst) Pop() any {
	last := h.IntSlice[h.Len()-1]
	h.IntSlice = h.IntSlice[:h.Len()-1]
	return last
}
