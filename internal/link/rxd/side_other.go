//go:build !linux

package rxd

import "time"

// unacknowledged is never called: package udp opens no path here.
func (side) unacknowledged() time.Duration { return 0 }
