//go:build amd64 || arm64

package cuda_test

import (
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
)

// A kernel that touches memory which its context has not mapped ends that context, and with
// it the program's own work.
func TestNoKernelTouchesAnotherDevicesMemory(t *testing.T) {
	needStandIn(t)
	a, b := oneProcess(t, "shm")
	ours, theirs, blocks := noise(poolSize, 0), noise(poolSize, 1), scattering(50)
	local, remote, got := fill(malloc(t, poolSize), ours), must(hmem.Alloc(1, poolSize)), make([]byte, poolSize)
	must(remote.WriteAt(theirs, 0))
	batch := must(weft.NewDevicePoolBatch(b.expose(remote, both).Key(), local, blocks))
	check(t, a.peer.StartRead(batch).Wait(a.ctx))
	same(t, "read", contents(local), moved(ours, theirs, blocks, false))
	fill(local, ours)
	check(t, a.peer.StartWrite(batch).Wait(a.ctx))
	must(remote.ReadAt(got, 0))
	same(t, "written", got, moved(theirs, ours, blocks, true))
}

func TestNoKernelTouchesAnotherContextsMemory(t *testing.T) {
	needStandIn(t)
	if !alone(t, "STANDIN_FAIL=cuPointerGetAttribute") { // as it does for such memory
		return
	}
	ours, theirs, blocks := noise(poolSize, 0), noise(poolSize, 1), scattering(50)
	local := fill(malloc(t, poolSize), ours)
	span := device.Span(local)
	check(t, span.Prepare().Scatter)
	launches := counter("cuLaunchKernel")
	for _, provider := range []string{"shm", "tcp"} {
		a, b := oneProcess(t, provider)
		remote := fill(malloc(t, poolSize), theirs)
		check(t, a.peer.StartWrite(must(weft.NewDevicePoolBatch(b.expose(remote, both).Key(), local, blocks))).Wait(a.ctx))
		same(t, "written", contents(remote), moved(theirs, ours, blocks, true))
	}
	mentions(t, span.Reduce(device.Float32, device.Sum, span, 0, 1, 0, span), "primary context")
	if n := launches(); n != 0 {
		t.Errorf("%d kernels were launched", n)
	}
}

// The kernels behind a hold were launched before an adapter wrote the bytes, so their launch
// does not make those visible.
func TestAHoldEndsWithAFlushOfAdaptersWrites(t *testing.T) {
	needStandIn(t)
	stream, done := newStream(nonBlocking), make(chan struct{})
	check(t, malloc(t, 8).On(stream).Hold(done))
	flushes := counter("cuFlushGPUDirectRDMAWrites")
	close(done)
	synchronize(stream)
	if flushes() == 0 {
		t.Error("the stream went on with no flush")
	}
}
