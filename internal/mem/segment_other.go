//go:build !linux

package mem

import "errors"

// NewSegment allocates size zeroed bytes, which on this system no peer can map.
func NewSegment(size int, _ bool) (*Segment, error) {
	const header = 128
	return segmentOver(make([]byte, header+size), header, -1), nil
}

// MapSegment fails: no link of this system passes descriptors.
func MapSegment(int, int64, bool) (*Segment, error) { return nil, errors.ErrUnsupported }

// MapSpareSegment fails, as MapSegment does.
func MapSpareSegment(int, int64, bool) (*Segment, error) { return nil, errors.ErrUnsupported }

// CanSpareMapping is false, as MapSegment fails.
func CanSpareMapping() bool { return false }

// Close leaves the memory to the collector.
func (*Segment) Close() {}

// CloseFile does nothing, as a Segment has no descriptor.
func (*Segment) CloseFile() {}
