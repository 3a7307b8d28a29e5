package local

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/mem"
)

// The segment has a control block for each team and rank, and then a ring for each. Only the pages
// that are used take memory, and a ring's are on the NUMA node of the rank that writes them. The
// control blocks lie together, since a rank that has just been given a shared core pays for each page.
const (
	line = 64
	// depth trades memory against how much a rank can do in one turn on a shared core.
	depth    = 8
	ringSize = depth * schedule.SlotSize

	// A control block starts with a head for each slot: the round's number plus one, and the call's
	// signature. A payload that fits follows in that line, so that one cache miss brings both.
	headSize   = 16
	inlineSize = line - headSize
	// Processors fetch lines in pairs, so words that change apart lie two lines apart.
	takenAt     = depth * line
	withdrawnAt = takenAt + 2*line     // in the host team's block alone
	sleepersAt  = withdrawnAt + 2*line // likewise: a bit for each rank that sleeps until this one moves
	controlSize = 1024

	// MaxRanks is how many ranks an Arena can have.
	MaxRanks = (controlSize - sleepersAt) * 8
)

func ringsAt(size int) int { return (int(schedule.Teams)*size*controlSize + 4095) &^ 4095 }

func segmentSize(size int) int64 {
	return int64(ringsAt(size)) + int64(schedule.Teams)*int64(size)*ringSize
}

// Arena is one rank's view of the memory that the ranks of a host share.
type Arena struct {
	segment    *mem.Segment
	self       int
	neighbours []neighbour
	sleepers   []atomic.Uint64 // this rank's
	doorbell   doorbell
	copier     mem.Copier
	teams      [schedule.Teams]team
	run
}

// neighbour is a rank of the host, which may be this one.
type neighbour struct {
	control  []byte
	pid      int
	doorbell doorbellName
	mappings []mapping
}

// team is some ranks that run collectives together, and have rounds of their own.
type team struct {
	members []member
	self    int
	next    uint64 // the first round of the next call
	tried   uint64 // one more than the last round that Try posted
	floor   uint64 // every other member has taken at least this many rounds
}

type member struct {
	index   int // in the Arena
	control []byte
	ring    []byte
	taken   *atomic.Uint64
}

// Ranks meet in three steps. The first rank calls Create, and sends all its offer. The others call
// Attach. Then each sends all its record, and calls Join if none of those is all zeros.
const (
	OfferSize  = 8 + fileSize // a process, and its file
	RecordSize = 24           // a doorbell, a process, and a cache
)

// Create makes the Arena of the first of size ranks, and writes its offer.
func Create(size int, offer []byte) (*Arena, error) {
	if size > MaxRanks || segmentSize(size) > math.MaxInt {
		return nil, errors.ErrUnsupported
	}
	segment, err := mem.NewSegment(int(segmentSize(size)), true)
	if err != nil {
		return nil, err
	}
	file, ok := fileOf(segment)
	if !ok {
		segment.Close()
		return nil, errors.ErrUnsupported
	}
	binary.LittleEndian.PutUint64(offer, uint64(processID))
	file.put(offer[8:])
	return newArena(segment, 0, size)
}

// Attach makes the Arena of one of the other ranks.
func Attach(self, size int, offer []byte) (*Arena, error) {
	file := parseFile(offer[8:])
	if file.size != segmentSize(size) {
		return nil, errors.New("the first rank offers no memory for these ranks")
	}
	segment, err := file.open(int(int32(binary.LittleEndian.Uint64(offer))), true)
	if err != nil {
		return nil, err
	}
	return newArena(segment, self, size)
}

func newArena(segment *mem.Segment, self, size int) (*Arena, error) {
	a := &Arena{segment: segment, self: self, neighbours: make([]neighbour, size)}
	if err := a.doorbell.open(); err != nil {
		segment.Close()
		return nil, err
	}
	for i := range a.neighbours {
		a.neighbours[i].control = segment.Bytes[i*controlSize:][:controlSize]
	}
	a.sleepers = segment.Words()[(self*controlSize+sleepersAt)/8:][:(size+63)/64]
	a.operands = make([][]byte, size)
	checkpoint()
	return a, nil
}

// Record writes what the other ranks must know of this one.
func (a *Arena) Record(record []byte) {
	binary.LittleEndian.PutUint64(record, a.doorbell.id)
	binary.LittleEndian.PutUint64(record[8:], uint64(processID))
	binary.LittleEndian.PutUint64(record[16:], Cache())
}

// Join takes every rank's record. It returns each rank's cache as the lowest rank that shares it,
// or nil if some rank has no Arena.
func (a *Arena) Join(records []byte) (caches []int) {
	a.segment.CloseFile()
	var all, near, leaders []int
	lowest := map[uint64]int{}
	for i := range a.neighbours {
		word := func(n int) uint64 { return binary.LittleEndian.Uint64(records[i*RecordSize+8*n:]) }
		if word(0) == 0 {
			return nil
		}
		a.neighbours[i].doorbell, a.neighbours[i].pid = nameDoorbell(word(0)), int(int32(word(1)))
		if _, ok := lowest[word(2)]; !ok {
			lowest[word(2)], leaders = i, append(leaders, i)
		}
		all, caches = append(all, i), append(caches, lowest[word(2)])
	}
	for i, cache := range caches {
		if cache == caches[a.self] {
			near = append(near, i)
		}
	}
	for which, indexes := range [...][]int{schedule.HostTeam: all, schedule.CacheTeam: near, schedule.LeaderTeam: leaders} {
		t := &a.teams[which]
		for position, i := range indexes {
			at := which*len(all) + i
			control, ring := a.segment.Bytes[at*controlSize:][:controlSize], a.segment.Bytes[ringsAt(len(all))+at*ringSize:][:ringSize]
			t.members = append(t.members, member{i, control, ring, mem.Word(control[takenAt:])})
			if i == a.self {
				t.self = position
			}
		}
	}
	checkpoint()
	return caches
}

// Close gives up the call that is running, and the memory. The other ranks can still read what was posted.
func (a *Arena) Close() {
	a.withdrawn(a.self).Store(1)
	mem.Fence() // on arm64 the program's next stores to its buffers could otherwise be seen first
	for i := range a.neighbours {
		a.neighbours[i].unmap(func(mapping) bool { return true })
	}
	a.doorbell.close()
	a.segment.Close()
}

// atCheckpoint is for tests. It is called on each side of everything that another rank can see.
var atCheckpoint func()

func checkpoint() {
	if atCheckpoint != nil {
		atCheckpoint()
	}
}
