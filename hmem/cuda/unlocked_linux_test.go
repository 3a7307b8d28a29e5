//go:build amd64 || arm64

package cuda_test

import (
	"context"
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job"
)

// leavesUnlocked checks that e can be used while f waits for the device.
func leavesUnlocked(s *side, what string, e *weft.Endpoint, f func() error) {
	s.Helper()
	check(s, f()) // the first maps, and tries the kernels
	check(s, f())
	cu("standInDelay", ^uintptr(0))
	wait := meanwhile(f)
	s.until("the device is waited for", func() bool {
		stuck := new(int32)
		cu("standInStuck", uintptr(unsafe.Pointer(stuck)))
		return *stuck != 0
	})
	used := make(chan struct{})
	go func() {
		defer close(used)
		_ = e.StartRecv(weft.Match{Tag: 99}, nil).Cancel()
	}()
	select {
	case <-used:
	case <-time.After(20 * time.Second):
		s.Errorf("%s waits for the device under the endpoint's lock", what)
	}
	cu("standInRelease")
	check(s, wait())
}

func TestAccessesToAMappedRegionWaitForTheDeviceWithoutTheLock(t *testing.T) {
	needStandIn(t)
	a, b := oneProcess(t, "shm")
	region := must(b.endpoint.Alloc(1<<20, both))
	defer region.Close()
	for _, n := range []int{8, 256 << 10, 1 << 20} {
		data := noise(n, n)
		out, in := fill(malloc(t, n), data).Ready(), malloc(t, n).Ready()
		leavesUnlocked(a, fmt.Sprint("a write of ", n), a.endpoint, func() error { return a.peer.WriteDevice(a.ctx, region.Key(), 0, out) })
		leavesUnlocked(a, fmt.Sprint("a read of ", n), a.endpoint, func() error { return a.peer.ReadDevice(a.ctx, region.Key(), 0, in) })
		same(t, "what came back", contents(in), data)
	}
}

func TestAReductionWaitsForItsKernelWithoutTheLock(t *testing.T) {
	needStandIn(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	g := must(weft.Join(ctx, weft.JoinConfig{Addrs: []string{fmt.Sprint("127.0.0.1:", must(job.ReservePort()))}}))
	defer g.Close()
	values, launches := fill(malloc(t, 1024), make([]byte, 1024)).Ready(), counter("cuLaunchKernel")
	leavesUnlocked(&side{TB: t, ctx: ctx}, "a reduction", g.Endpoint(), func() error {
		return weft.AllreduceDevice[float32](ctx, g, values, values, weft.Sum)
	})
	if launches() < 3 {
		t.Errorf("%d kernels were launched", launches())
	}
}
