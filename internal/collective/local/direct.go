package local

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/mem"
)

// Buffers that lie in a mem.Segment can be read where they are, and the slots then carry only the
// rounds' numbers. Such a call is direct, and all ranks must agree that it is. So a long call starts
// with a round in which each rank that has data describes its buffers. If all of those are in segments,
// a second round says whether every rank could map them. A rank whose own are not knows the outcome
// already, and does not wait, so ordinary memory pays for no more than one store.

const (
	// directFrom is the block from which a copy costs more than agreeing to do without it.
	directFrom = 32 << 10
	// keptMappings is how many of a rank's segments stay mapped between calls.
	keptMappings = 64

	fileSize  = 24
	placeSize = fileSize + 8 // a file, and an offset in it
)

// file names a segment among the descriptors of its process. The zero value names none.
type file struct {
	fd    int32
	inode uint64
	size  int64
}

func (f file) put(b []byte) {
	for i, word := range [...]uint64{uint64(f.fd), f.inode, uint64(f.size)} {
		binary.LittleEndian.PutUint64(b[8*i:], word)
	}
}

func parseFile(b []byte) file {
	return file{int32(binary.LittleEndian.Uint64(b)), binary.LittleEndian.Uint64(b[8:]), int64(binary.LittleEndian.Uint64(b[16:]))}
}

type mapping struct {
	file    file
	segment *mem.Segment
}

// buffers is what another rank's call reads and writes.
type buffers struct{ in, out []byte }

// describe writes where b lies, and reports whether that is in a segment.
func describe(place, b []byte) bool {
	segment, offset := mem.SegmentOf(b)
	f, ok := fileOf(segment)
	f.put(place)
	binary.LittleEndian.PutUint64(place[fileSize:], uint64(offset))
	return ok
}

// negotiate finds out whether the call is direct, and reports whether that is settled.
func (a *Arena) negotiate() bool {
	t := a.team
	from, to, source := 0, len(t.members), a.In
	if a.Kind == schedule.Broadcast || a.Kind == schedule.Scatter {
		from, to = a.Root, a.Root+1
	}
	if a.Kind == schedule.Broadcast {
		source = a.Out
	}
	if a.phase == describing {
		for i := range a.neighbours {
			a.neighbours[i].unmap(func(m mapping) bool { return m.segment.Revoked() })
		}
		if from <= t.self && t.self < to {
			if !a.hasRoom(t.next) {
				return false
			}
			places := t.members[t.self].slot(t.next)
			offered := describe(places, source) && (a.Kind != schedule.Allreduce || describe(places[placeSize:], a.Out))
			if !offered {
				file{}.put(places)
			}
			a.post(t.next)
			if !offered {
				return a.settle(false)
			}
		}
		a.phase = mappingBuffers
	}
	if a.phase == mappingBuffers {
		if !a.hasRoom(t.next+1) || !a.arrived(t.next, from, to) {
			return false
		}
		for i := from; i < to; i++ {
			if parseFile(t.members[i].slot(t.next)).size == 0 {
				return a.settle(false)
			}
		}
		verdict := t.members[t.self].payload(t.next+1, true)
		verdict[0] = 0
		if a.mapAll(from, to) {
			verdict[0] = 1
		}
		a.direct = verdict[0] == 1
		a.take(t.next)
		t.next++
		a.post(t.next)
		a.phase = agreeing
	}
	if !a.arrived(t.next, 0, len(t.members)) {
		return false
	}
	return a.settle(a.direct && !slices.ContainsFunc(t.members, func(m member) bool { return m.payload(t.next, true)[0] != 1 }))
}

// settle ends the last round of the negotiation.
func (a *Arena) settle(direct bool) bool {
	a.take(a.team.next)
	a.team.next++
	a.direct = direct
	a.cut()
	return true
}

// mapAll finds the buffers of the members from one position up to another, and reports whether it could.
func (a *Arena) mapAll(from, to int) bool {
	t := a.team
	if a.mapped == nil {
		a.mapped = make([]buffers, len(a.neighbours))
	}
	length := a.Block
	if a.Kind == schedule.Scatter || a.Kind == schedule.Alltoall || a.Kind == schedule.ReduceScatter {
		length *= len(t.members)
	}
	ok := true
	for i := from; i < to && ok; i++ {
		if i == t.self {
			continue
		}
		n, places, b := &a.neighbours[t.members[i].index], t.members[i].slot(t.next), &a.mapped[i]
		b.in, ok = n.find(places, length, a.Elem)
		if ok && a.Kind == schedule.Allreduce {
			b.out, ok = n.find(places[placeSize:], length, a.Elem)
		}
	}
	return ok
}

// find returns the bytes at a place that the rank has described, if they are there.
func (n *neighbour) find(place []byte, length, elem int) ([]byte, bool) {
	m, offset := mapping{file: parseFile(place)}, binary.LittleEndian.Uint64(place[fileSize:])
	if m.file.size < int64(length) || offset > uint64(m.file.size-int64(length)) || offset%uint64(min(elem&-elem, 8)) != 0 {
		return nil, false
	}
	// The mappings are kept in the order of their last use, so one of this call is never the one to go.
	if i := slices.IndexFunc(n.mappings, func(known mapping) bool { return known.file == m.file }); i >= 0 {
		m = n.mappings[i]
		n.mappings = slices.Delete(n.mappings, i, i+1)
	} else {
		var err error
		m.segment, err = m.file.open(n.pid, false)
		if err != nil {
			return nil, false
		}
		if len(n.mappings) == keptMappings {
			oldest := n.mappings[0]
			n.unmap(func(known mapping) bool { return known == oldest })
		}
	}
	n.mappings = append(n.mappings, m)
	return m.segment.Bytes[offset:][:length], true
}

func (n *neighbour) unmap(unwanted func(mapping) bool) {
	n.mappings = slices.DeleteFunc(n.mappings, func(m mapping) bool {
		if !unwanted(m) {
			return false
		}
		m.segment.Close()
		return true
	})
}

func (a *Arena) withdrawn(index int) *atomic.Uint64 {
	return mem.Word(a.neighbours[index].control[withdrawnAt:])
}

// stillOffered reports whether what was just read can be trusted. A rank that gives a call up returns
// at once, and its program may then change the buffers, so it says so first. A reader that sees that
// waits for good: the group is about to tell it why the call has failed.
func (a *Arena) stillOffered() bool {
	mem.LoadFence()
	for i := a.from; i < a.to; i++ {
		if m := &a.team.members[i]; a.withdrawn(m.index).Load() != 0 {
			a.obstacle = obstacle{new(atomic.Uint64), 1, m.index}
			return false
		}
	}
	return true
}
