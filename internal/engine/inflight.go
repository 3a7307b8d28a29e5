package engine

import (
	"cmp"
	"slices"
)

// A large message enters three tables on its way, and with Go's maps that costs a
// twentieth of the time for 64 KiB. The keys are sequence numbers, and those in flight
// are mostly consecutive, so a key's low bits serve as its place. One whose place is
// taken goes in a map.

// inFlight finds what is under way by its number. The zero value is empty, and
// costs an idle peer one word.
type inFlight[T any] struct{ *entries[T] }

type entries[T any] struct {
	n     int
	first numbered[T]                 // the one that came while there were none
	slots *[inFlightSlots]numbered[T] // made once two are in flight
	rest  map[uint64]*T
}

const inFlightSlots = 64

type numbered[T any] struct {
	key  uint64
	item *T
}

// slot spreads both sequence numbers and transfer ids, which count in fours.
func (t *inFlight[T]) slot(key uint64) *numbered[T] { return &t.slots[(key^key>>6)%inFlightSlots] }

func (t *inFlight[T]) len() int {
	if t.entries == nil {
		return 0
	}
	return t.n
}

func (t *inFlight[T]) get(key uint64) *T {
	if t.entries == nil {
		return nil
	}
	if t.first.key == key && t.first.item != nil {
		return t.first.item
	}
	if t.slots != nil {
		if s := t.slot(key); s.key == key && s.item != nil {
			return s.item
		}
	}
	return t.rest[key]
}

// put adds a key that is not there.
func (t *inFlight[T]) put(key uint64, item *T) {
	if t.entries == nil {
		t.entries = new(entries[T])
	}
	t.n++
	if t.n == 1 {
		t.first = numbered[T]{key, item}
		return
	}
	if t.slots == nil {
		t.slots = new([inFlightSlots]numbered[T])
	}
	if t.slot(key).item == nil {
		*t.slot(key) = numbered[T]{key, item}
	} else {
		put(&t.rest, key, item)
	}
}

func (t *inFlight[T]) delete(key uint64) {
	if t.entries == nil {
		return
	}
	if t.first.key == key && t.first.item != nil {
		t.first.item = nil
		t.n--
	} else if t.slots != nil && t.slot(key).key == key && t.slot(key).item != nil {
		t.slot(key).item = nil
		t.n--
	} else if t.rest[key] != nil {
		delete(t.rest, key)
		t.n--
	}
}

// inOrder lists the items by key, so that runs repeat exactly.
func (t *inFlight[T]) inOrder() []*T {
	if t.entries == nil {
		return nil
	}
	all := make([]numbered[T], 0, t.n)
	if t.first.item != nil {
		all = append(all, t.first)
	}
	for key, item := range t.rest {
		all = append(all, numbered[T]{key, item})
	}
	for i := 0; len(all) < t.n; i++ {
		if t.slots[i].item != nil {
			all = append(all, t.slots[i])
		}
	}
	slices.SortFunc(all, func(a, b numbered[T]) int { return cmp.Compare(a.key, b.key) })
	items := make([]*T, len(all))
	for i := range all {
		items[i] = all[i].item
	}
	return items
}
