//go:build amd64 || arm64

package rdma

import (
	"os"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// replace has a Go function stand in for one of rdma-core's, until the test ends.
func replace(t *testing.T, f *function, with any) {
	was := f.address
	f.address = purego.NewCallback(with)
	t.Cleanup(func() { f.address = was })
}

var standInMemory = struct {
	errno  int32
	device ibvDevice
	window ibvMW
	qps    [2]ibvQP
}{}

// standIn opens an adapter whose kernel driver claims windows. Its library makes them, or
// has the stub that libibverbs puts in place of a missing operation.
func standIn(t *testing.T, makesWindows bool) *Device {
	replace(t, errnoLocation, func() uintptr { return addressOf(&standInMemory.errno) })
	replace(t, queryDevice, func(_ uintptr, attr *ibvDeviceAttr) uintptr { attr.capFlags = capWindows; return 0 })
	replace(t, allocPD, func(uintptr) uintptr { return 1 })
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close(); w.Close() })
	context := &ibvContext{device: &standInMemory.device, asyncFd: int32(r.Fd()), deallocMW: purego.NewCallback(func(uintptr) uintptr { return 0 })}
	context.allocMW = purego.NewCallback(func(_, _ uintptr) uintptr {
		if makesWindows {
			return addressOf(&standInMemory.window)
		}
		standInMemory.errno = int32(unix.EOPNOTSUPP)
		return 0
	})
	d, err := deviceOf(context)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestWindowsCountOnlyIfOneCanBeMade(t *testing.T) {
	for _, makes := range []bool{false, true} {
		if d := standIn(t, makes); d.Windows != makes {
			t.Errorf("an adapter that makes windows (%v) is taken to have them (%v)", makes, d.Windows)
		}
	}
}

func TestAsynchronousEventsAreReadAndAcknowledged(t *testing.T) {
	d := standIn(t, true)
	var queue []ibvAsyncEvent
	owed := 0
	replace(t, getAsyncEvent, func(_ uintptr, e *ibvAsyncEvent) int {
		if len(queue) == 0 {
			return -1
		}
		*e, queue = queue[0], queue[1:]
		owed++
		return 0
	})
	replace(t, ackAsyncEvent, func(uintptr) uintptr { owed--; return 0 })
	halted, other := &QP{qp: &standInMemory.qps[0]}, &QP{qp: &standInMemory.qps[1]}
	d.share(halted.qp, true)
	d.share(other.qp, true)
	if d.TookLastReceive(halted) || d.Trouble(1) != "" {
		t.Error("there is news before any event")
	}
	queue = []ibvAsyncEvent{{1, eventPortError}, {2, eventPortError}, {2, eventPortActive}, {addressOf(halted.qp), eventLastReceive}}
	if !d.TookLastReceive(halted) || d.TookLastReceive(other) {
		t.Error("the last receive is not that of the queue pair that the event names")
	}
	if !strings.Contains(d.Trouble(1), "port 1 has gone down") || d.Trouble(2) != "" || owed != 0 {
		t.Errorf("the ports have %q and %q, and %d events are not acknowledged", d.Trouble(1), d.Trouble(2), owed)
	}
}
