//go:build amd64 || arm64

package cuda_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
)

// everyPull moves bytes by message, write and read, each from a device to a device.
func everyPull(t *testing.T, before, after func(*side)) {
	const n = 1<<20 + 1
	twoProcesses(t, "shm", func(s *side) {
		out, in := fill(malloc(s, n), noise(n, 0)), malloc(s, n)
		before(s)
		key := weft.Key(s.hear())
		check(s, s.peer.SendDevice(s.ctx, 1, out))
		check(s, s.peer.WriteDevice(s.ctx, key, 0, out))
		check(s, s.peer.ReadDevice(s.ctx, key, 0, in))
		same(s, "read", contents(in), noise(n, 0))
		s.meet()
		after(s)
	}, func(s *side) {
		in, region := malloc(s, n), malloc(s, n)
		before(s)
		s.tell(uint64(s.expose(region, both).Key()))
		must(s.peer.RecvDevice(s.ctx, 1, in))
		s.meet()
		same(s, "received", contents(in), noise(n, 0))
		same(s, "written", contents(region), noise(n, 0))
		after(s)
	})
}

func TestProcessesOnAHostCopyOnceAndThenUnmap(t *testing.T) {
	needStandIn(t)
	var up, down, opened, closed func() int
	everyPull(t, func(s *side) {
		device.Span(malloc(s, 1)).Prepare() // whose trials copy
		up, down = counter("cuMemcpyHtoDAsync_v2"), counter("cuMemcpyDtoHAsync_v2")
		opened, closed = counter("cuIpcOpenMemHandle_v2"), counter("cuIpcCloseMemHandle")
	}, func(s *side) {
		if up() != 0 || down() != 0 || opened() != 1 {
			s.Errorf("%d uploads, %d downloads and %d mappings; want only one mapping", up(), down(), opened())
		}
		if os.Getenv(childVariable) != "" { // which has no mappings of earlier tests
			s.until("the idle mapping is closed", func() bool { return closed() == 1 })
		}
	})
}

func TestStagingStandsInForWhatFails(t *testing.T) {
	needStandIn(t)
	for _, name := range []string{"cuIpcGetMemHandle", "cuIpcOpenMemHandle_v2", "cuMemGetAddressRange_v2", "cuMemcpyDtoDAsync_v2"} {
		t.Run(name, func(t *testing.T) {
			var up func() int
			everyPull(t, func(s *side) {
				device.Span(malloc(s, 1)).Prepare()
				fail(t, name)
				up = counter("cuMemcpyHtoDAsync_v2")
			}, func(s *side) {
				if up() == 0 {
					s.Error("nothing was staged")
				}
			})
		})
	}
}

func TestWithNoPinnedMemory(t *testing.T) {
	if needStandIn(t); !alone(t, "STANDIN_FAIL=cuMemHostAlloc") {
		return
	}
	a, b := oneProcess(t, "tcp")
	out, in := fill(malloc(t, largest), noise(largest, 0)), malloc(t, largest)
	sent := meanwhile(func() error { return a.peer.SendDevice(a.ctx, 1, out) })
	must(b.peer.RecvDevice(b.ctx, 1, in))
	check(t, sent())
	same(t, "received", contents(in), noise(largest, 0))
	if why := strings.Join(a.peer.Stats().Detours, "; "); !strings.Contains(why, "device memory was staged") {
		t.Errorf("the detours are %q", why)
	}
}

func TestAFailingDeviceFailsTheOperationAlone(t *testing.T) {
	needStandIn(t)
	a, b := oneProcess(t, "tcp")
	for _, n := range []int{100, largest} {
		host, device := noise(n, 0), malloc(t, n)
		key := b.expose(device, both).Key()
		for _, name := range []string{"cuMemcpyHtoDAsync_v2", "cuStreamSynchronize"} {
			fail(t, name)
			sent := meanwhile(func() error { return a.peer.Send(a.ctx, 1, host) })
			_, err := b.peer.RecvDevice(b.ctx, 1, device)
			mentions(t, err, "CUDA device 0", name, "CUDA_ERROR_UNKNOWN")
			check(t, sent())
			mentions(t, a.peer.Write(a.ctx, key, 0, host), "the device that holds the region failed")
		}
		for _, name := range []string{"cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"} {
			fail(t, name)
			mentions(t, a.peer.Read(a.ctx, key, 0, make([]byte, n)), "the device that holds the region failed")
			received := meanwhile(func() error { // the failed message never arrives, so it gets the next
				if got, err := a.peer.Recv(a.ctx, 2, make([]byte, n)); err != nil || got == 0 {
					return err
				}
				return errors.New("the failed message arrived")
			})
			mentions(t, b.peer.SendDevice(b.ctx, 2, device), name)
			check(t, b.peer.Send(b.ctx, 2, nil))
			check(t, received())
		}
		fail(t, "")
		check(t, a.peer.Write(a.ctx, key, 0, host))
		same(t, "afterwards", contents(device), host)
	}
}

// slowPull starts f, and returns once the device is in the middle of its copy.
func slowPull(s *side, f func() error) func() error {
	copies := counter("cuMemcpyDtoDAsync_v2")
	cu("standInDelay", 100_000)
	wait := meanwhile(f)
	s.until("the copy starts", func() bool { return copies() > 0 })
	return wait
}

func TestACancelledWriteLeavesItsBufferAlone(t *testing.T) {
	needStandIn(t)
	const n = 1 << 20
	a, b := oneProcess(t, "shm")
	data, later := noise(n, 0), noise(n, 1)
	out, memory := fill(malloc(t, n), data), malloc(t, n)
	region := b.expose(memory, both)
	ctx, cancel := context.WithCancel(a.ctx)
	written := slowPull(a, func() error { return a.peer.WriteDevice(ctx, region.Key(), 0, out) })
	cancel()
	_ = written() // it may have finished first
	fill(out, later)
	check(t, region.Close())
	same(t, "the region", contents(memory), data)
}

func TestAClosedRegionIsNotRead(t *testing.T) {
	needStandIn(t)
	const n = 1 << 20
	a, b := oneProcess(t, "shm")
	data, later := noise(n, 0), noise(n, 1)
	in, memory := malloc(t, n), fill(malloc(t, n), data)
	region := b.expose(memory, both)
	read := slowPull(a, func() error { return a.peer.ReadDevice(a.ctx, region.Key(), 0, in) })
	check(t, region.Close())
	fill(memory, later)
	if err := read(); err != nil && !errors.Is(err, weft.ErrAccess) {
		t.Error(err)
	}
	same(t, "what was read", contents(in), data)
}

func TestAFreedBufferIsNotSent(t *testing.T) {
	for _, provider := range []string{"shm", "tcp"} {
		a, b := oneProcess(t, provider)
		freed := must(hmem.Alloc(0, largest))
		check(t, freed.Free())
		key := b.expose(malloc(t, largest), both).Key()
		mentions(t, a.peer.WriteDevice(a.ctx, key, 0, freed), "freed")
		mentions(t, a.peer.ReadDevice(a.ctx, key, 0, freed), "freed")
		mentions(t, a.peer.SendDevice(a.ctx, 1, freed.Slice(0, 8)), "freed")
	}
}
