package mem

import (
	"cmp"
	"slices"
	"sync"
)

// offered holds this process's segments that peers can still map, by address.
var offered struct {
	sync.RWMutex
	segments []*Segment
}

func findOffered(address uintptr) (index int, found bool) {
	return slices.BinarySearchFunc(offered.segments, address, func(s *Segment, address uintptr) int {
		return cmp.Compare(Address(s.mapping), address)
	})
}

// setOffered adds s to those that SegmentOf finds, or removes it.
func (s *Segment) setOffered(is bool) {
	offered.Lock()
	defer offered.Unlock()
	switch i, found := findOffered(Address(s.mapping)); {
	case is && !found:
		offered.segments = slices.Insert(offered.segments, i, s)
	case !is && found:
		offered.segments = slices.Delete(offered.segments, i, i+1)
	}
}

// SegmentOf returns the segment of this process that holds all of b, and where in its Bytes
// b starts. It returns nil if there is none that a peer can map.
func SegmentOf(b []byte) (s *Segment, offset int) {
	offered.RLock()
	defer offered.RUnlock()
	i, _ := findOffered(Address(b))
	if i == 0 {
		return nil, 0
	}
	s = offered.segments[i-1]
	if at := Address(b) - Address(s.Bytes); len(b) <= len(s.Bytes) && at <= uintptr(len(s.Bytes)-len(b)) {
		return s, int(at)
	}
	return nil, 0
}
