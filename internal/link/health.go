package link

import "time"

// Health is how the network beneath a Conn has behaved.
type Health struct {
	Resent    uint64        // packets that were sent again
	Discarded uint64        // packets that arrived forged, stale, repeated or malformed
	RoundTrip time.Duration // smoothed; 0 if unknown
}

// Meter is a Conn, or a part of one, that knows its Health. A Conn also answers
// before Start, and after Close with its final counts.
type Meter interface{ Health() Health }

// HealthOf returns the Health of v if it is a Meter, and otherwise zeros.
func HealthOf[T any](v T) Health {
	if m, ok := any(v).(Meter); ok {
		return m.Health()
	}
	return Health{}
}
