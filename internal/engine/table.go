package engine

import (
	"math/bits"
	"math/rand/v2"

	"github.com/weft/weft/internal/wire"
)

// key names a chain of receives or of messages.
type key struct {
	tag uint64 // 0 in a chain for any tag
	who uint64 // the peer's number (0 for anyone), whether any tag goes, and the space
}

func exactKey(space wire.Space, from, tag uint64) key { return key{tag, from<<9 | uint64(space)} }
func wildKey(space wire.Space, from uint64) key       { return key{0, from<<9 | 1<<8 | uint64(space)} }

// table maps keys to lists. It is several times quicker than a Go map here,
// because a list that empties stays in place until room is needed, so a tag that
// is used again costs one comparison.
type table[T any] struct {
	buckets []*chain[T]
	count   int
	spare   *chain[T]
	seeds   [2]uint64 // random, so that a peer cannot choose tags that collide
}

type chain[T any] struct {
	key  key
	next *chain[T]
	list list[T]
}

const minBuckets = 64

func (t *table[T]) init() {
	t.buckets = make([]*chain[T], minBuckets)
	t.seeds = [2]uint64{rand.Uint64(), rand.Uint64()}
}

func (t *table[T]) bucket(k key) **chain[T] {
	hi, lo := bits.Mul64(k.tag^t.seeds[0], k.who^t.seeds[1])
	return &t.buckets[(hi^lo)*0x9e3779b97f4a7c15>>32&uint64(len(t.buckets)-1)]
}

// head returns the first node under k, or nil.
func (t *table[T]) head(k key) *node[T] {
	for c := *t.bucket(k); c != nil; c = c.next {
		if c.key == k {
			return c.list.head
		}
	}
	return nil
}

// at returns the list under k, to which the caller must add at once.
func (t *table[T]) at(k key) *list[T] {
	for c := *t.bucket(k); c != nil; c = c.next {
		if c.key == k {
			return &c.list
		}
	}
	if t.count >= len(t.buckets) {
		t.rebuild()
	}
	c := t.spare
	if c == nil {
		c = new(chain[T])
	} else {
		t.spare = c.next
	}
	c.key = k
	t.add(c)
	return &c.list
}

func (t *table[T]) add(c *chain[T]) {
	bucket := t.bucket(c.key)
	c.next, *bucket = *bucket, c
	t.count++
}

// rebuild drops the empty chains, and sizes the table for the rest.
func (t *table[T]) rebuild() {
	var live *chain[T]
	n := 0
	for i, c := range t.buckets {
		for c != nil {
			next := c.next
			if c.list.head == nil {
				c.next, t.spare = t.spare, c
			} else {
				c.next, live = live, c
				n++
			}
			c = next
		}
		t.buckets[i] = nil
	}
	// A table of keepBuckets is not worth shrinking, and would allocate to regrow.
	const keepBuckets = 4096
	if size := len(t.buckets); n > size/2 {
		t.buckets = make([]*chain[T], 2*size)
	} else if size > keepBuckets && n < size/16 {
		t.buckets, t.spare = make([]*chain[T], size/2), nil
	}
	t.count = 0
	for live != nil {
		next := live.next
		t.add(live)
		live = next
	}
}

// items lists everything in the table, once for each chain that it is in.
func (t *table[T]) items() (items []*T) {
	for _, c := range t.buckets {
		for ; c != nil; c = c.next {
			items = c.list.appendTo(items)
		}
	}
	return items
}
