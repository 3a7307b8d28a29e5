package hmem

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"sort"

	"github.com/weft/weft/internal/fault"
)

// An allocator such as PyTorch's reserves a range of addresses, and maps chunks of memory
// into it and out of it as its needs change. An adapter's registration or a peer's mapping
// keeps the pages that it was made of, so it must be known by every chunk under it. The
// reservation's ID would lead to the old pages after one chunk had been replaced.

type chunk struct {
	base      uintptr
	size      int64
	id, block uint64 // as in Allocation
}

func (c chunk) end() uintptr { return c.base + uintptr(c.size) }

// chunksOf lists the chunks under a run of a Virtual allocation.
func (d *device) chunksOf(address uintptr, size int64) (chunks []chunk, err error) {
	for at, end := address, address+uintptr(size); at < end; at = chunks[len(chunks)-1].end() {
		a, err := d.vendor.Locate(at)
		if err != nil {
			return nil, err
		}
		if a.Size == 0 {
			return nil, fmt.Errorf("%w: no device memory is mapped at address %#x", fault.Invalid, at)
		}
		c := chunk{id: a.ID, block: a.Block}
		c.base, c.size, err = d.Chunk(at)
		if err != nil || c.base > at || c.end() <= at { // the bytes can still be copied
			c = chunk{base: at, size: int64(end - at), id: a.ID}
		}
		chunks = append(chunks, c)
	}
	return chunks, nil
}

// still fails unless c's address leads to the memory that it did.
func (v *vendor) still(c chunk) error {
	now, err := v.Locate(c.base)
	if err == nil && (now.Size == 0 || now.ID != c.id || c.block != 0 && now.Block != c.block) {
		return errFreed
	}
	return err
}

// touched returns the range of the allocation's chunks that s lies in.
func (s Span) touched() (first, end int) {
	chunks := s.in.chunks
	first = sort.Search(len(chunks), func(i int) bool { return chunks[i].end() > s.address })
	end = sort.Search(len(chunks), func(i int) bool { return chunks[i].base >= s.address+uintptr(s.size) })
	return first, max(first, end)
}

// chunkGroup is how many chunks are registered or mapped together. It trades the cost of
// a first small transfer against the number of registrations that a large pool needs.
const chunkGroup = 16

var chunkSeed = maphash.MakeSeed()

// Backing returns the memory around s that is worth registering or mapping with it, and a
// number that stands for its pages. It fails for memory whose pages could change unnoticed.
func (s Span) Backing() (around Span, id uint64, ok bool) {
	a := s.in
	if !a.Virtual {
		return Span{in: a, address: a.Base, size: a.Size}, a.ID, !a.Managed
	}
	first, end := s.touched()
	group := a.chunks[first-first%chunkGroup : min((end+chunkGroup-1)/chunkGroup*chunkGroup, len(a.chunks))]
	var h maphash.Hash
	h.SetSeed(chunkSeed)
	for _, c := range group {
		if c.block == 0 {
			return Span{}, 0, false
		}
		var words [3 * 8]byte
		for i, word := range [...]uint64{uint64(c.base), c.id, c.block} {
			binary.LittleEndian.PutUint64(words[8*i:], word)
		}
		h.Write(words[:])
	}
	return Span{in: a, address: group[0].base, size: int64(group[len(group)-1].end() - group[0].base)}, h.Sum64(), true
}

// AllocChunks is Device.AllocChunks, on the device of s.
func (s Span) AllocChunks(size int64) (Span, error) {
	d := s.in.device
	address, err := d.AllocChunks(size)
	if err != nil {
		return Span{}, d.blame(err)
	}
	return d.vendor.wrap(address, size)
}
